/* Ordinary kernels of one device call each, whose assembly the tests read. They name no macro of weft's. */
#include <weft/device/barrier.h>
#include <weft/device/channel.h>

#define SPARE __attribute__((unused))
#define PARAMETERS (SPARE weft_channel peer, SPARE weft_barrier barrier, SPARE uint64_t *word)

#ifdef __cplusplus
#define PROBE(name) extern "C" __global__ void probe_##name PARAMETERS
#else
#define PROBE(name) void probe_##name PARAMETERS
#endif

PROBE(signal) {
  peer.atomics = 1;
  weft_signal(weft_block(), &peer);
}

PROBE(signal_by_store) {
  peer.atomics = 0;
  weft_signal(weft_block(), &peer);
}

PROBE(signal_relaxed) {
  peer.atomics = 1;
  weft_signal_relaxed(weft_block(), &peer);
}

PROBE(wait) { weft_wait(weft_block(), &peer); }
PROBE(packet_write) { weft_packet16_write((weft_packet16 *)peer.remote, (uint64_t)word, 1); }
PROBE(packet_read) { weft_packet16_read(peer.watch, 0, (weft_packet16 *)peer.local, 1, word); }
PROBE(barrier) { weft_barrier_sync(weft_block(), &barrier, 0); }
PROBE(sum) { *word = weft_narrow(weft_fold(weft_widen(word[0], WEFT_F16), word[1], WEFT_F16, WEFT_SUM), WEFT_F16); }
