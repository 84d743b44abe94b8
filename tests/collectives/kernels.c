#include "tests/collectives/kernels.h"

#include <weft/device/group.h>

WEFT_KERNEL(linger, linger_args, a) {
  uint64_t ticks = (uint64_t)a.milliseconds * a.watch->ticks_per_ms * (weft_block_index() + 1) / weft_grid_blocks();
  for (uint64_t start = weft_ticks(); weft_ticks() - start < ticks;) weft_nap();
}

WEFT_KERNEL(stir, stir_args, a) {
  weft_group grid = weft_grid();
  for (size_t i = grid.index; i < a.count; i += grid.size) a.data[i] = a.data[i] * a.factor + a.salt + (uint32_t)i;
}
