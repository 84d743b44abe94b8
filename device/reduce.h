/* Reductions of registers, on the device and on the host. A 64-bit word holds packed elements, as does a packet:
 *
 *   weft_wide sum = weft_widen(first, how.type);
 *   for (...) sum = weft_fold(sum, next, how);
 *   uint64_t result = weft_narrow(sum, how.type);
 *
 * With a constant `how`, only the instructions for that case remain. For memory, see <weft/device/path.h>. */
#pragma once

#include <weft/device/convert.h>

/* The elements of one word, each as an f32; but f64 and integers stay as they are, in the first two lanes. */
typedef struct weft_wide {
  weft_quad low, high; /* only FP8 has eight */
} weft_wide;

/* The sum of `type`, with the default accumulation. */
WEFT_ANYWHERE weft_reduction weft_sum_of(weft_type type) {
  weft_reduction how = {type, WEFT_SUM, WEFT_ACCUMULATE_AUTO};
  return how;
}

/* Starts a reduction with the elements of `word`. */
WEFT_ANYWHERE weft_wide weft_widen(uint64_t word, weft_type type) {
  weft_wide wide = {{{(uint32_t)word, (uint32_t)(word >> 32)}}, {{0}}};
  if (weft_is_fp8(type) || weft_is_16_bit_float(type)) wide.low = weft_decode4(word, type);
  if (weft_is_fp8(type)) wide.high = weft_decode4(word >> 32, type);
  return wide;
}

/* Ends a reduction: rounds its elements to `type`, and packs them into a word. */
WEFT_ANYWHERE uint64_t weft_narrow(weft_wide wide, weft_type type) {
  if (!weft_is_fp8(type) && !weft_is_16_bit_float(type)) return weft_join(wide.low.lanes[0], wide.low.lanes[1]);
  uint64_t word = weft_encode4(wide.low, type);
  return weft_is_fp8(type) ? word | weft_encode4(wide.high, type) << 32 : word;
}

WEFT_ANYWHERE uint64_t weft_fold_f64(uint64_t a, uint64_t b, weft_op op) {
  if (op == WEFT_SUM) a = b = weft_add_f64(a, b);
  if (op == WEFT_PRODUCT) a = b = weft_multiply_f64(a, b);
  return weft_pick_float(a, b, op, 0x8000000000000000, 0x7ff0000000000000);
}

/* The top bit of each integer in a word. */
WEFT_ANYWHERE uint64_t weft_top_bits(weft_type type) {
  size_t size = weft_type_bytes(type);
  return size == 1 ? 0x8080808080808080 : size == 4 ? 0x8000000080000000 : 0x8000000000000000;
}

/* These two know the sum, the product and the minimum. */
WEFT_ANYWHERE uint32_t weft_fold_half(uint32_t a, uint32_t b, size_t size, weft_op op) {
  if (size == 4) return op == WEFT_SUM ? a + b : op == WEFT_PRODUCT ? a * b : a < b ? a : b;
  if (op == WEFT_SUM) return ((a & ~WEFT_TOPS) + (b & ~WEFT_TOPS)) ^ ((a ^ b) & WEFT_TOPS);
  if (op != WEFT_PRODUCT) return weft_permute(weft_min_u16x2(a << 8, b << 8), weft_min_u16x2(a, b), 0x7351);
  return weft_permute(weft_permute(a * b, (a >> 8) * (b >> 8), 0x40),
                      weft_permute((a >> 16) * (b >> 16), (a >> 24) * (b >> 24), 0x40), 0x5410);
}

WEFT_ANYWHERE uint64_t weft_fold_unsigned(uint64_t a, uint64_t b, size_t size, weft_op op) {
  if (size == 8) return op == WEFT_SUM ? a + b : op == WEFT_PRODUCT ? a * b : a < b ? a : b;
  return weft_join(weft_fold_half((uint32_t)a, (uint32_t)b, size, op),
                   weft_fold_half((uint32_t)(a >> 32), (uint32_t)(b >> 32), size, op));
}

/* The bits of a word to invert, for a minimum of unsigned integers to do the work of any minimum or maximum. */
WEFT_ANYWHERE uint64_t weft_order_flip(weft_reduction how) {
  uint64_t signs = weft_is_signed_integer(how.type) ? weft_top_bits(how.type) : 0;
  return how.op == WEFT_MIN ? signs : how.op == WEFT_MAX ? ~signs : 0;
}

/* For f64 and integers. */
WEFT_ANYWHERE uint64_t weft_fold_word(uint64_t a, uint64_t b, weft_reduction how) {
  if (how.type == WEFT_F64) return weft_fold_f64(a, b, how.op);
  uint64_t flip = weft_order_flip(how);
  return weft_fold_unsigned(a ^ flip, b ^ flip, weft_type_bytes(how.type), how.op) ^ flip;
}

