/* A dispatch's cells: a token's row, its scales and, by rank, its routes and weights. The sender fills a cell once, and
 * each rank that needs the token reads it once, however many of its experts do. In a direct dispatch the cell has no
 * row. The token has a word for each route instead, by which the rank that it leads to shows the sender a row to write.
 */
#pragma once

#include <weft/device/scale.h>

#include "algorithms/moe/kernels/routing.h"
#include "algorithms/moe/kernels/zero_copy.h"

WEFT_INLINE bool is_direct(const moe_task *a) { return a->exposes_output; }

/* A launch that announces cannot count on the handle yet. */
WEFT_INLINE uint64_t expert_of(const moe_task *a, int relayed, size_t token, uint32_t k) {
  if (!relayed && a->steps & MOE_ANNOUNCE) return (uint64_t)a->dispatch.routes[token * a->batch.route_count + k];
  return routes_of(&a->batch, relayed, token)->experts[k];
}

WEFT_INLINE float *scales_in(const moe_task *a, char *cell) { return (float *)(cell + a->dispatch.scales_at); }
WEFT_INLINE moe_trailer *trailer_in(const moe_task *a, char *cell) {
  return (moe_trailer *)(cell + a->dispatch.trailer_at);
}

/* Block `block` of a row of bf16, by a few lanes. */
WEFT_INLINE void quantize_block(const moe_task *a, weft_group lanes, char *cell, const char *row, uint32_t block) {
  enum { UNITS = WEFT_MOE_SCALED_VALUES / 8 / MOE_SCALING_LANES };
  uint32_t first = block * WEFT_MOE_SCALED_VALUES + lanes.index * 8, step = MOE_SCALING_LANES * 8;
  float values[UNITS * 8];
  WEFT_UNROLL
  for (uint32_t u = 0; u < UNITS; u++) {
    weft_pair unit = weft_load_plain_if(first + u * step < a->row_bytes, row + 2 * (first + u * step), sizeof unit);
    weft_convert(&values[u * 8], WEFT_F32, &unit, WEFT_BF16, 8);
  }
  uint32_t most = weft_larger(weft_float_bits(weft_absolute_max(lanes, values, UNITS * 8)), weft_float_bits(1e-4F));
  weft_scaling scaling = weft_scaling_for(weft_bits_float(most), WEFT_E4M3, a->dispatch.format != WEFT_MOE_QUANTIZE);
  WEFT_UNROLL
  for (uint32_t u = 0; u < UNITS; u++) {
    weft_pair codes = {0, 0};
    weft_quantize(&codes.low, WEFT_E4M3, &values[u * 8], 8, scaling);
    weft_store_plain_if(first + u * step < a->row_bytes, cell + first + u * step, codes, 8);
  }
  if (lanes.index == 0) scales_in(a, cell)[block] = scaling.scale;
}

WEFT_INLINE void fill_cells(const moe_task *a, moe_round round, uint32_t count, char *cells) {
  const moe_dispatch *d = &a->dispatch;
  uint32_t routes = a->batch.route_count;
  if (d->format >= WEFT_MOE_QUANTIZE) {
    FOR_EACH_OF_BLOCK(i, count * d->scale_count * MOE_SCALING_LANES) {
      uint32_t block = i / MOE_SCALING_LANES, index = block / d->scale_count;
      quantize_block(a, weft_lanes(MOE_SCALING_LANES), cells + index * a->cell_bytes,
                     a->in + token_of(a, round, index) * 2 * a->row_bytes, block % d->scale_count);
    }
  } else {
    FOR_EACH_OF_WARPS(i, is_direct(a) ? 0 : count * pieces_in(a->row_bytes)) {
      moe_piece piece = piece_of(i, a->row_bytes);
      copy_piece(cells + piece.row * a->cell_bytes, a->in + token_of(a, round, piece.row) * a->row_bytes, piece);
    }
    FOR_EACH_OF_BLOCK(i, count * d->scale_count) {
      uint32_t index = i / d->scale_count, block = i % d->scale_count;
      scales_in(a, cells + index * a->cell_bytes)[block] =
          d->scales[token_of(a, round, index) * d->scale_count + block];
    }
  }
  FOR_EACH_OF_BLOCK(i, a->batch.by_expert ? 0 : count * routes) {
    moe_trailer *trailer = trailer_in(a, cells + i / routes * a->cell_bytes);
    size_t token = token_of(a, round, i / routes), k = i % routes;
    float weight = d->weights ? d->weights[token * routes + k] : 0;
    trailer->routes.experts[k] = (uint16_t)expert_of(a, 0, token, (uint32_t)k);
    trailer->weights[k] = weight;
  }
}

