#include "tests/collectives/epilogue_kernels.h"

#include <weft/collectives/epilogue.h>

WEFT_KERNEL(keep_sums, keep_args, a) {
  weft_rows rows = weft_rows_enter(&a.task, WEFT_BF16);
  while (weft_rows_next(&rows)) {
    weft_pair row[WEFT_HELD];
    weft_rows_sum(&rows, row);
    weft_rows_store(&rows, a.task.outputs[0], row);
    if (weft_thread_index() == 0) *(uint32_t *)weft_rows_output(&rows, a.task.outputs[1]) = rows.index + a.tag;
  }
  weft_rows_leave(&rows);
}

WEFT_KERNEL(keep_first_sums, keep_args, a) {
  weft_rows rows = weft_rows_enter(&a.task, WEFT_BF16);
  while (weft_rows_next(&rows)) {
    if (rows.index >= a.tag) continue;
    weft_pair row[WEFT_HELD];
    weft_rows_sum(&rows, row);
    weft_rows_store(&rows, a.task.outputs[0], row);
  }
  weft_rows_leave(&rows);
}
