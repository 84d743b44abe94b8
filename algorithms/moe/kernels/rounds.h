/* A batch moves in rounds, each of which is one turn of every lane. This file says which tokens a round has, and which
 * of them have rows on this rank. */
#pragma once

#include <weft/device/convert.h>

#include "algorithms/moe/kernels/slots.h"

#define NO_PLACE (~0U)

#define FOR_EACH_LANE(lane, site) \
  WEFT_ROLLED                     \
  for (uint32_t lane = weft_block_index(); (lane) < (uint32_t)(site)->lanes; (lane) += weft_grid_blocks())

/* The sum of the values of the block's earlier threads. That of all is added to `total`. Atomics would be slower: on
 * shared memory they are loops, which take turns. */
WEFT_INLINE uint32_t sum_before(uint32_t value, uint32_t *total) {
  WEFT_SHARED uint32_t by_warp[MOE_MOST_WARPS];
  weft_group warp = weft_warp();
  uint32_t before = *total, own_warp = weft_thread_index() / warp.size;
  WEFT_UNROLL
  for (uint32_t bit = 1; bit < warp.size; bit *= 2) {
    uint32_t other = weft_lanes_swap(warp.size, value, bit);
    before += warp.index & bit ? other : 0;
    value += other;
  }
  if (warp.index == 0) by_warp[own_warp] = value;
  weft_block_sync();
  WEFT_UNROLL_8
  for (uint32_t i = 0; i < weft_block_threads() / warp.size; i++) {
    before += i < own_warp ? by_warp[i] : 0;
    *total += by_warp[i];
  }
  weft_block_sync();
  return before;
}

/* What a block keeps of the handle, in shared memory. */
typedef struct moe_roll {
  char *areas[WEFT_MOE_MAX_RANKS];
  uint32_t tokens[WEFT_MOE_MAX_RANKS];
  uint32_t most_tokens;
  uint32_t rows; /* by rank */
} moe_roll;

/* Fails the comm unless the handle is that of the batch. */
WEFT_INLINE bool check_handle(const moe_task *a) {
  const moe_batch *batch = &a->batch;
  return (batch->head->note == batch->note && batch->head->max_tokens == batch->max_tokens &&
          batch->head->layout == batch->layout && batch->tokens[a->site.rank] == batch->own_tokens) ||
         fail(&a->site, MOE_BAD_HANDLE, a->site.rank, 0, 0, 0);
}

/* A launch that routes has yet to count the rows. */
WEFT_INLINE void read_roll(const moe_task *a, moe_roll *roll) {
  uint32_t most = 0;
  if (weft_thread_index() == 0 && !(a->steps & MOE_PLACE)) roll->rows = a->batch.head->rows;
  FOR_EACH_OF_BLOCK(source, a->site.ranks) {
    roll->areas[source] = a->site.sources[source].area;
    most = weft_larger(most, roll->tokens[source] = a->batch.tokens[source]);
  }
  most = weft_max(weft_block(), most);
  if (weft_thread_index() == 0) roll->most_tokens = most;
  weft_block_sync();
}

WEFT_INLINE bool check_rows(const moe_task *a, const moe_roll *roll) {
  return a->batch.by_expert || roll->rows <= a->rows ||
         fail(&a->site, MOE_TOO_MANY_ROWS, a->site.rank, roll->rows, a->rows, 0);
}

WEFT_INLINE uint32_t note_of(const moe_task *a) {
  return a->routed_here ? a->note : a->note | a->batch.head->number << MOE_NOTE_REST_SHIFT;
}

/* Even a batch with no tokens has one, so that every rank hears from every other. */
WEFT_INLINE uint32_t count_rounds(const moe_task *a, const moe_roll *roll) {
  return roll->most_tokens ? (roll->most_tokens - 1) / (a->site.lanes * a->round_tokens) + 1 : 1;
}

/* A lane's part of a round. */
typedef struct moe_round {
  moe_turn turn;
  uint32_t first; /* token */
} moe_round;

WEFT_INLINE moe_round begin_round(const moe_task *a, moe_flow flow, uint32_t lane, uint32_t number, bool sends) {
  moe_round round = {take_turn(&a->site, flow, lane, sends, note_of(a)),
                     number * a->round_tokens * a->site.lanes + lane};
  return round;
}

WEFT_INLINE size_t token_of(const moe_task *a, moe_round round, uint32_t i) { return round.first + i * a->site.lanes; }

/* How many of a rank's `tokens` are in it. */
WEFT_INLINE uint32_t tokens_in(const moe_task *a, moe_round round, uint32_t tokens) {
  return tokens > round.first ? smaller((tokens - round.first - 1) / a->site.lanes + 1, a->round_tokens) : 0;
}

WEFT_INLINE uint32_t *places_of(const moe_batch *batch, uint32_t source, size_t token) {
  return batch->places + ((size_t)source * batch->max_tokens + token) * batch->width;
}

WEFT_INLINE const moe_routes *routes_of(const moe_batch *batch, int ward, size_t token) {
  return &batch->routes[(size_t)ward * batch->max_tokens + token];
}

/* A token that has `count` rows on this rank. */
typedef struct moe_guest {
  uint32_t first_place;
  uint16_t source;
  uint8_t index; /* in the round */
  uint8_t count;
} moe_guest;

WEFT_INLINE uint32_t place_of(const moe_task *a, moe_round round, moe_guest guest, uint32_t i) {
  return i ? places_of(&a->batch, guest.source, token_of(a, round, guest.index))[i] : guest.first_place;
}

/* Lists the round's guests, and returns their number. */
WEFT_INLINE uint32_t list_guests(const moe_task *a, const moe_roll *roll, moe_round round, moe_guest *guests) {
  uint32_t ranks = a->site.ranks, tokens = tokens_in(a, round, roll->most_tokens) * ranks, listed = 0;
  for (uint32_t first = 0; first < tokens; first += weft_block_threads()) {
    /* Each rank starts with itself, so that not all go to the same peer at once. */
    uint32_t i = first + weft_thread_index(), source = (i + a->site.rank) % ranks;
    moe_guest guest = {0, (uint16_t)source, (uint8_t)(i / ranks), 0};
    if (i < tokens && token_of(a, round, guest.index) < roll->tokens[source]) {
      const uint32_t *places = places_of(&a->batch, source, token_of(a, round, guest.index));
      guest.first_place = places[0];
      while (guest.count < a->batch.width && places[guest.count] != NO_PLACE) guest.count++;
    }
    uint32_t at = sum_before(guest.count != 0, &listed);
    if (guest.count) guests[at] = guest;
  }
  weft_block_sync();
  return listed;
}

/* Warps share out rows in pieces, each of which takes them one pass of loads. */
typedef struct moe_piece {
  uint32_t row, at, bytes;
} moe_piece;

WEFT_INLINE uint32_t piece_bytes(void) { return weft_warp_size() * WEFT_IN_FLIGHT * sizeof(weft_pair); }
WEFT_INLINE uint32_t pieces_in(uint32_t row_bytes) { return (row_bytes + piece_bytes() - 1) / piece_bytes(); }

WEFT_INLINE moe_piece piece_of(uint32_t i, uint32_t row_bytes) {
  uint32_t pieces = pieces_in(row_bytes), at = i % pieces * piece_bytes();
  moe_piece piece = {i / pieces, at, smaller(piece_bytes(), row_bytes - at)};
  return piece;
}

WEFT_INLINE void copy_piece(char *to, const char *from, moe_piece piece) {
  weft_copy(weft_warp(), weft_buffer(to + piece.at), weft_buffer(from + piece.at), piece.bytes, NULL);
}