WEFT_INLINE char *cell_of(const moe_task *a, const moe_token_counts *token_counts, moe_round round,
                          moe_received_token received) {
  return token_counts->areas[received.source] + round.sequence.slot + received.index * a->cell_bytes;
}

WEFT_INLINE char *row_at(const moe_task *a, uint32_t target) {
  return a->out + (size_t)(target >> MOE_ROUTE_BITS) * a->row_bytes;
}

/* A piece that a warp has loaded, to store in several rows. The data path's loads would tell the cache to drop a cell
 * that other ranks have yet to read; here it is told to drop the rows instead. */
typedef struct moe_held {
  weft_pair units[WEFT_IN_FLIGHT];
  const char *from;
  uint32_t bytes;
} moe_held;

WEFT_INLINE uint32_t unit_at(uint32_t i) { return (i * weft_warp_size() + weft_warp().index) * sizeof(weft_pair); }
WEFT_INLINE bool is_whole(const char *at, uint32_t bytes) { return ((size_t)at | bytes) % sizeof(weft_pair) == 0; }

WEFT_INLINE void hold_piece(moe_held *held, const char *row, moe_piece piece) {
  held->from = row + piece.at;
  held->bytes = piece.bytes;
  uint32_t whole = is_whole(held->from, piece.bytes) ? piece.bytes : 0;
  WEFT_UNROLL
  for (uint32_t i = 0; i < WEFT_IN_FLIGHT; i++)
    held->units[i] = weft_load_pair_if(unit_at(i) < whole, (const weft_pair *)(held->from + unit_at(i)));
}

WEFT_OUTLINE void copy_ragged(char *to, const char *from, uint32_t bytes) {
  weft_copy(weft_warp(), weft_buffer(to), weft_buffer(from), bytes, NULL);
}

WEFT_INLINE void store_held(const moe_held *held, char *to) {
  if (WEFT_RARELY(!is_whole(to, held->bytes) || !is_whole(held->from, 0))) {
    copy_ragged(to, held->from, held->bytes);
    return;
  }
  WEFT_UNROLL
  for (uint32_t i = 0; i < WEFT_IN_FLIGHT; i++)
    weft_stream_if(unit_at(i) < held->bytes, to + unit_at(i), held->units[i]);
}

/* The words lie apart from the cells, which a peer that makes another call may be filling. */
WEFT_INLINE uint64_t *exposure_words(const moe_task *a, char *area, moe_round round, uint32_t index) {
  return (uint64_t *)(area + round.sequence.slot + a->constants.dispatch_bytes) + (size_t)index * WEFT_MOE_MAX_ROUTES;
}

WEFT_INLINE void expose_rows(const moe_task *a, const moe_token_counts *token_counts, moe_round round,
                             const moe_received_token *received_tokens, uint32_t count) {
  FOR_EACH_OF_BLOCK(i, count) {
    uint64_t *words =
        exposure_words(a, token_counts->areas[received_tokens[i].source], round, received_tokens[i].index);
    words[received_tokens[i].first_target % (1U << MOE_ROUTE_BITS)] =
        expose_row(a, received_tokens[i], a->out, received_tokens[i].first_target);
  }
}

/* Writes this rank's tokens to the rows that have been exposed to it, one for its first route to each rank.
 * A peer that has failed takes its rows back, so each piece looks for a failure first. */
WEFT_INLINE bool write_exposed_rows(const moe_task *a, moe_round round, char **rows) {
  weft_watch *watch = a->constants.watch;
  char *area = a->constants.window + a->constants.flag_bytes;
  uint32_t count = tokens_in(a, round, a->batch.own_tokens), routes = a->batch.route_count,
           local = a->batch.local_experts;
  bool found = true;
  FOR_EACH_OF_BLOCK(i, count * routes) {
    const uint16_t *experts = routes_of(&a->batch, 0, token_of(a, round, i / routes))->experts;
    uint32_t k = i % routes, rank = experts[k] / local;
    bool exposed = experts[k] < a->batch.experts;
    for (uint32_t j = 0; j < k; j++) exposed &= experts[j] - rank * local >= local;
    rows[i] = exposed ? find_exposed_row(a, exposure_words(a, area, round, i / routes)[k], (int)rank) : NULL;
    found &= !exposed || rows[i];
  }
  if (!weft_block_all(found)) return false;
  uint64_t stop = 0;
  FOR_EACH_OF_WARPS(i, count * pieces_in(a->row_bytes)) {
    moe_piece piece = piece_of(i, a->row_bytes);
    moe_held held;
    hold_piece(&held, a->in + token_of(a, round, piece.row) * a->row_bytes, piece);
    stop = weft_load_relaxed(&watch->stop);
    WEFT_ROLLED
    for (uint32_t k = piece.row * routes; k < (piece.row + 1) * routes; k++)
      if (rows[k] && !stop) store_held(&held, rows[k] + piece.at);
  }
  return weft_block_all(weft_healthy(watch, stop));
}

