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

/* The first half of entering, after which the block knows whether it pulls whole rows. */
WEFT_INLINE weft_rows weft_rows_begin(const weft_rows_task *a, weft_type type, weft_row_schedule schedule, int ranks,
                                      bool exact) {
  weft_demand(type == a->task.how.type && schedule == a->schedule && ranks == a->task.ranks);
  weft_rows rows;
  rows.task = a, rows.type = type, rows.schedule = schedule, rows.exact = exact;
  rows.units = a->units;
  /* The compiler would work the index out anew for each use, were it to see where it comes from. */
  rows.thread = weft_lanes_swap(weft_warp_size(), weft_thread_index(), 0);
  rows.index = (uint32_t)a->first_row + weft_block_index() * a->block_rows - 1;
  rows.at = 0 - 16 * a->units;
  rows.turn = weft_turn_enter_direct(&a->task, ranks, exact && schedule != WEFT_ROWS_UNFUSED, true);
  rows.found = weft_find_rows(rows.turn, schedule);
  rows.end = weft_share_of_block(rows.turn).bytes;
  rows.pulls = ranks <= WEFT_MOST_PULLED && a->task.pulls_whole &&
               weft_has_found(rows.found, WEFT_FOUND_INPUTS | WEFT_FOUND_APART);
  rows.ok = true, rows.unsummed = 0, rows.teams = 1, rows.team = 0;
  return rows;
}

/* The second half, for a block that does not. */
WEFT_INLINE weft_rows weft_rows_share(weft_rows rows) {
  rows.ok = rows.found && weft_share_rows(rows.turn, rows.schedule, rows.type, rows.found & WEFT_FOUND_INPUTS);
  /* An unfused block would have to wait to learn of a failure. It makes what it can of its input instead. */
  rows.end = rows.schedule == WEFT_ROWS_UNFUSED || rows.ok ? weft_share_of_block(rows.turn).bytes : 0;
  return rows;
}

