/* Rows that a rank exposes, so that peers read or write them where they lie. It names each by a word: a window's id,
 * and above it an offset. For itself it needs no window, and gives the address. */
#pragma once

#include "algorithms/moe/kernels/rounds.h"

WEFT_INLINE bool stays_here(const moe_task *a, moe_received_token received) {
  return a->constants.sources[received.source].host == a->constants.rank;
}

WEFT_INLINE uint64_t expose_row(const moe_task *a, moe_received_token received, const char *rows, uint32_t target) {
  uint64_t offset = (uint64_t)(target >> MOE_ROUTE_BITS) * a->row_bytes;
  return stays_here(a, received) ? (size_t)rows + offset : a->exposed_at + (offset << WEFT_WINDOW_ID_BITS);
}

/* NULL if that is nowhere, and the comm has failed. */
WEFT_INLINE char *find_exposed_row(const moe_task *a, uint64_t word, int owner) {
  const moe_constants *constants = &a->constants;
  if (owner == constants->rank) return (char *)word;
  uint64_t id = word % (1U << WEFT_WINDOW_ID_BITS), offset = word >> WEFT_WINDOW_ID_BITS;
  weft_span span = constants->spans[id % WEFT_MAX_WINDOWS * constants->ranks + owner];
  if (span.window == id)
    return weft_within(constants->watch, owner, offset, a->row_bytes, span.bytes) ? span.base + offset : NULL;
  weft_fail(constants->watch, WEFT_FAULT_WINDOW, owner, id, 0, 0, 0);
  return NULL;
}

/* The rows are the caller's again as soon as the kernel ends, so it waits until all have released its last slot. */
WEFT_INLINE bool await_zero_copy_peers(const moe_task *a, moe_flow flow) {
  if (a->zero_copy != MOE_ZERO_COPY_ALL) return true;
  FOR_EACH_BLOCK_LANE(block_lane, &a->constants) {
    uint32_t slot_queue = queue_of(&a->constants, flow, block_lane);
    if (!await_releases(&a->constants, slot_queue, a->constants.state->sequences[slot_queue].received)) return false;
  }
  return true;
}
