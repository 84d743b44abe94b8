/* Ranges of host calls, for the vendor's profiler and for the timeline that WEFT_TRACE asks for. */
#pragma once

#include <weft/comm.h>

typedef struct weft_range {
  struct weft_timeline *timeline;
  const char *name;
  int64_t start_ns;
} weft_range;

/* `name` must outlive the comm. With a NULL comm the range goes only to the profiler. Ranges of a thread nest. */
WEFT_API weft_range weft_range_begin(const weft_comm *comm, const char *name);

/* Ends the range, on the thread that began it. */
WEFT_API void weft_range_end(const weft_range *range);

/* Makes a range of the rest of the enclosing block. */
#define WEFT_RANGE(comm, name) \
  __attribute__((cleanup(weft_range_end), unused)) const weft_range weft_range_ = weft_range_begin(comm, name)
