/* Counts the bytes that one rank's kernels move to and from other ranks. It needs the CPU target. */
#pragma once

#include "tests/harness/ranks.h"

typedef struct flow {
  uint64_t stored, loaded; /* in other ranks' parts of windows; packets with their flags */
  uint64_t put, got;       /* on port channels; packets as their data */
} flow;

typedef struct traffic {
  flow all;
  uint64_t multicast_stored, multicast_loaded; /* once each, and not in the flows */
  flow with[MOST_TEST_RANKS];                  /* by rank */
} traffic;

typedef struct meter meter;

/* Both wait for the rank's stream, and only kernels on that are counted. The windows are those that its comm has at the
 * start. Signals, and atomics on memory or port channels, do not count. */
meter *start_meter(const rank *r);
traffic stop_meter(meter *m);
