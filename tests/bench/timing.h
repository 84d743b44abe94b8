/* What the benchmarks share: joining a launcher's job, and timing a graph on all of its ranks. */
#pragma once

#include <weft/weft.h>

#include "examples/check.h"

/* Spreads the ranks over the devices. */
WEFT_API void choose_device(void);

/* Microseconds a replay: the median of several timings, each that of the slowest rank. */
WEFT_API double time_graph(weft_bootstrap *bootstrap, weft_graph *graph, weft_stream stream);
