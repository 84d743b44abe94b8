/* The FP8 codes in software. <weft/device/convert.h> describes the types and has the calls to use. */
#pragma once

#include <weft/device/target_math.h>

typedef struct weft_fp8_format {
  int fraction;
  uint32_t bias, largest; /* the code of the largest number */
  bool fnuz;
} weft_fp8_format;

WEFT_ANYWHERE bool weft_is_b15(weft_type type) { return type == WEFT_E4M3B15 || type == WEFT_E4M3B15_FINITE; }

WEFT_ANYWHERE weft_fp8_format weft_fp8_format_of(weft_type type) {
  bool e5m2 = type == WEFT_E5M2 || type == WEFT_E5M2_FNUZ, fnuz = weft_is_fnuz(type);
  weft_fp8_format format = {e5m2 ? 2 : 3, (e5m2 || weft_is_b15(type) ? 15U : 7U) + fnuz,
                            type == WEFT_E4M3      ? 0x7eU
                            : type == WEFT_E5M2    ? 0x7bU
                            : type == WEFT_E4M3B15 ? 0x77U
                                                   : 0x7fU,
                            fnuz};
  return format;
}

/* These two are for the OCP and fnuz types. */
WEFT_ANYWHERE uint32_t weft_fp8_decode(uint32_t code, weft_type type) {
  weft_fp8_format format = weft_fp8_format_of(type);
  uint32_t sign = (code & 0x80) << 24, magnitude = code & 0x7f;
  if (type == WEFT_E5M2 && magnitude == 0x7c) return sign | 0x7f800000;
  if (format.fnuz ? sign && !magnitude : magnitude > format.largest) return 0x7fffffff;
  return sign | weft_expand(magnitude, format.fraction, format.bias);
}

/* Saturates infinity too, as hardware does. */
WEFT_ANYWHERE uint32_t weft_fp8_encode(uint32_t single, weft_type type) {
  weft_fp8_format format = weft_fp8_format_of(type);
  uint32_t code = weft_round(single & 0x7fffffff, format.fraction, format.bias);
  if (weft_is_nan(single)) return format.fnuz ? 0x80 : 0x7f;
  return (code < format.largest ? code : format.largest) | (code || !format.fnuz ? single >> 24 & 0x80 : 0);
}

/* The b15 types are f16 without the exponent's top bit and the fraction's lower seven, so four convert at once, with
 * no branch. A test on all four bytes leaves its answer in each byte's top bit. */
#define WEFT_TOPS 0x80808080U

WEFT_ANYWHERE uint64_t weft_b15x4_to_f16x4(uint32_t codes, weft_type type) {
  uint32_t magnitudes = codes & ~WEFT_TOPS, exponent_15 = magnitudes + 0x08080808, not_zero = magnitudes + ~WEFT_TOPS;
  uint32_t nans = type == WEFT_E4M3B15 ? weft_spread_tops(exponent_15 | (codes & ~not_zero)) : 0;
#ifdef WEFT_B15_HARDWARE
  if (type == WEFT_E4M3B15) return weft_e4m3x4_to_f16x4_over_256(codes | nans);
#endif
  uint32_t upper = ((codes & WEFT_TOPS) | (codes >> 1 & 0x3f3f3f3f) | nans) & ~(nans & WEFT_TOPS);
  uint32_t lower = (codes << 7 & WEFT_TOPS) | nans;
  return weft_permute(lower, upper, 0x5140) | (uint64_t)weft_permute(lower, upper, 0x7362) << 32;
}

WEFT_ANYWHERE uint32_t weft_upper_bytes(uint32_t low, uint32_t high) { return weft_permute(low, high, 0x7531); }

WEFT_ANYWHERE uint32_t weft_f16x4_to_b15x4(uint64_t halves, weft_type type) {
  uint32_t low = (uint32_t)halves & 0x7fff7fff, high = (uint32_t)(halves >> 32) & 0x7fff7fff;
  uint32_t largest = weft_fp8_format_of(type).largest * 0x00800080, half_a_step = 0x00800080;
  uint32_t codes =
      weft_upper_bytes(2 * weft_min_u16x2(low, largest) + half_a_step, 2 * weft_min_u16x2(high, largest) + half_a_step);
  uint32_t signs = weft_upper_bytes((uint32_t)halves, (uint32_t)(halves >> 32)) & WEFT_TOPS;
  if (type == WEFT_E4M3B15_FINITE) return codes | signs;
  uint32_t not_zero = codes + ~WEFT_TOPS,
           nans = weft_spread_tops(weft_upper_bytes(low + 0x03ff03ff, high + 0x03ff03ff));
  return ((codes | (signs & not_zero)) & ~nans) | (nans & WEFT_TOPS);
}
