/* An epoch: a count that lives on the device and that the blocks of a grid advance together, so that a kernel
 * replayed from a graph gets a new number each time.
 *
 * It is one word, zero at first. Each block adds a share, and the shares of any grid make exactly one epoch. So it
 * has not moved on while any block has yet to add its own, however late that block starts. Grids may have up to
 * 2^20 blocks, and epochs wrap at 2^44. */
#pragma once

#include <weft/device/target.h>
#include <weft/handles.h>

/* The current epoch, for any thread of a block that has not added its share. */
WEFT_INLINE uint64_t weft_epoch_read(const uint64_t *word) { return weft_load_cached(word) >> WEFT_EPOCH_SHIFT; }

/* Adds the block's share. One of its threads calls this, after the others have read the epoch. */
WEFT_INLINE void weft_epoch_advance(uint64_t *word) {
  weft_add_relaxed(word, weft_block_index() ? 1 : (1U << WEFT_EPOCH_SHIFT) - (weft_grid_blocks() - 1));
}

/* Both, for the whole block at once. A word's first launch gets 1, the next 2, and so on. */
WEFT_INLINE uint64_t weft_epoch_next(uint64_t *word) {
  uint64_t epoch = weft_epoch_read(word);
  weft_block_sync();
  if (weft_thread_index() == 0) weft_epoch_advance(word);
  return epoch + 1;
}

/* The value of the word once every block has added its share to `epoch`. */
WEFT_INLINE uint64_t weft_epoch_end(uint64_t epoch) { return (epoch + 1) << WEFT_EPOCH_SHIFT; }
