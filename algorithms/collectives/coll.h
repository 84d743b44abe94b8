/* A coll's state on the host. */
#pragma once

#include <pthread.h>
#include <weft/coll.h>
#include <weft/window.h>

#include "algorithms/collectives/algorithms.h"

/* The end of the latest call, so that a call on another stream can follow it. */
typedef struct chain {
  weft_event *event;
  weft_stream stream;
  pthread_t thread; /* the handle of the per-thread default stream means another stream in each */
  uint64_t capture;
  uint64_t call; /* its number, or 0 if there has been none */
} chain;

enum { OPEN_CAPTURES = 4 };

struct weft_coll {
  weft_comm *comm;
  weft_window *scratch;
  resources have;
  bool can_start_early;
  int named_algorithm; /* by WEFT_ALGORITHM, or -1 */
  launch constants;    /* the arguments that every launch shares */
  uint64_t calls;
  chain eager, captured[OPEN_CAPTURES];
};

weft_status weft_algorithm_find(const char *name, int *index);
