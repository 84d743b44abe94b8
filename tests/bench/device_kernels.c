#include "tests/bench/device_kernels.h"

#include <weft/device/bulk.h>

/* One rank sends and then receives, and the other the reverse. `n` goes on from the channel's count of signals, which
 * each kernel leaves as weft_wait would, so that all of them can take turns on the same memory. */
#define ROUND_TRIPS(name, send, receive)                        \
  WEFT_KERNEL(name, trip_args, a) {                             \
    const weft_channel *peer = &a.peer;                         \
    uint64_t before = peer->counters->awaited;                  \
    WEFT_ROLLED                                                 \
    for (uint64_t n = before + 1; n <= before + a.trips; n++) { \
      if (a.serves) (send);                                     \
      if (!(receive)) return;                                   \
      if (!a.serves) (send);                                    \
    }                                                           \
    peer->counters->awaited = before + a.trips;                 \
  }

WEFT_INLINE bool spin(const uint64_t *word, uint64_t n, bool acquire) {
  while (weft_load_as(word, acquire) < n) weft_pause();
  return true;
}

WEFT_INLINE bool read8(const weft_channel *peer, uint32_t n) {
  uint32_t data;
  return weft_packet8_read(peer->watch, peer->peer, (weft_packet8 *)peer->local, n, &data) && data == n;
}

WEFT_INLINE bool read16(const weft_channel *peer, uint32_t n) {
  uint64_t data;
  return weft_packet16_read(peer->watch, peer->peer, (weft_packet16 *)peer->local, n, &data) && data == n;
}

ROUND_TRIPS(bare_signals, weft_add_release(peer->remote_arrived, 1), spin(peer->arrived, n, true))
ROUND_TRIPS(signals, weft_signal(weft_thread(), peer), weft_wait(weft_thread(), peer))
ROUND_TRIPS(bare_stores, weft_store_relaxed((uint64_t *)peer->remote, n), spin((uint64_t *)peer->local, n, false))
ROUND_TRIPS(packets8, weft_packet8_write((weft_packet8 *)peer->remote, (uint32_t)n, (uint32_t)n),
            read8(peer, (uint32_t)n))
ROUND_TRIPS(packets16, weft_packet16_write((weft_packet16 *)peer->remote, n, (uint32_t)n), read16(peer, (uint32_t)n))
ROUND_TRIPS(put_packets, weft_put_packets(weft_thread(), peer, 0, 1024, 8, (uint32_t)n),
            weft_take_packets(weft_thread(), peer, 1024, 0, 8, (uint32_t)n))

WEFT_KERNEL(put_by_registers, put_args, a) { weft_put(weft_grid(), &a.peer, a.bytes, 0, a.bytes); }

WEFT_KERNEL(put_in_bulk, put_args, a) {
  enum { STAGE_BYTES = 48 << 10 };
  WEFT_SHARED __attribute__((aligned(128))) char memory[STAGE_BYTES];
  weft_stage stage = {memory, STAGE_BYTES};
  size_t share = (a.bytes / weft_grid_blocks() + 128) / 128 * 128, first = share * weft_block_index();
  if (first >= a.bytes) return;
  weft_bulk_put(weft_block(), &a.peer, a.bytes + first, first, weft_slice_bytes(share, a.bytes - first, 0), stage);
  weft_bulk_flush(weft_block(), &a.peer);
}
