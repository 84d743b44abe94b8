/* Puts, signals and waits within an NVLink domain. A comm's kernels follow each other, so the counts need no atomics.
 */
#include "bindings/nccl/signals_kernels.h"

#include <weft/device/path.h>
#include <weft/device/wait.h>

WEFT_KERNEL(weft_nccl_put, put_task, a) {
  weft_group block = weft_block();
  size_t start = a.slice * weft_block_index();
  if (start < a.bytes)
    weft_copy(block, weft_unless_failed(weft_buffer(a.to + start)), weft_buffer((char *)a.from + start),
              a.bytes - start < a.slice ? a.bytes - start : a.slice, a.watch);
  weft_sync(block); /* the release covers what its thread has seen */
  if (a.own && block.index == 0) weft_notify(a.watch, &a.theirs->arrived, ++a.own->sent, false, true);
}

WEFT_KERNEL(weft_nccl_wait, wait_task, a) {
  if (weft_thread_index() != 0) return;
  WEFT_ROLLED
  for (int i = 0; i < a.count; i++) {
    signal_counts *own = a.waits[i].own;
    uint64_t wanted = own->awaited += a.waits[i].signals;
    if (!weft_wait_for(a.watch, &own->arrived, wanted, WEFT_WAIT_SIGNAL, a.waits[i].peer, true)) return;
    /* Loaded after the signal: a peer that has failed may have left its put undone. */
    if (!weft_healthy(a.watch, weft_poll_host_abort(a.watch, weft_load_relaxed(&a.watch->stop), wanted))) return;
  }
}
