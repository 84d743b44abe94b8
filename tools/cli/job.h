/* How the commands that run as ranks join their job, and stop on an error. */
#pragma once

#include <stdio.h>
#include <stdlib.h>
#include <weft/support.h>
#include <weft/weft.h>

static inline void check(weft_status status) {
  if (status == WEFT_OK) return;
  fprintf(stderr, "%s: %s\n", weft_status_name(status), weft_last_error());
  exit(1);
}

/* Makes this rank's GPU current. A machine's ranks take its GPUs in turn. */
static inline weft_status choose_device(int local_rank, int *device) {
  int devices;
  WEFT_TRY(weft_device_count(&devices));
  WEFT_REQUIRE(devices > 0, "this process sees no GPU");
  return weft_device_set(*device = local_rank % devices);
}

static inline weft_comm *join(void) {
  weft_placement launched;
  weft_comm *comm;
  int device;
  check(weft_placement_get(&launched));
  check(choose_device(launched.local_rank, &device));
  check(weft_comm_create(NULL, &comm));
  return comm;
}
