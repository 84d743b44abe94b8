/* Switch channels (NVLS, multimem): one access reaches the same place in every rank's part of a window, this rank's
 * too.
 *
 *   weft_switch_sync(block, &barrier, slot);                    // every rank's input is ready
 *   weft_switch_allreduce(block, &all, mine, mine, bytes, how); // this rank's slice of it
 *   weft_switch_sync(block, &barrier, slot);                    // every slice has arrived
 *
 * The switch chooses the order of a reduction, so its bits may differ from weft_combine's, and from run to run. A range
 * outside the window, or a reduction that weft_multicast_can_reduce denies, moves nothing and fails the comm. For
 * registers, use the calls of <weft/device/target_switch.h> on weft_multicast_pointer. */
#pragma once

#include <weft/device/barrier.h>
#include <weft/device/path.h>

WEFT_INLINE bool weft_switch_serves(const weft_switch *all, size_t to, size_t from, size_t bytes, bool can,
                                    weft_reduction how) {
  if (WEFT_RARELY(!can)) weft_fail(all->watch, WEFT_FAULT_REDUCTION, all->rank, how.type, how.op, 0, 0);
  return can && weft_within(all->watch, all->rank, to, bytes, all->bytes) &&
         weft_within(all->watch, all->rank, from, bytes, all->bytes);
}

/* Copies from this rank's part to every part. */
WEFT_INLINE void weft_switch_put(weft_group group, const weft_switch *all, size_t to, size_t from, size_t bytes) {
  if (weft_switch_serves(all, to, from, bytes, WEFT_HAS_MULTICAST, weft_sum_of(WEFT_U8)))
    weft_copy(group, weft_unless_failed(weft_multicast(all->multicast + to)), weft_buffer(all->local + from), bytes,
              all->watch);
}

WEFT_INLINE void weft_switch_combine(weft_group group, const weft_switch *all, size_t to, size_t from, size_t bytes,
                                     weft_reduction how, bool everywhere) {
  if (weft_switch_serves(all, to, from, bytes, weft_multicast_can_reduce(how), how) &&
      weft_whole_elements(all->watch, all->local, from, bytes, weft_type_bytes(how.type)))
    weft_combine(group,
                 everywhere ? weft_unless_failed(weft_multicast(all->multicast + to)) : weft_buffer(all->local + to),
                 weft_multicast(all->multicast + from), bytes, how, all->watch);
}

/* Reduces every part into this rank's. */
WEFT_INLINE void weft_switch_reduce(weft_group group, const weft_switch *all, size_t to, size_t from, size_t bytes,
                                    weft_reduction how) {
  weft_switch_combine(group, all, to, from, bytes, how, false);
}

/* Reduces every part into every part. */
WEFT_INLINE void weft_switch_allreduce(weft_group group, const weft_switch *all, size_t to, size_t from, size_t bytes,
                                       weft_reduction how) {
  weft_switch_combine(group, all, to, from, bytes, how, true);
}

/* Adds from this rank's part to every part, atomically. 16-bit elements go in aligned pairs. */
WEFT_INLINE void weft_switch_add(weft_group group, const weft_switch *all, size_t to, size_t from, size_t bytes,
                                 weft_type type) {
  weft_reduction how = {type, WEFT_SUM, WEFT_ACCUMULATE_NATIVE};
  uint32_t least = weft_type_bytes(type) == 8 ? 8 : 4;
  if (!weft_switch_serves(all, to, from, bytes, weft_multicast_can_add(type), how) ||
      !weft_whole_elements(all->watch, all->local, to, bytes, least) ||
      !weft_healthy(all->watch, weft_load_relaxed(&all->watch->stop)))
    return;
  WEFT_ROLLED
  for (size_t at = group.index * (size_t)16; at < bytes; at += group.size * (size_t)16) {
    char *destination = all->multicast + to + at;
    uint32_t part = (uint32_t)weft_slice_bytes(16, bytes - at, 0),
             step = part == 16 && (size_t)destination % 16 == 0 ? 16 : least;
    WEFT_ROLLED
    for (uint32_t i = 0; i < part; i += step)
      weft_multicast_add(destination + i, weft_load_part(all->local + from + at + i, step), step, type);
  }
}

/* A barrier that also orders accesses through multicast addresses. If its window has such an address, one store
 * tells every rank. Each rank keeps a count of its own, so a rank that does not come is named. */
WEFT_INLINE void weft_switch_arrive(weft_group group, const weft_barrier *barrier, uint32_t slot) {
  weft_fence_alias();
  if (!WEFT_HAS_MULTICAST || !barrier->window.multicast) {
    weft_barrier_arrive(group, barrier, slot);
    return;
  }
  int rank = barrier->window.rank;
  weft_sync(group);
  if (group.index != 0 || !weft_within(barrier->watch, rank, slot, 1, barrier->slots)) return;
  uint64_t count = *weft_barrier_passes(barrier, slot) + 1, stop = weft_load_relaxed(&barrier->watch->stop);
  weft_fence_release();
  if (weft_healthy(barrier->watch, stop))
    weft_multicast_store_word(
        (uint64_t *)weft_multicast_pointer(&barrier->window, weft_barrier_offset(barrier, slot, rank)), count);
}

/* Follows each weft_switch_arrive, as weft_barrier_wait does. */
WEFT_INLINE bool weft_switch_wait(weft_group group, const weft_barrier *barrier, uint32_t slot) {
  weft_fence_alias(); /* the counts come by one address, and are read by the other */
  bool arrived = weft_barrier_wait(group, barrier, slot);
  weft_fence_alias();
  return arrived;
}

/* Both: a barrier that orders accesses by multicast addresses too. */
WEFT_INLINE bool weft_switch_sync(weft_group group, const weft_barrier *barrier, uint32_t slot) {
  weft_switch_arrive(group, barrier, slot);
  return weft_switch_wait(group, barrier, slot);
}
