/* What a turn's schedule is written with: groups, lists of operands for the data path, and peers' buffers. */
#pragma once

#include <weft/collectives/turn.h>

/* The block's worker warps: all but the steward. This group and the next only divide work. */
WEFT_INLINE weft_group weft_block_movers(void) {
  weft_group group = {weft_thread_index(), weft_movers(), WEFT_BLOCK, 0};
  return group;
}

/* The worker warps of the whole grid. */
WEFT_INLINE weft_group weft_grid_movers(void) {
  weft_group group = {weft_block_index() * weft_movers() + weft_thread_index(), weft_grid_blocks() * weft_movers(),
                      WEFT_GRID, 0};
  return group;
}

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
  return weft_as_packets(weft_by_rank(t, (char *)t.task->head + weft_inbox(t, row, 0), 2 * t.task->slice), t.flag, 0);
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
  weft_weights weights = {t.factors, t.common ? 0 : t.task->divisor};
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

/* Every rank's buffers, where this rank can reach them. */
typedef struct weft_buffers {
  char *in[WEFT_MAX_DOMAIN], *out[WEFT_MAX_DOMAIN];
} weft_buffers;

/* `peer`'s part of the window that `place` names, if it names one. */
WEFT_INLINE weft_span weft_span_of(const weft_task *a, int peer, uint64_t place) {
  weft_span none = {NULL, 0, 0};
  return place > WEFT_NOT_NEEDED ? a->windows[place % WEFT_MAX_WINDOWS * a->ranks + peer] : none;
}

/* Where `peer`'s buffer of `parts` parts lies, or NULL. Clears `ok` if the place is not real. */
WEFT_INLINE char *weft_locate(const weft_task *a, int peer, uint64_t place, weft_span span, int parts, bool *ok) {
  if (place <= WEFT_NOT_NEEDED) return NULL;
  uint64_t id = place % (1U << WEFT_WINDOW_ID_BITS), offset = place >> WEFT_WINDOW_ID_BITS;
  if (span.window != id) weft_fail(a->watch, WEFT_FAULT_WINDOW, peer, id, 0, 0, 0);
  *ok = *ok && span.window == id && weft_within(a->watch, peer, offset, (parts - 1) * a->stride + a->bytes, span.bytes);
  return span.base + offset;
}

/* What a handshake has found. */
typedef enum weft_reach {
  WEFT_REACH_FAILED,
  WEFT_REACH_NOT_ALL,
  WEFT_REACH_ALL,   /* every buffer that the algorithm uses in place is in a window, and aligned */
  WEFT_REACH_ALIKE, /* and at the same offset of the same window on every rank */
} weft_reach;

/* The whole block checks every peer's call and lists the buffers, in shared memory. All ranks find the same. Only for
 * a coll of one domain. It tells WEFT_REACH_ALIKE only if asked to `compare`. */
WEFT_INLINE weft_reach weft_turn_shake_hands(weft_turn t, weft_buffers *all, bool compare) {
  const weft_task *a = t.task;
  bool ok = t.flag, reachable = true, alike = true;
  WEFT_ROLLED
  for (int peer = (int)weft_thread_index(); peer < t.ranks && ok; peer += (int)weft_block_threads()) {
    weft_descriptor theirs = a->call;
    ok = peer == a->rank || weft_turn_hear(t, peer, &theirs);
    if (!ok) break;
    /* These loads travel together. The last shows the peer's input, which was written before its descriptor. */
    weft_span in = weft_span_of(a, peer, theirs.in), out = weft_span_of(a, peer, theirs.out);
    weft_load_acquire(weft_turn_mailbox(t, a->head, peer)->descriptor);
    all->in[peer] = weft_locate(a, peer, theirs.in, in, weft_in_has_parts(a->collective) ? t.ranks : 1, &ok);
    all->out[peer] = weft_locate(a, peer, theirs.out, out, weft_out_has_parts(a->collective) ? t.ranks : 1, &ok);
    reachable &= theirs.in && theirs.out;
    alike &= theirs.in == a->call.in && theirs.out == a->call.out;
  }
  weft_reach reach = weft_block_all(ok && reachable) ? WEFT_REACH_ALL
                     : weft_block_all(ok)            ? WEFT_REACH_NOT_ALL
                                                     : WEFT_REACH_FAILED;
  weft_turn_release_successor(t);
  return compare && reach == WEFT_REACH_ALL && weft_block_all(alike) ? WEFT_REACH_ALIKE : reach;
}

/* After a handshake that has not failed: whether it found every rank's buffer of a list, `in` or `out`. */
WEFT_INLINE bool weft_found_all(weft_turn t, char *const *list) {
  bool found = true;
  WEFT_ROLLED
  for (int r = 0; r < t.ranks; r++) found &= list[r] != NULL;
  return found;
}
