/* A group is who takes part in a device call. All of its threads make the call, with the same arguments. */
#pragma once

#include <weft/device/target.h>

typedef enum weft_scope { WEFT_THREAD, WEFT_WARP, WEFT_BLOCK, WEFT_GRID } weft_scope;

typedef struct weft_group {
  uint32_t index; /* of this thread */
  uint32_t size;
  weft_scope scope;
} weft_group;

WEFT_INLINE weft_group weft_thread(void) {
  weft_group group = {0, 1, WEFT_THREAD};
  return group;
}

/* For blocks made of whole warps. */
WEFT_INLINE weft_group weft_warp(void) {
  weft_group group = {weft_thread_index() % weft_warp_size(), weft_warp_size(), WEFT_WARP};
  return group;
}

WEFT_INLINE weft_group weft_block(void) {
  weft_group group = {weft_thread_index(), weft_block_threads(), WEFT_BLOCK};
  return group;
}

/* Only divides work. A call that synchronises its group synchronises each block of a grid apart, so signal, wait
 * and flush need a smaller group; weft_grid_sync of <weft/device/barrier.h> joins the blocks. */
WEFT_INLINE weft_group weft_grid(void) {
  weft_group group = {weft_block_index() * weft_block_threads() + weft_thread_index(),
                      weft_grid_blocks() * weft_block_threads(), WEFT_GRID};
  return group;
}

/* Each thread waits for the others, and then sees what they wrote. */
WEFT_INLINE void weft_sync(weft_group group) {
  if (group.scope == WEFT_WARP) weft_warp_sync();
  if (group.scope >= WEFT_BLOCK) weft_block_sync();
}

/* weft_sync that returns whether every thread passed true. */
WEFT_INLINE bool weft_all(weft_group group, bool value) {
  if (group.scope == WEFT_THREAD) return value;
  return group.scope == WEFT_WARP ? weft_warp_all(value) : weft_block_all(value);
}
