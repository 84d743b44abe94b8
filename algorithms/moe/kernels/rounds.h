/* A batch moves in rounds, each of which takes one slot of every block lane. This file says which tokens a round has,
 * and which of them have rows on this rank. */
#pragma once

#include <weft/device/convert.h>

#include "algorithms/moe/kernels/slots.h"

#define NO_TARGET (~0U)

#define FOR_EACH_BLOCK_LANE(block_lane, constants)                                                  \
  WEFT_ROLLED                                                                                       \
  for (uint32_t block_lane = weft_block_index(); (block_lane) < (uint32_t)(constants)->block_lanes; \
       (block_lane) += weft_grid_blocks())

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
typedef struct moe_token_counts {
  char *areas[WEFT_MOE_MAX_RANKS];
  uint32_t tokens[WEFT_MOE_MAX_RANKS];
  uint32_t most_tokens;
  uint32_t rows; /* by rank */
} moe_token_counts;

WEFT_INLINE bool check_rows(const moe_task *a, uint32_t rows) {
  return a->batch.by_expert || rows <= a->rows ||
         fail(&a->constants, MOE_TOO_MANY_ROWS, a->constants.rank, rows, a->rows, 0);
}

/* Fails the comm unless the handle is that of the batch, and the arrays have room for its rows. This comes before
 * anything is sent, so that no peer can end the call as if all were well. */
WEFT_INLINE bool check_handle(const moe_task *a) {
  const moe_batch *batch = &a->batch;
  moe_handle_head head = *batch->head;
  if (head.moe != a->constants.id || head.call_tag != batch->call_tag || head.max_tokens != batch->max_tokens ||
      batch->tokens[a->constants.rank] != batch->own_tokens)
    return fail(&a->constants, MOE_BAD_HANDLE, a->constants.rank, 0, 0, 0);
  return check_rows(a, head.rows);
}

/* A launch that routes has yet to count the rows. */
WEFT_INLINE void read_token_counts(const moe_task *a, moe_token_counts *token_counts) {
  uint32_t most = 0;
  if (weft_thread_index() == 0 && !(a->steps & MOE_ASSIGN_ROWS)) token_counts->rows = a->batch.head->rows;
  FOR_EACH_OF_BLOCK(source, a->constants.ranks) {
    token_counts->areas[source] = a->constants.sources[source].area;
    most = weft_larger(most, token_counts->tokens[source] = a->batch.tokens[source]);
  }
  most = weft_max(weft_block(), most);
  if (weft_thread_index() == 0) token_counts->most_tokens = most;
  weft_block_sync();
}

/* Even a batch with no tokens has one, so that every rank hears from every other. */
WEFT_INLINE uint32_t count_rounds(const moe_task *a, const moe_token_counts *token_counts) {
  return token_counts->most_tokens ? (token_counts->most_tokens - 1) / (a->constants.block_lanes * a->round_tokens) + 1
                                   : 1;
}

/* A block lane's part of a round. */
typedef struct moe_round {
  moe_sequence sequence;
  uint32_t first; /* token */
} moe_round;

WEFT_INLINE moe_round begin_round(const moe_task *a, moe_flow flow, uint32_t block_lane, uint32_t number, bool sends) {
  uint32_t call_tag = a->call_tag | (uint32_t)!a->routed_here << MOE_TAG_REST_SHIFT;
  uint64_t batch = a->routed_here ? 0 : a->batch.head->number;
  moe_round round = {next_sequence(&a->constants, flow, block_lane, sends, call_tag, batch),
                     number * a->round_tokens * a->constants.block_lanes + block_lane};
  return round;
}

WEFT_INLINE size_t token_of(const moe_task *a, moe_round round, uint32_t i) {
  return round.first + i * a->constants.block_lanes;
}

/* How many of a rank's `tokens` are in it. */
WEFT_INLINE uint32_t tokens_in(const moe_task *a, moe_round round, uint32_t tokens) {
  return tokens > round.first ? smaller((tokens - round.first - 1) / a->constants.block_lanes + 1, a->round_tokens) : 0;
}

WEFT_INLINE uint32_t *targets_of(const moe_batch *batch, uint32_t source, size_t token) {
  return batch->targets + ((size_t)source * batch->max_tokens + token) * batch->width;
}

WEFT_INLINE const moe_routes *routes_of(const moe_batch *batch, int relayed, size_t token) {
  return &batch->routes[(size_t)relayed * batch->max_tokens + token];
}

/* A token that has `count` rows on this rank. */
typedef struct moe_received_token {
  uint32_t first_target;
  uint16_t source;
  uint8_t index; /* in the round */
  uint8_t count;
} moe_received_token;

WEFT_INLINE uint32_t target_of(const moe_task *a, moe_round round, moe_received_token received, uint32_t i) {
  return i ? targets_of(&a->batch, received.source, token_of(a, round, received.index))[i] : received.first_target;
}

/* Lists the round's received tokens, and returns their number. */
WEFT_INLINE uint32_t list_received(const moe_task *a, const moe_token_counts *token_counts, moe_round round,
                                   moe_received_token *received_tokens) {
  uint32_t ranks = a->constants.ranks, tokens = tokens_in(a, round, token_counts->most_tokens) * ranks, listed = 0;
  for (uint32_t first = 0; first < tokens; first += weft_block_threads()) {
    /* Each rank starts with itself, so that not all go to the same peer at once. */
    uint32_t i = first + weft_thread_index(), source = (i + a->constants.rank) % ranks;
    moe_received_token received = {0, (uint16_t)source, (uint8_t)(i / ranks), 0};
    if (i < tokens && token_of(a, round, received.index) < token_counts->tokens[source]) {
      const uint32_t *targets = targets_of(&a->batch, source, token_of(a, round, received.index));
      received.first_target = targets[0];
      while (received.count < a->batch.width && targets[received.count] != NO_TARGET) received.count++;
    }
    uint32_t at = sum_before(received.count != 0, &listed);
    if (received.count) received_tokens[at] = received;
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
