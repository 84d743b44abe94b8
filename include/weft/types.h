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

/* Sums and products of integers wrap. Minimum and maximum return NaN if any operand is NaN, and take -0 to be less than
 * +0. The last two are for collectives. In a kernel they trap: there they are a sum with weft_weights. */
typedef enum weft_op {
  WEFT_SUM,
  WEFT_PRODUCT,
  WEFT_MIN,
  WEFT_MAX,
  WEFT_AVERAGE,           /* divides the sum before it is rounded or can wrap; integers towards zero */
  WEFT_PREMULTIPLIED_SUM, /* multiplies each rank's elements by that rank's factor first */
} weft_op;

typedef enum weft_collective {
  WEFT_ALLREDUCE,
  WEFT_ALLGATHER,
  WEFT_REDUCE_SCATTER,
  WEFT_BROADCAST,
  WEFT_REDUCE,
  WEFT_GATHER,
  WEFT_SCATTER,
  WEFT_ALLTOALL,
  WEFT_BARRIER,
  WEFT_COLLECTIVES,
} weft_collective;

/* Whether the collective takes an operator. */
WEFT_ANYWHERE bool weft_reduces(weft_collective c) {
  return c == WEFT_ALLREDUCE || c == WEFT_REDUCE_SCATTER || c == WEFT_REDUCE;
}

/* Whether the input has a part for each rank. */
WEFT_ANYWHERE bool weft_in_has_parts(weft_collective c) {
  return c == WEFT_REDUCE_SCATTER || c == WEFT_SCATTER || c == WEFT_ALLTOALL;
}

/* Whether the output has. */
WEFT_ANYWHERE bool weft_out_has_parts(weft_collective c) {
  return c == WEFT_ALLGATHER || c == WEFT_GATHER || c == WEFT_ALLTOALL;
}

/* Whether either has. */
WEFT_ANYWHERE bool weft_has_parts(weft_collective c) { return weft_in_has_parts(c) || weft_out_has_parts(c); }

/* Whether only the root has an input. */
WEFT_ANYWHERE bool weft_from_root(weft_collective c) { return c == WEFT_BROADCAST || c == WEFT_SCATTER; }

/* Whether only the root has an output. */
WEFT_ANYWHERE bool weft_to_root(weft_collective c) { return c == WEFT_REDUCE || c == WEFT_GATHER; }

/* Whether the collective takes a root. */
WEFT_ANYWHERE bool weft_has_root(weft_collective c) { return weft_from_root(c) || weft_to_root(c); }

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

/* Any of the six 8-bit floats. */
WEFT_ANYWHERE bool weft_is_fp8(weft_type type) { return type >= WEFT_E4M3 && type <= WEFT_E4M3B15_FINITE; }

/* AMD's FP8, which has no minus zero, and whose NaN is 0x80. */
WEFT_ANYWHERE bool weft_is_fnuz(weft_type type) { return type == WEFT_E4M3_FNUZ || type == WEFT_E5M2_FNUZ; }

/* f16 or bf16. */
WEFT_ANYWHERE bool weft_is_16_bit_float(weft_type type) { return type == WEFT_F16 || type == WEFT_BF16; }

/* Whether every value is also one of f32: so for all floats but f64. */
WEFT_ANYWHERE bool weft_fits_f32(weft_type type) { return (unsigned)type < WEFT_F64; }

/* Signed or not. */
WEFT_ANYWHERE bool weft_is_integer(weft_type type) { return type >= WEFT_I8 && type <= WEFT_U64; }

/* i8, i32 or i64. */
WEFT_ANYWHERE bool weft_is_signed_integer(weft_type type) {
  return type == WEFT_I8 || type == WEFT_I32 || type == WEFT_I64;
}

/* The size of one element. */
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

/* What a switch and a bulk copy can reduce: sums of 16 bits or more, and minima and maxima of such integers. */
WEFT_ANYWHERE bool weft_hardware_reduces(weft_reduction how) {
  bool picks = how.op == WEFT_MIN || how.op == WEFT_MAX;
  return weft_type_bytes(how.type) > 1 && (how.op == WEFT_SUM || (picks && weft_is_integer(how.type)));
}

/* What a reduction multiplies each source by, and then divides by. The numbers are the bits of an f32, or for f64
 * those of an f64. For integers a factor has their type and the divisor is a uint64_t, and a sum that is divided does
 * not wrap first. */
typedef struct weft_weights {
  const uint64_t *factors; /* by source, or NULL */
  uint64_t divisor;        /* positive, or 0 for none */
} weft_weights;

#ifndef WEFT_AT_RUN_TIME
/* Such as "bf16"; NULL for what is not a type. */
WEFT_API const char *weft_type_name(weft_type type);

/* Such as "sum"; NULL for what is not an operator. */
WEFT_API const char *weft_op_name(weft_op op);

/* Such as "reduce_scatter"; NULL for what is not a collective. */
WEFT_API const char *weft_collective_name(weft_collective collective);

/* Refuses what is out of range, and an accumulation that cannot hold the elements. */
WEFT_API weft_status weft_reduction_check(weft_reduction how);
#endif
