/* Bulk copies (TMA, cp.async.bulk) between a tile of shared memory and any device memory, a peer's too. On sm_90 and
 * later they take no registers and run while the group does something else. On other GPUs, and where an address or the
 * length is not a multiple of 16, the group moves the data itself. A tile has less than 1 MiB. */
#pragma once

#include <weft/device/path.h>
#include <weft/device/target_bulk.h>

WEFT_INLINE bool weft_in_bulk(const void *a, const void *b, size_t bytes) {
  return WEFT_HAS_BULK && bytes && ((size_t)a | (size_t)b | bytes) % 16 == 0;
}

/* What bulk copies cannot take. */
WEFT_INLINE void weft_tile_by_hand(weft_group group, void *to, const void *from, size_t bytes, bool reduces,
                                   weft_reduction how) {
  WEFT_ROLLED
  for (size_t at = group.index * (size_t)16; at < bytes; at += group.size * (size_t)16) {
    uint32_t part = (uint32_t)(bytes - at < 16 ? bytes - at : 16);
    weft_pair data = weft_load_part((const char *)from + at, part);
    if (reduces) weft_atomic_reduce((char *)to + at, data, part, how);
    else weft_store_part((char *)to + at, data, part);
  }
}

WEFT_INLINE void weft_tile_write(weft_group group, void *to, const void *tile, size_t bytes, bool reduces,
                                 weft_reduction how) {
  weft_fence_async(); /* each thread's own accesses, to the tile and the destination, come before the copy */
  weft_sync(group);
  if (weft_in_bulk(to, tile, bytes) && (!reduces || weft_hardware_reduces(how))) {
    if (group.index == 0) weft_async_store(to, tile, (uint32_t)bytes, reduces, how);
    return;
  }
  weft_tile_by_hand(group, to, tile, bytes, reduces, how);
  if (group.index == 0)
    weft_async_await_reads(false); /* or weft_tile_reuse would take the tile before for the latest */
}

/* Starts to write out a tile that the group has filled. Before the block ends, the group calls weft_tile_reuse or
 * weft_tile_complete. */
WEFT_INLINE void weft_tile_put(weft_group group, void *to, const void *tile, size_t bytes) {
  weft_tile_write(group, to, tile, bytes, false, weft_sum_of(WEFT_U8));
}

/* The same, but each element is combined atomically with the one that is there, so the order is that of arrival. */
WEFT_INLINE void weft_tile_reduce(weft_group group, void *to, const void *tile, size_t bytes, weft_reduction how) {
  weft_tile_write(group, to, tile, bytes, true, how);
}

/* Waits until the tiles that the group has put or reduced may be written again; or all but the latest. */
WEFT_INLINE void weft_tile_reuse(weft_group group, bool but_latest) {
  if (group.index == 0) weft_async_await_reads(but_latest);
  weft_sync(group);
}

/* Waits until the group's bulk writes are done. The signal, flag or barrier that follows then covers them. */
WEFT_INLINE void weft_tile_complete(weft_group group) {
  if (group.index == 0) weft_async_await_writes();
  weft_sync(group);
}

/* In shared memory, one for each get that is under way. */
typedef struct weft_arrival {
  uint64_t barrier, in_bulk;
} weft_arrival;

/* Starts to fill a tile, which the group may read after weft_tile_await. */
WEFT_INLINE void weft_tile_get(weft_group group, void *tile, const void *from, size_t bytes, weft_arrival *arrival) {
  weft_fence_async(); /* earlier reads of the tile, and writes to the source, come before the copy */
  weft_sync(group);
  bool in_bulk = weft_in_bulk(tile, from, bytes);
  if (group.index == 0) arrival->in_bulk = in_bulk;
  if (!in_bulk) weft_tile_by_hand(group, tile, from, bytes, false, weft_sum_of(WEFT_U8));
  else if (group.index == 0) weft_async_load(tile, from, (uint32_t)bytes, &arrival->barrier);
}

/* Waits for the weft_tile_get that was given `arrival`. The whole group then sees the tile. */
WEFT_INLINE void weft_tile_await(weft_group group, weft_arrival *arrival) {
  if (group.index == 0 && arrival->in_bulk) weft_async_await(&arrival->barrier);
  weft_sync(group);
}
