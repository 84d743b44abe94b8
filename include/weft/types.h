/* Element types and operators, for host and device. */
#pragma once

#include <stddef.h>

typedef enum weft_type { WEFT_F32, WEFT_F16, WEFT_BF16, WEFT_I32 } weft_type;

/* Floating-point operands meet in f32, in rank order, and are rounded once. Integer sums wrap.
 * Minimum and maximum return NaN if any operand is NaN, and take -0 to be less than +0. */
typedef enum weft_op { WEFT_SUM, WEFT_MIN, WEFT_MAX } weft_op;

/* The bytes of one element, or 0 if `type` is none of the above. */
static inline size_t weft_type_bytes(weft_type type) {
  switch (type) {
    case WEFT_F32:
    case WEFT_I32: return 4;
    case WEFT_F16:
    case WEFT_BF16: return 2;
  }
  return 0;
}
