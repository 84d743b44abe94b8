/* Ordinary kernels of one device call each, whose assembly the tests read. They name no macro of weft's. */
#include <weft/collectives/turn.h>
#include <weft/device/bulk.h>
#include <weft/device/flags.h>
#include <weft/device/switch.h>

#define SPARE __attribute__((unused))
#define PARAMETERS                                                                                     \
  (SPARE weft_channel peer, SPARE weft_barrier barrier, SPARE weft_switch all, SPARE weft_flags flags, \
   SPARE size_t bytes, SPARE uint64_t *word)

#ifdef __cplusplus
#define PROBE(name) extern "C" __global__ void probe_##name PARAMETERS
#define SHARED __shared__
#else
#define PROBE(name) void probe_##name PARAMETERS
#define SHARED static
#endif

#define PAIRS ((weft_pair *)word)
#define ON_MEMORY(has_atomics) (peer.remote = (char *)256, peer.atomics = (has_atomics))

PROBE(signal) { ON_MEMORY(1), weft_signal(weft_block(), &peer); }
PROBE(signal_by_store) { ON_MEMORY(0), weft_signal(weft_block(), &peer); }
PROBE(signal_relaxed) { ON_MEMORY(1), weft_signal_relaxed(weft_block(), &peer); }
PROBE(atomic_add) { ON_MEMORY(1), weft_atomic_add(weft_block(), &peer, bytes, -1); }
PROBE(wait) { weft_wait(weft_block(), &peer); }
PROBE(put) { weft_put(weft_block(), &peer, 0, 0, bytes); }
PROBE(put_packets) { weft_put_packets(weft_block(), &peer, 0, 0, bytes, 1); }
PROBE(take_packets) { weft_take_packets(weft_block(), &peer, 0, 0, bytes, 1); }
PROBE(packet_write) { weft_packet16_write((weft_packet16 *)peer.remote, (uint64_t)word, 1); }
PROBE(packet_read) { weft_packet16_read(peer.watch, 0, (weft_packet16 *)peer.local, 1, word); }
PROBE(barrier) { weft_barrier_sync(weft_block(), &barrier, 0); }
PROBE(flag_add) { weft_flag_add(weft_block(), &flags, 1, 0, -1); }
PROBE(flag_wait) { weft_flag_wait(weft_block(), &flags, 0, bytes, 1); }
PROBE(warps) { *word = weft_all(weft_warps(1, 2, 5), *word); }

/* A kernel that is made for a number of ranks unrolls its loops only if these stay constants. */
PROBE(turn) {
  weft_turn t = weft_turn_enter_as((const weft_task *)word, 8, true, false);
  weft_demand(t.ranks == 8 && t.unrolled && !t.common);
  *word = t.flag + (uint64_t)t.factors;
}

PROBE(sum) { *word = weft_reduce_words(word[0], word[1], weft_sum_of(WEFT_F16)); }
PROBE(sum_e4m3) { *word = weft_reduce_words(word[0], word[1], weft_sum_of(WEFT_USUAL_E4M3)); }
PROBE(sum_b15) { *word = weft_reduce_words(word[0], word[1], weft_sum_of(WEFT_E4M3B15)); }
PROBE(sum_b15_finite) { *word = weft_reduce_words(word[0], word[1], weft_sum_of(WEFT_E4M3B15_FINITE)); }

PROBE(combine) {
  weft_combine(weft_block(), weft_buffer(peer.local), weft_unrolled(weft_strided(word, bytes, 4), true), bytes,
               weft_sum_of(WEFT_BF16), NULL);
}

PROBE(combine_packets) {
  weft_operands inboxes = weft_as_packets(weft_unrolled(weft_strided(word, bytes, 2), true), all.rank, 0);
  weft_weights none = {NULL, 0};
  weft_combine_as(weft_block(), weft_buffer(peer.local), weft_with_own(inboxes, peer.peer, peer.remote), bytes,
                  *(weft_reduction *)word, none, true, peer.watch);
}

#define REDUCE(type, op, accumulation)                                             \
  PROBE(reduce_##type##_##op##_##accumulation) {                                   \
    weft_reduction how = {WEFT_##type, WEFT_##op, WEFT_ACCUMULATE_##accumulation}; \
    PAIRS[0] = weft_multicast_reduce(all.multicast, how);                          \
  }
#define ADD(type, bytes) \
  PROBE(add_##type##_##bytes) { weft_multicast_add(all.multicast, PAIRS[0], bytes, WEFT_##type); }
#define INTEGER(type, bytes) REDUCE(type, SUM, AUTO) REDUCE(type, MIN, AUTO) REDUCE(type, MAX, AUTO) ADD(type, bytes)
#define FLOAT(type) REDUCE(type, SUM, AUTO) REDUCE(type, SUM, NATIVE) ADD(type, 4) ADD(type, 16)

// clang-format off
INTEGER(I32, 4) INTEGER(U32, 4) INTEGER(I64, 8) INTEGER(U64, 8)
FLOAT(F32) FLOAT(F16) FLOAT(BF16) REDUCE(F64, SUM, AUTO) ADD(F64, 8)
PROBE(multicast_bits) { weft_multicast_store_bits((uint64_t *)all.multicast, *word, bytes); }
// clang-format on

PROBE(multicast_store) { weft_multicast_store(all.multicast, PAIRS[0]); }
PROBE(multicast_packet) { weft_multicast_packet(all.multicast, *word, 1); }
PROBE(switch_put) { weft_switch_put(weft_block(), &all, 0, 0, bytes); }
PROBE(switch_sync) { barrier.window.multicast = (char *)256, weft_switch_sync(weft_block(), &barrier, 0); }

/* Any type and operator, so that the assembler sees every instruction. */
PROBE(any_reduction) {
  SHARED __attribute__((aligned(128))) char tile[4096];
  weft_reduction how = *(weft_reduction *)word;
  weft_switch_allreduce(weft_block(), &all, 0, 0, bytes, how);
  weft_switch_add(weft_block(), &all, 0, 0, bytes, how.type);
  weft_tile_reduce(weft_block(), peer.remote, tile, bytes, how);
}

PROBE(bulk_put_signal) {
  SHARED __attribute__((aligned(128))) char memory[4096];
  weft_stage stage = {memory, sizeof memory};
  ON_MEMORY(1);
  weft_bulk_put(weft_block(), &peer, 0, 0, bytes, stage);
  weft_bulk_signal(weft_block(), &peer);
}

PROBE(tiles) {
  SHARED __attribute__((aligned(128))) char tile[4096];
  SHARED weft_arrival arrival;
  weft_tile_get(weft_block(), tile, (char *)256, sizeof tile, &arrival);
  weft_tile_await(weft_block(), &arrival);
  weft_tile_put(weft_block(), (char *)256, tile, sizeof tile);
  weft_tile_complete(weft_block());
}
