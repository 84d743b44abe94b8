/* Kernels that make calls of the data path on buffers that lie anywhere. */
#pragma once

#include <weft/gpu.h>
#include <weft/types.h>
#include <weft/watch.h>

enum { MOST_OPERANDS = 13 };

typedef struct path_args {
  char *to[MOST_OPERANDS], *from[MOST_OPERANDS];
  int targets, sources;
  int own;             /* the operand that needs no packets, or that a pairwise copy leaves out */
  size_t bytes, total; /* of an operand, and of all slices */
  weft_reduction how;
  weft_weights weights;
  char *packets; /* an inbox for each source, `inbox` bytes long, if the data is to go through them */
  size_t inbox;
  uint32_t flag;
  weft_watch *watch;
} path_args;

WEFT_API const weft_kernel copy_to_all, copy_pairwise, sum_sources, reduce_sources;
