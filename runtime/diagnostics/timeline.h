/* The timeline that WEFT_TRACE asks for: host calls, kernels' waits and the proxy's requests. A thread of its own
 * collects them and writes them out. Without the setting a comm's timeline is NULL, which the last two calls allow. */
#pragma once

#include <weft/comm.h>

typedef struct weft_timeline weft_timeline;

typedef enum weft_track { WEFT_TRACK_CALLS, WEFT_TRACK_WAITS, WEFT_TRACK_REQUESTS } weft_track;

typedef struct weft_slice {
  weft_track track;
  int64_t start_ns, end_ns; /* by weft_now_ns, or for a wait by the device's clock */
  const char *name;         /* of a call */
  int32_t thread;           /* of a call or a wait */
  int32_t peer, kind;       /* of a wait or a request, like the next */
  uint32_t source;          /* its block or its channel */
  uint64_t bytes;           /* of a request */
} weft_slice;

/* On the current device, once the list of identities is complete. `tracer` is for the watch. */
weft_status weft_timeline_start(weft_comm *comm, weft_tracer **tracer);

/* From any thread. It waits for no file. */
void weft_timeline_add(weft_timeline *timeline, weft_slice slice);

/* Ends the thread and writes what there is. It makes no GPU call, and so suits the process's exit. */
void weft_timeline_finish(weft_timeline *timeline);
void weft_timeline_destroy(weft_timeline *timeline);
