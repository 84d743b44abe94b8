/* The collectives that only copy, on raw data. */
#include "algorithms/collectives/kernels/bulk.h"

/* For a call that needs only one of the two: a rank `pushes` if it can write every output, and else goes direct if it
 * can read every input. */
WEFT_INLINE pipeline open_either_way(weft_turn t, weft_buffers *peers, bool *pushes) {
  weft_reach reach = weft_turn_shake_hands(t, peers, false);
  *pushes = reach == WEFT_REACH_ALL || (reach == WEFT_REACH_NOT_ALL && weft_found_all(t, peers->out));
  if (*pushes || (reach == WEFT_REACH_NOT_ALL && weft_found_all(t, peers->in))) reach = WEFT_REACH_ALL;
  else weft_turn_mark_staging(t);
  return pipeline_for(reach, WEFT_REACH_ALL, 2, 1);
}

/* Fetches each part of the output from `offset` in its rank's input. In place, peers are reading this rank's part. */
WEFT_INLINE void pull_parts(weft_turn t, const weft_buffers *peers, size_t offset) {
  const weft_task *a = t.task;
  bool in_place = a->in + offset == a->out + a->rank * a->stride;
  weft_copy_each(weft_grid(), weft_without_own(weft_by_rank(t, a->out, a->stride), in_place ? a->rank : -1),
                 weft_on_ranks(t, peers->in, offset), a->bytes, t.ranks * a->bytes, NULL);
}

/* A rank writes every output, reads every input, or stages each piece once for all to fetch. */
WEFT_INLINE void allgather(weft_turn t) {
  WEFT_SHARED weft_buffers peers;
  const weft_task *a = t.task;
  size_t mine = a->rank * a->stride;
  warm_input(t, 1, a->bytes, a->bytes);
  bool pushes;
  pipeline pipe = open_either_way(t, &peers, &pushes);
  if (pushes) weft_copy(weft_grid(), weft_into_ranks(t, peers.out, mine), weft_buffer(a->in), a->bytes, a->watch);
  else if (pipe.direct) pull_parts(t, &peers, 0);
  for (piece p; next_step(t, &pipe);) {
    if (has_work(t, pipe, 0, &p))
      copy_piece(p,
                 weft_with_own(weft_strided((char *)a->head + a->staging + p.stage, 0, 2), 1, a->out + mine + p.start),
                 a->in + p.start);
    if (has_work(t, pipe, 1, &p))
      copy_pieces(t, p, peers_outputs_at(t, p.start, a->stride), weft_on_ranks(t, t.scratch, a->staging + p.stage));
  }
  close_pipeline(t, pipe);
}

WEFT_INLINE void alltoall(weft_turn t) {
  WEFT_SHARED weft_buffers peers;
  const weft_task *a = t.task;
  size_t mine = a->rank * a->stride;
  warm_input(t, t.ranks, a->stride, t.ranks * a->bytes);
  bool pushes;
  pipeline pipe = open_either_way(t, &peers, &pushes);
  if (pushes)
    weft_copy_each(weft_grid(), weft_into_ranks(t, peers.out, mine), weft_by_rank(t, a->in, a->stride), a->bytes,
                   t.ranks * a->bytes, a->watch);
  else if (pipe.direct) pull_parts(t, &peers, mine);
  for (piece p; next_step(t, &pipe);) {
    if (has_work(t, pipe, 0, &p))
      copy_pieces(t, p, weft_streamed(weft_with_own(staged_on_peers(t, p), a->rank, a->out + mine + p.start)),
                  weft_by_rank(t, a->in + p.start, a->stride));
    if (has_work(t, pipe, 1, &p)) copy_pieces(t, p, peers_outputs_at(t, p.start, a->stride), staged_here(t, p));
  }
  close_pipeline(t, pipe);
}

