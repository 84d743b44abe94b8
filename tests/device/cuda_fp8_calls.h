/* The conversions of CUDA's own header, which is C++, on the host. */
#pragma once

#include <weft/types.h>

/* From f32, f16 or bf16 to e4m3 or e5m2, in its saturating mode. */
WEFT_API uint8_t cuda_encode(uint32_t bits, weft_type to, weft_type from);

/* To f16. */
WEFT_API uint16_t cuda_decode(uint8_t code, weft_type from);
