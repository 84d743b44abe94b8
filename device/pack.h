/* The format of packets (the LL protocol), which <weft/device/packet.h> explains, and how one is written. */
#pragma once

#include <weft/device/target.h>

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

/* Writes 4 bytes under `flag`, to any rank's memory. It needs no fence. */
WEFT_INLINE void weft_packet8_write(weft_packet8 *to, uint32_t data, uint32_t flag) {
  weft_store_relaxed(to, weft_pack8(data, flag));
}

/* The same for 8 bytes. `to` is aligned to 16. */
WEFT_INLINE void weft_packet16_write(weft_packet16 *to, uint64_t data, uint32_t flag) {
  weft_store_pair_if(true, to, weft_pack16(data, flag));
}
