/* A group is who takes part in a device call. All of its threads make the call, with the same arguments. */
#pragma once

#include <weft/device/target.h>

typedef enum weft_scope { WEFT_THREAD, WEFT_LANES, WEFT_WARPS, WEFT_BLOCK, WEFT_GRID } weft_scope;

typedef struct weft_group {
  uint32_t index; /* of this thread */
  uint32_t size;
  weft_scope scope;
  uint32_t barrier; /* of several warps */
} weft_group;

/* This thread alone. */
WEFT_INLINE weft_group weft_thread(void) {
  weft_group group = {0, 1, WEFT_THREAD, 0};
  return group;
}

/* This thread's part of its warp, when that is cut into parts of `count` lanes, a power of two. Like the next two
 * groups, it is for blocks made of whole warps. */
WEFT_INLINE weft_group weft_lanes(uint32_t count) {
  weft_demand(count - 1 < weft_warp_size() && !(count & (count - 1)));
  weft_group group = {weft_thread_index() % count, count, WEFT_LANES, 0};
  return group;
}

/* This thread's warp, or on AMD its wavefront. */
WEFT_INLINE weft_group weft_warp(void) {
  weft_group group = {weft_thread_index() % weft_warp_size(), weft_warp_size(), WEFT_LANES, 0};
  return group;
}

/* `count` warps from warp `first` on, which meet at a `barrier` from 1 to 15 that nothing else uses meanwhile.
 * The whole block makes this call; then those for which weft_is_member holds use the group. */
WEFT_INLINE weft_group weft_warps(uint32_t first, uint32_t count, uint32_t barrier) {
  weft_demand(barrier - 1 < 15 && count && ((uint64_t)first + count) * weft_warp_size() <= weft_block_threads());
  weft_warps_open(barrier);
  weft_group group = {weft_thread_index() - first * weft_warp_size(), count * weft_warp_size(), WEFT_WARPS, barrier};
  return group;
}

/* Whether this thread is one of the group's. */
WEFT_INLINE bool weft_is_member(weft_group group) { return group.index < group.size; }

/* This thread's block (CTA). */
WEFT_INLINE weft_group weft_block(void) {
  weft_group group = {weft_thread_index(), weft_block_threads(), WEFT_BLOCK, 0};
  return group;
}

/* Only divides work. A call that synchronises its group synchronises each block of a grid apart, so signal, wait
 * and flush need a smaller group; weft_grid_sync of <weft/device/barrier.h> joins the blocks. */
WEFT_INLINE weft_group weft_grid(void) {
  weft_group group = {weft_block_index() * weft_block_threads() + weft_thread_index(),
                      weft_grid_blocks() * weft_block_threads(), WEFT_GRID, 0};
  return group;
}

/* Each thread waits for the others, and then sees what they wrote. */
WEFT_INLINE void weft_sync(weft_group group) {
  if (group.scope == WEFT_LANES) weft_lanes_sync(group.size);
  if (group.scope == WEFT_WARPS) weft_warps_sync(group.barrier, group.size);
  if (group.scope >= WEFT_BLOCK) weft_block_sync();
}

/* weft_sync that returns whether every thread passed true. */
WEFT_INLINE bool weft_all(weft_group group, bool value) {
  if (group.scope == WEFT_THREAD) return value;
  if (group.scope == WEFT_LANES) return weft_lanes_all(group.size, value);
  return group.scope == WEFT_WARPS ? weft_warps_all(group.barrier, group.size, value) : weft_block_all(value);
}

WEFT_INLINE uint32_t weft_larger(uint32_t a, uint32_t b) { return a > b ? a : b; }

/* The largest of the threads' values, for a group that is no grid and, if it is a block, has whole warps. */
WEFT_INLINE uint32_t weft_max(weft_group group, uint32_t value) {
  uint32_t warp = weft_warp_size(), lanes = group.scope <= WEFT_LANES ? group.size : warp;
  for (uint32_t bits = lanes / 2; bits; bits /= 2) value = weft_larger(value, weft_lanes_swap(lanes, value, bits));
  if (group.scope <= WEFT_LANES) return value;
  WEFT_SHARED uint32_t by_warp[WEFT_MOST_WARPS];
  uint32_t *ours = by_warp + (weft_thread_index() - group.index) / warp;
  if (group.index % warp == 0) ours[group.index / warp] = value;
  weft_sync(group);
  for (uint32_t i = 0; i < group.size / warp; i++) value = weft_larger(value, ours[i]);
  weft_sync(group);
  return value;
}
