#pragma once

#include <weft/gpu.h>
#include <weft/task.h>

typedef struct keep_args {
  weft_rows_task task;
  uint32_t tag;
} keep_args;

/* For bf16. Output 0 gets the sums, and output 1 a word for each row: its index plus the tag. */
WEFT_API const weft_kernel keep_sums;

/* The same for output 0, but it takes the sums only of the rows before the tag. */
WEFT_API const weft_kernel keep_first_sums;
