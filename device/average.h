/* Integer sums that are to be divided, and so must not wrap first. The elements of a word are summed in a weft_wide, in
 * their order: those of 8 bits in 32, and the others in twice their width. */
#pragma once

#include <weft/device/reduce.h>

/* The first element of `word`, as a number of 64 bits. */
WEFT_ANYWHERE uint64_t weft_extend_integer(uint64_t word, weft_type type) {
  uint64_t mask = ~(uint64_t)0 >> (64 - 8 * weft_type_bytes(type));
  uint64_t sign = weft_is_signed_integer(type) ? mask / 2 + 1 : 0;
  return ((word & mask) ^ sign) - sign;
}

/* The upper half of a product of 128 bits. */
WEFT_ANYWHERE uint64_t weft_multiply_high(uint64_t a, uint64_t b, bool is_signed) {
  uint64_t a_low = (uint32_t)a, a_high = a >> 32, b_low = (uint32_t)b, b_high = b >> 32;
  uint64_t middle = a_high * b_low + (a_low * b_low >> 32);
  uint64_t high = a_high * b_high + (middle >> 32) + ((a_low * b_high + (uint32_t)middle) >> 32);
  return is_signed ? high - (a >> 63) * b - (b >> 63) * a : high;
}

/* The elements of `word`, each times `factor`. */
WEFT_ANYWHERE weft_wide weft_widen_integers(uint64_t word, uint64_t factor, weft_type type) {
  factor = weft_extend_integer(factor, type);
  weft_pair products = {weft_extend_integer(word, type) * factor,
                        weft_type_bytes(type) == 4 ? weft_extend_integer(word >> 32, type) * factor
                                                   : weft_multiply_high(word, factor, type == WEFT_I64)};
  weft_wide wide = {weft_pair_to_quad(products), {{0}}};
  if (weft_type_bytes(type) > 1) return wide;
  WEFT_UNROLL
  for (int i = 0; i < 4; i++) {
    wide.low.lanes[i] = (uint32_t)weft_extend_integer(word >> 8 * i, type) * (uint32_t)factor;
    wide.high.lanes[i] = (uint32_t)weft_extend_integer(word >> (32 + 8 * i), type) * (uint32_t)factor;
  }
  return wide;
}

WEFT_ANYWHERE weft_wide weft_add_integers(weft_wide sum, weft_wide next, weft_type type) {
  int upper_lanes = (int)(weft_type_bytes(type) - 1) / 2; /* of an element: 0, 1 or 3, and so a mask */
  uint64_t column = 0;
  WEFT_UNROLL
  for (int i = 0; i < 4; i++) {
    column = (i & upper_lanes ? column >> 32 : 0) + sum.low.lanes[i] + next.low.lanes[i];
    sum.low.lanes[i] = (uint32_t)column;
    sum.high.lanes[i] += next.high.lanes[i];
  }
  return sum;
}

/* The lower half of the quotient of 128 bits by 64. Not every compiler of kernels has such a type. */
WEFT_ANYWHERE uint64_t weft_divide_pair(weft_pair number, uint64_t divisor) {
  if (!number.high) return number.low / divisor;
  uint64_t remainder = 0;
  WEFT_ROLLED
  for (int bit = 0; bit < 128; bit++) {
    bool carries = remainder >> 63;
    remainder = remainder << 1 | number.high >> 63;
    bool fits = carries || remainder >= divisor;
    remainder -= fits ? divisor : 0;
    number.high = number.high << 1 | number.low >> 63;
    number.low = number.low << 1 | fits;
  }
  return number.low;
}

/* Divides each element, towards zero, and packs them into a word. */
WEFT_ANYWHERE uint64_t weft_divide_integers(weft_wide sum, uint64_t divisor, weft_type type) {
  int bits = 8 * (int)weft_type_bytes(type);
  bool is_signed = weft_is_signed_integer(type);
  weft_pair low = weft_quad_to_pair(sum.low), high = weft_quad_to_pair(sum.high);
  uint64_t result = 0;
  WEFT_ROLLED
  for (int shift = 0; shift < 64; shift += bits) {
    int index = shift / (bits == 8 ? 16 : 32);
    uint64_t word = index == 0 ? low.low : index == 1 ? low.high : index == 2 ? high.low : high.high;
    if (bits == 8) word = weft_extend_integer(word >> shift % 16 * 4, is_signed ? WEFT_I32 : WEFT_U32);
    uint64_t minus = is_signed && (bits == 64 ? low.high : word) >> 63 ? ~(uint64_t)0 : 0;
    weft_pair magnitude = {(word ^ minus) - minus, bits == 64 ? (low.high ^ minus) + (minus && !word) : 0};
    result |= (((weft_divide_pair(magnitude, divisor) ^ minus) - minus) & ~(uint64_t)0 >> (64 - bits)) << shift;
  }
  return result;
}
