/* A kernel that makes one call on a switch channel, between two of its barriers. */
#pragma once

#include <weft/gpu.h>
#include <weft/handles.h>
#include <weft/types.h>

typedef enum switch_deed { NOTHING, PUT, REDUCE, ALLREDUCE, COMBINE, ADD, PACKETS, SWITCH_DEEDS } switch_deed;

typedef struct switch_args {
  weft_switch all;
  weft_barrier barrier;
  switch_deed deed;
  size_t to, from, bytes;
  weft_reduction how;
  int actor;      /* the rank that acts; but all reduce, and all add */
  size_t packets; /* where they go on their way */
  uint32_t flag;
} switch_args;

WEFT_API const weft_kernel use_switch;
