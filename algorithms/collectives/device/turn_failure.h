/* The rare ends of a turn: one that has failed leaves an output that nobody can take for a result, and now and then
 * one clears its packet area. */
#pragma once

#include <weft/device/failure.h>
#include <weft/task.h>

/* Peers that were invited to write to the output may be at it still. One that has not left this turn after a while
 * is taken to be dead, or not to have begun it, and then it will find the comm stopped and write nothing. */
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

/* A block makes the whole output NaN, or all ones. */
WEFT_INLINE void weft_poison_output(const weft_task *a, const weft_part *parts) {
  uint64_t nan = weft_is_fnuz(a->how.type) ? 0x8080808080808080 : ~(uint64_t)0;
  weft_fill(a->whole_out, a->whole_bytes, nan);
  WEFT_ROLLED
  for (int r = 0; r < a->ranks && parts && weft_out_has_parts(a->collective); r++)
    weft_fill(a->whole_out + parts[r].offset, parts[r].bytes, nan);
}

/* Blocks that have ended well made no fence, which every call would pay for. Their stores may thus outlast the fill,
 * but are of right values. */
WEFT_INLINE void weft_clean_up_failure(const weft_task *a, const weft_part *parts, char *const *scratch,
                                       uint64_t epoch) {
  bool first_failure; /* later calls let no peer write to their output */
  if (!weft_elect_filler(&a->head->cleaner, &a->head->epoch, epoch, &first_failure)) return;
  if (first_failure && a->call.out > WEFT_NOT_NEEDED)
    weft_await_peers(scratch, a->ranks, epoch, (uint64_t)WEFT_GRACE_MS * a->watch->ticks_per_ms);
  weft_poison_output(a, parts);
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
