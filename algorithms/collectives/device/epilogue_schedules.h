/* The allreduce's schedules up to their last step, which an epilogue takes row by row. Each is for a whole block.
 *
 * A block has the same share of whole rows on every rank, and takes it through all steps. So an epilogue may overwrite
 * its rows of the input: no other block of its rank reads them. */
#pragma once

#include <weft/collectives/steps.h>

/* This block's rows of the input. */
typedef struct weft_block_share {
  const char *in;
  uint32_t bytes;
  uint32_t slice; /* of them that one rank reduces */
} weft_block_share;

WEFT_INLINE weft_block_share weft_share_of_block(weft_turn t) {
  const weft_task *a = t.task;
  uint32_t bytes = (uint32_t)weft_slice_bytes(a->share, a->bytes, (int)weft_block_index());
  uint32_t lines = (bytes + t.ranks * WEFT_LINE - 1) / (t.ranks * WEFT_LINE);
  weft_block_share share = {a->in + weft_block_index() * a->share, bytes, lines * WEFT_LINE};
  return share;
}

/* Every rank sends everything to every other. A block has an inbox for each peer. */
WEFT_INLINE size_t weft_one_shot_inbox(weft_turn t, int sender, int receiver) {
  return weft_turn_packets(t) + 2 * t.task->share * (weft_block_index() * (t.ranks - 1) + sender - (sender > receiver));
}

WEFT_INLINE bool weft_share_in_one_shot(weft_turn t, weft_block_share s) {
  enum { PARTS = 4 }; /* the data path has a load under way for each */
  int rank = t.task->rank;
  size_t part = (s.bytes + PARTS * 8 - 1) / (PARTS * 8) * 8;
  bool ok = true;
  WEFT_ROLLED
  for (int step = 1; step < t.ranks && ok; step++) {
    int peer = (rank + step) % t.ranks;
    weft_operands inbox = weft_strided(t.scratch[peer] + weft_one_shot_inbox(t, rank, peer), 2 * part, PARTS);
    ok = weft_copy_each(weft_block(), weft_as_packets(inbox, t.flag, 0),
                        weft_unrolled(weft_strided(s.in, part, PARTS), true), part, s.bytes, t.task->watch);
  }
  return ok;
}

/* Rank r reduces slice r of the share, which it has `from` every rank. */
WEFT_INLINE bool weft_reduce_slice(weft_turn t, weft_block_share s, weft_type type, weft_operands to,
                                   weft_operands from) {
  weft_weights none = {NULL, 0};
  return weft_combine_as(weft_block(), to, from, weft_slice_bytes(s.slice, s.bytes, t.task->rank), weft_sum_of(type),
                         none, true, t.task->watch);
}

WEFT_INLINE bool weft_deal_slices(weft_turn t, weft_block_share s, weft_operands inboxes) {
  return weft_copy_each(weft_block(), weft_without_own(inboxes, t.task->rank), weft_by_rank(t, s.in, s.slice), s.slice,
                        s.bytes, t.task->watch);
}

WEFT_INLINE weft_operands weft_with_own_slice(weft_turn t, weft_block_share s, weft_operands inboxes) {
  return weft_with_own(inboxes, t.task->rank, s.in + t.task->rank * s.slice);
}

/* Slice r goes to rank r, which sends its sum to all, itself too. A block has a row of inboxes for each `hop`. */
WEFT_INLINE size_t weft_two_shot_inboxes(weft_turn t, int hop) {
  return weft_turn_packets(t) + 2 * t.task->slice * t.ranks * (2 * weft_block_index() + hop);
}

WEFT_INLINE weft_operands weft_two_shot_outboxes(weft_turn t, weft_block_share s, int hop) {
  size_t own = weft_two_shot_inboxes(t, hop) + 2 * s.slice * t.task->rank;
  return weft_as_packets(weft_on_ranks(t, t.scratch, own), t.flag, 0);
}

WEFT_INLINE bool weft_share_in_two_shots(weft_turn t, weft_block_share s, weft_type type) {
  weft_operands inboxes = weft_by_rank(t, (char *)t.task->head + weft_two_shot_inboxes(t, 0), 2 * s.slice);
  return weft_deal_slices(t, s, weft_two_shot_outboxes(t, s, 0)) && (!weft_is_steward() || weft_turn_agree(t)) &&
         weft_reduce_slice(t, s, type, weft_two_shot_outboxes(t, s, 1),
                           weft_with_own_slice(t, s, weft_as_packets(inboxes, t.flag, 0)));
}

/* The same with raw data and barriers, but each sum stays with its rank, here, for the others to fetch. */
WEFT_INLINE size_t weft_bulk_results(const weft_task *a) { return a->results + weft_block_index() * a->slice; }

WEFT_INLINE bool weft_share_in_bulk(weft_turn t, weft_block_share s, weft_type type) {
  WEFT_SHARED weft_buffers peers;
  const weft_task *a = t.task;
  bool at_once = !a->call.in && weft_turn_may_stage_at_once(t);
  weft_reach reach = at_once ? WEFT_REACH_NOT_ALL : weft_turn_shake_hands(t, &peers, false);
  if (reach == WEFT_REACH_FAILED) return false;

  size_t inboxes = a->staging + weft_block_index() * t.ranks * a->slice, mine = s.in - a->in + a->rank * s.slice;
  if (reach == WEFT_REACH_NOT_ALL) {
    weft_deal_slices(t, s, weft_on_ranks(t, t.scratch, inboxes + a->rank * s.slice));
    if (!weft_block_all(!weft_is_steward() || weft_turn_agree(t))) return false;
    WEFT_ROLLED
    for (int r = (int)weft_thread_index(); r < t.ranks; r += (int)weft_block_threads())
      peers.in[r] = r == a->rank ? (char *)a->in : (char *)a->head + inboxes + r * s.slice - mine;
    if (!weft_barrier_sync(weft_block(), &a->barrier, weft_block_index())) return false;
  }
  weft_reduce_slice(t, s, type, weft_buffer((char *)a->head + weft_bulk_results(a)), weft_on_ranks(t, peers.in, mine));
  return weft_barrier_sync(weft_block(), &a->barrier, weft_block_index());
}

/* These two leave the peers' descriptors for the end of the turn, when they cost no time. */
WEFT_INLINE bool weft_agrees_last(weft_row_schedule schedule) {
  return schedule == WEFT_ROWS_ONE_SHOT || schedule == WEFT_ROWS_UNFUSED;
}

/* Returns false, in the threads concerned, if the comm has failed. */
WEFT_INLINE bool weft_share_rows(weft_turn t, weft_row_schedule schedule, weft_type type) {
  weft_block_share s = weft_share_of_block(t);
  if (schedule == WEFT_ROWS_UNFUSED) return t.flag;
  if (schedule == WEFT_ROWS_BULK) return weft_block_all(t.flag) && weft_share_in_bulk(t, s, type);
  bool ok = schedule == WEFT_ROWS_ONE_SHOT ? weft_share_in_one_shot(t, s) : weft_share_in_two_shots(t, s, type);
  return weft_block_all(ok && t.flag); /* from here on, other threads hold the units than have read them */
}
