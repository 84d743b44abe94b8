/* Kernels that push raw requests. */
#pragma once

#include "tests/runtime/channel_kernels.h"

/* Thread t's request number n is request_of(t, n, noise). */
typedef struct pushes_args {
  weft_fifo *fifo;
  report *found;
  uint64_t
      *letters; /* if given, each thread writes n + 1 to its word first, and the handler answers with its negative */
  uint64_t requests, noise;
} pushes_args;

WEFT_ANYWHERE weft_request request_of(uint32_t thread, uint64_t number, uint64_t noise) {
  uint64_t bits = (number + thread + 1) * 0x9e3779b97f4a7c15;
  weft_request request = {bits, ~bits << 1, number ^ noise, ~thread, (uint16_t)(bits >> 48), (uint8_t)(bits >> 40)};
  return request;
}

typedef struct raw_args {
  weft_fifo *fifo;
  weft_request request;
} raw_args;

/* `bystander` does nothing, and nothing else launches it. */
WEFT_API const weft_kernel pushes, raw_push, bystander;
