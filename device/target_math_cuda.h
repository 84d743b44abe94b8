/* target_math.h for NVIDIA GPUs. */
#pragma once

#define WEFT_PTX_BINARY(name, type, kind, instruction)      \
  WEFT_ANYWHERE type name(type a, type b) {                 \
    type result;                                            \
    asm(instruction : "=" kind(result) : kind(a), kind(b)); \
    return result;                                          \
  }

/* A float leaves its register by a move. Without one, the assembler of CUDA 13.0 takes a store of its lowest byte for
 * a conversion to an integer. */
#define WEFT_PTX_FLOAT(operation, bits) "{ .reg .f" bits " x; " operation ".f" bits " x, %1, %2; mov.b" bits " %0, x; }"

WEFT_PTX_BINARY(weft_add_f32, uint32_t, "r", WEFT_PTX_FLOAT("add.rn", "32"))
WEFT_PTX_BINARY(weft_multiply_f32, uint32_t, "r", WEFT_PTX_FLOAT("mul.rn", "32"))
WEFT_PTX_BINARY(weft_divide_f32, uint32_t, "r", WEFT_PTX_FLOAT("div.rn", "32"))
WEFT_PTX_BINARY(weft_min_f32, uint32_t, "r", WEFT_PTX_FLOAT("min.NaN", "32"))
WEFT_PTX_BINARY(weft_max_f32, uint32_t, "r", WEFT_PTX_FLOAT("max.NaN", "32"))
WEFT_PTX_BINARY(weft_add_f64, uint64_t, "l", WEFT_PTX_FLOAT("add.rn", "64"))
WEFT_PTX_BINARY(weft_multiply_f64, uint64_t, "l", WEFT_PTX_FLOAT("mul.rn", "64"))
WEFT_PTX_BINARY(weft_divide_f64, uint64_t, "l", WEFT_PTX_FLOAT("div.rn", "64"))
WEFT_PTX_BINARY(weft_f32_to_f16x2, uint32_t, "r", "cvt.rn.f16x2.f32 %0, %2, %1;")
WEFT_PTX_BINARY(weft_f32_to_bf16x2, uint32_t, "r", "cvt.rn.bf16x2.f32 %0, %2, %1;")

#undef WEFT_PTX_BINARY
#undef WEFT_PTX_FLOAT

WEFT_ANYWHERE uint32_t weft_rough_reciprocal(uint32_t count) {
  asm("{ .reg .f32 x; rcp.approx.f32 x, %0; mov.b32 %0, x; }" : "+r"(count));
  return count;
}

/* The first guess is a few steps off, so its excess is exact, and the correction errs by a millionth of a step. Such a
 * quotient is further than that from halfway between two floats, unless it is subnormal and exactly there. The minimum
 * replaces the NaN that is the excess of infinity. */
WEFT_ANYWHERE uint32_t weft_divide_by_count(uint32_t single, uint32_t count, uint32_t reciprocal, bool *tie) {
  uint32_t guess = weft_multiply_f32(single, reciprocal), quotient, halfway;
  asm("{ .reg .f32 x, excess; .reg .pred p; neg.f32 x, %2; fma.rn.f32 excess, %3, %5, x;"
      "abs.f32 x, excess; setp.eq.f32 p, x, %6; selp.u32 %1, 1, 0, p;"
      "min.f32 excess, excess, 0f7f7fffff; neg.f32 excess, excess; fma.rn.f32 x, excess, %4, %5; mov.b32 %0, x; }"
      : "=r"(quotient), "=r"(halfway)
      : "r"(single), "r"(count), "r"(reciprocal), "r"(guess),
        "r"((uint32_t)weft_bits_float(count) % 2 ? 0x7fffffff : (uint32_t)weft_bits_float(count) / 2));
  *tie = halfway;
  return quotient;
}

WEFT_ANYWHERE void weft_f16x2_to_f32(uint32_t halves, uint32_t singles[2]) {
  asm("{ .reg .f16 l, h; .reg .f32 x, y; mov.b32 {l, h}, %2; cvt.f32.f16 x, l; cvt.f32.f16 y, h;"
      "mov.b32 %0, x; mov.b32 %1, y; }"
      : "=r"(singles[0]), "=r"(singles[1])
      : "r"(halves));
}

WEFT_ANYWHERE uint32_t weft_permute(uint32_t low, uint32_t high, uint32_t digits) {
  return __byte_perm(low, high, digits);
}

WEFT_ANYWHERE uint32_t weft_spread_tops(uint32_t bytes) {
  asm("prmt.b32 %0, %0, 0, 0xba98;" : "+r"(bytes));
  return bytes;
}

WEFT_ANYWHERE uint32_t weft_min_u16x2(uint32_t a, uint32_t b) { return __vminu2(a, b); }
WEFT_ANYWHERE uint64_t weft_upper_product(uint64_t a, uint64_t b) { return __umul64hi(a, b); }

#if __CUDA_ARCH__ >= 900
#define WEFT_16X2_HARDWARE
WEFT_ANYWHERE uint32_t weft_add_16x2(uint32_t a, uint32_t b, weft_type type) {
  if (type == WEFT_F16) asm("add.rn.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  else asm("add.rn.bf16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  return a;
}
#endif

#if __CUDA_ARCH__ >= 890
#define WEFT_FP8_HARDWARE
WEFT_ANYWHERE bool weft_has_fp8(weft_type type) { return type == WEFT_E4M3 || type == WEFT_E5M2; }

WEFT_ANYWHERE uint32_t weft_fp8x2_to_f16x2(uint16_t codes, weft_type type) {
  uint32_t halves;
  if (type == WEFT_E4M3) asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(halves) : "h"(codes));
  else asm("cvt.rn.f16x2.e5m2x2 %0, %1;" : "=r"(halves) : "h"(codes));
  return halves;
}

#define WEFT_B15_HARDWARE
WEFT_ANYWHERE uint64_t weft_e4m3x4_to_f16x4_over_256(uint32_t codes) {
  uint32_t low = weft_fp8x2_to_f16x2((uint16_t)codes, WEFT_E4M3), high = weft_fp8x2_to_f16x2(codes >> 16, WEFT_E4M3);
  asm("mul.rn.f16x2 %0, %0, %2; mul.rn.f16x2 %1, %1, %2;" : "+r"(low), "+r"(high) : "r"(0x1c001c00));
  return (uint64_t)high << 32 | low;
}

WEFT_ANYWHERE void weft_fp8x2_to_f32(uint16_t codes, weft_type type, uint32_t singles[2]) {
  weft_f16x2_to_f32(weft_fp8x2_to_f16x2(codes, type), singles);
}

WEFT_ANYWHERE uint16_t weft_f32_to_fp8x2(uint32_t low, uint32_t high, weft_type type) {
  uint16_t codes;
  if (type == WEFT_E4M3) asm("cvt.rn.satfinite.e4m3x2.f32 %0, %2, %1;" : "=h"(codes) : "r"(low), "r"(high));
  else asm("cvt.rn.satfinite.e5m2x2.f32 %0, %2, %1;" : "=h"(codes) : "r"(low), "r"(high));
  return codes;
}
#endif
