#include "tests/collectives/own_kernels.h"

#include <weft/collectives/steps.h>

WEFT_KERNEL(reduce_by_reading, counted_args, args) {
  const weft_task *a = &args.task;
  weft_turn t = weft_turn_enter(a);
  if (weft_grid().index == 0) weft_add_relaxed(args.launches, 1);
  bool ok = weft_turn_take_staging(t);
  if (ok) weft_copy(weft_grid(), weft_buffer((char *)a->head + a->staging), weft_buffer(a->in), a->bytes, NULL);
  ok = ok && weft_barrier_sync(weft_block(), &a->barrier, weft_block_index());
  if (ok) weft_turn_combine(t, weft_grid(), weft_buffer(a->out), weft_on_ranks(t, t.scratch, a->staging), a->bytes);
  weft_turn_leave(t, ok);
}