/* Each rank but the root passes one slice on to the others, so the root's link carries the buffer only once. */
WEFT_INLINE void broadcast(weft_turn t) {
  WEFT_SHARED weft_buffers peers;
  WEFT_SHARED char *relays[WEFT_MAX_DOMAIN];
  const weft_task *a = t.task;
  int count = t.ranks > 1 ? t.ranks - 1 : 1, relay = a->rank - (a->rank > a->root);
  bool is_root = a->rank == a->root;
  for (int i = (int)weft_thread_index(); i < count; i += (int)weft_block_threads())
    relays[i] = t.scratch[(i + (i >= a->root)) % t.ranks];
  pipeline pipe = open_pipeline(t, &peers, 2, count);
  if (pipe.direct && is_root) {
    weft_copy(weft_grid(), weft_buffer(a->out), weft_buffer(a->in), a->in == a->out ? 0 : a->bytes, NULL);
  } else if (pipe.direct) {
    size_t mine = relay * a->direct_slice;
    weft_copy(weft_grid(), weft_without_own(weft_into_ranks(t, peers.out, mine), a->root),
              weft_buffer(peers.in[a->root] + mine), weft_slice_bytes(a->direct_slice, a->bytes, relay), a->watch);
  }
  for (piece p; next_step(t, &pipe);) {
    if (!has_work(t, pipe, is_root ? 0 : 1, &p)) continue;
    weft_operands staged = weft_unrolled(weft_listed(relays, a->staging + p.stage, count), t.unrolled);
    weft_operands slices =
        weft_unrolled(weft_strided((is_root ? a->in : a->out) + p.start, p.slice, count), t.unrolled);
    if (is_root) weft_copy_each(weft_block_movers(), staged, slices, p.slice, p.bytes, NULL);
    else weft_copy_each(weft_block_movers(), weft_streamed(slices), staged, p.slice, p.bytes, NULL);
    if (is_root && a->in != a->out) copy_piece(p, output_at(t, p.start), a->in + p.start);
  }
  close_pipeline(t, pipe);
}

WEFT_INLINE void gather(weft_turn t) {
  WEFT_SHARED weft_buffers peers;
  const weft_task *a = t.task;
  pipeline pipe = open_pipeline(t, &peers, 2, 1);
  if (pipe.direct)
    weft_copy(weft_grid(), weft_unless_failed(weft_buffer(peers.out[a->root] + a->rank * a->stride)),
              weft_buffer(a->in), a->bytes, a->watch);
  for (piece p; next_step(t, &pipe);) {
    if (a->rank != a->root && has_work(t, pipe, 0, &p))
      copy_piece(p, weft_buffer(t.scratch[a->root] + inbox_of(t, p, a->rank)), a->in + p.start);
    if (a->rank == a->root && has_work(t, pipe, 1, &p))
      copy_pieces(t, p, weft_by_rank(t, a->out + p.start, a->stride),
                  weft_with_own(staged_here(t, p), a->rank, a->in + p.start));
  }
  close_pipeline(t, pipe);
}

WEFT_INLINE void scatter(weft_turn t) {
  WEFT_SHARED weft_buffers peers;
  const weft_task *a = t.task;
  pipeline pipe = open_pipeline(t, &peers, 2, 1);
  if (pipe.direct)
    weft_copy(weft_grid(), weft_buffer(a->out), weft_buffer(peers.in[a->root] + a->rank * a->stride), a->bytes, NULL);
  for (piece p; next_step(t, &pipe);) {
    if (a->rank == a->root && has_work(t, pipe, 0, &p))
      copy_pieces(t, p, weft_with_own(weft_on_ranks(t, t.scratch, a->staging + p.stage), a->rank, a->out + p.start),
                  weft_by_rank(t, a->in + p.start, a->stride));
    if (a->rank != a->root && has_work(t, pipe, 1, &p))
      copy_piece(p, output_at(t, p.start), (char *)a->head + a->staging + p.stage);
  }
  close_pipeline(t, pipe);
}

COPYING(BY_RANKS, weft_allgather_bulk, BULK_THREADS, allgather)
COPYING(BY_RANKS, weft_alltoall_bulk, BULK_THREADS, alltoall)
COPYING(BY_RANKS, weft_broadcast_bulk, BULK_THREADS, broadcast)
COPYING(ANY_RANKS, weft_gather_bulk, BULK_THREADS, gather)
COPYING(ANY_RANKS, weft_scatter_bulk, BULK_THREADS, scatter)
