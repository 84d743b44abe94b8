/* Conversions among f32, f16, bf16 and FP8, on the device and on the host, with the same bits everywhere.
 *
 *   Type                  Bias  Largest  Special codes
 *   WEFT_E4M3             7     448      NaN is 0x7f or 0xff
 *   WEFT_E5M2             15    57344    IEEE infinities and NaNs
 *   WEFT_E4M3_FNUZ        8     240      NaN is 0x80; no minus zero
 *   WEFT_E5M2_FNUZ        16    57344    the same
 *   WEFT_E4M3B15          15    0.9375   the same, and exponent 15 is read as NaN too
 *   WEFT_E4M3B15_FINITE   15    1.875    none: NaN becomes 1.875, with its sign
 *
 * FP8 saturates, and so does infinity except in WEFT_E5M2. Rounding is to nearest even; but the two b15 types go
 * through f16, and then round ties away from zero. Any other type traps. */
#pragma once

#include <weft/device/fp8.h>

/* The bits of four f32. */
typedef struct weft_quad {
  uint32_t lanes[4];
} weft_quad;

WEFT_ANYWHERE uint64_t weft_join(uint32_t low, uint32_t high) { return (uint64_t)high << 32 | low; }

WEFT_ANYWHERE weft_quad weft_pair_to_quad(weft_pair pair) {
  weft_quad quad = {{(uint32_t)pair.low, (uint32_t)(pair.low >> 32), (uint32_t)pair.high, (uint32_t)(pair.high >> 32)}};
  return quad;
}

WEFT_ANYWHERE weft_pair weft_quad_to_pair(weft_quad quad) {
  weft_pair pair = {weft_join(quad.lanes[0], quad.lanes[1]), weft_join(quad.lanes[2], quad.lanes[3])};
  return pair;
}

/* The first four elements of `word`, which has a 16-bit or 8-bit float type. */
WEFT_ANYWHERE weft_quad weft_decode4(uint64_t word, weft_type type) {
  if (weft_is_b15(type)) word = weft_b15x4_to_f16x4((uint32_t)word, type), type = WEFT_F16;
  uint32_t low = (uint32_t)word, high = (uint32_t)(word >> 32);
  weft_quad quad = {{low << 16, low & 0xffff0000, high << 16, high & 0xffff0000}};
  if (type == WEFT_F16) {
    weft_f16x2_to_f32(low, &quad.lanes[0]);
    weft_f16x2_to_f32(high, &quad.lanes[2]);
#ifdef WEFT_FP8_HARDWARE
  } else if (weft_has_fp8(type)) {
    weft_fp8x2_to_f32((uint16_t)low, type, &quad.lanes[0]);
    weft_fp8x2_to_f32((uint16_t)(low >> 16), type, &quad.lanes[2]);
#endif
  } else if (type != WEFT_BF16) {
    WEFT_UNROLL
    for (int i = 0; i < 4; i++) quad.lanes[i] = weft_fp8_decode(low >> 8 * i, type);
  }
  return quad;
}

WEFT_ANYWHERE uint32_t weft_saturated_fp8x2(uint32_t low, uint32_t high, weft_type type) {
#ifdef WEFT_FP8_HARDWARE
  if (weft_has_fp8(type)) return weft_f32_to_fp8x2(low, high, type);
#endif
  return weft_fp8_encode(low, type) | weft_fp8_encode(high, type) << 8;
}

WEFT_ANYWHERE uint64_t weft_encode4(weft_quad quad, weft_type type) {
  const uint32_t *x = quad.lanes;
  if (type == WEFT_BF16) return weft_join(weft_f32_to_bf16x2(x[0], x[1]), weft_f32_to_bf16x2(x[2], x[3]));
  if (type == WEFT_F16 || weft_is_b15(type)) {
    uint64_t halves = weft_join(weft_f32_to_f16x2(x[0], x[1]), weft_f32_to_f16x2(x[2], x[3]));
    if (type == WEFT_E4M3B15_FINITE) /* NaN has lost its sign */
      halves |= weft_join(weft_permute(x[0], x[1], 0x7632), weft_permute(x[2], x[3], 0x7632)) & 0x8000800080008000;
    return type == WEFT_F16 ? halves : weft_f16x4_to_b15x4(halves, type);
  }
  uint32_t codes = weft_saturated_fp8x2(x[0], x[1], type) | weft_saturated_fp8x2(x[2], x[3], type) << 16;
  WEFT_UNROLL
  for (int i = 0; i < 4; i++) /* infinity is the code after the largest */
    codes += (uint32_t)(type == WEFT_E5M2 && x[i] << 1 == 0xff000000) << 8 * i;
  return codes;
}

WEFT_ANYWHERE weft_pair weft_convert4(weft_pair data, weft_type to, weft_type from) {
  weft_demand(weft_fits_f32(to) && weft_fits_f32(from));
  weft_pair result = {0, 0};
  weft_quad quad = from == WEFT_F32 ? weft_pair_to_quad(data) : weft_decode4(data.low, from);
  if (to == from) result = data;
  else if (to == WEFT_F32) result = weft_quad_to_pair(quad);
  else if (from == WEFT_F16 && weft_is_b15(to)) result.low = weft_f16x4_to_b15x4(data.low, to);
  else if (to == WEFT_F16 && weft_is_b15(from)) result.low = weft_b15x4_to_f16x4((uint32_t)data.low, from);
#ifdef WEFT_FP8_HARDWARE
  else if (to == WEFT_F16 && weft_has_fp8(from))
    result.low =
        weft_join(weft_fp8x2_to_f16x2((uint16_t)data.low, from), weft_fp8x2_to_f16x2((uint16_t)(data.low >> 16), from));
#endif
  else result.low = weft_encode4(quad, to);
  return result;
}

/* Converts `count` packed elements, which may be held in any C type. With constant types and a constant count, such
 * as 1, 2, 4, 8 or 16, variables stay in their registers and only the instructions for that case remain. */
WEFT_ANYWHERE void weft_convert(void *to, weft_type to_type, const void *from, weft_type from_type, size_t count) {
  weft_demand(weft_fits_f32(to_type) && weft_fits_f32(from_type));
  size_t to_bytes = weft_type_bytes(to_type), from_bytes = weft_type_bytes(from_type);
  WEFT_UNROLL
  for (size_t i = 0; i < count; i += 4) {
    size_t some = count - i < 4 ? count - i : 4;
    weft_pair data = {0, 0};
    WEFT_MEMCPY(&data, (const char *)from + i * from_bytes, some * from_bytes);
    data = weft_convert4(data, to_type, from_type);
    WEFT_MEMCPY((char *)to + i * to_bytes, &data, some * to_bytes);
  }
}

/* One element, given as its bits. */
WEFT_ANYWHERE float weft_to_float(uint32_t bits, weft_type type) {
  weft_pair data = {bits, 0};
  return weft_bits_float((uint32_t)weft_convert4(data, WEFT_F32, type).low);
}

/* The bits of `value`, rounded to `type`. */
WEFT_ANYWHERE uint32_t weft_from_float(float value, weft_type type) {
  weft_pair data = {weft_float_bits(value), 0};
  return (uint32_t)weft_convert4(data, type, WEFT_F32).low;
}
