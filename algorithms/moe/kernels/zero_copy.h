/* Rows that a rank lends. It names each by a word: a window's id, and above it an offset. For itself it needs no
 * window, and gives the address. */
#pragma once

#include "algorithms/moe/kernels/rounds.h"

WEFT_INLINE bool stays_here(const moe_task *a, moe_guest guest) {
  return a->site.sources[guest.source].host == a->site.rank;
}

WEFT_INLINE uint64_t lend_row(const moe_task *a, moe_guest guest, const char *rows, uint32_t place) {
  uint64_t offset = (uint64_t)(place >> MOE_ROUTE_BITS) * a->row_bytes;
  return stays_here(a, guest) ? (size_t)rows + offset : a->lent_at + (offset << WEFT_WINDOW_ID_BITS);
}

/* NULL if that is nowhere, and the comm has failed. */
WEFT_INLINE char *borrow_row(const moe_task *a, uint64_t word, int lender) {
  const moe_site *site = &a->site;
  if (lender == site->rank) return (char *)word;
  uint64_t id = word % (1U << WEFT_WINDOW_ID_BITS), offset = word >> WEFT_WINDOW_ID_BITS;
  weft_span span = site->spans[id % WEFT_MAX_WINDOWS * site->ranks + lender];
  if (span.window == id)
    return weft_within(site->watch, lender, offset, a->row_bytes, span.bytes) ? span.base + offset : NULL;
  weft_fail(site->watch, WEFT_FAULT_WINDOW, lender, id, 0, 0, 0);
  return NULL;
}

/* The rows are the caller's again as soon as the kernel ends, so it waits until all have released its last turn. */
WEFT_INLINE bool await_borrowers(const moe_task *a, moe_flow flow) {
  if (a->lending != MOE_LEND_ALL) return true;
  FOR_EACH_LANE(lane, &a->site) {
    uint32_t track = track_of(&a->site, flow, lane);
    if (!await_releases(&a->site, track, a->site.state->turns[track].received)) return false;
  }
  return true;
}
