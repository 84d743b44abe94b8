#include "algorithms/transfers/kernels.h"

#include <weft/device/path.h>
#include <weft/device/wait.h>

WEFT_KERNEL(weft_copy_pages, weft_library_page_copy, copy) {
  uint64_t parts = (copy.page_bytes + WEFT_PAGE_PART_BYTES - 1) / WEFT_PAGE_PART_BYTES;
  uint64_t warps = weft_block_threads() / weft_warp_size();
  uint64_t first = weft_block_index() * warps + weft_thread_index() / weft_warp_size();
  for (uint64_t part = first; part < copy.count * parts; part += weft_grid_blocks() * warps) {
    weft_page page = weft_library_page_at(&copy, part / parts);
    uint64_t at = part % parts * WEFT_PAGE_PART_BYTES, rest = copy.page_bytes - at;
    weft_copy(weft_warp(), weft_buffer(copy.to + page.to + at), weft_buffer(copy.from + page.from + at),
              rest < WEFT_PAGE_PART_BYTES ? rest : (uint64_t)WEFT_PAGE_PART_BYTES, NULL);
  }
}

WEFT_KERNEL(weft_await_ticket, weft_library_ticket_wait, wait) {
  weft_wait_for(wait.watch, wait.completed, wait.ticket, WEFT_WAIT_FLUSH, wait.peer, true);
}