WEFT_ANYWHERE weft_quad weft_fold_f32x4(weft_quad partial, weft_quad next, weft_op op) {
  WEFT_UNROLL
  for (int i = 0; i < 4; i++) {
    uint32_t a = partial.lanes[i], b = next.lanes[i];
    partial.lanes[i] = op == WEFT_SUM       ? weft_add_f32(a, b)
                       : op == WEFT_PRODUCT ? weft_multiply_f32(a, b)
                       : op == WEFT_MIN     ? weft_min_f32(a, b)
                                            : weft_max_f32(a, b);
  }
  return partial;
}

WEFT_ANYWHERE weft_quad weft_fold_quad(weft_quad partial, weft_quad next, weft_reduction how) {
  weft_type accumulator = weft_accumulator(how);
  partial = weft_fold_f32x4(partial, next, how.op);
  if (accumulator == WEFT_F32) return partial;
  WEFT_UNROLL
  for (int i = 0; i < 4; i++) {
    uint32_t a = partial.lanes[i], f16_largest = 0x477fe000;
    bool saturates = accumulator == WEFT_F16 && weft_is_fp8(how.type) && (a & 0x7fffffff) > f16_largest &&
                     (a & 0x7fffffff) < 0x7f800000;
    partial.lanes[i] = saturates ? (a & 0x80000000) | f16_largest : a;
  }
  return weft_decode4(weft_encode4(partial, accumulator), accumulator);
}

WEFT_ANYWHERE weft_wide weft_fold_wide(weft_wide partial, weft_wide next, weft_reduction how) {
  weft_demand(how.op <= WEFT_MAX);
  if (!weft_fits_f32(how.type))
    return weft_widen(weft_fold_word(weft_narrow(partial, WEFT_U64), weft_narrow(next, WEFT_U64), how), WEFT_U64);
  partial.low = weft_fold_quad(partial.low, next.low, how);
  if (weft_is_fp8(how.type)) partial.high = weft_fold_quad(partial.high, next.high, how);
  return partial;
}

/* `partial` combined with the next operand. */
WEFT_ANYWHERE weft_wide weft_fold(weft_wide partial, uint64_t word, weft_reduction how) {
  return weft_fold_wide(partial, weft_widen(word, how.type), how);
}

/* For f64 and integers. */
WEFT_ANYWHERE uint64_t weft_weigh_word(uint64_t word, uint64_t by, bool divides, weft_type type) {
  if (type == WEFT_F64) {
    word = divides ? weft_divide_f64(word, by) : weft_multiply_f64(word, by);
    return weft_fold_f64(word, word, WEFT_MIN); /* for the one NaN */
  }
  int bits = 8 * (int)weft_type_bytes(type);
  uint64_t mask = ~(uint64_t)0 >> (64 - bits), result = 0;
  WEFT_ROLLED
  for (int shift = 0; shift < 64; shift += bits) {
    uint64_t x = word >> shift & mask, minus = weft_is_signed_integer(type) && x > mask / 2 ? mask : 0;
    result |= (mask & (divides ? ((((x ^ minus) - minus) & mask) / by ^ minus) - minus : x * by)) << shift;
  }
  return result;
}

/* Each element multiplied or divided `by` a number of weft_weights. */
WEFT_ANYWHERE weft_wide weft_weigh(weft_wide wide, uint64_t by, bool divides, weft_type type) {
  if (!weft_fits_f32(type))
    return weft_widen(weft_weigh_word(weft_narrow(wide, WEFT_U64), by, divides, type), WEFT_U64);
  uint32_t x = (uint32_t)by;
  WEFT_UNROLL
  for (int i = 0; i < 4; i++) {
    wide.low.lanes[i] = divides ? weft_divide_f32(wide.low.lanes[i], x) : weft_multiply_f32(wide.low.lanes[i], x);
    if (weft_is_fp8(type))
      wide.high.lanes[i] = divides ? weft_divide_f32(wide.high.lanes[i], x) : weft_multiply_f32(wide.high.lanes[i], x);
  }
  return wide;
}

/* Two words, element by element. */
WEFT_ANYWHERE uint64_t weft_reduce_words(uint64_t a, uint64_t b, weft_reduction how) {
  return weft_narrow(weft_fold(weft_widen(a, how.type), b, how), how.type);
}

/* `count` vectors of 16 bytes, in their order. */
WEFT_ANYWHERE weft_pair weft_reduce_pairs(const weft_pair *operands, int count, weft_reduction how) {
  weft_wide low = weft_widen(operands[0].low, how.type), high = weft_widen(operands[0].high, how.type);
  WEFT_UNROLL
  for (int i = 1; i < count; i++)
    low = weft_fold(low, operands[i].low, how), high = weft_fold(high, operands[i].high, how);
  weft_pair result = {weft_narrow(low, how.type), weft_narrow(high, how.type)};
  return count > 1 ? result : operands[0];
}
