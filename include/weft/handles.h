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

/* Set in the id of a registration: an allocation that one rank lets its domain read, with no collective call. */
enum { WEFT_REGISTERED = 1 << (WEFT_WINDOW_ID_BITS - 1) };

/* The row of weft_comm_windows for an id. Those of registrations follow those of windows, and are as many. */
WEFT_ANYWHERE uint32_t weft_span_row(uint64_t id) {
  return (uint32_t)id % WEFT_MAX_WINDOWS + (id & WEFT_REGISTERED ? WEFT_MAX_WINDOWS : 0);
}

/* A window, for a kernel. */
typedef struct weft_view {
  char *local;
  char *multicast;        /* NULL if the window has none */
  const weft_span *spans; /* by rank */
  int rank, ranks;
} weft_view;

/* What a kernel asks of a proxy. Every bit arrives, and for a proxy of your own the fields mean what you like. */
typedef struct weft_request {
  uint64_t to, from, bytes;
  uint32_t value;
  uint16_t port;
  uint8_t kind;
} weft_request;

/* The kinds of weft's own requests: at most one transfer, then a signal, then a flush. */
enum {
  WEFT_REQUEST_PUT = 1,
  WEFT_REQUEST_GET,
  WEFT_REQUEST_PACKETS, /* `value` is the flag */
  WEFT_REQUEST_ADD,     /* `from` is the addend */
  WEFT_REQUEST_TRANSFER = 7,
  WEFT_REQUEST_SIGNAL = 8,
  WEFT_REQUEST_FLUSH = 16,
};

/* A ring of requests from kernels to one host thread. This part is in device memory. */
typedef struct weft_fifo {
  uint64_t *slots;        /* in host memory, four words each */
  const uint64_t *popped; /* in host memory */
  weft_watch *watch;
  uint64_t capacity; /* a power of two */
  uint64_t pushed;
  uint64_t popped_seen; /* may lag, and saves most pushes a look across the bus */
} weft_fifo;

/* How a channel reaches its peer. All but the first two go through the proxy, and make it a port channel. */
typedef enum weft_transport {
  WEFT_TRANSPORT_AUTO, /* memory within a domain; between domains RDMA if both ranks have it, or else TCP */
  WEFT_TRANSPORT_MEMORY,
  WEFT_TRANSPORT_COPY, /* the copy engine, within a domain */
  WEFT_TRANSPORT_TCP,
  WEFT_TRANSPORT_RDMA,
  WEFT_TRANSPORTS,
} weft_transport;

/* The way to one peer's part of a window. One group signals and one waits on it at a time. */
typedef struct weft_channel {
  char *local, *remote; /* `remote` is NULL on a port channel */
  size_t local_bytes, remote_bytes;
  weft_counters *counters;
  uint64_t *remote_arrived; /* NULL on a port channel */
  uint64_t *arrived;        /* in `counters`, unless the proxy can count only in host memory */
  weft_watch *watch;
  int peer;
  int atomics; /* whether an add crosses the link */
  weft_transport transport;
  uint32_t port; /* this and the rest are for port channels */
  weft_fifo *fifo;
  const uint64_t *flushed; /* 1 + the ticket of the latest flush to be complete */
} weft_channel;

/* Independent barriers across all ranks, numbered from 0. Slot s has a count for each rank, and one more, at
 * `offset` + s * `slot_bytes` in the window. */
typedef struct weft_barrier {
  weft_view window;
  size_t offset;
  weft_watch *watch;
  uint32_t slots, slot_bytes;
  const int *members; /* NULL; or, if the view is of some ranks only, who they are */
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
