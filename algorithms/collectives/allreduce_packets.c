/* Allreduce by packets, for calls whose time is all latency: no fence and no barrier. */
#include "algorithms/collectives/turn.h"

/* Where this rank sends: its own inbox of `slice` bytes on each peer, in the row of inboxes `row`. */
WEFT_INLINE weft_operands inboxes_on_peers(turn t, int row) {
  const launch *a = t.args;
  size_t offset = t.packets + (size_t)(row * t.ranks + a->rank) * 2 * a->slice;
  return weft_as_packets(listed(t, t.scratch, offset), t.flag, 0);
}

/* Where this rank receives: the inboxes of all ranks in that row. */
WEFT_INLINE weft_operands inboxes_here(turn t, int row) {
  const launch *a = t.args;
  const char *first = (char *)a->head + t.packets + (size_t)(row * t.ranks) * 2 * a->slice;
  return weft_as_packets(strided(t, first, 2 * a->slice), t.flag, 0);
}

/* One hop: every rank sends everything to every other, and reduces everything. */
WEFT_INLINE bool move_in_one_shot(turn t) {
  const launch *a = t.args;
  weft_group grid = grid_movers();
  return weft_copy(grid, weft_without_own(inboxes_on_peers(t, 0), a->rank), weft_buffer(a->in), a->bytes, a->watch) &&
         combine(t, grid, weft_buffer(a->out), weft_with_own(inboxes_here(t, 0), a->rank, a->in), a->bytes);
}

/* Two hops and fewer bytes: rank r receives slice r from all, reduces it, and sends the result to all. */
WEFT_INLINE bool move_in_two_shots(turn t) {
  const launch *a = t.args;
  weft_group grid = grid_movers();
  size_t mine = a->rank * a->slice, my_bytes = weft_slice_bytes(a->slice, a->bytes, a->rank);
  return weft_copy_each(grid, weft_without_own(inboxes_on_peers(t, 0), a->rank), strided(t, a->in, a->slice), a->slice,
                        a->bytes, a->watch) &&
         combine(t, grid, weft_with_own(inboxes_on_peers(t, 1), a->rank, a->out + mine),
                 weft_with_own(inboxes_here(t, 0), a->rank, a->in + mine), my_bytes) &&
         weft_copy_each(grid, weft_without_own(strided(t, a->out, a->slice), a->rank), inboxes_here(t, 1), a->slice,
                        a->bytes, a->watch);
}

WEFT_INLINE void one_shot(turn t) { leave(t, is_steward() ? agree(t) : move_in_one_shot(t)); }

WEFT_INLINE void two_shot(turn t) { leave(t, is_steward() ? agree(t) : move_in_two_shots(t)); }

KERNEL_FAMILY(weft_allreduce_one_shot, PACKET_THREADS, one_shot)
KERNEL_FAMILY(weft_allreduce_two_shot, PACKET_THREADS, two_shot)
