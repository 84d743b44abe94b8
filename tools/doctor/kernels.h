/* Kernels that send the first half of a window to a peer's second half. */
#pragma once

#include <weft/gpu.h>
#include <weft/handles.h>

typedef struct link_args {
  weft_channel channel;
  size_t bytes;
} link_args;

/* The last two take one block. */
WEFT_API const weft_kernel put_half, announce_half, await_half;
