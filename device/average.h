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

WEFT_ANYWHERE uint64_t weft_multiply_high(uint64_t a, uint64_t b, bool is_signed) {
  return weft_upper_product(a, b) - (is_signed ? (a >> 63) * b + (b >> 63) * a : 0);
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

/* The plain average of up to this many integers takes far fewer instructions. Signed ones have their top bits inverted
 * before and after, which adds the same to each of them and to their average. */
enum { WEFT_MOST_AVERAGED = 128 };

/* The even and the odd bytes of a word are summed in 16 bits each, or else its two halves in 64. */
WEFT_ANYWHERE weft_pair weft_add_for_average(weft_pair sums, uint64_t word, bool of_bytes) {
  sums.low += word & (of_bytes ? 0x00ff00ff00ff00ff : 0xffffffff);
  sums.high += of_bytes ? word >> 8 & 0x00ff00ff00ff00ff : word >> 32;
  return sums;
}

/* 2^64 over a `count` from 2 on, rounded up. The upper half of a product with it is the quotient of up to 56 bits. */
WEFT_ANYWHERE uint64_t weft_reciprocal(uint32_t count) { return ~(uint64_t)0 / count + 1; }

/* The averages of two sums of bytes, in the second and the fourth byte. */
WEFT_ANYWHERE uint32_t weft_end_byte_averages(uint32_t sums, uint32_t count, uint64_t reciprocal, bool is_signed) {
  uint32_t negative = ~(sums + (0x8000 - 0x80 * count) * 0x10001) >> 15 & 0x10001;
  uint32_t factor = (uint32_t)(reciprocal >> 40) + 1;
  sums += negative * (is_signed ? count - 1 : 0);
  return weft_permute((sums & 0xffff) * factor, (sums >> 16) * factor, 0x7030);
}

/* The averages, as a word of elements of `size` bytes. A negative one is rounded up, and so towards zero. */
WEFT_ANYWHERE uint64_t weft_end_average(weft_pair sums, uint32_t count, uint64_t reciprocal, bool is_signed,
                                        size_t size) {
  if (size == 1) {
    weft_quad quad = weft_pair_to_quad(sums);
    WEFT_UNROLL
    for (int i = 0; i < 4; i++) quad.lanes[i] = weft_end_byte_averages(quad.lanes[i], count, reciprocal, is_signed);
    return weft_join(weft_permute(quad.lanes[0], quad.lanes[2], 0x7351),
                     weft_permute(quad.lanes[1], quad.lanes[3], 0x7351));
  }
  uint64_t zero = is_signed ? (uint64_t)count << 31 : 0, low = sums.low, high = sums.high;
  if (size == 4)
    return weft_join((uint32_t)weft_upper_product(low + (low < zero ? count - 1 : 0), reciprocal),
                     (uint32_t)weft_upper_product(high + (high < zero ? count - 1 : 0), reciprocal));
  low += high + (low >> 32) < zero ? count - 1 : 0;
  high += low >> 32;
  uint32_t upper = (uint32_t)weft_upper_product(high, reciprocal), remainder = (uint32_t)high - upper * count;
  return weft_join((uint32_t)weft_upper_product(weft_join((uint32_t)low, remainder), reciprocal), upper);
}