WEFT_INLINE weft_rows weft_rows_enter_as(const weft_rows_task *a, weft_type type, weft_row_schedule schedule, int ranks,
                                         bool exact) {
  weft_rows rows = weft_rows_begin(a, type, schedule, ranks, exact), shared = rows;
  if (!rows.pulls) shared = weft_rows_share(rows);
  rows.ok = shared.ok, rows.end = shared.end;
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

/* Lets an exact kernel whose block has twice the threads that a row needs take two rows at a time, each with a team of
 * half of them. One team then works while the other waits. Its epilogue must synchronise only teams. */
WEFT_INLINE weft_rows weft_rows_form_teams(weft_rows rows) {
  uint32_t threads = weft_team_threads(&rows);
  bool two = rows.task->threads > threads;
  if (two) weft_warps_open(1), weft_warps_open(2);
  rows.teams = 1 + two, rows.team = rows.thread >= threads;
  rows.thread -= rows.team * threads;
  rows.index += rows.team - two, rows.at += (rows.team - two) * 16 * rows.units;
  return rows;
}

/* Moves on to the block's next row, or to its first. Returns false after the last. */
WEFT_INLINE bool weft_rows_next(weft_rows *rows) {
  rows->index += rows->teams;
  rows->at += 16 * rows->teams * rows->units;
  rows->unsummed++;
  return rows->at < rows->end;
}

/* Peers hear of the last pull before the epilogue, so that the barrier is passed meanwhile. And an epilogue in place
 * may write any part of its row, which peers that pull slices have read only once all its sums have come. */
WEFT_INLINE void weft_rows_summed(weft_rows *rows) {
  rows->unsummed--;
  if (rows->pulls && rows->teams == 1 && !weft_rows_go_on(rows)) weft_finish_pulling(rows);
  if (rows->pulls) return;
  if (rows->schedule == WEFT_ROWS_TWO_SHOT && rows->task->task.call.in & WEFT_OVERWRITTEN) weft_team_sync(rows);
  weft_turn_release_successor(rows->turn);
}

/* Gives the current row's sum over all ranks. It is taken at most once, and before any write of that row. */
WEFT_INLINE void weft_rows_sum(weft_rows *rows, weft_pair *sum) {
  while (WEFT_RARELY(!weft_try_sum(rows, sum))) weft_rows_await(rows, sum);
  weft_rows_summed(rows);
}

/* The same, and weft_rows_load meanwhile. */
WEFT_INLINE void weft_rows_sum_and_load(weft_rows *rows, weft_pair *sum, const void *matrix, weft_pair *loaded) {
  while (weft_rows_load(rows, matrix, loaded), WEFT_RARELY(!weft_try_sum(rows, sum))) weft_rows_await(rows, sum);
  weft_rows_prefetch(rows, matrix, weft_units_of(rows, rows->index));
  weft_rows_summed(rows);
}

/* Where weft_rows_are_ready, the next row can travel while the epilogue works on this one. */
typedef struct weft_row_ahead {
  weft_row_parts parts;
  weft_pair loaded[WEFT_HELD];
} weft_row_ahead;

/* Starts the loads of weft_rows_sum_and_load for the row that weft_rows_next will move on to. */
WEFT_INLINE void weft_rows_load_ahead(const weft_rows *rows, const void *matrix, weft_row_ahead *ahead) {
  weft_rows next = *rows;
  if (weft_rows_next(&next)) {
    weft_load_parts(&next, &ahead->parts);
    weft_rows_load(&next, matrix, ahead->loaded);
    return;
  }
  /* Left as they are, the current row's parts would keep their registers through the whole epilogue. */
  WEFT_FOR_EACH_HELD(rows, i) {
    weft_pair zero = {0, 0};
    ahead->loaded[i] = zero;
    WEFT_UNROLL
    for (int r = 0; r < WEFT_MOST_PULLED; r++) ahead->parts.of[i][r] = zero;
  }
}

/* Ends that, once it is the current row. */
WEFT_INLINE void weft_rows_sum_ahead(weft_rows *rows, weft_pair *sum, const void *matrix, weft_pair *loaded,
                                     const weft_row_ahead *ahead) {
  weft_rows_prefetch(rows, matrix, weft_units_of(rows, rows->index));
  weft_sum_row_parts(rows, &ahead->parts, sum);
  WEFT_FOR_EACH_HELD(rows, i) loaded[i] = ahead->loaded[i];
  weft_rows_summed(rows);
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

/* Does what weft_rows_summed leaves undone for teams, and for an epilogue that has passed over a row: peers must hear
 * that this block has finished reading, and only their sums show that they have. */
WEFT_INLINE bool weft_rows_catch_up(weft_rows rows) {
  if (rows.pulls) weft_finish_pulling(&rows);
  WEFT_ROLLED
  for (rows.at = 0; !rows.pulls && rows.schedule == WEFT_ROWS_TWO_SHOT && rows.at < rows.end;
       rows.at += 16 * rows.units)
    rows.ok = weft_await_row(&rows) != ~0U && rows.ok;
  return rows.ok;
}

/* The steward's last wait. No rank leaves while a peer still reads its input. */
WEFT_INLINE bool weft_rows_settle(const weft_rows *rows) {
  if (!rows->pulls) return !weft_agrees_last(rows->schedule) || weft_turn_agree(rows->turn);
  return weft_barrier_await_count(weft_warp(), &rows->task->task.barrier, weft_block_index(), *weft_pulling_count());
}

/* The whole grid calls this last. */
WEFT_INLINE void weft_rows_leave(const weft_rows *rows) {
  bool summed_all = rows->end && rows->at >= rows->end && rows->unsummed == 1; /* the move past the last row */
  bool ok = WEFT_RARELY(!summed_all || (rows->pulls && rows->teams > 1)) ? weft_rows_catch_up(*rows) : rows->ok;
  ok = weft_block_all(ok && (!weft_is_steward() || weft_rows_settle(rows)));
  uint64_t end = ok ? 0 : weft_epoch_end(weft_epoch_read(&rows->task->task.head->epoch));
  weft_turn_leave_agreed(rows->turn, ok);
  if (WEFT_RARELY(!ok)) weft_poison_rows(rows->task, end);
}
