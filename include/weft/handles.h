/* The plain structs that the host fills in and kernels take by value. They never change once made:
 * counts, the deadline and the error record lie behind their pointers. */
#pragma once

#include <weft/watch.h>

/* One rank's part of a window, as this rank sees it. `base` is NULL outside this rank's domain. */
typedef struct weft_span {
  char *base;
  uint64_t bytes;
  uint64_t window; /* its id */
} weft_span;

enum { WEFT_MAX_WINDOWS = 1024, WEFT_WINDOW_ID_BITS = 24 };

/* A window, for a kernel. */
typedef struct weft_view {
  char *local;
  char *multicast;        /* NULL if the window has none */
  const weft_span *spans; /* by rank */
  int rank, ranks;
} weft_view;

/* A channel's counts. The peer writes only the first, which therefore has a memory sector to itself. */
typedef struct weft_counters {
  uint64_t arrived;
  uint64_t padding[3];
  uint64_t awaited;
  uint64_t sent; /* kept only where the link has no atomics */
  uint64_t more_padding[2];
} weft_counters;

/* The way to one peer's part of a window. One group signals and one waits on it at a time. */
typedef struct weft_channel {
  char *local, *remote;
  size_t local_bytes, remote_bytes;
  weft_counters *counters, *remote_counters;
  weft_watch *watch;
  int peer;
  int atomics; /* whether an add crosses the link */
} weft_channel;

/* Independent barriers across all ranks, numbered from 0. Slot s has a count for each rank, and one more, at
 * `offset` + s * `slot_bytes` in the window. */
typedef struct weft_barrier {
  weft_view window;
  size_t offset;
  weft_watch *watch;
  uint32_t slots, slot_bytes;
} weft_barrier;

/* `count` 64-bit words at `offset` in each rank's part of a window, for kernels to raise and wait for. */
typedef struct weft_flags {
  weft_view window;
  size_t offset;
  weft_watch *watch;
  uint32_t count;
  int atomics; /* whether an add crosses the domain's links */
} weft_flags;

/* A switch channel: the way to the same place in every part of a window, throughout a domain. */
typedef struct weft_switch {
  char *local, *multicast;
  size_t bytes; /* that all parts have */
  weft_watch *watch;
  int rank;
} weft_switch;

/* The bits of an epoch word that lie below its count: see <weft/device/epoch.h>. */
enum { WEFT_EPOCH_SHIFT = 20 };
