/* Kernels that stand for the rest of a user's program. */
#pragma once

#include <weft/gpu.h>
#include <weft/watch.h>

/* Block b holds its place on the device for `milliseconds` * (b + 1) / blocks. */
typedef struct linger_args {
  const weft_watch *watch;
  uint32_t milliseconds;
} linger_args;

/* data[i] = data[i] * factor + salt + i, wrapping. */
typedef struct stir_args {
  uint32_t *data;
  size_t count;
  uint32_t factor, salt;
} stir_args;

WEFT_API const weft_kernel linger, stir;
