/* Reduce-scatter of raw data: a rank reads its part of every input, or is sent it in pieces. */
#define WEFT_128_REGISTERS 1
#include "algorithms/collectives/kernels/bulk.h"
#include "algorithms/collectives/kernels/pull.h"

WEFT_INLINE void reduce_scatter(weft_turn t) {
  const weft_task *a = t.task;
  size_t mine = a->rank * a->stride;
  warm_input(t, t.ranks, a->stride, t.ranks * a->bytes);
  pipeline pipe = open_pipeline(t, false, 2, 1);
  if (pipe.direct) pull_and_reduce(t, weft_grid(), output_at(t, 0), mine, false);
  for (piece p; next_step(t, &pipe);) {
    if (has_work(t, pipe, 0, &p))
      copy_pieces(t, p, weft_without_own(staged_on_peers(t, p), a->rank), weft_by_rank(t, a->in + p.start, a->stride));
    if (has_work(t, pipe, 1, &p))
      weft_turn_combine(t, weft_block_movers(), output_at(t, p.start),
                        weft_with_own(staged_here(t, p), a->rank, a->in + mine + p.start), p.bytes);
  }
  close_pipeline(t, pipe);
}

DIRECT_SELDOM_REDUCING(weft_reduce_scatter_bulk, BULK_THREADS, reduce_scatter)
