/* Arrays of flags: counts that peers raise and kernels wait for, such as one for each tile of a matrix. Unlike a
 * channel's signals, any number of groups may raise or await one flag at once. Nothing resets a flag, so let the
 * values grow, as with <weft/device/epoch.h>. An index out of range fails the comm. */
#pragma once

#include <weft/device/group.h>
#include <weft/device/wait.h>
#include <weft/device/window.h>

WEFT_INLINE void weft_flag_write(weft_group group, const weft_flags *flags, int rank, uint32_t index, uint64_t value,
                                 bool adds) {
  weft_watch *watch = flags->watch;
  weft_sync(group);
  if (group.index != 0 || !weft_within(watch, flags->window.rank, (size_t)rank, 1, flags->window.ranks) ||
      !weft_within(watch, rank, index, 1, flags->count))
    return;
  weft_span part = flags->window.spans[rank];
  if (weft_within(watch, rank, flags->offset, sizeof value, part.base ? part.bytes : 0) &&
      weft_has_atomics(watch, rank, flags->atomics || !adds))
    weft_notify(watch, (uint64_t *)(part.base + flags->offset) + index, value, adds, true);
}

/* Sets a flag of `rank`, which is in this rank's domain, after everything that the group has written. */
WEFT_INLINE void weft_flag_set(weft_group group, const weft_flags *flags, int rank, uint32_t index, uint64_t value) {
  weft_flag_write(group, flags, rank, index, value, false);
}

/* The same, but adds atomically. */
WEFT_INLINE void weft_flag_add(weft_group group, const weft_flags *flags, int rank, uint32_t index, int64_t delta) {
  weft_flag_write(group, flags, rank, index, (uint64_t)delta, true);
}

/* Waits until this rank's flag is at least `least`, as a count that may wrap, and sees what came before the writes
 * that made it so. `peer` is the rank to blame if it never is. Returns false, in the whole group, if the comm fails. */
WEFT_INLINE bool weft_flag_wait(weft_group group, const weft_flags *flags, uint32_t index, uint64_t least, int peer) {
  weft_watch *watch = flags->watch;
  bool reached = true;
  if (group.index == 0) {
    const uint64_t *word = (const uint64_t *)(flags->window.local + flags->offset) + index;
    /* Nothing counts these waits, and `least` may never change, so the clock stands in for their number. */
    uint64_t stop = weft_poll_host_abort(watch, weft_load_relaxed(&watch->stop), weft_ticks() / 1024);
    reached = weft_within(watch, flags->window.rank, (size_t)peer, 1, flags->window.ranks) &&
              weft_within(watch, peer, index, 1, flags->count) &&
              weft_wait_for(watch, word, least, WEFT_WAIT_FLAG, peer, true) && weft_healthy(watch, stop);
  }
  return weft_all(group, reached);
}
