/* The arithmetic of target.h, for targets whose instructions keep NaN payloads or lack a conversion.
 * The includer supplies weft_native_add, weft_f16_to_f32 and weft_native_f32_to_f16. */
#pragma once

WEFT_INLINE bool weft_is_nan(uint32_t single) { return (single & 0x7fffffff) > 0x7f800000; }

WEFT_INLINE uint32_t weft_add_f32(uint32_t a, uint32_t b) {
  uint32_t sum = weft_native_add(a, b);
  return weft_is_nan(sum) ? 0x7fffffff : sum;
}

WEFT_INLINE void weft_f16x2_to_f32(uint32_t halves, uint32_t *low, uint32_t *high) {
  *low = weft_f16_to_f32((uint16_t)halves);
  *high = weft_f16_to_f32((uint16_t)(halves >> 16));
}

WEFT_INLINE uint32_t weft_f32_to_f16(uint32_t single) {
  return weft_is_nan(single) ? 0x7fff : weft_native_f32_to_f16(single);
}

WEFT_INLINE uint32_t weft_f32_to_bf16(uint32_t single) {
  return weft_is_nan(single) ? 0x7fff : (single + 0x7fff + (single >> 16 & 1)) >> 16;
}

WEFT_INLINE uint32_t weft_f32_to_f16x2(uint32_t low, uint32_t high) {
  return weft_f32_to_f16(low) | weft_f32_to_f16(high) << 16;
}

WEFT_INLINE uint32_t weft_f32_to_bf16x2(uint32_t low, uint32_t high) {
  return weft_f32_to_bf16(low) | weft_f32_to_bf16(high) << 16;
}
