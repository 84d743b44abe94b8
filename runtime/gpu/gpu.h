/* What each target supplies to the rest of the runtime, besides <weft/gpu.h>. All of it acts on the current device. */
#pragma once

#include <weft/gpu.h>

#include "runtime/base/support.h"

/* The kinds of handle by which another process can open memory, in the order in which it tries them. */
typedef enum weft_handle_kind {
  WEFT_HANDLE_DESCRIPTOR,
  WEFT_HANDLE_FABRIC,
  WEFT_HANDLE_LEGACY,
  WEFT_HANDLE_KINDS
} weft_handle_kind;

typedef enum weft_origin { WEFT_ALLOCATED, WEFT_ADOPTED, WEFT_OPENED } weft_origin;

/* One whole allocation, mapped in this process. */
typedef struct weft_region {
  char *base; /* for kernels */
  size_t bytes;
  char *host; /* for the CPU, if this is shared host memory */
  int fd;     /* of shared host memory that this process allocated */
  int device;
  weft_origin origin;
  bool legacy;      /* not of the virtual memory interface */
  bool registrable; /* device memory of this process that others can map */
  uint64_t vendor;  /* the vendor's handle, if one is held */
  uint64_t id;      /* the vendor's number for an adopted allocation, which is never reused; else 0 */
} weft_region;

/* The vendor's part of a handle. */
typedef struct weft_ipc_handle {
  uint32_t kinds; /* a bit for each weft_handle_kind */
  uint8_t fabric[64], legacy[64];
} weft_ipc_handle;

weft_status weft_gpu_alloc(size_t bytes, weft_region *region);

/* As the vendor's plain allocator does, and so most programs. */
weft_status weft_gpu_alloc_legacy(size_t bytes, weft_region *region);

/* Finds the allocation, not weft's own, that holds the range. */
weft_status weft_gpu_adopt(void *pointer, size_t bytes, weft_region *region);

/* The `id` of the region that weft_gpu_adopt would find at `pointer` now, or 0. It is quick enough for every call. */
uint64_t weft_gpu_allocation_id(const void *pointer);

/* Maps opened regions, none of them legacy, once more and one after the other. weft_gpu_release undoes it. */
weft_status weft_gpu_join(const weft_region *const *pieces, int count, weft_region *joined);

/* These three are not for shared host memory. `fd` is opened, or used, only for WEFT_HANDLE_DESCRIPTOR. */
weft_status weft_gpu_export(const weft_region *region, weft_ipc_handle *ipc, int *fd);
weft_status weft_gpu_open(const weft_ipc_handle *ipc, weft_handle_kind kind, int fd, size_t bytes, weft_region *region);
void weft_gpu_release(const weft_region *region);

/* These two are for regions that were allocated or opened, and are not legacy. The first gives up the backing, and
 * keeps the addresses. The second puts the backing of `other` there instead, and leaves `other` to be released. */
weft_status weft_gpu_vacate(weft_region *region);
weft_status weft_gpu_remap(weft_region *region, weft_region *other);

/* Waits until no kernel could fault on memory that is unmapped for a moment. */
weft_status weft_gpu_synchronize(void);

/* Whether the work that the event last marked has ended. It does not wait, and another thread may be recording it. */
bool weft_event_has_passed(weft_event *event);

/* Lets the current device use a region that another device of this process has. */
weft_status weft_gpu_grant(const weft_region *region, int device);

/* Makes host memory usable by every device, at `base`. */
weft_status weft_gpu_pin(void *host, size_t bytes, char **base);
void weft_gpu_unpin(void *host);

/* Whether an add by `device` on the memory of another, known by its UUID, is atomic.
 * It cannot be known if this process does not see that other device. */
typedef enum weft_atomics { WEFT_ATOMICS_UNKNOWN = -1, WEFT_ATOMICS_ABSENT, WEFT_ATOMICS_PRESENT } weft_atomics;
weft_atomics weft_gpu_atomics(int device, const uint8_t uuid[16]);

/* As sysfs spells it, such as "0000:1b:00.0". Empty on the CPU target. */
enum { WEFT_PCI_ADDRESS_BYTES = 32 };
weft_status weft_gpu_pci_address(int device, char address[WEFT_PCI_ADDRESS_BYTES]);

/* Where the CPU can load and store the region, or NULL. */
char *weft_gpu_host_view(const weft_region *region);

/* The most blocks of any kernel in the capture that `stream` is in, whichever library has launched it. */
weft_status weft_gpu_captured_blocks(weft_stream stream, int *blocks);

/* The rate of weft_ticks. */
uint32_t weft_gpu_ticks_per_ms(int device);

/* A range on this thread, for the vendor's profiler. Without one they do nothing, and they need no device. */
void weft_gpu_range_push(const char *name);
void weft_gpu_range_pop(void);
