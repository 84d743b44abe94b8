/* The collectives that only copy, on raw data. */
#define WEFT_128_REGISTERS 1
#include "algorithms/collectives/kernels/bulk.h"
#include "algorithms/collectives/kernels/pull.h"

/* For a call that needs only one of the two: to write every output, or to read every input. Reading takes no fence, but
 * a long call is faster if each source is read once. */
WEFT_INLINE pipeline open_either_way(weft_turn t) {
  uint32_t found = weft_turn_find_buffers(t);
  bool may_pull = found & WEFT_FOUND_INPUTS, may_push = found & WEFT_FOUND_OUTPUTS;
  if (!may_pull && !may_push) weft_turn_mark_staging(t);
  return direct_or_staged(t, found, may_pull || may_push, may_push && !(may_pull && t.task->pulls_whole), 2, 1);
}

/* A rank writes every output, reads every input, or stages each piece once for all to fetch. */
WEFT_INLINE void allgather(weft_turn t) {
  const weft_buffers *peers = weft_turn_buffers();
  const weft_task *a = t.task;
  size_t mine = a->rank * a->stride;
  warm_input(t, 1, a->bytes, a->bytes);
  pipeline pipe = open_either_way(t);
  if (pipe.pushes)
    pipe.ok = weft_copy(weft_grid(), weft_into_ranks(t, peers->out, mine), weft_buffer(a->in), a->bytes, a->watch);
  else if (pipe.direct) pull_parts(t, weft_grid(), 0, false);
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
  const weft_buffers *peers = weft_turn_buffers();
  const weft_task *a = t.task;
  size_t mine = a->rank * a->stride;
  warm_input(t, t.ranks, a->stride, t.ranks * a->bytes);
  pipeline pipe = open_either_way(t);
  if (pipe.pushes)
    pipe.ok = weft_copy_each(weft_grid(), weft_into_ranks(t, peers->out, mine), weft_by_rank(t, a->in, a->stride),
                             a->bytes, t.ranks * a->bytes, a->watch);
  else if (pipe.direct) pull_parts(t, weft_grid(), mine, false);
  for (piece p; next_step(t, &pipe);) {
    if (has_work(t, pipe, 0, &p))
      copy_pieces(t, p, weft_streamed(weft_with_own(staged_on_peers(t, p), a->rank, a->out + mine + p.start)),
                  weft_by_rank(t, a->in + p.start, a->stride));
    if (has_work(t, pipe, 1, &p)) copy_pieces(t, p, peers_outputs_at(t, p.start, a->stride), staged_here(t, p));
  }
  close_pipeline(t, pipe);
}

/* With one peer a piece is not cut, so the root reads it once for both copies. */
WEFT_INLINE void broadcast_to_one(weft_turn t, piece p, const char *staged) {
  const weft_task *a = t.task;
  weft_operands both = weft_with_own(weft_strided(staged, 0, a->in == a->out ? 1 : 2), 1, a->out + p.start);
  if (a->rank == a->root) copy_piece(p, weft_rolled(weft_streamed(both), true), a->in + p.start);
  else copy_piece(p, output_at(t, p.start), staged);
}

/* Each rank but the root passes one slice on to the others, so the root's link carries the buffer only once. One peer
 * has nobody to write to, and needs only the input. */
WEFT_INLINE void broadcast(weft_turn t) {
  const weft_buffers *peers = weft_turn_buffers();
  WEFT_SHARED char *relays[WEFT_MAX_DOMAIN];
  const weft_task *a = t.task;
  int count = t.ranks > 1 ? t.ranks - 1 : 1, relay = a->rank - (a->rank > a->root);
  bool is_root = a->rank == a->root;
  for (int i = (int)weft_thread_index(); i < count; i += (int)weft_block_threads())
    relays[i] = t.scratch[(i + (i >= a->root)) % t.ranks];
  pipeline pipe = open_pipeline(t, count > 1, 2, count);
  if (pipe.direct && (is_root || count == 1)) {
    weft_copy(weft_grid(), weft_buffer(a->out), weft_buffer(is_root ? a->in : peers->in[a->root]),
              a->in == a->out ? 0 : a->bytes, NULL);
  } else if (pipe.direct) {
    size_t mine = relay * a->direct_slice;
    pipe.ok =
        weft_copy(weft_grid(), weft_without_own(weft_into_ranks(t, peers->out, mine), a->root),
                  weft_buffer(peers->in[a->root] + mine), weft_slice_bytes(a->direct_slice, a->bytes, relay), a->watch);
  }
  for (piece p; next_step(t, &pipe);) {
    if (!has_work(t, pipe, is_root ? 0 : 1, &p)) continue;
    if (t.unrolled && t.ranks == 2) {
      broadcast_to_one(t, p, relays[0] + a->staging + p.stage);
      continue;
    }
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
  const weft_buffers *peers = weft_turn_buffers();
  const weft_task *a = t.task;
  pipeline pipe = open_either_way(t);
  if (pipe.pushes)
    pipe.ok = weft_copy(weft_grid(), weft_unless_failed(weft_buffer(peers->out[a->root] + a->rank * a->stride)),
                        weft_buffer(a->in), a->bytes, a->watch);
  else if (pipe.direct && a->rank == a->root) pull_parts(t, weft_grid(), 0, false);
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
  const weft_buffers *peers = weft_turn_buffers();
  const weft_task *a = t.task;
  pipeline pipe = open_pipeline(t, false, 2, 1);
  if (pipe.direct)
    weft_copy(weft_grid(), weft_buffer(a->out), weft_buffer(peers->in[a->root] + a->rank * a->stride), a->bytes, NULL);
  for (piece p; next_step(t, &pipe);) {
    if (a->rank == a->root && has_work(t, pipe, 0, &p))
      copy_pieces(t, p, weft_with_own(weft_on_ranks(t, t.scratch, a->staging + p.stage), a->rank, a->out + p.start),
                  weft_by_rank(t, a->in + p.start, a->stride));
    if (a->rank != a->root && has_work(t, pipe, 1, &p))
      copy_piece(p, output_at(t, p.start), (char *)a->head + a->staging + p.stage);
  }
  close_pipeline(t, pipe);
}

COPYING(DIRECT_BY_RANKS, weft_allgather_bulk, BULK_THREADS, allgather)
COPYING(DIRECT_BY_RANKS, weft_alltoall_bulk, BULK_THREADS, alltoall)
COPYING(DIRECT_BY_RANKS, weft_broadcast_bulk, BULK_THREADS, broadcast)
COPYING(DIRECT_ANY_RANKS, weft_gather_bulk, BULK_THREADS, gather)
COPYING(DIRECT_ANY_RANKS, weft_scatter_bulk, BULK_THREADS, scatter)
