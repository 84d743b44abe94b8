/* The executor's steps that are calls of the data path. The two small kernels have a fast loop for each form that they
 * serve, and share one way into the general half. The full one has loops for plain copies and for the switch, and one
 * that takes any form. */
#pragma once

#include "algorithms/plan/kernels/shared.h"

WEFT_INLINE weft_operands list_of(const runner *r, char *const *pointers, int count, bool packets, int own,
                                  int writer) {
  weft_operands list = weft_listed(pointers, 0, count);
  list.flag = r->flag;
  list.peer = writer;
  list.packets = packets;
  list.has_own = packets && own != NO_OPERAND;
  list.own = own;
  list.own_data = list.has_own ? pointers[own] : NULL;
  return list;
}

/* These three take an action's fields that are constants for such, and the code for other values falls away. */
WEFT_INLINE weft_operands targets_of(const runner *r, action a, uint32_t flags) {
  char *const *to = r->desk->pointers + a.to;
  if (!(flags & PAIRED)) return list_of(r, to, a.targets, flags & TO_PACKETS, a.own_target, 0);
  return weft_without_own(list_of(r, to, a.sources, flags & TO_PACKETS, NO_OPERAND, 0), a.own_target);
}

WEFT_INLINE weft_operands sources_of(const runner *r, action a, uint32_t flags) {
  if (flags & PAIRED || a.sources == 1) a.own_source = NO_OPERAND;
  return list_of(r, r->desk->pointers + a.from, a.sources, flags & FROM_PACKETS, a.own_source, (int)a.writer);
}

WEFT_INLINE weft_transfer transfer_of(const runner *r, action a, uint32_t flags) {
  const weft_task *task = r->turn.task;
  weft_transfer move = {targets_of(r, a, flags),
                        sources_of(r, a, flags),
                        a.bytes,
                        a.sources * a.bytes,
                        task->watch,
                        task->how,
                        (flags & PAIRED) != 0,
                        true,
                        {NULL, 0}};
  return move;
}

/* The fast half, for constant numbers of `sources` and `targets`, or with 0 for any. Returns where it has stopped. */
WEFT_INLINE size_t move_fast(const runner *r, action a, uint32_t flags, int sources, int targets) {
  if (sources) a.sources = sources;
  if (targets) a.targets = targets, a.own_target = 0;
  weft_transfer move = transfer_of(r, a, flags);
  move.from = weft_unrolled(move.from, sources);
  move.to = weft_rolled(move.to, !targets);
  return weft_move_fast(r->group, move, a.end, flags & PAIRED || sources == 1 ? WEFT_ONLY_COPIES : WEFT_COMMON_SUMS);
}

WEFT_INLINE size_t move_packets_fast(const runner *r, action a) {
  const uint32_t packs = PAIRED | TO_PACKETS, unpacks = PAIRED | FROM_PACKETS, relays = FROM_PACKETS | TO_PACKETS;
  switch (a.form) {
    case PACKS + 1: return move_fast(r, a, packs, 1, 0);
    case PACKS + 4: return move_fast(r, a, packs, 4, 0);
    case PACKS + 8: return move_fast(r, a, packs, 8, 0);
    case UNPACKS + 1: return move_fast(r, a, unpacks, 1, 0);
    case UNPACKS + 4: return move_fast(r, a, unpacks, 4, 0);
    case UNPACKS + 8: return move_fast(r, a, unpacks, 8, 0);
    case TO_ONE + 2: return move_fast(r, a, FROM_PACKETS, 2, 1);
    case TO_ONE + 4: return move_fast(r, a, FROM_PACKETS, 4, 1);
    case TO_ONE + 8: return move_fast(r, a, FROM_PACKETS, 8, 1);
    case TO_AS_MANY + 2: return move_fast(r, a, relays, 2, 2);
    case TO_AS_MANY + 4: return move_fast(r, a, relays, 4, 4);
    case TO_AS_MANY + 8: return move_fast(r, a, relays, 8, 8);
    default: break;
  }
  if (a.flags & PAIRED) return a.flags & TO_PACKETS ? move_fast(r, a, packs, 0, 0) : move_fast(r, a, unpacks, 0, 0);
  if (a.flags & FROM_PACKETS) return move_fast(r, a, FROM_PACKETS | (a.flags & TO_PACKETS), 0, 0);
  return move_fast(r, a, TO_PACKETS, 1, 0);
}

