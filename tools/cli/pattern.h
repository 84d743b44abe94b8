/* Kernels that write a repeating pattern of elements, and that count those which differ from it. */
#pragma once

#include <weft/gpu.h>

typedef struct pattern_args {
  char *buffer;
  size_t count;
  uint32_t element_bytes;
  uint32_t period;
  const uint64_t *pattern; /* the bits of `period` elements */
  uint64_t *wrong;         /* is added to */
} pattern_args;

WEFT_API const weft_kernel write_pattern, compare_pattern;
