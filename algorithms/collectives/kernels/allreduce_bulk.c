/* Allreduce and reduce of raw data: rank r reduces slice r of every input. */
#define WEFT_128_REGISTERS 1
#include "algorithms/collectives/kernels/bulk.h"
#include "algorithms/collectives/kernels/pull.h"

/* Unless it can write the output, the root of two ranks reduces everything. That saves a hop, and no more bytes come
 * to it. */
WEFT_INLINE bool root_reduces(weft_turn t, bool for_all) { return !for_all && t.ranks == 2; }

/* A rank whose own input is out of reach knows that the call is staged, and may then need no handshake. If peers'
 * inputs can be read but their outputs not written, the pipeline starts at its second phase, and `pulls`.
 *
 * Two ranks read all of both inputs instead, which moves no more between them. */
WEFT_INLINE pipeline open_eagerly(weft_turn t, bool for_all, bool *pulls) {
  const weft_task *a = t.task;
  bool by_root = root_reduces(t, for_all);
  *pulls = false;
  if (!by_root && !a->call.in && weft_turn_may_stage_at_once(t)) return staged_pipeline(t, true, 3, t.ranks);
  if (a->call.in) warm_input(t, t.ranks, a->direct_slice, a->bytes);
  uint32_t found = weft_turn_find_buffers(t);
  bool may_push = weft_has_found(found, WEFT_FOUND_INPUTS | WEFT_FOUND_OUTPUTS);
  bool whole = t.ranks == 2 && !may_push && may_pull_whole(found);
  if (by_root && !whole && !may_push) weft_turn_mark_staging(t); /* it ends by reading inboxes */
  *pulls = !whole && !may_push && found & WEFT_FOUND_INPUTS;
  pipeline pipe = direct_or_staged(t, found, whole || may_push, !whole, *pulls || by_root ? 2 : 3, t.ranks);
  if (*pulls) pipe.pieces = a->pulled_pieces, pipe.slice = (uint32_t)a->pulled_slice;
  return pipe;
}

/* Memory is fastest when it is swept in order, and threads with fixed shares drift apart. So a long slice is cut into
 * tiles, and each warp draws its next one while it reduces the last. */
WEFT_INLINE bool reduce_directly(weft_turn t, const weft_buffers *peers, bool for_all) {
  const weft_task *a = t.task;
  weft_group warp = weft_warp(), grid = weft_grid();
  uint32_t warps = grid.size / warp.size, tiles = a->tiles;
  size_t bytes = weft_slice_bytes(a->direct_slice, a->bytes, a->rank), tile = a->tile;
  bool tiled = tile, ok = true;
  WEFT_ROLLED
  for (uint32_t i = tiled ? grid.index / warp.size : 0; i < tiles;) {
    bool draws = tiled && warp.index == 0;
    uint32_t drawn = draws ? (uint32_t)weft_fetch_add(&a->head->tiles_drawn, 1) : 0;
    size_t at = a->rank * a->direct_slice + i * tile;
    weft_operands to =
        for_all ? weft_into_ranks(t, peers->out, at) : weft_unless_failed(weft_buffer(peers->out[a->root] + at));
    ok &= weft_turn_combine(t, tiled ? warp : weft_dealt_to_blocks(weft_block_threads()), weft_streamed(to),
                            weft_on_ranks(t, peers->in, at), tiled ? weft_slice_bytes(tile, bytes, (int)i) : bytes);
    if (draws && drawn == tiles - 1) weft_store_relaxed(&a->head->tiles_drawn, 0); /* there is one draw for each */
    i = tiled ? warps + weft_max(warp, drawn) : tiles;
  }
  return ok;
}

/* A piece's two slices fill both of its inboxes on the root. */
WEFT_INLINE void reduce_on_root(weft_turn t, pipeline *pipe) {
  const weft_task *a = t.task;
  for (piece p; next_step(t, pipe);) {
    if (a->rank != a->root && has_work(t, *pipe, 0, &p))
      copy_piece(p, weft_buffer(t.scratch[a->root] + inbox_of(t, p, 0)), a->in + p.start);
    if (a->rank == a->root && has_work(t, *pipe, 1, &p))
      weft_turn_combine(
          t, weft_block_movers(), output_at(t, p.start),
          weft_with_own(weft_by_rank(t, (char *)a->head + inbox_of(t, p, 0), 0), a->rank, a->in + p.start), p.bytes);
  }
}

WEFT_INLINE void reduce_slices(weft_turn t, bool for_all) {
  const weft_buffers *peers = weft_turn_buffers();
  WEFT_SHARED char *inboxes[WEFT_MAX_DOMAIN];
  const weft_task *a = t.task;
  weft_group block = weft_block_movers();
  bool wanted = for_all || a->rank == a->root, pulls;
  for (int r = (int)weft_thread_index(); r < t.ranks; r += (int)weft_block_threads())
    inboxes[r] = (char *)a->head + a->staging + r * a->slice;
  pipeline pipe = open_eagerly(t, for_all, &pulls);
  if (pipe.pushes) pipe.ok = reduce_directly(t, peers, for_all);
  else if (t.ranks == 2 && pipe.direct && wanted) pull_and_reduce(t, weft_grid(), output_at(t, 0), 0, false);
  if (root_reduces(t, for_all)) reduce_on_root(t, &pipe);
  for (piece p; !root_reduces(t, for_all) && next_step(t, &pipe);) {
    if (!pulls && has_work(t, pipe, 0, &p))
      copy_slices(t, weft_without_own(staged_on_peers(t, p), a->rank), weft_by_rank(t, a->in + p.start, p.slice),
                  p.slice, p.bytes);
    if (has_work(t, pipe, pipe.phases - 2, &p)) {
      size_t mine = p.start + a->rank * p.slice;
      weft_operands result = weft_strided((char *)a->head + a->results + p.stage, 0, wanted ? 2 : 1);
      weft_operands slices = weft_on_ranks(t, pulls ? peers->in : inboxes, pulls ? mine : p.stage * t.ranks);
      pipe.ok = weft_turn_combine(
          t, block, weft_unless_failed(weft_streamed(weft_with_own(result, 1, wanted ? a->out + mine : NULL))),
          weft_with_own(slices, a->rank, a->in + mine), weft_slice_bytes(p.slice, p.bytes, a->rank));
    }
    if (wanted && has_work(t, pipe, pipe.phases - 1, &p))
      copy_slices(t, peers_outputs_at(t, p.start, p.slice), weft_on_ranks(t, t.scratch, a->results + p.stage), p.slice,
                  p.bytes);
  }
  close_pipeline(t, pipe);
}

WEFT_INLINE void allreduce(weft_turn t) { reduce_slices(t, true); }
WEFT_INLINE void reduce(weft_turn t) { reduce_slices(t, false); }

WEFT_INLINE void either(weft_turn t) { reduce_slices(t, t.task->collective == WEFT_ALLREDUCE); }

DIRECT_BY_RANKS(weft_allreduce_bulk_common, BULK_THREADS, allreduce, true)
DIRECT_BY_RANKS(weft_reduce_bulk_common, BULK_THREADS, reduce, true)
DIRECT_ANY_RANKS(weft_allreduce_bulk, BULK_THREADS, either, false)
