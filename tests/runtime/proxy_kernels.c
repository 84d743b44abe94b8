#include "tests/runtime/proxy_kernels.h"

#include <weft/device/fifo.h>
#include <weft/device/group.h>

WEFT_KERNEL(pushes, pushes_args, a) {
  uint32_t thread = weft_grid().index;
  bool ok = true;
  for (uint64_t number = 0, ticket; number < a.requests && ok; number++) {
    if (a.letters) a.letters[thread] = number + 1;
    ok = weft_fifo_push(a.fifo, request_of(thread, number, a.noise), &ticket);
    if (!a.letters || !ok) continue;
    ok = weft_fifo_await(a.fifo, ticket);
    if (ok && a.letters[thread] != -(number + 1)) weft_add_relaxed(&a.found->wrong, 1);
  }
  if (!ok) weft_add_relaxed(&a.found->failed, 1);
}

WEFT_KERNEL(raw_push, raw_args, a) {
  uint64_t ticket;
  if (weft_thread_index() == 0) weft_fifo_push(a.fifo, a.request, &ticket);
}

WEFT_KERNEL(bystander, int, nothing) { (void)nothing; }
