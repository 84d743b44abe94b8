/* The schedules that read peers' inputs where they lie. Nobody writes to another's buffer, so they serve memory that is
 * only registered. Each is for a grid, after a handshake that has found every input. */
#pragma once

#include <weft/collectives/steps.h>

WEFT_INLINE weft_operands inputs_at(weft_turn t, size_t offset, bool is_short) {
  return weft_short(weft_on_ranks(t, weft_turn_buffers()->in, offset), is_short);
}

/* Reduces the bytes at `offset` of every input into `out`. */
WEFT_INLINE void pull_and_reduce(weft_turn t, weft_group grid, weft_operands out, size_t offset, bool is_short) {
  weft_turn_combine(t, grid, out, inputs_at(t, offset, is_short), t.task->bytes);
}

/* Fetches each part of the output from `offset` in its rank's input. In place, peers are reading this rank's part. */
WEFT_INLINE void pull_parts(weft_turn t, weft_group grid, size_t offset, bool is_short) {
  const weft_task *a = t.task;
  bool in_place = a->in + offset == a->out + a->rank * a->stride;
  weft_operands parts = weft_without_own(weft_by_rank(t, a->out, a->stride), in_place ? a->rank : -1);
  /* A long output would push the inputs out of the cache before the other ranks have read them. */
  weft_copy_each(grid, is_short ? parts : weft_streamed(parts), inputs_at(t, offset, is_short), a->bytes,
                 t.ranks * a->bytes, NULL);
}

/* Whether an allreduce may read all of every input, and so needs no fence. */
WEFT_INLINE bool may_pull_whole(uint32_t found) { return weft_has_found(found, WEFT_FOUND_INPUTS | WEFT_FOUND_APART); }

/* The movers' part of such an allreduce, if it is short. */
WEFT_INLINE void pull_whole(weft_turn t) { pull_and_reduce(t, weft_grid_movers(), weft_buffer(t.task->out), 0, true); }

/* Makes the rest of a turn of a schedule for the movers. No rank leaves while a peer still reads its input. */
#define THEN_LEAVE_TOGETHER(rest, schedule)                                              \
  WEFT_INLINE void rest(weft_turn t) {                                                   \
    weft_turn_arrival arrival = weft_turn_prepare_arrival(t);                            \
    if (!weft_is_steward()) schedule(t);                                                 \
    weft_block_sync();                                                                   \
    weft_turn_leave_agreed(t, !weft_is_steward() || weft_turn_sync(t, &arrival, false)); \
  }

THEN_LEAVE_TOGETHER(pull_whole_and_leave, pull_whole)
