/* How a kernel that has failed leaves an output that nobody can take for a result. Whole blocks make these calls:
 *
 *   uint64_t epoch = weft_leave_fenced(&state->epoch);
 *   if (weft_elect_filler(&state->cleaner, &state->epoch, epoch, NULL)) weft_fill(output, bytes, nan);
 *
 * Only one block fills. If all waited for each other, a block that is not yet resident might never start. */
#pragma once

#include <weft/device/epoch.h>
#include <weft/device/path.h>

/* Waits until the grid's other blocks have left. That needs no deadline of its own: each of them has one. */
WEFT_OUTLINE void weft_await_own_blocks(const uint64_t *word, uint64_t epoch) {
  if (weft_thread_index() == 0)
    while (!weft_reached(WEFT_WAIT_BARRIER, weft_load_acquire(word), weft_epoch_end(epoch))) weft_nap();
  weft_block_sync();
}

/* By a block. The stores are relaxed where they can be, as any to a packet area must be. */
WEFT_OUTLINE void weft_fill(char *to, size_t bytes, uint64_t word) {
  weft_group block = weft_block();
  weft_pair data = {word, word};
  WEFT_ROLLED
  for (size_t at = block.index * sizeof data; at < bytes; at += block.size * sizeof data) {
    uint32_t part = (uint32_t)(bytes - at < sizeof data ? bytes - at : sizeof data);
    if (part == sizeof data && (size_t)to % sizeof data == 0) weft_store_pair_if(true, (weft_pair *)(to + at), data);
    else weft_store_part(to + at, data, part);
  }
}

/* Adds the block's share to an epoch, after a fence that puts its accesses before any fill. Returns that epoch. */
WEFT_INLINE uint64_t weft_leave_fenced(uint64_t *word) {
  uint64_t epoch = weft_epoch_read(word);
  weft_block_sync();
  if (weft_thread_index() == 0) {
    weft_fence();
    weft_epoch_advance(word);
  }
  return epoch;
}

/* Returns true in the first block that asks in this epoch, once all others have left. `elected` is a word that starts
 * as zero. `first_failure`, unless NULL, says whether no earlier kernel has failed. */
WEFT_INLINE bool weft_elect_filler(uint64_t *elected, const uint64_t *word, uint64_t epoch, bool *first_failure) {
  uint64_t mark = weft_epoch_end(epoch) | 1;
  uint64_t before = weft_thread_index() == 0 ? weft_exchange(elected, mark) : mark;
  if (weft_block_all(before == mark)) return false;
  weft_await_own_blocks(word, epoch);
  if (first_failure) *first_failure = !weft_block_all(before != 0);
  return true;
}
