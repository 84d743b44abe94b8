/* What a turn's schedule is written with: groups, and lists of operands for the data path. */
#pragma once

#include <weft/collectives/direct.h>

/* The block's worker warps: all but the steward. This group and the next only divide work. */
WEFT_INLINE weft_group weft_block_movers(void) {
  weft_group group = {weft_thread_index(), weft_movers(), WEFT_BLOCK, 0};
  return group;
}

/* The first `threads` of each block. Neighbouring warps are in different blocks, so that the SMs have equal shares of a
 * short buffer, and come to a barrier together. */
WEFT_INLINE weft_group weft_dealt_to_blocks(uint32_t threads) {
  weft_group warp = weft_warp();
  uint32_t number = weft_thread_index() / warp.size * weft_grid_blocks() + weft_block_index();
  weft_group group = {number * warp.size + warp.index, weft_grid_blocks() * threads, WEFT_GRID, 0};
  return group;
}

/* The worker warps of the whole grid. */
WEFT_INLINE weft_group weft_grid_movers(void) { return weft_dealt_to_blocks(weft_movers()); }

/* One buffer for each rank, `stride` bytes apart. */
WEFT_INLINE weft_operands weft_by_rank(weft_turn t, const void *first, size_t stride) {
  return weft_unrolled(weft_strided(first, stride, t.ranks), t.unrolled);
}

/* One buffer for each rank, `offset` bytes past each of `pointers`. */
WEFT_INLINE weft_operands weft_on_ranks(weft_turn t, char *const *pointers, size_t offset) {
  return weft_unrolled(weft_listed(pointers, offset, t.ranks), t.unrolled);
}

/* The packet area holds rows of inboxes, one for each sender, which take the task's `slice` of data. */
WEFT_INLINE size_t weft_inbox(weft_turn t, int row, int sender) {
  return weft_turn_packets(t) + (size_t)(row * t.ranks + sender) * 2 * t.task->slice;
}

/* Where this rank sends: its own inbox on each peer. */
WEFT_INLINE weft_operands weft_inboxes_on_peers(weft_turn t, int row) {
  return weft_as_packets(weft_on_ranks(t, t.scratch, weft_inbox(t, row, t.task->rank)), t.flag, 0);
}

/* Where this rank receives. */
WEFT_INLINE weft_operands weft_inboxes_here(weft_turn t, int row) {
  return weft_short(
      weft_as_packets(weft_by_rank(t, (char *)t.task->head + weft_inbox(t, row, 0), 2 * t.task->slice), t.flag, 0),
      true);
}

/* Just one of them, in the first row. */
WEFT_INLINE weft_operands weft_inbox_between(weft_turn t, int sender, int receiver) {
  return weft_as_packets(weft_buffer(t.scratch[receiver] + weft_inbox(t, 0, sender)), t.flag, sender);
}

/* Buffers of the ranks' own to write, each `offset` bytes past one of `pointers`. */
WEFT_INLINE weft_operands weft_into_ranks(weft_turn t, char *const *pointers, size_t offset) {
  return weft_unless_failed(weft_on_ranks(t, pointers, offset));
}

/* Reduces one source for each rank as the call asks, with its factors and its division. */
WEFT_INLINE bool weft_turn_combine(weft_turn t, weft_group group, weft_operands to, weft_operands from, size_t bytes) {
  weft_weights weights = {t.factors, t.task->divisor};
  return weft_combine_as(group, to, from, bytes, t.task->how, weights, t.common, t.task->watch);
}

/* Whether a turn may fill inboxes in the staging area before it has heard its peers. That is for schedules that start
 * by filling inboxes and end by fetching results, which lie apart however a call divides them. One of those may start
 * while peers are still ending another. The whole block asks. */
WEFT_INLINE bool weft_turn_may_stage_at_once(weft_turn t) {
  const weft_task *a = t.task;
  bool taken = weft_load_cached(&a->head->staging_taken) >> WEFT_EPOCH_SHIFT == weft_epoch_read(&a->head->epoch);
  /* The last turn heard from every peer, so none still reads what a turn before that one staged. */
  for (int peer = 0; peer < t.ranks && !taken; peer++)
    weft_follow_earlier_kernels(a->head->mailboxes[(t.flag + 1) % 2][peer].descriptor);
  return weft_block_all(!taken && t.flag); /* a turn that failed has heard nobody, so peers may be any way behind */
}
