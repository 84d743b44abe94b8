/* The allreduce's schedules up to their last step, which an epilogue takes row by row. Each is for a whole block.
 *
 * A block has the same share of whole rows on every rank, and takes it through all steps. So an epilogue may overwrite
 * its rows of the input: no other block of its rank reads them.
 *
 * Where every input is within reach, a rank reads its slice instead of being sent it. If that is faster and no epilogue
 * overwrites an input, it skips the schedule, and pulls whole rows from all inputs into its registers. */
#pragma once

#include <weft/collectives/steps.h>

/* This block's rows of the input. */
typedef struct weft_block_share {
  const char *in;
  uint32_t bytes;
  uint32_t slice; /* of them that one rank reduces */
} weft_block_share;

WEFT_INLINE uint32_t weft_slice_of_share(weft_turn t, uint32_t bytes) {
  return (bytes + t.ranks * WEFT_LINE - 1) / (t.ranks * WEFT_LINE) * WEFT_LINE;
}

WEFT_INLINE weft_block_share weft_share_of_block(weft_turn t) {
  const weft_task *a = t.task;
  uint32_t bytes = (uint32_t)weft_slice_bytes(a->share, a->bytes, (int)weft_block_index());
  weft_block_share share = {a->in + weft_block_index() * a->share, bytes, weft_slice_of_share(t, bytes)};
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

/* This rank's slice of each input that the turn has listed. */
WEFT_INLINE size_t weft_own_slice(weft_turn t, weft_block_share s) {
  return s.in - t.task->in + t.task->rank * s.slice;
}

WEFT_INLINE weft_operands weft_listed_slices(weft_turn t, weft_block_share s) {
  return weft_on_ranks(t, weft_turn_buffers()->in, weft_own_slice(t, s));
}

/* A sum that comes back shows that its rank has finished reading there, so no barrier follows. */
WEFT_INLINE bool weft_share_in_two_shots(weft_turn t, weft_block_share s, weft_type type, bool reached) {
  weft_operands sums = weft_two_shot_outboxes(t, s, 1);
  if (reached) {
    weft_depend_for_sanitizer();
    return weft_reduce_slice(t, s, type, weft_unless_failed(sums), weft_short(weft_listed_slices(t, s), true));
  }
  weft_operands inboxes = weft_by_rank(t, (char *)t.task->head + weft_two_shot_inboxes(t, 0), 2 * s.slice);
  return weft_deal_slices(t, s, weft_two_shot_outboxes(t, s, 0)) && (!weft_is_steward() || weft_turn_agree(t)) &&
         weft_reduce_slice(t, s, type, sums, weft_with_own_slice(t, s, weft_as_packets(inboxes, t.flag, 0)));
}

/* The same with raw data and barriers, but each sum stays with its rank, here, for the others to fetch. */
WEFT_INLINE size_t weft_bulk_results(const weft_task *a) { return a->results + weft_block_index() * a->slice; }

/* Sends each peer its slice, and lists the inboxes here in place of the peers' inputs. */
WEFT_INLINE bool weft_stage_share(weft_turn t, weft_block_share s) {
  const weft_task *a = t.task;
  size_t inboxes = a->staging + weft_block_index() * t.ranks * a->slice;
  weft_deal_slices(t, s, weft_on_ranks(t, t.scratch, inboxes + a->rank * s.slice));
  WEFT_ROLLED
  for (int r = (int)weft_thread_index(); r < t.ranks; r += (int)weft_block_threads())
    weft_turn_buffers()->in[r] =
        r == a->rank ? (char *)a->in : (char *)a->head + inboxes + r * s.slice - weft_own_slice(t, s);
  return weft_block_all(!weft_is_steward() || weft_turn_agree(t)) &&
         weft_barrier_sync(weft_block(), &a->barrier, weft_block_index());
}

WEFT_INLINE bool weft_share_in_bulk(weft_turn t, weft_block_share s, weft_type type, bool reached) {
  const weft_task *a = t.task;
  if (!reached && !weft_stage_share(t, s)) return false;
  weft_reduce_slice(t, s, type, weft_buffer((char *)a->head + weft_bulk_results(a)), weft_listed_slices(t, s));
  return weft_barrier_sync(weft_block(), &a->barrier, weft_block_index());
}

/* The count with which a block that pulls whole rows arrives at its barrier slot. Registers are too few to hold it. */
WEFT_INLINE uint64_t *weft_pulling_count(void) {
  WEFT_SHARED uint64_t count;
  return &count;
}

/* A rank whose own input is out of reach knows that nobody pulls, and starts to send before it has heard its peers. */
WEFT_INLINE uint32_t weft_find_rows(weft_turn t, weft_row_schedule schedule) {
  const weft_task *a = t.task;
  if (schedule == WEFT_ROWS_UNFUSED) return WEFT_FOUND_CALLS;
  if (!a->call.in && (schedule != WEFT_ROWS_BULK || weft_turn_may_stage_at_once(t))) return WEFT_FOUND_CALLS;
  if (t.ranks <= WEFT_MOST_PULLED && weft_thread_index() == 0)
    *weft_pulling_count() = weft_load_cached(weft_barrier_passes(&a->barrier, weft_block_index())) + 1;
  return weft_turn_find_buffers(t);
}

/* These two leave the peers' descriptors for the end of the turn, when they cost no time. */
WEFT_INLINE bool weft_agrees_last(weft_row_schedule schedule) {
  return schedule == WEFT_ROWS_ONE_SHOT || schedule == WEFT_ROWS_UNFUSED;
}

/* Returns false, in the threads concerned, if the comm has failed. */
WEFT_INLINE bool weft_share_rows(weft_turn t, weft_row_schedule schedule, weft_type type, bool reached) {
  weft_block_share s = weft_share_of_block(t);
  if (schedule == WEFT_ROWS_UNFUSED) return t.flag;
  if (schedule == WEFT_ROWS_BULK) return weft_share_in_bulk(t, s, type, reached);
  bool ok =
      schedule == WEFT_ROWS_ONE_SHOT ? weft_share_in_one_shot(t, s) : weft_share_in_two_shots(t, s, type, reached);
  return weft_block_all(ok && t.flag); /* from here on, other threads hold the units than have read them */
}
