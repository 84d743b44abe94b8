/* Raw pointers into a window, for kernels that load and store by themselves. */
#pragma once

#include <weft/device/target.h>
#include <weft/handles.h>

/* `rank` must be in this rank's domain. */
WEFT_INLINE char *weft_pointer(const weft_view *window, int rank, size_t offset) {
  return window->spans[rank].base + offset;
}

/* Only for a window that has a multicast address, and only for the calls of <weft/device/target_switch.h>. */
WEFT_INLINE char *weft_multicast_pointer(const weft_view *window, size_t offset) { return window->multicast + offset; }
