#include "tests/device/switch_kernels.h"

#include <weft/device/switch.h>

WEFT_BOUNDED_KERNEL(use_switch, 256, switch_args, a) {
  weft_group block = weft_block();
  bool acts = a.all.rank == a.actor;
  if (!weft_switch_sync(block, &a.barrier, 0)) return;
  if (a.deed == PUT && acts) weft_switch_put(block, &a.all, a.to, a.from, a.bytes);
  if (a.deed == ALLREDUCE && acts) weft_switch_allreduce(block, &a.all, a.to, a.from, a.bytes, a.how);
  if (a.deed == REDUCE) weft_switch_reduce(block, &a.all, a.to, a.from, a.bytes, a.how);
  if (a.deed == COMBINE)
    weft_combine(block, weft_buffer(a.all.local + a.to), weft_multicast(a.all.multicast + a.from), a.bytes, a.how,
                 a.all.watch);
  if (a.deed == ADD) weft_switch_add(block, &a.all, a.to, a.from, a.bytes, a.how.type);
  if (a.deed == PACKETS) {
    weft_operands everywhere = weft_as_packets(weft_multicast(a.all.multicast + a.packets), a.flag, 0);
    weft_operands here = weft_as_packets(weft_buffer(a.all.local + a.packets), a.flag, a.actor);
    if (acts) weft_copy(block, everywhere, weft_buffer(a.all.local + a.from), a.bytes, a.all.watch);
    weft_copy(block, weft_buffer(a.all.local + a.to), here, a.bytes, a.all.watch);
  }
  weft_switch_arrive(block, &a.barrier, 0);
  weft_switch_wait(block, &a.barrier, 0);
}
