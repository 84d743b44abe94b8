/* How the examples start: each rank takes a device, and joins the launcher's job. */
#pragma once

#include <weft/weft.h>

#include "examples/check.h"

static inline weft_comm *join(void) {
  weft_placement place;
  weft_comm *comm;
  int devices;
  check(weft_placement_get(&place));
  check(weft_device_count(&devices));
  check(weft_device_set(place.local_rank % devices));
  check(weft_comm_create(NULL, &comm));
  return comm;
}

/* Copies once the NULL stream's kernels have ended. Had one of their waits failed, this would say why. */
static inline void copy(weft_comm *comm, void *to, const void *from, size_t bytes) {
  check(weft_memcpy(to, from, bytes, NULL));
  check(weft_stream_synchronize(NULL));
  check(weft_comm_status(comm));
}

static inline void launch(const weft_kernel *kernel, int blocks, int threads, const void *args) {
  weft_shape shape = {blocks, threads, /*early*/ false};
  check(weft_launch(kernel, shape, args, NULL));
}
