/* The executor's steps that are calls of the data path. */
#pragma once

#include "algorithms/plan/kernels/shared.h"

WEFT_INLINE weft_operands list_of(const thread_state *t, char *const *pointers, int count, bool packets, int own,
                                  int writer) {
  weft_operands list = weft_listed(pointers, 0, count);
  list.flag = t->flag;
  list.peer = writer;
  list.packets = packets;
  list.has_own = packets && own != NO_OPERAND;
  list.own = own;
  list.own_data = list.has_own ? pointers[own] : NULL;
  return list;
}

/* These three take the `flags` apart from the action, so that a caller can give a constant. */
WEFT_INLINE weft_operands targets_of(const thread_state *t, action a, uint32_t flags) {
  char *const *to = t->shared->pointers + a.to;
  weft_operands list =
      flags & PAIRED ? weft_without_own(list_of(t, to, a.sources, flags & TO_PACKETS, NO_OPERAND, 0), a.own_target)
                     : list_of(t, to, a.targets, flags & TO_PACKETS, a.own_target, 0);
  list.guarded = t->plan->shakes_hands;
  return list;
}

WEFT_INLINE weft_operands sources_of(const thread_state *t, action a, uint32_t flags) {
  if (flags & PAIRED || a.sources == 1) a.own_source = NO_OPERAND;
  return list_of(t, t->shared->pointers + a.from, a.sources, flags & FROM_PACKETS, a.own_source, (int)a.writer);
}

WEFT_INLINE weft_transfer transfer_of(const thread_state *t, action a, uint32_t flags) {
  const weft_task *task = t->turn.task;
  weft_transfer move = {targets_of(t, a, flags),
                        sources_of(t, a, flags),
                        a.bytes,
                        a.sources * a.bytes,
                        task->watch,
                        task->how,
                        (flags & PAIRED) != 0,
                        true,
                        {NULL, 0},
                        {0, NULL, 0}};
  return move;
}

/* The fast loop, for constant numbers of `sources` and `targets`, or with 0 for any. Returns where it has stopped. */
WEFT_INLINE size_t move_fast(const thread_state *t, action a, uint32_t flags, int sources, int targets) {
  if (sources) a.sources = sources;
  if (targets) a.targets = targets, a.own_target = 0;
  weft_transfer move = transfer_of(t, a, flags);
  move.from = weft_unrolled(move.from, sources);
  move.to = weft_rolled(move.to, !targets);
  return weft_move_fast(t->group, move, a.end, flags & PAIRED || sources == 1 ? WEFT_ONLY_COPIES : WEFT_REDUCTIONS);
}

/* Hands what move_fast has left, from `at` on, to the general loop. All of a kernel's forms share this one call. */
WEFT_INLINE bool move_rest(const thread_state *t, action a, uint32_t flags, size_t at) {
  return !WEFT_RARELY(at < a.bytes) || weft_finish(t->group, transfer_of(t, a, flags), at, WEFT_REDUCTIONS);
}

/* By the block's first `threads`, and with a `watch` only while the comm is healthy. Copies have no type, so steps and
 * staging share this one. */
WEFT_OUTLINE bool copy_plainly(char *const *targets, int count, bool multicast, const char *from, size_t bytes,
                               uint32_t threads, weft_watch *watch) {
  weft_group group = {weft_thread_index(), threads, WEFT_BLOCK, 0};
  weft_operands to = weft_rolled(weft_listed(targets, 0, count), true);
  to.multicast = multicast;
  to.guarded = watch != NULL;
  return weft_copy(group, to, weft_buffer(from), bytes, watch);
}

/* The data path blames late packets on ranks that follow each other, so any others are waited for beforehand. */
WEFT_OUTLINE bool await_packets(const shared_state *s, weft_watch *watch, uint32_t step, uint32_t flag) {
  action a = s->actions[step];
  uint64_t unused;
  WEFT_ROLLED
  for (uint32_t i = a.from; i < a.from + a.sources; i++) {
    segment_operand o = s->segment.operand[i];
    WEFT_ROLLED
    for (size_t unit = weft_thread_index(); o.space == AT_PACKETS && unit * 8 < a.bytes; unit += s->taken.threads)
      if (!weft_packet16_read(watch, o.writer, (const weft_packet16 *)s->pointers[i] + unit, flag, &unused))
        return false;
  }
  return true;
}

/* Each variant's own. */
WEFT_INLINE bool move_action(const thread_state *t, action a);

/* `a` is the first action of the step. */
WEFT_INLINE bool move_step(const thread_state *t, uint32_t step, action a) {
  const shared_state *s = t->shared;
  bool is_scattered = VARIANT != FOR_BULK && a.flags & SCATTERED;
  if (WEFT_RARELY(is_scattered) && !await_packets(s, t->turn.task->watch, step, t->flag)) return false;
  WEFT_ROLLED
  while (move_action(t, a)) {
    if (!WEFT_RARELY(a.next_pair)) return true;
    a = action_of(&s->segment, s->taken, step, a.next_pair);
  }
  return false;
}
