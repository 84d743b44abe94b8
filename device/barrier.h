/* Barriers across ranks, and across the blocks of one grid. Each returns false, in its whole group, if the comm
 * has failed. What the groups wrote before arriving is visible to all of them after waiting. */
#pragma once

#include <weft/device/epoch.h>
#include <weft/device/group.h>
#include <weft/device/wait.h>
#include <weft/device/window.h>

/* A slot holds how often each rank has arrived, and then how often this rank has been through. */
WEFT_INLINE size_t weft_barrier_offset(const weft_barrier *barrier, uint32_t slot, int rank) {
  return barrier->offset + (size_t)slot * barrier->slot_bytes + rank * sizeof(uint64_t);
}

WEFT_INLINE uint64_t *weft_barrier_count(const weft_barrier *barrier, uint32_t slot, int rank) {
  return (uint64_t *)(barrier->window.local + weft_barrier_offset(barrier, slot, rank));
}

WEFT_INLINE uint64_t *weft_barrier_passes(const weft_barrier *barrier, uint32_t slot) {
  return weft_barrier_count(barrier, slot, barrier->window.ranks);
}

/* Tells every rank that this group has come to `slot`, which one group of each rank uses at a time. */
WEFT_INLINE void weft_barrier_arrive(weft_group group, const weft_barrier *barrier, uint32_t slot) {
  int rank = barrier->window.rank;
  weft_sync(group);
  if (!weft_within(barrier->watch, rank, slot, 1, barrier->slots)) return;
  WEFT_ROLLED
  for (int peer = (int)group.index; peer < barrier->window.ranks; peer += (int)group.size) {
    if (peer == rank) continue;
    uint64_t *theirs = (uint64_t *)weft_pointer(&barrier->window, peer, weft_barrier_offset(barrier, slot, rank));
    weft_notify(barrier->watch, theirs, *weft_barrier_passes(barrier, slot) + 1, false, true);
  }
}

/* Waits until every rank has arrived `wanted` times, and notes the pass. A peer that has failed may have overwritten
 * what the group has read since the last barrier, but it has then set `stop` first. */
WEFT_INLINE bool weft_barrier_await_count(weft_group group, const weft_barrier *barrier, uint32_t slot,
                                          uint64_t wanted) {
  weft_watch *watch = barrier->watch;
  int rank = barrier->window.rank;
  bool arrived = true;
  WEFT_ROLLED
  for (int peer = (int)group.index; peer < barrier->window.ranks && arrived; peer += (int)group.size) {
    uint64_t stop = weft_load_relaxed(&watch->stop);
    if (peer != rank)
      arrived = weft_wait_for(watch, weft_barrier_count(barrier, slot, peer), wanted, WEFT_WAIT_BARRIER,
                              barrier->members ? barrier->members[peer] : peer, true);
    arrived = arrived && weft_healthy(watch, weft_poll_host_abort(watch, stop, wanted));
  }
  arrived = weft_all(group, arrived);
  if (group.index == 0) *weft_barrier_passes(barrier, slot) = wanted;
  return arrived;
}

/* Follows each weft_barrier_arrive, after any other work. */
WEFT_INLINE bool weft_barrier_wait(weft_group group, const weft_barrier *barrier, uint32_t slot) {
  if (slot >= barrier->slots) return false;
  bool waits = (int)group.index < barrier->window.ranks;
  return weft_barrier_await_count(group, barrier, slot, waits ? *weft_barrier_passes(barrier, slot) + 1 : 0);
}

/* Arrives at `slot`, and waits until every rank has. */
WEFT_INLINE bool weft_barrier_sync(weft_group group, const weft_barrier *barrier, uint32_t slot) {
  weft_barrier_arrive(group, barrier, slot);
  return weft_barrier_wait(group, barrier, slot);
}

/* Joins every thread of a grid whose blocks are all resident. `state` is a word of device memory, zero at first,
 * that serves one kernel at a time. */
WEFT_INLINE bool weft_grid_sync(uint64_t *state, weft_watch *watch) {
  bool arrived = true;
  weft_block_sync();
  if (weft_thread_index() == 0) {
    uint64_t end = weft_epoch_end(weft_load_relaxed(state) >> WEFT_EPOCH_SHIFT);
    uint64_t stop = weft_poll_host_abort(watch, weft_load_relaxed(&watch->stop), end >> WEFT_EPOCH_SHIFT);
    weft_fence_release();
    weft_epoch_advance(state);
    arrived = weft_wait_for(watch, state, end, WEFT_WAIT_BARRIER, watch->rank, true) && weft_healthy(watch, stop);
  }
  return weft_block_all(arrived);
}
