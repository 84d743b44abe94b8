/* Allreduce and reduce of raw data: rank r reduces slice r of every input. */
#include "algorithms/collectives/kernels/bulk.h"

/* A rank whose own input is out of reach knows that the call is staged, and may then need no handshake. If peers'
 * inputs can be read but their outputs not written, the pipeline starts at its second phase, and `pulls`. */
WEFT_INLINE pipeline open_eagerly(weft_turn t, weft_buffers *peers, bool *pulls) {
  const weft_task *a = t.task;
  if (a->call.in) warm_input(t, t.ranks, a->direct_slice, a->bytes);
  bool must_wait = a->call.in || !weft_turn_may_stage_at_once(t);
  weft_reach reach = must_wait ? weft_turn_shake_hands(t, peers, false) : WEFT_REACH_NOT_ALL;
  *pulls = a->call.in && reach == WEFT_REACH_NOT_ALL && weft_found_all(t, peers->in);
  return pipeline_for(reach, WEFT_REACH_ALL, *pulls ? 2 : 3, t.ranks);
}

/* Each draw takes time, so a warp that would make many gets longer tiles. */
WEFT_INLINE size_t tile_bytes(size_t slice, uint32_t warps) {
  enum { UNITS = 4, USUAL_TILES = 12, LONGEST = 8 }; /* of a lane; of a warp; in shortest tiles */
  size_t shortest = weft_warp_size() * UNITS * sizeof(weft_pair), tile = shortest;
  while (tile < LONGEST * shortest && 2 * tile * USUAL_TILES * warps <= slice) tile *= 2;
  return tile;
}

/* Memory is fastest when it is swept in order, and threads with fixed shares drift apart. So a long slice is cut into
 * tiles, and each warp draws its next one while it reduces the last. */
WEFT_INLINE void reduce_directly(weft_turn t, const weft_buffers *peers, bool for_all) {
  enum { LEAST_TILES = 6 }; /* of a warp */
  const weft_task *a = t.task;
  weft_group warp = weft_warp(), grid = weft_grid();
  uint32_t warps = grid.size / warp.size;
  size_t bytes = weft_slice_bytes(a->direct_slice, a->bytes, a->rank), tile = tile_bytes(bytes, warps);
  bool tiled = bytes >= LEAST_TILES * tile * warps;
  uint32_t tiles = tiled ? (uint32_t)((bytes + tile - 1) / tile) : 1;
  WEFT_ROLLED
  for (uint32_t i = tiled ? grid.index / warp.size : 0; i < tiles;) {
    bool draws = tiled && warp.index == 0;
    uint32_t drawn = draws ? (uint32_t)weft_fetch_add(&a->head->tiles_drawn, 1) : 0;
    size_t at = a->rank * a->direct_slice + i * tile;
    weft_operands to =
        for_all ? weft_into_ranks(t, peers->out, at) : weft_unless_failed(weft_buffer(peers->out[a->root] + at));
    weft_turn_combine(t, tiled ? warp : grid, weft_streamed(to), weft_on_ranks(t, peers->in, at),
                      tiled ? weft_slice_bytes(tile, bytes, (int)i) : bytes);
    if (draws && drawn == tiles - 1) weft_store_relaxed(&a->head->tiles_drawn, 0); /* there is one draw for each */
    i = tiled ? warps + weft_max(warp, drawn) : tiles;
  }
}

WEFT_INLINE void reduce_slices(weft_turn t, bool for_all) {
  WEFT_SHARED weft_buffers peers;
  WEFT_SHARED char *inboxes[WEFT_MAX_DOMAIN];
  const weft_task *a = t.task;
  weft_group block = weft_block_movers();
  bool wanted = for_all || a->rank == a->root, pulls;
  for (int r = (int)weft_thread_index(); r < t.ranks; r += (int)weft_block_threads())
    inboxes[r] = (char *)a->head + a->staging + r * a->slice;
  pipeline pipe = open_eagerly(t, &peers, &pulls);
  if (pipe.direct) reduce_directly(t, &peers, for_all);
  for (piece p; next_step(t, &pipe);) {
    if (!pulls && has_work(t, pipe, 0, &p))
      copy_slices(t, weft_without_own(staged_on_peers(t, p), a->rank), weft_by_rank(t, a->in + p.start, p.slice),
                  p.slice, p.bytes);
    if (has_work(t, pipe, pipe.phases - 2, &p)) {
      size_t mine = p.start + a->rank * p.slice;
      weft_operands result = weft_strided((char *)a->head + a->results + p.stage, 0, wanted ? 2 : 1);
      weft_operands slices = weft_on_ranks(t, pulls ? peers.in : inboxes, pulls ? mine : p.stage * t.ranks);
      weft_turn_combine(t, block, weft_streamed(weft_with_own(result, 1, wanted ? a->out + mine : NULL)),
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

REDUCING(BY_RANKS, weft_allreduce_bulk, BULK_THREADS, allreduce)
SELDOM_REDUCING(weft_reduce_bulk, BULK_THREADS, reduce)
