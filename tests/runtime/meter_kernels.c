#include "tests/runtime/meter_kernels.h"

#include <weft/device/bulk.h>
#include <weft/device/switch.h>

WEFT_KERNEL(move_by_other_means, means_args, a) {
  WEFT_SHARED __attribute__((aligned(128))) char memory[1152];
  weft_stage stage = {memory, sizeof memory};
  weft_group block = weft_block();
  size_t to = 2 * a.bytes;
  if (a.by == BULK_PUT) weft_bulk_put(block, &a.peer, to, 0, a.bytes, stage);
  if (a.by == BULK_GET) weft_bulk_get(block, &a.peer, to, 0, a.bytes, stage);
  if (a.by == SWITCH_PUT) weft_switch_put(block, &a.all, to, 0, a.bytes);
  if (a.by == SWITCH_REDUCE) weft_switch_reduce(block, &a.all, to, 0, a.bytes, weft_sum_of(WEFT_F32));
  if (a.by == SWITCH_ADD) weft_switch_add(block, &a.all, to, 0, a.bytes, WEFT_F32);
}
