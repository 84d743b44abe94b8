/* The process's table of segments. One is known by a random id, which also admits to it, and never by its address. */
#pragma once

#include <stdatomic.h>
#include <weft/transfers.h>

#include "runtime/memory/handle.h"
#include "runtime/transport/transport.h"

typedef struct weft_segment_id {
  uint64_t words[2];
} weft_segment_id;

struct weft_segment {
  weft_segment *next;
  weft_segment_id id;
  uint64_t process;
  weft_memory memory;
  weft_mapping *mapping; /* NULL for memory that no peer can map */
  int device;            /* -1 for host memory */
  bool revocable;        /* it ends with the segment, so that a peer's late stores reach nothing */
  pthread_mutex_t lock;  /* for the next two */
  weft_offer *offer;     /* from the first route within a domain on */
  weft_handle handle;
  atomic_int routes; /* that hold it */
  atomic_bool closing;
};

/* Refuses bytes that weft_segment_describe has not made. */
weft_status weft_segment_read(const weft_segment_descriptor *descriptor, weft_segment_id *id);

/* Holds the segment for a route. Returns NULL if there is none, or if it is being destroyed. */
weft_segment *weft_segment_hold(weft_segment_id id);
void weft_segment_release(weft_segment *segment);

/* For a segment that has a mapping. */
weft_status weft_segment_offer(weft_segment *segment, weft_handle *handle);
