/* Element types, operators and reductions, for host and device. */
#pragma once

#include <weft/base.h>
#include <weft/status.h>

typedef enum weft_type {
  WEFT_F32,
  WEFT_F16,
  WEFT_BF16,
  WEFT_E4M3, /* the six FP8 types are described in <weft/device/convert.h> */
  WEFT_E5M2,
  WEFT_E4M3_FNUZ,
  WEFT_E5M2_FNUZ,
  WEFT_E4M3B15,
  WEFT_E4M3B15_FINITE,
  WEFT_F64,
  WEFT_I8,
  WEFT_U8,
  WEFT_I32,
  WEFT_U32,
  WEFT_I64,
  WEFT_U64,
} weft_type;

/* Integers wrap. Minimum and maximum return NaN if any operand is NaN, and take -0 to be less than +0. */
typedef enum weft_op { WEFT_SUM, WEFT_PRODUCT, WEFT_MIN, WEFT_MAX } weft_op;

/* The type that a partial result is rounded to after each operand. The last is then rounded to the elements' type. */
typedef enum weft_accumulation {
  WEFT_ACCUMULATE_AUTO,   /* f32; but f64 and integers in their own type */
  WEFT_ACCUMULATE_NATIVE, /* the elements' type */
  WEFT_ACCUMULATE_F16,    /* for FP8, whose partial results then saturate, and f16 */
  WEFT_ACCUMULATE_F32,    /* for floats of up to 32 bits */
} weft_accumulation;

typedef struct weft_reduction {
  weft_type type;
  weft_op op;
  weft_accumulation accumulation;
} weft_reduction;

WEFT_ANYWHERE bool weft_is_fp8(weft_type type) { return type >= WEFT_E4M3 && type <= WEFT_E4M3B15_FINITE; }
WEFT_ANYWHERE bool weft_is_fnuz(weft_type type) { return type == WEFT_E4M3_FNUZ || type == WEFT_E5M2_FNUZ; }
WEFT_ANYWHERE bool weft_is_16_bit_float(weft_type type) { return type == WEFT_F16 || type == WEFT_BF16; }
WEFT_ANYWHERE bool weft_fits_f32(weft_type type) { return (unsigned)type < WEFT_F64; }
WEFT_ANYWHERE bool weft_is_integer(weft_type type) { return type >= WEFT_I8 && type <= WEFT_U64; }

WEFT_ANYWHERE size_t weft_type_bytes(weft_type type) {
  if (type == WEFT_F32 || type == WEFT_I32 || type == WEFT_U32) return 4;
  if (type == WEFT_F64 || type == WEFT_I64 || type == WEFT_U64) return 8;
  return weft_is_16_bit_float(type) ? 2 : 1;
}

/* The type in which `how` accumulates. A choice that cannot hold the elements counts as automatic on the device;
 * host calls refuse it. */
WEFT_ANYWHERE weft_type weft_accumulator(weft_reduction how) {
  if (how.accumulation == WEFT_ACCUMULATE_NATIVE || !weft_fits_f32(how.type)) return how.type;
  return how.accumulation == WEFT_ACCUMULATE_F16 && (how.type == WEFT_F16 || weft_is_fp8(how.type)) ? WEFT_F16
                                                                                                    : WEFT_F32;
}

/* The sums that most calls make. */
WEFT_ANYWHERE bool weft_is_common(weft_reduction how) {
  return (how.type == WEFT_F32 || weft_is_16_bit_float(how.type)) && how.op == WEFT_SUM &&
         weft_accumulator(how) == WEFT_F32;
}

#ifndef WEFT_AT_RUN_TIME
/* Such as "bf16" and "sum"; NULL for what is not a type or an operator. */
WEFT_API const char *weft_type_name(weft_type type);
WEFT_API const char *weft_op_name(weft_op op);

/* Refuses what is out of range, and an accumulation that cannot hold the elements. */
WEFT_API weft_status weft_reduction_check(weft_reduction how);
#endif
