/* The rare ends of a turn: one that has failed leaves an output that nobody can take for a result, and now and then
 * one clears its packet area. */
#pragma once

#include <weft/device/failure.h>
#include <weft/task.h>

/* Peers that were invited to write to the outputs may be at it still. One that has not left this turn after a while
 * is dead, held up or has not begun it. It will find the comm stopped before it writes anything that it reads later. */
WEFT_INLINE void weft_await_peers(char *const *scratch, int ranks, uint64_t epoch, uint64_t patience) {
  uint64_t start = weft_ticks();
  WEFT_ROLLED
  for (int peer = (int)weft_thread_index(); peer < ranks; peer += (int)weft_block_threads()) {
    const uint64_t *word = &((const weft_scratch_head *)scratch[peer])->epoch;
    while (!weft_reached(WEFT_WAIT_BARRIER, weft_load_acquire(word), weft_epoch_end(epoch)) &&
           weft_ticks() - start < patience)
      weft_nap();
  }
  weft_block_sync();
}

/* Where the call is in place, this much of its output is its input, and would stay as it is. `own` is this rank's
 * number in the comm, or in `parts`, which may be a stretch that lacks it. */
WEFT_INLINE weft_part weft_unchanged_part(const weft_task *a, const weft_part *parts, int own) {
  weft_part none = {0, 0}, mine = {own * a->stride, a->stride};
  if (parts) mine = own >= 0 && own < a->ranks ? parts[own] : none;
  size_t in = (size_t)a->in - a->done + (weft_in_has_parts(a->collective) ? mine.offset : 0);
  if (!weft_out_has_parts(a->collective)) mine.offset = 0;
  return a->keeps_values && a->in && in == (size_t)a->whole_out + mine.offset ? mine : none;
}

/* A block makes the output NaN, or all ones, but for that part. */
WEFT_INLINE void weft_poison_output(const weft_task *a, const weft_part *parts, int own) {
  uint64_t nan = weft_is_fnuz(a->how.type) ? 0x8080808080808080 : ~(uint64_t)0;
  weft_part kept = weft_unchanged_part(a, parts, own);
  if (parts && weft_out_has_parts(a->collective)) {
    WEFT_ROLLED
    for (int r = 0; r < a->ranks; r++)
      if (r != own || !kept.bytes) weft_fill(a->whole_out + parts[r].offset, parts[r].bytes, nan);
  } else if (a->whole_bytes) {
    weft_fill(a->whole_out, kept.offset, nan);
    weft_fill(a->whole_out + kept.offset + kept.bytes, a->whole_bytes - kept.offset - kept.bytes, nan);
  }
}

/* Blocks that have ended well made no fence, which every call would pay for. Their stores may thus outlast the fill,
 * but are of right values. */
WEFT_INLINE void weft_clean_up_failure(const weft_task *a, const weft_part *parts, char *const *scratch,
                                       uint64_t epoch) {
  bool first_failure; /* later calls let no peer write to their output */
  if (!weft_elect_filler(&a->head->cleaner, &a->head->epoch, epoch, &first_failure)) return;
  bool peers_write =
      a->call.out != WEFT_OUT_OF_REACH && (a->call.out > WEFT_NOT_NEEDED || a->call.in > WEFT_NOT_NEEDED);
  if (first_failure && peers_write)
    weft_await_peers(scratch, a->ranks, epoch, (uint64_t)WEFT_GRACE_MS * a->watch->ticks_per_ms);
  weft_poison_output(a, parts, a->watch->rank);
}

/* For a block that has failed, or else has a packet area to `packets_to_clear`. */
WEFT_OUTLINE void weft_leave_and_clean(const weft_task *a, const weft_part *parts, char *const *scratch,
                                       char *packets_to_clear) {
  if (!packets_to_clear) weft_healthy(a->watch, weft_load_relaxed(&a->watch->stop)); /* the host may not know yet */
  uint64_t epoch = weft_leave_fenced(&a->head->epoch);
  if (!packets_to_clear) {
    weft_clean_up_failure(a, parts, scratch, epoch);
  } else if (weft_block_index() == 0) {
    weft_await_own_blocks(&a->head->epoch, epoch);
    weft_fill(packets_to_clear, a->packet_area_bytes, 0);
  }
}
