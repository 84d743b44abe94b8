/* Arithmetic on 64-bit words of packed elements: widen each operand, fold them in order, narrow once.
 * With constant `type` and `op`, only the instructions for that case remain. */
#pragma once

#include <weft/device/target.h>
#include <weft/types.h>

/* The elements of one word, each as the bits of an f32 or an i32. */
typedef struct weft_wide {
  uint32_t lanes[4];
} weft_wide;

WEFT_INLINE int weft_word_lanes(weft_type type) { return type == WEFT_F16 || type == WEFT_BF16 ? 4 : 2; }

WEFT_INLINE weft_wide weft_widen(uint64_t word, weft_type type) {
  weft_wide wide = {{(uint32_t)word, (uint32_t)(word >> 32), 0, 0}};
  uint32_t low = wide.lanes[0], high = wide.lanes[1];
  if (type == WEFT_F16) {
    weft_f16x2_to_f32(low, &wide.lanes[0], &wide.lanes[1]);
    weft_f16x2_to_f32(high, &wide.lanes[2], &wide.lanes[3]);
  } else if (type == WEFT_BF16) {
    weft_wide shifted = {{low << 16, low & 0xffff0000, high << 16, high & 0xffff0000}};
    wide = shifted;
  }
  return wide;
}

WEFT_INLINE uint64_t weft_narrow(weft_wide wide, weft_type type) {
  uint32_t low = wide.lanes[0], high = wide.lanes[1];
  if (type == WEFT_F16) {
    low = weft_f32_to_f16x2(wide.lanes[0], wide.lanes[1]);
    high = weft_f32_to_f16x2(wide.lanes[2], wide.lanes[3]);
  } else if (type == WEFT_BF16) {
    low = weft_f32_to_bf16x2(wide.lanes[0], wide.lanes[1]);
    high = weft_f32_to_bf16x2(wide.lanes[2], wide.lanes[3]);
  }
  return (uint64_t)high << 32 | low;
}

/* An integer that sorts as the float does, with -0 before +0. No compiler flag can change an integer comparison. */
WEFT_INLINE int32_t weft_f32_order(uint32_t single) { return (int32_t)(single >> 31 ? single ^ 0x7fffffff : single); }

WEFT_INLINE uint32_t weft_fold_lane(uint32_t a, uint32_t b, weft_type type, weft_op op) {
  if (op == WEFT_SUM) return type == WEFT_I32 ? a + b : weft_add_f32(a, b);
  if (type == WEFT_I32) return ((int32_t)a < (int32_t)b) == (op == WEFT_MIN) ? a : b;
  if ((a & 0x7fffffff) > 0x7f800000 || (b & 0x7fffffff) > 0x7f800000) return 0x7fffffff;
  return (weft_f32_order(a) < weft_f32_order(b)) == (op == WEFT_MIN) ? a : b;
}

/* `partial` combined with the next operand. */
WEFT_INLINE weft_wide weft_fold(weft_wide partial, uint64_t word, weft_type type, weft_op op) {
  weft_wide next = weft_widen(word, type);
  WEFT_UNROLL
  for (int i = 0; i < 4; i++)
    if (i < weft_word_lanes(type)) partial.lanes[i] = weft_fold_lane(partial.lanes[i], next.lanes[i], type, op);
  return partial;
}
