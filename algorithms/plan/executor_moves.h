/* The executor's steps that are calls of the data path. The two small kernels have a loop for each form
 * that they serve. The full one has those for plain copies and for the switch, and one that takes any form. */
#pragma once

#include <weft/device/target.h>

/* Here every list of destinations has a length that is known only at run time. Unrolling the data path's loop over it
 * would multiply the code, which makes a launch slower. */
#undef WEFT_UNROLL_8
#define WEFT_UNROLL_8 WEFT_ROLLED

#include <weft/collectives/steps.h>

#include "algorithms/plan/executor.h"

typedef enum speciality { FOR_PACKETS, FOR_BULK, FOR_ALL } speciality;

/* A block's state in a call. */
typedef struct runner {
  speciality kernel; /* a constant */
  weft_turn turn;
  const plan_arguments *plan;
  weft_group group;
  page *page;        /* this and the next three are in shared memory */
  char **pointers;   /* by operand */
  uint64_t *factors; /* likewise, for a pre-multiplied sum */
  const weft_buffers *peers;
  uint32_t flag, instance;
  bool staged;
  size_t done, bytes, chunk; /* of each part: before this round, in it, and in a full chunk */
  size_t start, span;        /* what the page's steps take of each chunk */
} runner;

WEFT_INLINE size_t length_of(const runner *r, uint32_t column) {
  size_t chunk = weft_slice_bytes(r->chunk, r->bytes, (int)column), rest = chunk > r->start ? chunk - r->start : 0;
  return rest < r->span ? rest : r->span;
}

/* One call of the data path, whose flags may be constants. */
typedef struct movement {
  char *const *to, *const *from;
  int targets, sources, own_target, own_source, writer;
  uint32_t flags;
  size_t bytes;
  weft_weights weights;
} movement;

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

/* `sources` is a constant if it is `unrolled`. */
WEFT_INLINE bool reduce_as(const runner *r, movement m, bool to_packets, bool from_packets, int sources,
                           bool unrolled) {
  const weft_task *task = r->turn.task;
  weft_operands to = list_of(r, m.to, m.targets, to_packets, m.own_target, 0);
  weft_operands from = weft_unrolled(list_of(r, m.from, sources, from_packets, m.own_source, m.writer), unrolled);
  to.multicast = r->kernel == FOR_ALL && m.flags & TO_SWITCH;
  return weft_combine_as(r->group, to, from, m.bytes, task->how, m.weights, r->kernel != FOR_ALL, task->watch);
}

WEFT_INLINE bool pair_as(const runner *r, movement m, bool to_packets, bool from_packets, int pairs, bool unrolled) {
  weft_operands to = weft_without_own(list_of(r, m.to, pairs, to_packets, NO_OPERAND, 0), m.own_target);
  weft_operands from = weft_unrolled(list_of(r, m.from, pairs, from_packets, NO_OPERAND, m.writer), unrolled);
  return weft_copy_each(r->group, to, from, m.bytes, pairs * m.bytes, r->turn.task->watch);
}

WEFT_INLINE bool move_pairs(const runner *r, movement m) {
  if (r->kernel == FOR_BULK) return pair_as(r, m, false, false, m.sources, false);
  if (m.flags & TO_PACKETS) return pair_as(r, m, true, false, m.sources, false);
  return m.sources == 8 ? pair_as(r, m, false, true, 8, true) : pair_as(r, m, false, true, m.sources, false);
}

WEFT_INLINE bool reduce_in_switch(const runner *r, movement m) {
  const weft_task *task = r->turn.task;
  weft_weights none = {NULL, 0};
  weft_operands to = weft_listed(m.to, 0, m.targets);
  to.multicast = m.flags & TO_SWITCH;
  return weft_combine_as(r->group, to, weft_multicast(*m.from), m.bytes, task->how, none, false, task->watch);
}

/* By the block's first `threads`. Copies have no type, so steps and staging share this one. */
WEFT_OUTLINE bool copy_plainly(char *const *targets, int count, bool multicast, const char *from, size_t bytes,
                               uint32_t threads) {
  weft_group group = {weft_thread_index(), threads, WEFT_BLOCK, 0};
  weft_operands to = weft_listed(targets, 0, count);
  to.multicast = multicast;
  return weft_copy(group, to, weft_buffer(from), bytes, NULL);
}

