/* For benchmarks and tuners: timing work on all of a comm's ranks, and sizes as people write them. */
#pragma once

#include <weft/comm.h>
#include <weft/gpu.h>

/* The same on every rank. Zero means the default. */
typedef struct weft_timing_options {
  size_t size; /* sizeof(weft_timing_options) */
  int timings; /* up to 64; default 5 */
  int replays; /* in each timing, after some that are not timed; default 4, or 1 on the CPU target */
} weft_timing_options;

/* Microseconds a replay, the same on every rank. Each timing is that of the slowest rank, by the host's clock. */
typedef struct weft_timing {
  double median, least, most;
} weft_timing;

/* Collective, with the comm's device current. Ends the capture that weft_graph_begin began on `stream`, and times
 * replays of it. `queued` says whether this rank's work was all queued: unless that is WEFT_OK on every rank, nothing
 * runs, and all return the first failure. `options` may be NULL. */
WEFT_API weft_status weft_time_capture(weft_comm *comm, weft_stream stream, weft_status queued,
                                       const weft_timing_options *options, weft_timing *timing);

/* Queues this rank's part of some work on the stream. */
typedef weft_status weft_queue_fn(void *context, weft_stream stream);

/* Collective, with the comm's device current. The same without a graph: a replay is a call of `queue`, and so the
 * host's time counts too. If the first call fails on any rank, all return the first failure. A later one aborts the
 * comm. */
WEFT_API weft_status weft_time_eagerly(weft_comm *comm, weft_stream stream, weft_queue_fn *queue, void *context,
                                       const weft_timing_options *options, weft_timing *timing);

/* Reads a whole number of bytes, of up to 2^56. It may end in B, or in K, M or G for a power of 1024, which may be
 * followed by B or iB. Letter case does not matter. */
WEFT_API weft_status weft_size_read(const char *text, size_t *bytes);

typedef struct weft_size_text {
  char text[24];
} weft_size_text;

/* Exactly, with the largest unit that fits: "1536", "3K". */
WEFT_API weft_size_text weft_size_write(size_t bytes);
