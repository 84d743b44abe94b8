/* An allreduce whose sums go, row by row, through an epilogue of your own instead of to memory. The kernel is written
 * with <weft/collectives/epilogue.h>. The call keeps the contract of <weft/coll.h>; <weft/rmsnorm.h> is made of it. */
#pragma once

#include <weft/coll.h>
#include <weft/task.h>

typedef struct weft_epilogue weft_epilogue;

typedef struct weft_epilogue_options {
  size_t size;               /* sizeof(weft_epilogue_options) */
  const char *name;          /* up to 16 letters, digits and underscores */
  weft_type type;            /* of the rows: f16 or bf16 */
  const weft_kernel *kernel; /* for up to 1024 threads; its argument is a weft_rows_task, followed by `extra_bytes` */
  size_t extra_bytes;
  /* By weft_row_schedule, or NULL: faster kernels that start with weft_rows_enter_exact. They get the calls that are
   * `aligned`, are under 64 GiB, and whose rows have 16 elements for each thread. */
  const weft_kernel *exact_kernels[WEFT_ROWS_UNFUSED + 1];
} weft_epilogue_options;

/* Collective. Loads the kernel. The epilogue lasts as long as the coll, which holds up to 64. */
WEFT_API weft_status weft_epilogue_register(weft_coll *coll, const weft_epilogue_options *options,
                                            weft_epilogue **epilogue);

/* Only `rows` and `width` need be the same on every rank. */
typedef struct weft_rows_call {
  size_t size; /* sizeof(weft_rows_call) */
  const void *in;
  size_t rows;
  size_t width;      /* elements, a multiple of 8 up to WEFT_MAX_ROW_WIDTH */
  const void *extra; /* the kernel's own arguments, which the call copies */
  /* All that the kernel writes, so that a failure can fill it with NaN. They lie apart from each other and from the
   * input, but one whose rows are as long as the input's may be in its place. */
  weft_row_output outputs[WEFT_MAX_ROW_OUTPUTS];
  bool aligned; /* every row that the kernel loads or stores is in a buffer that starts on a multiple of 16 bytes */
} weft_rows_call;

/* The sums have the bits of weft_allreduce. Within a domain the options' algorithm is one_shot, two_shot, bulk or
 * unfused. Across domains the call is unfused, and the options are those of its allreduce. */
WEFT_API weft_status weft_allreduce_rows(const weft_epilogue *epilogue, const weft_rows_call *call, weft_stream stream,
                                         const weft_call_options *options);