WEFT_INLINE bool move_to_all(const runner *r, movement m) {
  bool to_packets = m.flags & TO_PACKETS, from_packets = m.flags & FROM_PACKETS;
  if (r->kernel == FOR_PACKETS) {
    if (m.sources == 8) return reduce_as(r, m, to_packets, true, 8, true);
    if (from_packets) return reduce_as(r, m, to_packets, true, m.sources, false);
    return weft_copy(r->group, list_of(r, m.to, m.targets, true, m.own_target, 0), weft_buffer(*m.from), m.bytes,
                     r->turn.task->watch);
  }
  if (r->kernel == FOR_ALL && m.flags & FROM_SWITCH) return reduce_in_switch(r, m);
  if (m.sources == 1 && !(to_packets || from_packets))
    return copy_plainly(m.to, m.targets, m.flags & TO_SWITCH, *m.from, m.bytes, r->group.size);
  if (r->kernel == FOR_ALL) return reduce_as(r, m, to_packets, from_packets, m.sources, false);
  if (m.sources == 2) return reduce_as(r, m, false, false, 2, true);
  if (m.sources == 4) return reduce_as(r, m, false, false, 4, true);
  return reduce_as(r, m, false, false, m.sources, false); /* eight sources fill both passes of this one */
}

/* The data path blames late packets on ranks that follow each other, so any others are waited for beforehand. */
WEFT_OUTLINE bool await_packets(weft_watch *watch, const page_operand *sources, char *const *pointers, int count,
                                size_t bytes, uint32_t flag, uint32_t threads) {
  uint64_t unused;
  WEFT_ROLLED
  for (int i = 0; i < count; i++) {
    WEFT_ROLLED
    for (size_t unit = weft_thread_index(); sources[i].place == AT_PACKETS && unit * 8 < bytes; unit += threads)
      if (!weft_packet16_read(watch, sources[i].writer, (const weft_packet16 *)pointers[i] + unit, flag, &unused))
        return false;
  }
  return true;
}

/* How many pairs from `first` on go together. Long ones go alone, since a lone copy has more loads in flight. */
WEFT_INLINE int pairs_together(const runner *r, page_step s, int first, size_t bytes) {
  bool is_long = r->kernel == FOR_BULK && bytes > (size_t)r->group.size * 16 * WEFT_IN_FLIGHT / 2;
  if (r->kernel == FOR_ALL || is_long || s.flags & SCATTERED) return 1;
  if (length_of(r, s.least_column) == length_of(r, s.most_column)) return s.sources;
  int end = first + 1;
  WEFT_ROLLED
  while (end < s.sources && length_of(r, r->page->operand[s.first + end].column) == bytes) end++;
  return end - first;
}

WEFT_INLINE bool move(const runner *r, page_step s) {
  const weft_task *task = r->turn.task;
  const page_operand *sources = &r->page->operand[s.first];
  char *const *from = r->pointers + s.first;
  bool paired = s.kind == STEP_EACH, weighs = r->kernel == FOR_ALL && !paired && s.sources > 1, ok = true;
  weft_weights weights = {weighs && r->turn.factors ? r->factors + s.first : NULL,
                          weighs && s.flags & COMPLETES ? task->divisor : 0};
  WEFT_ROLLED
  for (int first = 0, count; first < s.sources && ok; first += count) {
    size_t bytes = length_of(r, sources[first].column);
    count = paired ? pairs_together(r, s, first, bytes) : s.sources;
    movement m = {from + s.sources + first,
                  from + first,
                  paired ? count : s.targets,
                  count,
                  s.own_target,
                  s.own_source,
                  sources[first].writer,
                  s.flags,
                  bytes,
                  weights};
    if (r->kernel != FOR_ALL && paired && count > 1) {
      m.own_target -= first;
      ok = move_pairs(r, m);
    } else if (!paired || first != s.own_target) {
      if (paired) m.own_target = NO_OPERAND;
      if (r->kernel != FOR_BULK && !paired && WEFT_RARELY(s.flags & SCATTERED))
        ok = await_packets(task->watch, sources, from, count, bytes, r->flag, r->group.size);
      ok = ok && move_to_all(r, m);
    }
  }
  return ok;
}
