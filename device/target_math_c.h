/* target_math.h for the host and for AMD GPUs, which C can speak for but where AMD has an instruction. */
#pragma once

/* Hides a value from the optimiser. */
#ifdef __HIP_DEVICE_COMPILE__
#define WEFT_OPAQUE(bits) __asm__("" : "+v"(bits))
#else
#define WEFT_OPAQUE(bits) __asm__("" : "+r"(bits))
#endif

#define WEFT_C_BINARY(name, word, real, operator) \
  WEFT_ANYWHERE word name(word a, word b) {       \
    union {                                       \
      word bits;                                  \
      real value;                                 \
    } x = {a}, y = {b};                           \
    x.value = x.value operator y.value;           \
    WEFT_OPAQUE(x.bits);                          \
    return x.bits;                                \
  }

WEFT_C_BINARY(weft_add_with_any_nan, uint32_t, float, +)
WEFT_C_BINARY(weft_multiply_with_any_nan, uint32_t, float, *)
WEFT_C_BINARY(weft_add_f64, uint64_t, double, +)
WEFT_C_BINARY(weft_multiply_f64, uint64_t, double, *)
WEFT_C_BINARY(weft_divide_f64, uint64_t, double, /)

WEFT_ANYWHERE uint32_t weft_one_nan(uint32_t single) {
  WEFT_OPAQUE(single); /* or fast math would take it that there is none */
  return weft_is_nan(single) ? 0x7fffffff : single;
}

WEFT_ANYWHERE uint32_t weft_add_f32(uint32_t a, uint32_t b) { return weft_one_nan(weft_add_with_any_nan(a, b)); }
WEFT_ANYWHERE uint32_t weft_multiply_f32(uint32_t a, uint32_t b) {
  return weft_one_nan(weft_multiply_with_any_nan(a, b));
}

WEFT_ANYWHERE uint32_t weft_min_f32(uint32_t a, uint32_t b) {
  return (uint32_t)weft_pick_float(a, b, WEFT_MIN, 0x80000000, 0x7f800000);
}
WEFT_ANYWHERE uint32_t weft_max_f32(uint32_t a, uint32_t b) {
  return (uint32_t)weft_pick_float(a, b, WEFT_MAX, 0x80000000, 0x7f800000);
}

/* Even the quotient of doubles that fast math allows is near enough to round to the right f32. */
WEFT_ANYWHERE uint32_t weft_divide_f32(uint32_t a, uint32_t b) {
  union {
    double value;
    uint64_t bits;
  } divisor = {weft_bits_float(b)};
  WEFT_OPAQUE(divisor.bits);
  return weft_one_nan(weft_float_bits((float)(weft_bits_float(a) / divisor.value)));
}

WEFT_ANYWHERE uint32_t weft_rough_reciprocal(uint32_t count) { return weft_divide_f32(0x3f800000, count); }

WEFT_ANYWHERE uint32_t weft_divide_by_count(uint32_t single, uint32_t count, uint32_t reciprocal, bool *tie) {
  (void)reciprocal, *tie = false;
  return weft_divide_f32(single, count);
}

#undef WEFT_C_BINARY
#undef WEFT_OPAQUE

WEFT_ANYWHERE uint32_t weft_f16_to_f32(uint16_t half) {
#ifdef __HIP_DEVICE_COMPILE__
  return weft_one_nan(weft_float_bits(__builtin_bit_cast(_Float16, half)));
#else
  uint32_t sign = (half & 0x8000U) << 16, magnitude = half & 0x7fffU;
  return magnitude > 0x7c00 ? 0x7fffffff : sign | (magnitude == 0x7c00 ? 0x7f800000 : weft_expand(magnitude, 10, 15));
#endif
}

WEFT_ANYWHERE uint32_t weft_f32_to_f16(uint32_t single) {
#ifdef __HIP_DEVICE_COMPILE__
  uint32_t half = __builtin_bit_cast(uint16_t, (_Float16)weft_bits_float(single));
#else
  uint32_t code = weft_round(single & 0x7fffffff, 10, 15),
           half = (single >> 16 & 0x8000) | (code < 0x7c00 ? code : 0x7c00);
#endif
  return weft_is_nan(single) ? 0x7fff : half;
}

