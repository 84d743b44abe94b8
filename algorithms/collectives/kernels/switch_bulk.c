/* Raw data through a switch, which copies to every rank and reduces from every rank. The buffers are used in place
 * if they lie alike in a window that has a multicast address, and are staged otherwise. */
#include "algorithms/collectives/kernels/bulk.h"

WEFT_INLINE pipeline open_switch(weft_turn t, int phases, int cuts) {
  WEFT_SHARED weft_buffers peers;
  const weft_task *a = t.task;
  weft_reach reach = weft_turn_shake_hands(t, &peers, true);
  pipeline pipe = staged_pipeline(t, reach != WEFT_REACH_FAILED, phases, cuts);
  pipe.switched = true;
  pipe.direct = reach == WEFT_REACH_ALIKE && (a->multicast_in || a->call.in == WEFT_NOT_NEEDED) &&
                (a->multicast_out || a->call.out == WEFT_NOT_NEEDED);
  if (!pipe.direct) weft_turn_mark_staging(t);
  weft_fence_alias();
  return pipe;
}

WEFT_INLINE void close_switch(weft_turn t, pipeline pipe) {
  weft_fence_alias();
  close_pipeline(t, pipe);
}

WEFT_INLINE weft_operands into_outputs(weft_turn t, size_t offset) {
  return weft_unless_failed(weft_multicast(t.task->multicast_out + offset));
}

WEFT_INLINE void reduce_in_switch(weft_turn t, weft_group group, weft_operands to, const char *from, size_t bytes) {
  weft_weights none = {NULL, 0};
  weft_combine_as(group, to, weft_multicast(from), bytes, t.task->how, none, false, t.task->watch);
}

/* A staged piece is reduced where it lies. */
WEFT_INLINE void allreduce(weft_turn t) {
  const weft_task *a = t.task;
  pipeline pipe = open_switch(t, 3, t.ranks);
  if (pipe.direct) {
    size_t mine = a->rank * a->direct_slice;
    reduce_in_switch(t, weft_grid(), into_outputs(t, mine), a->multicast_in + mine,
                     weft_slice_bytes(a->direct_slice, a->bytes, a->rank));
  }
  for (piece p; next_step(t, &pipe);) {
    /* Piece i + 4 takes the place of piece i in the very step that fetches that, so the fetch comes first. */
    if (has_work(t, pipe, 2, &p)) copy_piece(p, weft_buffer(a->out + p.start), (char *)a->head + inbox_of(t, p, 0));
    if (has_work(t, pipe, 0, &p)) copy_piece(p, weft_buffer((char *)a->head + inbox_of(t, p, 0)), a->in + p.start);
    if (has_work(t, pipe, 1, &p)) {
      char *mine = a->multicast + inbox_of(t, p, 0) + a->rank * p.slice;
      reduce_in_switch(t, weft_block_movers(), weft_multicast(mine), mine, weft_slice_bytes(p.slice, p.bytes, a->rank));
    }
  }
  close_switch(t, pipe);
}

WEFT_INLINE void reduce_scatter(weft_turn t) {
  const weft_task *a = t.task;
  pipeline pipe = open_switch(t, 2, 1);
  if (pipe.direct)
    reduce_in_switch(t, weft_grid(), weft_buffer(a->out), a->multicast_in + a->rank * a->stride, a->bytes);
  for (piece p; next_step(t, &pipe);) {
    if (has_work(t, pipe, 0, &p)) copy_pieces(t, p, staged_here(t, p), weft_by_rank(t, a->in + p.start, a->stride));
    if (has_work(t, pipe, 1, &p))
      reduce_in_switch(t, weft_block_movers(), weft_buffer(a->out + p.start), a->multicast + inbox_of(t, p, a->rank),
                       p.bytes);
  }
  close_switch(t, pipe);
}

WEFT_INLINE void allgather(weft_turn t) {
  const weft_task *a = t.task;
  pipeline pipe = open_switch(t, 2, 1);
  if (pipe.direct) weft_copy(weft_grid(), into_outputs(t, a->rank * a->stride), weft_buffer(a->in), a->bytes, a->watch);
  for (piece p; next_step(t, &pipe);) {
    if (has_work(t, pipe, 0, &p))
      copy_piece(p, weft_multicast(a->multicast + inbox_of(t, p, a->rank)), a->in + p.start);
    if (has_work(t, pipe, 1, &p)) copy_pieces(t, p, weft_by_rank(t, a->out + p.start, a->stride), staged_here(t, p));
  }
  close_switch(t, pipe);
}

WEFT_INLINE void broadcast(weft_turn t) {
  const weft_task *a = t.task;
  bool is_root = a->rank == a->root;
  pipeline pipe = open_switch(t, 2, 1);
  if (pipe.direct && is_root) weft_copy(weft_grid(), into_outputs(t, 0), weft_buffer(a->in), a->bytes, a->watch);
  for (piece p; next_step(t, &pipe);) {
    if (is_root && has_work(t, pipe, 0, &p))
      copy_piece(p, weft_multicast(a->multicast + a->staging + p.stage), a->in + p.start);
    if (has_work(t, pipe, 1, &p)) copy_piece(p, weft_buffer(a->out + p.start), (char *)a->head + a->staging + p.stage);
  }
  close_switch(t, pipe);
}

ANY_RANKS(weft_allreduce_switch, BULK_THREADS, allreduce, true)
ANY_RANKS(weft_reduce_scatter_switch, BULK_THREADS, reduce_scatter, true)
ANY_RANKS(weft_allgather_switch, BULK_THREADS, allgather, true)
ANY_RANKS(weft_broadcast_switch, BULK_THREADS, broadcast, true)
