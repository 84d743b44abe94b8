/* Packets: data that carries its own arrival flag, so that no fence and no signal follows it.
 *
 * Only an aligned 8-byte store is known to arrive whole, so each 64-bit word holds 4 bytes of data under a copy of
 * the flag. An 8-byte packet is one such word and a 16-byte packet is two; either can be read as the other.
 * The flag must differ from whatever the memory held before: start from zeroed memory, count up from 1, and keep
 * raw data out of it. These calls are each for one thread; <weft/device/path.h> moves whole buffers. */
#pragma once

#include <weft/device/wait.h>

typedef uint64_t weft_packet8;
typedef weft_pair weft_packet16;

WEFT_INLINE weft_packet8 weft_pack8(uint32_t data, uint32_t flag) { return (uint64_t)flag << 32 | data; }

WEFT_INLINE weft_packet16 weft_pack16(uint64_t data, uint32_t flag) {
  weft_packet16 packet = {weft_pack8((uint32_t)data, flag), weft_pack8((uint32_t)(data >> 32), flag)};
  return packet;
}

WEFT_INLINE uint64_t weft_unpack16(weft_packet16 packet) { return (uint32_t)packet.low | packet.high << 32; }

/* The bits in which either of the packet's flags differs from `flag`: 0 once it has arrived. */
WEFT_INLINE uint32_t weft_packet16_strays(weft_packet16 packet, uint32_t flag) {
  return ((uint32_t)(packet.low >> 32) ^ flag) | ((uint32_t)(packet.high >> 32) ^ flag);
}

WEFT_INLINE void weft_packet8_write(weft_packet8 *to, uint32_t data, uint32_t flag) {
  weft_store_relaxed(to, weft_pack8(data, flag));
}

WEFT_INLINE void weft_packet16_write(weft_packet16 *to, uint64_t data, uint32_t flag) {
  weft_store_pair_if(true, to, weft_pack16(data, flag));
}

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

WEFT_INLINE bool weft_packet16_read(weft_watch *watch, int peer, const weft_packet16 *from, uint32_t flag,
                                    uint64_t *data) {
  return weft_packet16_read_as(WEFT_WAIT_PACKET, watch, peer, from, flag, data);
}
