#include "tests/device/cuda_fp8_calls.h"

#include <cuda_fp8.h>

static __nv_fp8_interpretation_t kind_of(weft_type type) { return type == WEFT_E4M3 ? __NV_E4M3 : __NV_E5M2; }

uint8_t cuda_encode(uint32_t bits, weft_type to, weft_type from) {
  uint16_t half = bits;
  if (from == WEFT_F16) return __nv_cvt_halfraw_to_fp8({half}, __NV_SATFINITE, kind_of(to));
  if (from == WEFT_BF16) return __nv_cvt_bfloat16raw_to_fp8({half}, __NV_SATFINITE, kind_of(to));
  return __nv_cvt_float_to_fp8(__builtin_bit_cast(float, bits), __NV_SATFINITE, kind_of(to));
}

uint16_t cuda_decode(uint8_t code, weft_type from) { return __nv_cvt_fp8_to_halfraw(code, kind_of(from)).x; }
