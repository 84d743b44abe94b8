/* Block scaling: the values of a block share one scale, and each is stored as FP8, divided by that scale.
 *
 *   weft_scaling scaling = weft_scaling_for(weft_absolute_max(weft_lanes(16), values, 8), WEFT_E4M3, false);
 *   weft_quantize(&codes, WEFT_E4M3, values, 8, scaling);      // 128 values; store scaling.scale beside them
 */
#pragma once

#include <weft/device/convert.h>
#include <weft/device/group.h>

/* The largest magnitude among the `count` values of each thread of the group; NaN if there is one. */
WEFT_INLINE float weft_absolute_max(weft_group group, const float *values, int count) {
  uint32_t most = 0;
  WEFT_UNROLL
  for (int i = 0; i < count; i++) most = weft_larger(most, weft_float_bits(values[i]) & 0x7fffffff);
  return weft_bits_float(weft_max(group, most));
}

typedef struct weft_scaling {
  float scale;   /* a stored element times this is the value */
  float inverse; /* the type's largest number over `absolute_max`; for a power of two, exactly 1 / scale */
} weft_scaling;

/* The scale that takes `absolute_max` to the largest number of an FP8 type, or the least power of two that is no
 * smaller. A maximum below 2^-100 counts as that. One that is not finite leaves no value of the block finite. */
WEFT_ANYWHERE weft_scaling weft_scaling_for(float absolute_max, weft_type type, bool power_of_two) {
  weft_demand(weft_is_fp8(type));
  weft_fp8_format format = weft_fp8_format_of(type);
  uint32_t largest = weft_expand(format.largest, format.fraction, format.bias),
           most = weft_float_bits(absolute_max) & 0x7fffffff;
  if (most < 27U << 23) most = 27U << 23;
  uint32_t scale = weft_divide_f32(most, largest), inverse = weft_divide_f32(largest, most);
  if (power_of_two && scale <= 254U << 23) {
    scale = (scale + 0x7fffff) & 0x7f800000;
    inverse = weft_divide_f32(127U << 23, scale);
  }
  weft_scaling scaling = {weft_bits_float(scale), weft_bits_float(inverse)};
  return scaling;
}

/* A scale that is a power of two, as the one byte of OCP's E8M0, in which 0xff is NaN. */
WEFT_ANYWHERE uint8_t weft_scale_to_e8m0(float scale) { return (uint8_t)(weft_float_bits(scale) >> 23); }

/* The scale that such a byte stands for. */
WEFT_ANYWHERE float weft_scale_from_e8m0(uint8_t code) {
  return weft_bits_float(code == 0xff ? 0x7fffffff : code ? (uint32_t)code << 23 : 1U << 22);
}

/* Scales `count` values, and rounds them to an FP8 `type`. The count is as for weft_convert. */
WEFT_ANYWHERE void weft_quantize(void *codes, weft_type type, const float *values, int count, weft_scaling scaling) {
  weft_demand(weft_is_fp8(type));
  WEFT_UNROLL
  for (int i = 0; i < count; i += 4) {
    weft_quad scaled = {{0}};
    WEFT_UNROLL
    for (int j = 0; j < 4; j++)
      if (i + j < count)
        scaled.lanes[j] = weft_multiply_f32(weft_float_bits(values[i + j]), weft_float_bits(scaling.inverse));
    uint32_t four = (uint32_t)weft_encode4(scaled, type);
    WEFT_MEMCPY((char *)codes + i, &four, count - i < 4 ? count - i : 4);
  }
}

/* The reverse: each code times `scale`. */
WEFT_ANYWHERE void weft_dequantize(float *values, const void *codes, weft_type type, int count, float scale) {
  weft_demand(weft_is_fp8(type));
  WEFT_UNROLL
  for (int i = 0; i < count; i += 4) {
    uint32_t four = 0;
    WEFT_MEMCPY(&four, (const char *)codes + i, count - i < 4 ? count - i : 4);
    weft_quad plain = weft_decode4(four, type);
    WEFT_UNROLL
    for (int j = 0; j < 4; j++)
      if (i + j < count) values[i + j] = weft_bits_float(weft_multiply_f32(plain.lanes[j], weft_float_bits(scale)));
  }
}
