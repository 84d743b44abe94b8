/* Packets, which NCCL calls the LL protocol: data that carries its own arrival flag, so that no fence and no signal
 * follows it.
 *
 * Only an aligned 8-byte store is known to arrive whole, so each 64-bit word holds 4 bytes of data under a copy of the
 * flag. An 8-byte packet is one such word and a 16-byte packet is two; either can be read as the other. The flag must
 * differ from whatever the memory held before: start from zeroed memory, count up from 1, and keep raw data out of it.
 * These calls are each for one thread; <weft/device/path.h> moves whole buffers. */
#pragma once

#include <weft/device/pack.h>
#include <weft/device/wait.h>

/* Waits for the packet that `peer` writes. Returns false if the comm fails first. */
WEFT_INLINE bool weft_packet8_read(weft_watch *watch, int peer, const weft_packet8 *from, uint32_t flag,
                                   uint32_t *data) {
  WEFT_ROLLED
  for (int spins = 0;; spins++) {
    weft_packet8 packet = weft_load_relaxed(from);
    *data = (uint32_t)packet;
    if (packet >> 32 == flag) return true;
    if (spins < WEFT_SPINS) weft_pause();
    else if (!weft_wait_slowly(watch, from, flag, WEFT_WAIT_PACKET, peer)) return false;
  }
}

/* The `kind` of wait is what a report of a hang calls it. */
WEFT_INLINE bool weft_packet16_read_as(weft_wait_kind kind, weft_watch *watch, int peer, const weft_packet16 *from,
                                       uint32_t flag, uint64_t *data) {
  WEFT_ROLLED
  for (int spins = 0;; spins++) {
    weft_packet16 packet = weft_load_pair_if(true, from);
    *data = weft_unpack16(packet);
    if (!weft_packet16_strays(packet, flag)) return true;
    const uint64_t *missing = packet.low >> 32 == flag ? &from->high : &from->low;
    if (spins < WEFT_SPINS) weft_pause();
    else if (!weft_wait_slowly(watch, missing, flag, kind, peer)) return false;
  }
}

/* weft_packet8_read for a packet of 8 bytes of data. */
WEFT_INLINE bool weft_packet16_read(weft_watch *watch, int peer, const weft_packet16 *from, uint32_t flag,
                                    uint64_t *data) {
  return weft_packet16_read_as(WEFT_WAIT_PACKET, watch, peer, from, flag, data);
}
