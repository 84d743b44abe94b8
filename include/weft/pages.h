/* Lists of pages, and the kernels that the runtime is given for them, since it has none of its own. */
#pragma once

#include <weft/gpu.h>
#include <weft/watch.h>

/* Where one page goes and where it comes from, in bytes from the starts of two buffers. */
typedef struct weft_page {
  uint64_t to, from;
} weft_page;

/* The side, if any, on which pages lie one after the other, whatever their offsets say. */
typedef enum weft_library_packing { WEFT_PACKED_NEITHER, WEFT_PACKED_TO, WEFT_PACKED_FROM } weft_library_packing;

/* For the libraries that come with weft: a copy of `count` pages. */
typedef struct weft_library_page_copy {
  char *to, *from;
  const weft_page *pages;
  uint64_t count, page_bytes;
  weft_library_packing packed;
} weft_library_page_copy;

/* The offsets of page `i` of such a copy. */
WEFT_ANYWHERE weft_page weft_library_page_at(const weft_library_page_copy *copy, uint64_t i) {
  weft_page page = copy->pages[i];
  if (copy->packed == WEFT_PACKED_TO) page.to = i * copy->page_bytes;
  if (copy->packed == WEFT_PACKED_FROM) page.from = i * copy->page_bytes;
  return page;
}

/* For those libraries too: a wait until `completed` has reached `ticket`. */
typedef struct weft_library_ticket_wait {
  weft_watch *watch;
  const uint64_t *completed;
  uint64_t ticket;
  int peer;
} weft_library_ticket_wait;

/* For those libraries too: kernels that take these two structs. Any number of warps can make the copy, in parts of
 * `part_bytes`. The wait is for one thread. */
typedef struct weft_library_page_kernels {
  const weft_kernel *copy, *wait;
  uint64_t part_bytes;
} weft_library_page_kernels;
