/* How a block of the executor goes through its steps. Every function that returns after a barrier returns alike in the
 * whole block; between barriers, a thread that has failed does nothing. */
#pragma once

#include <weft/device/switch.h>

#include "algorithms/plan/kernels/descriptors.h"
#include "algorithms/plan/kernels/moves.h"

/* With a switch, memory has two addresses, and any barrier may stand between accesses by one and by the other. */
WEFT_INLINE void fence_aliases(const plan_arguments *plan) {
  if (VARIANT == FOR_ALL && plan->switched) weft_fence_alias();
}

WEFT_INLINE bool block_barrier(const thread_state *t, bool ok) {
  fence_aliases(t->plan);
  ok = weft_block_all(ok);
  fence_aliases(t->plan);
  return ok;
}

WEFT_INLINE bool ask_proxy(const thread_state *t, action a) {
  char *const *pointers = t->shared->pointers + a.from;
  const weft_channel *channel = (const weft_channel *)pointers[a.sources + a.targets];
  if (a.form == STEP_FLUSH) return weft_flush(weft_thread(), channel);
  uint32_t kind = a.form == STEP_GET     ? WEFT_REQUEST_GET
                  : a.flags & TO_PACKETS ? WEFT_REQUEST_PACKETS
                                         : WEFT_REQUEST_PUT;
  /* Every rank lays its window out alike, so the peer's chunk is given by this rank's address for it. */
  return !a.bytes || weft_port_request(weft_thread(), channel, kind, pointers[1] - channel->local,
                                       pointers[0] - channel->local, a.bytes, t->flag);
}

/* For a channel that cannot add to its peer's count. */
WEFT_OUTLINE void signal_otherwise(const weft_channel *channel, bool release) {
  weft_signal_as(weft_thread(), channel, release);
}

/* A relaxed pair orders earlier reads: their values had arrived before the barrier, just as an earlier kernel's have,
 * and the same two calls tell ThreadSanitizer so. */
WEFT_INLINE void signal_each(const thread_state *t, action a) {
  bool relaxed = a.flags & RELAXED;
  WEFT_ROLLED
  for (uint32_t i = a.from + t->group.index; i < a.to; i += t->group.size) {
    weft_channel channel = cached_channel(t, i);
    if (relaxed) weft_fence_earlier_kernels();
    if (channel.remote_arrived) weft_signal_as(weft_thread(), &channel, !relaxed);
    else signal_otherwise((const weft_channel *)t->shared->pointers[i], !relaxed);
  }
}

WEFT_INLINE bool wait_for_each(const thread_state *t, action a) {
  bool relaxed = a.flags & RELAXED, ok = true;
  WEFT_ROLLED
  for (uint32_t i = a.from + t->group.index; i < a.to && ok; i += t->group.size) {
    weft_channel channel = cached_channel(t, i);
    ok = weft_wait_as(weft_thread(), &channel, !relaxed);
    if (relaxed) weft_follow_earlier_kernels(channel.arrived);
  }
  return ok;
}

WEFT_INLINE bool take_step(const thread_state *t, uint32_t step, action a) {
  if (a.form >= FIRST_MOVE) return move_step(t, step, a);
  if (a.form == STEP_WAIT) return wait_for_each(t, a);
  if (a.form == STEP_SIGNAL) signal_each(t, a);
  bool by_proxy = VARIANT == FOR_ALL && a.form >= STEP_PUT && a.form <= STEP_FLUSH;
  return !by_proxy || t->group.index != 0 || ask_proxy(t, a);
}

/* Takes the steps of the segment in shared memory. Returns false if a barrier finds that some thread has failed;
 * `*ok` is this thread's own state. */
WEFT_INLINE bool run_segment(const thread_state *t, bool is_first, bool *ok) {
  bool is_worker = weft_is_member(t->group);
  complete_operands(t);
  if (!block_barrier(t, *ok)) return false;
  if (!is_worker && is_first) *ok = check_domain(t->turn);
  WEFT_ROLLED
  for (uint32_t i = 0, steps = t->shared->segment.steps; i < steps; i++) {
    action a = t->shared->actions[i];
    if (VARIANT == FOR_ALL && a.flags & AWAITS_DESCRIPTORS)
      *ok = *ok && check_remote_peers(plan_task_of(t), t->flag, /*flushes*/ false);
    if (a.flags & BARRIER && !block_barrier(t, *ok)) return false;
    if (is_worker) *ok = *ok && take_step(t, i, a);
  }
  return true;
}

/* Runs the block's segments, those of a pipeline once for each piece. The first is loaded, and resolved for this round.
 * The answer may differ among threads. */
WEFT_INLINE bool run_segments(const thread_state *t, bool ok) {
  const segment *current = &t->shared->segment;
  uint32_t piece = 0;
  WEFT_ROLLED
  for (bool is_first = true; run_segment(t, is_first, &ok); is_first = false) {
    uint32_t pipeline = current->again, next = current->next;
    bool repeats = pipeline && piece + 1 < chunking_of(t->plan, t->staged)->pieces;
    if (!repeats && !next) return ok;
    if (pipeline) piece = repeats ? piece + 1 : 0;
    bool is_loaded = repeats && current->alone;
    weft_block_sync(); /* all have read the segment that is to be replaced */
    if (!is_loaded) load_segment(t->shared, t->plan, repeats ? pipeline - 1 : next);
    resolve_segment(t->shared, plan_task_of(t), t->staged, t->done, piece, t->group.size);
  }
  return false;
}