/* A row's scales take this many 32-bit words. */
WEFT_INLINE uint32_t scale_words(const moe_dispatch *d) {
  return d->format == WEFT_MOE_QUANTIZE_E8M0 ? (d->scale_count + 3) / 4 : d->scale_count;
}

WEFT_INLINE void deliver_scale(const moe_task *a, moe_round round, moe_received_token received, const float *scales,
                               uint32_t word) {
  const moe_dispatch *d = &a->dispatch;
  uint32_t bits = 0;
  if (d->format != WEFT_MOE_QUANTIZE_E8M0) bits = weft_float_bits(scales[word]);
  else
    for (uint32_t i = 4 * word; i < smaller(4 * word + 4, d->scale_count); i++)
      bits |= (uint32_t)weft_scale_to_e8m0(scales[i]) << i % 4 * 8;
  uint32_t run = a->batch.by_expert ? rows_of_expert(a) : 1; /* of rows whose scales lie side by side */
  WEFT_ROLLED
  for (uint32_t i = 0; i < received.count; i++) {
    uint32_t row = target_of(a, round, received, i) >> MOE_ROUTE_BITS;
    ((uint32_t *)d->out_scales)[((size_t)(row / run) * scale_words(d) + word) * run + row % run] = bits;
  }
}

WEFT_INLINE void deliver_route(const moe_task *a, size_t i, uint32_t expert, float weight) {
  const moe_dispatch *d = &a->dispatch;
  bool mine = expert < a->batch.local_experts;
  if (d->out_routes) d->out_routes[i] = mine ? (int64_t)expert : -1;
  if (d->out_weights) d->out_weights[i] = mine ? weight : 0;
}

WEFT_INLINE void deliver_cells(const moe_task *a, const moe_token_counts *token_counts, moe_round round,
                               const moe_received_token *received_tokens, uint32_t count) {
  uint32_t words = scale_words(&a->dispatch), routes = a->batch.route_count;
  FOR_EACH_OF_WARPS(i, is_direct(a) ? 0 : count * pieces_in(a->row_bytes)) {
    moe_piece piece = piece_of(i, a->row_bytes);
    moe_received_token received = received_tokens[piece.row];
    moe_held held;
    hold_piece(&held, cell_of(a, token_counts, round, received), piece);
    WEFT_ROLLED
    for (uint32_t j = 0; j < received.count; j++)
      store_held(&held, row_at(a, target_of(a, round, received, j)) + piece.at);
  }
  FOR_EACH_OF_BLOCK(i, count * words)
    deliver_scale(a, round, received_tokens[i / words],
                  scales_in(a, cell_of(a, token_counts, round, received_tokens[i / words])), i % words);
  FOR_EACH_OF_BLOCK(i, a->batch.by_expert ? 0 : count * routes) {
    moe_received_token received = received_tokens[i / routes];
    const moe_trailer *trailer = trailer_in(a, cell_of(a, token_counts, round, received));
    uint32_t k = i % routes;
    deliver_route(a, (size_t)(received.first_target >> MOE_ROUTE_BITS) * routes + k,
                  local_expert(a, trailer->routes.experts[k]), trailer->weights[k]);
  }
}

/* By the grid. */
WEFT_INLINE void mark_unused_rows(const moe_task *a, const moe_token_counts *token_counts) {
  weft_group grid = weft_grid();
  size_t routes = a->batch.route_count;
  WEFT_ROLLED
  for (size_t i = token_counts->rows * routes + grid.index; i < a->rows * routes; i += grid.size)
    deliver_route(a, i, MOE_NO_EXPERT, 0);
}
