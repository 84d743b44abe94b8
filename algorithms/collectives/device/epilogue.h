/* The kernel of an epilogue for <weft/epilogue.h>. A block takes one row at a time, and holds it in registers:
 *
 *   WEFT_KERNEL(mine, weft_rows_task, task) {
 *     weft_rows rows = weft_rows_enter(&task, WEFT_BF16);
 *     while (weft_rows_next(&rows)) {
 *       weft_pair units[WEFT_HELD];
 *       weft_rows_sum(&rows, units);
 *       WEFT_FOR_EACH_HELD(&rows, i) units[i] = ...;       // eight elements each
 *       weft_rows_store(&rows, task.outputs[0], units);
 *     }
 *     weft_rows_leave(&rows);
 *   }
 *
 * The whole block makes each of these calls. An epilogue need not mind failures: whatever it makes of a sum that never
 * came, weft_rows_leave overwrites. */
#pragma once

#include <weft/collectives/epilogue_sums.h>

WEFT_INLINE weft_rows weft_rows_enter_as(const weft_rows_task *a, weft_type type, weft_row_schedule schedule, int ranks,
                                         bool exact) {
  weft_demand(type == a->task.how.type && schedule == a->schedule && ranks == a->task.ranks);
  weft_rows rows;
  rows.turn = weft_turn_enter_as(&a->task, ranks, exact && schedule != WEFT_ROWS_UNFUSED, true);
  rows.ok = weft_share_rows(rows.turn, schedule, type);
  rows.task = a, rows.type = type, rows.schedule = schedule, rows.exact = exact;
  rows.units = a->units, rows.thread = weft_thread_index();
  rows.index = (uint32_t)a->first_row + weft_block_index() * a->block_rows - 1;
  rows.at = 0 - 16 * a->units;
  /* An unfused block would have to wait to learn of a failure. It makes what it can of its input instead. */
  rows.end = schedule == WEFT_ROWS_UNFUSED || rows.ok ? weft_share_of_block(rows.turn).bytes : 0;
  return rows;
}

/* The whole grid calls this first. `type` is the epilogue's, as a constant. */
WEFT_INLINE weft_rows weft_rows_enter(const weft_rows_task *task, weft_type type) {
  return weft_rows_enter_as(task, type, task->schedule, task->task.ranks, false);
}

/* The same for one of the `exact_kernels`, whose `schedule` is a constant. So is the number of `ranks`, unless unfused.
 * It traps if it has been registered for another schedule, or on a coll of other ranks. */
WEFT_INLINE weft_rows weft_rows_enter_exact(const weft_rows_task *task, weft_type type, weft_row_schedule schedule,
                                            int ranks) {
  return weft_rows_enter_as(task, type, schedule, schedule == WEFT_ROWS_UNFUSED ? task->task.ranks : ranks, true);
}

/* Moves on to the block's next row, or to its first. Returns false after the last. */
WEFT_INLINE bool weft_rows_next(weft_rows *rows) {
  rows->index++;
  rows->at += 16 * rows->units;
  return rows->at < rows->end;
}

/* Gives the current row's sum over all ranks, which comes before any write of that row. */
WEFT_INLINE void weft_rows_sum(weft_rows *rows, weft_pair *sum) {
  while (WEFT_RARELY(!weft_try_sum(rows, sum))) weft_rows_await(rows, sum);
  weft_turn_release_successor(rows->turn);
}

/* The same, and weft_rows_load meanwhile. */
WEFT_INLINE void weft_rows_sum_and_load(weft_rows *rows, weft_pair *sum, const void *matrix, weft_pair *loaded) {
  while (weft_rows_load(rows, matrix, loaded), WEFT_RARELY(!weft_try_sum(rows, sum))) weft_rows_await(rows, sum);
  weft_turn_release_successor(rows->turn);
}

/* Of the blocks that leave a failed turn, one has waited for the others. It, or another that finds them gone, makes
 * every output NaN. */
WEFT_OUTLINE void weft_poison_rows(const weft_rows_task *a, uint64_t end) {
  weft_scratch_head *head = a->task.head;
  bool chosen =
      weft_thread_index() == 0 && weft_load_acquire(&head->epoch) == end && weft_exchange(&head->poisoner, end) != end;
  if (weft_block_all(!chosen)) return;
  WEFT_ROLLED
  for (int k = 0; k < WEFT_MAX_ROW_OUTPUTS; k++) {
    weft_row_output output = a->outputs[k];
    uint64_t nan = weft_is_fnuz(output.type) ? 0x8080808080808080 : ~(uint64_t)0;
    if (output.data) weft_fill((char *)output.data, a->call_rows * output.row_bytes, nan);
  }
}

/* The whole grid calls this last. */
WEFT_INLINE void weft_rows_leave(const weft_rows *rows) {
  bool hears = weft_agrees_last(rows->schedule) && weft_is_steward();
  bool ok = weft_block_all(rows->ok && (!hears || weft_turn_agree(rows->turn)));
  uint64_t end = ok ? 0 : weft_epoch_end(weft_epoch_read(&rows->task->task.head->epoch));
  weft_turn_leave_agreed(rows->turn, ok);
  if (WEFT_RARELY(!ok)) weft_poison_rows(rows->task, end);
}
