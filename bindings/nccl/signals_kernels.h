/* What the host hands to the kernels of puts and signals. */
#pragma once

#include <weft/gpu.h>
#include <weft/watch.h>

/* A rank has these for each signal and peer. They are on the device, so that a graph can be replayed. */
typedef struct signal_counts {
  uint64_t arrived; /* the peer writes this one */
  uint64_t awaited, sent;
} signal_counts;

typedef struct put_task {
  weft_watch *watch;
  char *to;
  const char *from;
  size_t bytes, slice;         /* each block copies one slice */
  signal_counts *own, *theirs; /* NULL for no signal, which only a grid of one block can give */
} put_task;

enum { WAITS_AT_ONCE = 32 };

typedef struct signal_wait {
  signal_counts *own;
  int peer, signals;
} signal_wait;

typedef struct wait_task {
  weft_watch *watch;
  int count;
  signal_wait waits[WAITS_AT_ONCE];
} wait_task;

WEFT_API const weft_kernel weft_nccl_put, weft_nccl_wait;