WEFT_INLINE size_t move_plain_fast(const runner *r, action a) {
  switch (a.form) {
    case PAIRS + 2: return move_fast(r, a, PAIRED, 2, 0);
    case PAIRS + 4: return move_fast(r, a, PAIRED, 4, 0);
    case PAIRS + 8: return move_fast(r, a, PAIRED, 8, 0);
    case TO_AS_MANY + 8: return move_fast(r, a, 0, 8, 8);
    case TO_ANY + 1: return move_fast(r, a, 0, 1, 0);
    case TO_ANY + 2: return move_fast(r, a, 0, 2, 0);
    case TO_ANY + 4: return move_fast(r, a, 0, 4, 0);
    case TO_ANY + 8: return move_fast(r, a, 0, 8, 0);
    default: return a.flags & PAIRED ? move_fast(r, a, PAIRED, 0, 0) : move_fast(r, a, 0, 0, 0);
  }
}

WEFT_INLINE bool move_in_small_kernel(const runner *r, action a) {
  size_t at = r->kernel == FOR_PACKETS ? move_packets_fast(r, a) : move_plain_fast(r, a);
  uint32_t flags = r->kernel == FOR_PACKETS ? a.flags : a.flags & PAIRED;
  return !WEFT_RARELY(at < a.bytes) || weft_finish(r->group, transfer_of(r, a, flags), at);
}

/* By the block's first `threads`. Copies have no type, so steps and staging share this one. */
WEFT_OUTLINE bool copy_plainly(char *const *targets, int count, bool multicast, const char *from, size_t bytes,
                               uint32_t threads) {
  weft_group group = {weft_thread_index(), threads, WEFT_BLOCK, 0};
  weft_operands to = weft_rolled(weft_listed(targets, 0, count), true);
  to.multicast = multicast;
  return weft_copy(group, to, weft_buffer(from), bytes, NULL);
}

WEFT_INLINE bool move_in_full_kernel(const runner *r, action a) {
  const weft_task *task = r->turn.task;
  char *const *pointers = r->desk->pointers;
  uint32_t packets = a.flags & (FROM_PACKETS | TO_PACKETS);
  weft_weights weights = {NULL, 0};
  if (a.flags & FROM_SWITCH) {
    weft_operands plain = weft_rolled(targets_of(r, a, 0), true), from = weft_multicast(pointers[a.from]);
    plain.multicast = a.flags & TO_SWITCH;
    return weft_combine_as(r->group, plain, from, a.bytes, task->how, weights, false, task->watch);
  }
  if (a.sources == 1 && !packets)
    return copy_plainly(pointers + a.to, a.targets, a.flags & TO_SWITCH, pointers[a.from], a.bytes, r->group.size);
  if (a.sources > 1 && r->turn.factors) weights.factors = r->factors + a.from;
  if (a.sources > 1 && a.flags & COMPLETES) weights.divisor = task->divisor;
  weft_operands to = weft_rolled(targets_of(r, a, packets), true);
  to.multicast = a.flags & TO_SWITCH;
  return weft_combine_as(r->group, to, sources_of(r, a, packets), a.bytes, task->how, weights, false, task->watch);
}

/* The data path blames late packets on ranks that follow each other, so any others are waited for beforehand. */
WEFT_OUTLINE bool await_packets(const desk *d, weft_watch *watch, uint32_t step, uint32_t flag) {
  action a = d->actions[step];
  uint64_t unused;
  WEFT_ROLLED
  for (uint32_t i = a.from; i < a.from + a.sources; i++) {
    page_operand o = d->page.operand[i];
    WEFT_ROLLED
    for (size_t unit = weft_thread_index(); o.place == AT_PACKETS && unit * 8 < a.bytes; unit += d->taken.threads)
      if (!weft_packet16_read(watch, o.writer, (const weft_packet16 *)d->pointers[i] + unit, flag, &unused))
        return false;
  }
  return true;
}

WEFT_INLINE bool move(const runner *r, uint32_t step, action a) {
  const desk *d = r->desk;
  if (r->kernel != FOR_BULK && WEFT_RARELY(a.flags & SCATTERED) &&
      !await_packets(d, r->turn.task->watch, step, r->flag))
    return false;
  WEFT_ROLLED
  while (r->kernel == FOR_ALL ? move_in_full_kernel(r, a) : move_in_small_kernel(r, a)) {
    if (!WEFT_RARELY(a.next_pair)) return true;
    a = action_of(&d->page, d->taken, step, a.next_pair);
  }
  return false;
}