WEFT_ANYWHERE uint32_t weft_f32_to_bf16(uint32_t single) {
  return weft_is_nan(single) ? 0x7fff : (single + 0x7fff + (single >> 16 & 1)) >> 16;
}

WEFT_ANYWHERE void weft_f16x2_to_f32(uint32_t halves, uint32_t singles[2]) {
  singles[0] = weft_f16_to_f32((uint16_t)halves);
  singles[1] = weft_f16_to_f32((uint16_t)(halves >> 16));
}

WEFT_ANYWHERE uint32_t weft_f32_to_f16x2(uint32_t low, uint32_t high) {
  return weft_f32_to_f16(low) | weft_f32_to_f16(high) << 16;
}
WEFT_ANYWHERE uint32_t weft_f32_to_bf16x2(uint32_t low, uint32_t high) {
  return weft_f32_to_bf16(low) | weft_f32_to_bf16(high) << 16;
}

/* AMD's compiler makes one instruction of this. */
WEFT_ANYWHERE uint32_t weft_permute(uint32_t low, uint32_t high, uint32_t digits) {
  uint32_t picked = 0;
  WEFT_UNROLL
  for (int i = 0; i < 4; i++, digits >>= 4) picked |= ((digits & 4 ? high : low) >> 8 * (digits & 3) & 0xff) << 8 * i;
  return picked;
}

WEFT_ANYWHERE uint32_t weft_spread_tops(uint32_t bytes) { return (bytes >> 7 & 0x01010101) * 0xff; }

WEFT_ANYWHERE uint32_t weft_min_u16x2(uint32_t a, uint32_t b) {
#ifdef __HIP_DEVICE_COMPILE__
  __asm__("v_pk_min_u16 %0, %0, %1" : "+v"(a) : "v"(b));
  return a;
#else
  return ((a < b ? a : b) & 0xffff0000) | (((uint16_t)a < (uint16_t)b ? a : b) & 0xffff);
#endif
}

WEFT_ANYWHERE uint64_t weft_upper_product(uint64_t a, uint64_t b) {
  uint64_t a_low = (uint32_t)a, a_high = a >> 32, b_low = (uint32_t)b, b_high = b >> 32;
  uint64_t middle = a_high * b_low + (a_low * b_low >> 32);
  return a_high * b_high + (middle >> 32) + ((a_low * b_high + (uint32_t)middle) >> 32);
}

#ifdef __gfx942__
#define WEFT_FP8_HARDWARE
WEFT_ANYWHERE bool weft_has_fp8(weft_type type) { return weft_is_fnuz(type); }

WEFT_ANYWHERE void weft_fp8x2_to_f32(uint16_t codes, weft_type type, uint32_t singles[2]) {
  auto both = type == WEFT_E4M3_FNUZ ? __builtin_amdgcn_cvt_pk_f32_fp8(codes, false)
                                     : __builtin_amdgcn_cvt_pk_f32_bf8(codes, false);
  singles[0] = weft_one_nan(weft_float_bits(both[0]));
  singles[1] = weft_one_nan(weft_float_bits(both[1]));
}

/* The instruction makes NaN of what is too large. */
WEFT_ANYWHERE float weft_saturate(uint32_t single, float largest) {
  return weft_is_nan(single) ? weft_bits_float(single)
                             : __builtin_amdgcn_fmed3f(weft_bits_float(single), -largest, largest);
}

WEFT_ANYWHERE uint16_t weft_f32_to_fp8x2(uint32_t low, uint32_t high, weft_type type) {
  if (type == WEFT_E4M3_FNUZ)
    return __builtin_amdgcn_cvt_pk_fp8_f32(weft_saturate(low, 240), weft_saturate(high, 240), 0, false);
  return __builtin_amdgcn_cvt_pk_bf8_f32(weft_saturate(low, 57344), weft_saturate(high, 57344), 0, false);
}

WEFT_ANYWHERE uint32_t weft_fp8x2_to_f16x2(uint16_t codes, weft_type type) {
  uint32_t singles[2];
  weft_fp8x2_to_f32(codes, type, singles);
  return weft_f32_to_f16x2(singles[0], singles[1]);
}
#endif
