/* What the benchmarks share: joining a launcher's job, and timing a graph on all of its ranks. */
#pragma once

#include <weft/weft.h>

#include "examples/join.h"

/* Replays what has been queued since weft_graph_begin, and exits if the comm fails. Returns microseconds a replay: the
 * median of several timings, each that of the slowest rank. */
WEFT_API double time_capture(weft_comm *comm, weft_stream stream);
