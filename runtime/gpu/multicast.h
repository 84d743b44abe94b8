/* What each target supplies for multicast. All of it acts on the current device. */
#pragma once

#include <weft/watch.h>

#include "runtime/gpu/gpu.h"

/* A range of addresses, each of which stands for one place in the memory of every device that has joined. */
typedef struct weft_multicast_object {
  size_t bytes, granule; /* the same for all who share it */
  int devices;
  char *base;      /* once it is mapped */
  uint64_t vendor; /* 0 if nothing is held */
} weft_multicast_object;

/* WEFT_OK if this device has multicast at all. */
weft_status weft_gpu_multicast_check(void);

/* One rank creates the object for `object->devices` devices, and the others open it. `fd` is as in weft_gpu_export. */
weft_status weft_gpu_multicast_create(weft_multicast_object *object, weft_ipc_handle *ipc, int *fd);
weft_status weft_gpu_multicast_open(weft_multicast_object *object, const weft_ipc_handle *ipc, int fd);

/* Every device must have joined before any maps or binds: those two would block until then. */
weft_status weft_gpu_multicast_join(const weft_multicast_object *object);
weft_status weft_gpu_multicast_map(weft_multicast_object *object);
void weft_gpu_multicast_release(const weft_multicast_object *object);

/* Whole granules of the object, and the memory behind them. */
typedef struct weft_binding {
  size_t offset, bytes;
  const weft_region *region;  /* of this device */
  char *own;                  /* in that region */
  char *all[WEFT_MAX_DOMAIN]; /* each device's, as this one sees it */
} weft_binding;

weft_status weft_gpu_multicast_bind(const weft_multicast_object *object, const weft_binding *binding);
void weft_gpu_multicast_unbind(const weft_multicast_object *object, size_t offset, size_t bytes);

/* With the instructions that kernels use, stores `value` at the multicast address `everywhere`, and the sum of the
 * 64-bit words at the multicast address `addends` at the ordinary address `sum`. Waits for `stream`. */
weft_status weft_gpu_multicast_try(uint64_t *everywhere, uint64_t value, const uint64_t *addends, uint64_t *sum,
                                   weft_stream stream);
