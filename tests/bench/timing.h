/* What the benchmarks share: joining a launcher's job, and timing a graph on all of its ranks. */
#pragma once

#include <weft/measure.h>

#include "examples/join.h"

/* Microseconds a replay of what has been queued since weft_graph_begin. Exits if the comm fails. */
static inline double time_capture(weft_comm *comm, weft_stream stream) {
  weft_timing timing;
  check(weft_time_capture(comm, stream, WEFT_OK, NULL, &timing));
  return timing.median;
}
