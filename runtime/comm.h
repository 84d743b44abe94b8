/* A comm's state, which comm.c, domain.c, health.c, page.c, window.c and others each look after a part of. */
#pragma once

#include <weft/trace.h>
#include <weft/window.h>

#include "runtime/bootstrap.h"
#include "runtime/handle.h"
#include "runtime/multicast.h"
#include "runtime/page.h"
#include "runtime/timeline.h"

enum { WEFT_MAX_COMM_RANKS = 8192, WEFT_MAX_CHANNELS = 16384 };

/* Where multicast is tried against a known answer. */
typedef struct weft_trial {
  uint64_t stored[WEFT_MAX_DOMAIN], addend, sum;
} weft_trial;

/* The device memory that a comm needs for itself, mapped throughout the domain. */
typedef struct weft_control {
  weft_watch watch;
  uint64_t signature; /* random, so that a peer can tell that it has mapped the right memory */
  weft_trial trial;
  _Alignas(128) uint8_t knocks[WEFT_MAX_COMM_RANKS]; /* a byte for each rank that has been able to store here */
  weft_counters counters[WEFT_MAX_CHANNELS];
  _Alignas(16) weft_journal_notes journals[WEFT_MAX_JOURNALS];
  weft_span spans[]; /* by window slot and rank */
} weft_control;

typedef struct weft_member {
  int domain;
  bool atomics;          /* from this rank to that one */
  weft_mapping *mapping; /* of its control block; this and the next are NULL outside this rank's domain */
  weft_control *control;
} weft_member;

enum { WEFT_OBSTACLE_BYTES = 288 };

struct weft_window {
  weft_comm *comm;
  uint64_t id;
  bool destroyed; /* but still mapped */
  bool in_host_memory;
  weft_mapping **mappings;
  char *multicast;
  size_t multicast_bytes;
  char multicast_obstacle[WEFT_OBSTACLE_BYTES]; /* why it has none */
  weft_span spans[];
};

typedef struct weft_tracked {
  weft_event *event;
  struct weft_tracked *next;
} weft_tracked;

struct weft_comm {
  weft_bootstrap *bootstrap;
  int rank, ranks, device;
  weft_stream stream; /* for set-up, which must not wait for the user's streams */
  weft_topology topology;
  weft_member *members;
  weft_multicast *multicast;
  _Atomic(struct weft_ports *) ports; /* from the first port channel on */
  char obstacle[WEFT_MESSAGE_BYTES];  /* the first that kept this rank from a neighbour's device memory, or empty */
  weft_timeline *timeline;
  weft_page *page;
  weft_region page_region;
  int page_fd;
  _Atomic(weft_describe_fn *) describe;
  _Atomic(weft_explain_fn *) explain_own, explain_library;
  _Atomic(weft_failure_fn *) notice; /* stored after its context, and NULL again once it has been called */
  void *notice_context;
  int64_t failed_ms; /* when the comm's thread learned of a failure */
  _Atomic bool calls_logged;

  pthread_mutex_t journals_lock; /* for the page's books, but for their launches */
  weft_describe_fn *describers[WEFT_MAX_JOURNALS];
  uint32_t journals_together;

  pthread_mutex_t lock; /* for the windows, which any thread may destroy or look up */
  weft_window *windows[WEFT_MAX_WINDOWS];
  int window_slots; /* that have ever been used */
  uint64_t windows_made;
  weft_tracked *tracked;
  uint16_t counter_owners[WEFT_MAX_CHANNELS]; /* 1 + the window slot, or 0 if free */
  uint64_t watched_channels;                  /* as the watch has it */
};

static inline weft_control *weft_own_control(const weft_comm *comm) { return comm->members[comm->rank].control; }

/* The page as kernels see it. */
static inline weft_page *weft_device_page(const weft_comm *comm) { return (weft_page *)comm->page_region.base; }

static inline bool weft_is_neighbour(const weft_comm *comm, int peer) {
  return comm->members[peer].domain == comm->members[comm->rank].domain;
}

/* Collective. Makes a comm on the current device. It takes the bootstrap, also on failure. */
weft_status weft_comm_start(weft_bootstrap *bootstrap, weft_comm **comm);

/* Copies on the comm's stream, and waits for it. */
weft_status weft_comm_copy(const weft_comm *comm, void *to, const void *from, size_t bytes);
weft_status weft_comm_fill(const weft_comm *comm, void *to, int byte, size_t bytes);

/* Collective. Finds the domains, and leaves a control block mapped throughout this rank's. */
weft_status weft_domain_form(weft_comm *comm);

/* Sets up the watch, publishes the page, and has the mesh's thread carry news between its record and the other ranks.
 */
weft_status weft_health_start(weft_comm *comm);

/* Whether the record shows a failure. It costs two loads, and knows of a kernel's sooner than the mesh does. */
bool weft_health_failed(const weft_comm *comm);

/* Releases the window's mappings and frees it. NULL is allowed. */
void weft_window_unmap(weft_window *window);

/* Whether this rank's adds to `peer`'s part are atomic. In host memory they are so only among one device's threads. */
static inline bool weft_window_has_atomics(const weft_window *window, int peer) {
  const weft_comm *comm = window->comm;
  bool on_link =
      comm->members[peer].atomics || comm->topology.multicast; /* a switch shows it for GPUs that are hidden */
  return on_link && (!window->in_host_memory || comm->topology.link == WEFT_LINK_LOCAL);
}
