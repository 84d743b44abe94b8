/* The arithmetic that differs between targets. All of it is on bit patterns and also runs on the host. It rounds to
 * nearest even, and is spelled so that no compiler flag can fuse, reorder or approximate it. A NaN result has every
 * bit but the sign set.
 *
 *   weft_add_f32, weft_multiply_f32, weft_divide_f32
 *   weft_min_f32, weft_max_f32                   NaN if either is; -0 is less than +0
 *   weft_divide_by_count                         weft_divide_f32 by a whole number up to 128, given its
 *                                                weft_rough_reciprocal. It may report a `tie` instead, between
 * subnormals weft_add_f64, weft_multiply_f64              but with any NaN, as has weft_divide_f64 weft_add_16x2 with
 * WEFT_16X2_HARDWARE only: of two pairs of f16 or bf16 weft_f16x2_to_f32, weft_f32_to_f16x2, weft_f32_to_bf16x2
 *   weft_permute                                 four of the eight bytes of two words, each named by a hex digit
 *   weft_spread_tops                             fills each of four bytes with its top bit
 *   weft_min_u16x2
 *   weft_upper_product                           the upper 64 bits of an unsigned product
 *   weft_has_fp8                                 with WEFT_FP8_HARDWARE only: whether the next three serve a type
 *   weft_fp8x2_to_f16x2, weft_fp8x2_to_f32
 *   weft_f32_to_fp8x2                            saturates infinity too
 *   weft_e4m3x4_to_f16x4_over_256                with WEFT_B15_HARDWARE only; exact
 *
 *   WEFT_UNROLL, WEFT_UNROLL_8, WEFT_ROLLED      the loop that follows is unrolled wholly, eightfold, or not at all
 */
#pragma once

#include <weft/types.h>

#if defined(__CUDA_ARCH__) || defined(__HIP__)
#define WEFT_UNROLL _Pragma("unroll")
#define WEFT_UNROLL_8 _Pragma("unroll 8")
#define WEFT_ROLLED _Pragma("unroll 1")
#else
#define WEFT_UNROLL
#define WEFT_UNROLL_8
#define WEFT_ROLLED
#endif

/* The widest access that a thread can make. */
typedef struct __attribute__((aligned(16), may_alias)) weft_pair {
  uint64_t low, high;
} weft_pair;

/* For a mistake in the program where there is no comm to fail: traps. It costs nothing if `holds` is a constant. */
WEFT_ANYWHERE void weft_demand(bool holds) {
#if defined(__CUDA_ARCH__)
  if (!holds) __trap();
#else
  if (!holds) __builtin_trap();
#endif
}

WEFT_ANYWHERE uint32_t weft_float_bits(float value) {
  uint32_t bits;
  WEFT_MEMCPY(&bits, &value, sizeof bits);
  return bits;
}

WEFT_ANYWHERE float weft_bits_float(uint32_t bits) {
  float value;
  WEFT_MEMCPY(&value, &bits, sizeof value);
  return value;
}

WEFT_ANYWHERE bool weft_is_nan(uint32_t single) { return (single & 0x7fffffff) > 0x7f800000; }
WEFT_ANYWHERE uint32_t weft_add_f32(uint32_t a, uint32_t b);

/* The f32 of an unsigned, finite float that has `fraction` bits below an exponent with `bias`. */
WEFT_ANYWHERE uint32_t weft_expand(uint32_t code, int fraction, uint32_t bias) {
  uint32_t single = (code << (23 - fraction)) + ((127 - bias) << 23);
  /* A subnormal is the difference between the same fraction with a leading one, and that one. */
  return code >> fraction ? single : weft_add_f32(single + (1U << 23), 0x80000000 | (128 - bias) << 23);
}

/* The reverse, to nearest even. What is too large gives a code that is too large. */
WEFT_ANYWHERE uint32_t weft_round(uint32_t magnitude, int fraction, uint32_t bias) {
  int dropped = 23 - fraction;
  /* Next to this number an f32 has the spacing of the subnormals, so an addition does the rounding. */
  uint32_t magic = (128 - bias + dropped) << 23;
  if (magnitude < (128 - bias) << 23) return weft_add_f32(magnitude, magic) - magic;
  return (magnitude - ((127 - bias) << 23) + (1U << (dropped - 1)) - 1 + (magnitude >> dropped & 1)) >> dropped;
}

/* The lesser or the greater of two floats. It compares them as integers, which no compiler flag can change. */
WEFT_ANYWHERE uint64_t weft_pick_float(uint64_t a, uint64_t b, weft_op op, uint64_t sign, uint64_t infinity) {
  if ((a & ~sign) > infinity || (b & ~sign) > infinity) return sign - 1;
  return (a < b) == (op == WEFT_MIN) ? ((a | b) & sign ? b : a) : ((a | b) & sign ? a : b);
}

#ifdef __CUDA_ARCH__
#include <weft/device/target_math_cuda.h>
#else
#include <weft/device/target_math_c.h>
#endif

/* The FP8 that models use on this GPU. */
#ifdef __gfx942__
#define WEFT_USUAL_E4M3 WEFT_E4M3_FNUZ
#define WEFT_USUAL_E5M2 WEFT_E5M2_FNUZ
#else
#define WEFT_USUAL_E4M3 WEFT_E4M3
#define WEFT_USUAL_E5M2 WEFT_E5M2
#endif
