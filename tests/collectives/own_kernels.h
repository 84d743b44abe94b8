/* A user's algorithm. */
#pragma once

#include <weft/gpu.h>
#include <weft/task.h>

typedef struct counted_args {
  weft_task task;
  uint64_t *launches; /* counts them */
} counted_args;

/* An allreduce in which each rank stages its whole input, and reduces everybody's. */
WEFT_API const weft_kernel reduce_by_reading;
