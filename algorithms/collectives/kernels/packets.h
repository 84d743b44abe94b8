/* The schedules by packets (NCCL's LL protocol), for calls whose time is all latency: no fence and no barrier. Each is
 * for the movers of a grid. A thread reads a unit before it writes the same one, so all of them work in place. */
#pragma once

#include <weft/collectives/steps.h>

#include "algorithms/collectives/kernels/kernels.h"

/* Makes a kernel's body of a schedule. */
#define WITH_STEWARD(body, schedule)                                                             \
  WEFT_INLINE void body(weft_turn t) {                                                           \
    weft_turn_leave_agreed(t, weft_is_steward() ? weft_turn_agree_and_release(t) : schedule(t)); \
  }

WEFT_INLINE bool send_to_all(weft_turn t, weft_operands to) {
  return weft_copy(weft_grid_movers(), to, weft_short(weft_buffer(t.task->in), true), t.task->bytes, t.task->watch);
}

/* Copies one part for each rank. */
WEFT_INLINE bool copy_parts(weft_turn t, weft_operands to, weft_operands from) {
  return weft_copy_each(weft_grid_movers(), to, from, t.task->bytes, t.ranks * t.task->bytes, t.task->watch);
}

WEFT_INLINE bool receive_from(weft_turn t, int sender) {
  const weft_task *a = t.task;
  return weft_copy(weft_grid_movers(), weft_buffer(a->out), weft_inbox_between(t, sender, a->rank), a->bytes, a->watch);
}

WEFT_INLINE bool reduce_inboxes(weft_turn t, const char *own, size_t bytes) {
  return weft_turn_combine(t, weft_grid_movers(), weft_buffer(t.task->out),
                           weft_with_own(weft_inboxes_here(t, 0), t.task->rank, own), bytes);
}

WEFT_INLINE weft_operands to_peers(weft_turn t) { return weft_without_own(weft_inboxes_on_peers(t, 0), t.task->rank); }

WEFT_INLINE weft_operands to_peers_and(weft_turn t, int row, char *own) {
  return weft_with_own(weft_inboxes_on_peers(t, row), t.task->rank, own);
}

WEFT_INLINE bool receive_parts(weft_turn t) {
  const weft_task *a = t.task;
  return copy_parts(t, weft_without_own(weft_by_rank(t, a->out, a->stride), a->rank), weft_inboxes_here(t, 0));
}

/* Fills in the output's slices but this rank's own, from a `row` of inboxes. */
WEFT_INLINE bool receive_slices(weft_turn t, int row, size_t slice) {
  const weft_task *a = t.task;
  return weft_copy_each(weft_grid_movers(), weft_without_own(weft_by_rank(t, a->out, slice), a->rank),
                        weft_inboxes_here(t, row), slice, a->bytes, a->watch);
}

/* Every rank sends everything to every other, and reduces everything. */
WEFT_INLINE bool allreduce_in_one_shot(weft_turn t) {
  return send_to_all(t, to_peers(t)) && reduce_inboxes(t, t.task->in, t.task->bytes);
}

/* Two hops and fewer bytes: rank r receives slice r from all, reduces it, and sends the result to all. */
WEFT_INLINE bool allreduce_in_two_shots(weft_turn t) {
  const weft_task *a = t.task;
  weft_group grid = weft_grid_movers();
  size_t mine = a->rank * a->slice, my_bytes = weft_slice_bytes(a->slice, a->bytes, a->rank);
  return weft_copy_each(grid, to_peers(t), weft_by_rank(t, a->in, a->slice), a->slice, a->bytes, a->watch) &&
         weft_turn_combine(t, grid, to_peers_and(t, 1, a->out + mine),
                           weft_with_own(weft_inboxes_here(t, 0), a->rank, a->in + mine), my_bytes) &&
         receive_slices(t, 1, a->slice);
}

WEFT_INLINE bool reduce_scatter_in_one_shot(weft_turn t) {
  const weft_task *a = t.task;
  return copy_parts(t, to_peers(t), weft_by_rank(t, a->in, a->stride)) &&
         reduce_inboxes(t, a->in + a->rank * a->stride, a->bytes);
}

WEFT_INLINE bool reduce_in_one_shot(weft_turn t) {
  const weft_task *a = t.task;
  if (a->rank == a->root) return reduce_inboxes(t, a->in, a->bytes);
  return send_to_all(t, weft_inbox_between(t, a->rank, a->root));
}

WEFT_INLINE bool allgather_in_one_shot(weft_turn t) {
  return send_to_all(t, to_peers_and(t, 0, t.task->out + t.task->rank * t.task->stride)) && receive_parts(t);
}

WEFT_INLINE bool alltoall_in_one_shot(weft_turn t) {
  const weft_task *a = t.task;
  return copy_parts(t, to_peers_and(t, 0, a->out + a->rank * a->stride), weft_by_rank(t, a->in, a->stride)) &&
         receive_parts(t);
}

WEFT_INLINE bool broadcast_in_one_shot(weft_turn t) {
  const weft_task *a = t.task;
  return a->rank == a->root ? send_to_all(t, to_peers_and(t, 0, a->out)) : receive_from(t, a->root);
}

WEFT_INLINE bool gather_in_one_shot(weft_turn t) {
  const weft_task *a = t.task;
  if (a->rank != a->root) return send_to_all(t, weft_inbox_between(t, a->rank, a->root));
  return copy_parts(t, weft_by_rank(t, a->out, a->stride), weft_with_own(weft_inboxes_here(t, 0), a->rank, a->in));
}

WEFT_INLINE bool scatter_in_one_shot(weft_turn t) {
  const weft_task *a = t.task;
  if (a->rank != a->root) return receive_from(t, a->root);
  return copy_parts(t, to_peers_and(t, 0, a->out), weft_by_rank(t, a->in, a->stride));
}
