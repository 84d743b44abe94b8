/* How a block of the executor goes through its pages. Every function that returns after a barrier returns alike in the
 * whole block; between barriers, a thread that has failed does nothing. */
#pragma once

#include <weft/device/channel.h>
#include <weft/device/switch.h>

#include "algorithms/plan/kernels/moves.h"

/* With a switch, one place has two addresses, and any barrier may stand between accesses by one and by the other. */
WEFT_INLINE bool meet(const runner *r, bool ok) {
  bool switched = r->kernel == FOR_ALL && r->plan->switched;
  if (switched) weft_fence_alias();
  ok = weft_block_all(ok);
  if (switched) weft_fence_alias();
  return ok;
}

WEFT_INLINE letters *letters_of(const weft_channel *courier, int rank) { return (letters *)courier->local + rank; }

/* The turn compares calls within a domain. These three do it with the peers of port channels beyond. */
WEFT_INLINE void write_abroad(const runner *r) {
  WEFT_ROLLED
  for (int i = (int)r->group.index; i < r->plan->abroad; i += (int)r->group.size) {
    const weft_channel *courier = &r->plan->couriers[i];
    uint64_t *call = letters_of(courier, courier->peer)->outgoing[r->flag % 2];
    uint64_t *theirs = letters_of(courier, courier->watch->rank)->incoming[r->flag % 2];
    call[0] = r->turn.task->call.count;
    call[1] = r->turn.task->call.form;
    weft_port_request(weft_thread(), courier, WEFT_REQUEST_PACKETS, (char *)theirs - courier->local,
                      (char *)call - courier->local, 2 * sizeof *call, r->flag);
  }
}

WEFT_OUTLINE bool hear_abroad(const plan_task *a, uint32_t flag, bool flushes) {
  bool ok = true;
  WEFT_ROLLED
  for (int i = (int)weft_thread_index(); i < a->plan.abroad && ok; i += (int)weft_block_threads()) {
    const weft_channel *courier = &a->plan.couriers[i];
    const weft_packet16 *call = (const weft_packet16 *)letters_of(courier, courier->peer)->incoming[flag % 2];
    uint64_t count, form;
    ok = weft_packet16_read_as(WEFT_WAIT_CALL, courier->watch, courier->peer, &call[0], flag, &count) &&
         weft_packet16_read_as(WEFT_WAIT_CALL, courier->watch, courier->peer, &call[1], flag, &form) &&
         weft_same_call(&a->task, &courier->peer, count, form) && (!flushes || weft_flush(weft_thread(), courier));
  }
  return ok;
}

WEFT_INLINE bool ask_proxy(const runner *r, action a) {
  char *const *pointers = r->desk->pointers + a.from;
  const weft_channel *channel = (const weft_channel *)pointers[a.sources + a.targets];
  if (a.form == STEP_FLUSH) return weft_flush(weft_thread(), channel);
  uint32_t kind = a.form == STEP_GET     ? WEFT_REQUEST_GET
                  : a.flags & TO_PACKETS ? WEFT_REQUEST_PACKETS
                                         : WEFT_REQUEST_PUT;
  /* Every rank lays its window out alike, so the peer's chunk is given by this rank's address for it. */
  return !a.bytes || weft_port_request(weft_thread(), channel, kind, pointers[1] - channel->local,
                                       pointers[0] - channel->local, a.bytes, r->flag);
}

/* For a channel that cannot add to its peer's count. */
WEFT_OUTLINE void signal_otherwise(const weft_channel *channel, bool release) {
  weft_signal_as(weft_thread(), channel, release);
}

/* A relaxed pair orders earlier reads: their values had arrived before the barrier, just as an earlier kernel's have,
 * and the same two calls tell ThreadSanitizer so. */
WEFT_INLINE void signal_each(const runner *r, action a) {
  bool relaxed = a.flags & RELAXED;
  WEFT_ROLLED
  for (uint32_t i = a.from + r->group.index; i < a.to; i += r->group.size) {
    weft_channel channel = recall_channel(r, i);
    if (relaxed) weft_fence_earlier_kernels();
    if (channel.remote_arrived) weft_signal_as(weft_thread(), &channel, !relaxed);
    else signal_otherwise((const weft_channel *)r->desk->pointers[i], !relaxed);
  }
}

WEFT_INLINE bool wait_for_each(const runner *r, action a) {
  bool relaxed = a.flags & RELAXED, ok = true;
  WEFT_ROLLED
  for (uint32_t i = a.from + r->group.index; i < a.to && ok; i += r->group.size) {
    weft_channel channel = recall_channel(r, i);
    ok = weft_wait_as(weft_thread(), &channel, !relaxed);
    if (relaxed) weft_follow_earlier_kernels(channel.arrived);
  }
  return ok;
}

/* The steward's. What peers did in their last call then comes before this rank's next. */
WEFT_INLINE bool agree(weft_turn t) {
  bool agreed = weft_turn_agree(t);
  WEFT_ROLLED
  for (int peer = (int)weft_warp().index; peer < t.ranks; peer += (int)weft_warp_size())
    weft_follow_earlier_kernels(weft_turn_mailbox(t, t.task->head, peer)->descriptor);
  return agreed;
}

WEFT_INLINE bool act(const runner *r, uint32_t step, action a) {
  if (a.form >= FIRST_MOVE) return move(r, step, a);
  if (a.form == STEP_WAIT) return wait_for_each(r, a);
  if (a.form == STEP_SIGNAL) signal_each(r, a);
  bool by_proxy = r->kernel == FOR_ALL && a.form >= STEP_PUT && a.form <= STEP_FLUSH;
  return !by_proxy || r->group.index != 0 || ask_proxy(r, a);
}

/* The block's first page is open, and measured for this round. The answer may differ among threads. */
WEFT_INLINE bool run_pages(const runner *r, bool ok) {
  const page *open = &r->desk->page;
  bool moves = weft_is_member(r->group);
  WEFT_ROLLED
  for (uint32_t piece = 0, pages_run = 0;; pages_run = 1) {
    locate_operands(r);
    if (!meet(r, ok)) return false;
    if (!moves && !pages_run) ok = agree(r->turn);
    WEFT_ROLLED
    for (uint32_t i = 0, steps = open->steps; i < steps; i++) {
      action a = r->desk->actions[i];
      if (r->kernel == FOR_ALL && a.flags & HEARS_ABROAD) ok = ok && hear_abroad(task_of(r), r->flag, false);
      if (a.flags & BARRIER && !meet(r, ok)) return false;
      if (moves) ok = ok && act(r, i, a);
    }

    uint32_t again = open->again, next = open->next;
    bool repeats = again && ++piece < cutting_of(r->plan, r->staged)->pieces, stays = repeats && open->alone;
    if (!repeats && !next) return ok;
    if (!repeats && again) piece = 0;
    weft_block_sync();
    if (!stays) open_page(r->desk, r->plan, repeats ? again - 1 : next);
    measure_page(r->desk, task_of(r), r->kernel, r->staged, r->done, piece, r->group.size);
  }
}
