/* A coll's state on the host. */
#pragma once

#include <weft/coll.h>
#include <weft/window.h>

#include "algorithms/collectives/algorithms.h"

/* The end of the latest call, so that a call on another stream can follow it. */
typedef struct chain {
  weft_event *event;
  weft_stream stream;
  uint64_t capture;
  bool started;
} chain;

struct weft_coll {
  weft_comm *comm;
  weft_window *scratch;
  resources have;
  bool can_start_early;
  int named_algorithm; /* by WEFT_ALGORITHM, or -1 */
  launch constants;    /* the arguments that every launch shares */
  chain eager, captured;
};

weft_status weft_algorithm_find(const char *name, int *index);
