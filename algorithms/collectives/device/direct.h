/* A turn that uses its peers' buffers directly, with as few instructions as can be between their descriptors and its
 * first load, and between its last load and its end:
 *
 *   weft_turn t = weft_turn_enter_direct(...);
 *   uint32_t found = weft_turn_find_buffers(t);
 *   weft_turn_arrival arrival = weft_turn_prepare_arrival(t);
 *   if (found & WEFT_FOUND_INPUTS) ...;                        // read weft_turn_buffers()->in
 *   weft_block_sync();
 *   weft_turn_leave_agreed(t, found && (!weft_is_steward() || weft_turn_sync(t, &arrival, false)));
 *
 * Ranks that run one program mostly have their buffers at the same places. So the turn lists those while the kernel
 * before it is still running, and then needs only to see that the descriptors equal its own. */
#pragma once

#include <weft/collectives/handshake.h>

WEFT_INLINE weft_buffers *weft_turn_buffers(void) {
  WEFT_SHARED weft_buffers all;
  return &all;
}

/* Lists `peer`'s buffer as if it were at this rank's `place`, and returns whether it can be. */
WEFT_INLINE bool weft_guess_buffer(const weft_task *a, int peer, uint64_t place, bool has_parts, char **listed) {
  if (place <= WEFT_NOT_NEEDED) return true;
  const weft_span *span = weft_span_entry(a, peer, place);
  /* The host may be filling the span in, and writes the id last. */
  if (weft_load_acquire(&span->window) != weft_place_id(place)) return false;
  *listed = span->base + weft_place_offset(place);
  return weft_place_offset(place) + weft_extent(a, has_parts) <= span->bytes;
}

/* weft_turn_enter_as for such a turn. The first warp guesses, so that the steward is free to post. */
WEFT_INLINE weft_turn weft_turn_enter_direct(const weft_task *a, int ranks, bool unrolled, bool common) {
  char *const *scratch = weft_list_scratch(a, ranks);
  weft_buffers *all = weft_turn_buffers();
  bool guessed = true;
  WEFT_FOR_EACH_WORD(ranks) {
    if (weft_thread_index() >= weft_warp_size()) break;
    bool in = word == WEFT_IN_WORD,
         has_parts = in ? weft_in_has_parts(a->collective) : weft_out_has_parts(a->collective);
    if (word >= WEFT_IN_WORD)
      guessed &= weft_guess_buffer(a, peer, weft_own_word(a, word), has_parts, &(in ? all->in : all->out)[peer]);
  }
  weft_await_predecessor();
  weft_turn t = weft_turn_begin(a, scratch, ranks, unrolled, common);
  t.guessed = guessed;
  return t;
}

WEFT_OUTLINE uint32_t weft_find_unlike_buffers(const weft_task *a, uint32_t flag) {
  weft_turn t = {a, a->ranks, false, true, NULL, NULL, NULL, flag, false};
  bool alike = false;
  uint32_t mine = weft_turn_list_buffers(t, weft_turn_buffers(), &alike), found = 0;
  WEFT_ROLLED
  for (uint32_t fact = 1; fact <= WEFT_FOUND_APART; fact *= 2) found |= weft_block_all(mine & fact) ? fact : 0;
  return found;
}

/* The whole block checks every peer's call, and lists the buffers. Only for a coll of one domain. */
WEFT_INLINE uint32_t weft_turn_find_buffers(weft_turn t) {
  const weft_task *a = t.task;
  bool alike = t.flag && t.guessed;
  WEFT_FOR_EACH_WORD(t.ranks) {
    if (!weft_is_steward()) break;
    alike = alike && weft_turn_hear_alike(t, peer, word);
    weft_acquire_again(weft_turn_mailbox(t, a->head, peer)->descriptor + 2 * word); /* the input came before it */
  }
  uint32_t found = WEFT_RARELY(!weft_block_all(alike)) ? weft_find_unlike_buffers(a, t.flag) : weft_found_in(a->call);
  weft_turn_release_successor(t);
  return found;
}

/* What a lane of the steward needs to arrive at its block's barrier slot. It is made while the steward has time. */
typedef struct weft_turn_arrival {
  uint64_t *theirs; /* this rank's count on the peer that has the lane's number; or NULL */
  uint64_t count;   /* so far */
} weft_turn_arrival;

WEFT_INLINE weft_turn_arrival weft_turn_prepare_arrival(weft_turn t) {
  const weft_task *a = t.task;
  int peer = (int)weft_warp().index;
  weft_turn_arrival arrival = {NULL, 0};
  if (!weft_is_steward()) return arrival;
  arrival.count = weft_load_cached(weft_barrier_passes(&a->barrier, weft_block_index()));
  if (peer < t.ranks && peer != a->rank)
    arrival.theirs = (uint64_t *)(t.scratch[peer] + weft_barrier_offset(&a->barrier, weft_block_index(), a->rank));
  return arrival;
}

/* weft_barrier_sync on this block's slot, by the steward, after the block has voted that all is well. Unless it
 * `publishes` what the block has written, it says only that the block has finished reading, which takes no fence.
 * What was read from peers and is published must have been written by weft_unless_failed. */
WEFT_INLINE bool weft_turn_sync(weft_turn t, weft_turn_arrival *arrival, bool publishes) {
  const weft_barrier *barrier = &t.task->barrier;
  if (t.ranks > (int)weft_warp_size()) return weft_barrier_sync(weft_warp(), barrier, weft_block_index());
  arrival->count++;
  if (arrival->theirs) {
    if (publishes) weft_fence_release();
    else weft_fence_loads();
    weft_store_relaxed(arrival->theirs, arrival->count);
  }
  return weft_barrier_await_count(weft_warp(), barrier, weft_block_index(), arrival->count);
}
