/* A comm's state. Each of the layers above looks after a part of it. */
#pragma once

#include <weft/journal.h>
#include <weft/trace.h>
#include <weft/window.h>

#include "runtime/bootstrap/bootstrap.h"
#include "runtime/memory/handle.h"

enum { WEFT_MAX_COMM_RANKS = 8192, WEFT_MAX_CHANNELS = 16384 };

/* Where multicast is tried against a known answer. */
typedef struct weft_self_test {
  uint64_t stored[WEFT_MAX_DOMAIN], addend, sum;
} weft_self_test;

/* The device memory that a comm needs for itself, mapped throughout the domain. */
typedef struct weft_control {
  weft_watch watch;
  uint64_t signature; /* random, so that a peer can tell that it has mapped the right memory */
  weft_self_test self_test;
  _Alignas(128) uint8_t probes[WEFT_MAX_COMM_RANKS]; /* a byte for each rank that has been able to store here */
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
  bool in_host_memory, owns_memory;
  bool revocable, revoked;
  bool gives_up_memory, unbound; /* while the comm is suspended: this rank's part, and its multicast binding */
  bool internal;                 /* a library's, with nothing of the program's in it */
  weft_window *next_revocable;   /* of the process */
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
  weft_comm *next; /* of the process */
  int rank, ranks, device;
  weft_stream stream; /* for set-up, which must not wait for the user's streams */
  weft_topology topology;
  weft_member *members;
  struct weft_multicast *multicast;
  struct weft_registrar *registrar;
  _Atomic uint64_t capture, captures; /* the latest that has had a call, and how many have */
  _Atomic(struct weft_ports *) ports; /* from the first port channel on */
  char obstacle[WEFT_MESSAGE_BYTES];  /* the first that kept this rank from a neighbour's device memory, or empty */
  struct weft_timeline *timeline;
  struct weft_status_page *page;
  weft_region page_region;
  int page_fd;
  _Atomic(weft_describe_fn *) describe;
  _Atomic(weft_explain_fn *) explain_own, explain_library;
  _Atomic(weft_failure_fn *) notice; /* stored after its context, and NULL again once it has been called */
  void *notice_context;
  int64_t failed_ms; /* when the comm's thread learned of a failure */
  _Atomic bool calls_logged, has_notice, suspended;
  _Atomic bool stopped_before_abort; /* by a peer's kernel, whose reason had not come yet */
  int64_t next_comparison_ms, next_stall_look_ms, waiting_since_ms;
  uint64_t stall_logged; /* marks the calls in which a stall was last logged */

  pthread_mutex_t journals_lock; /* for the page's journals, but for their launches */
  weft_describe_fn *describers[WEFT_MAX_JOURNALS];
  weft_explain_fn *comparers[WEFT_MAX_JOURNALS];
  uint32_t journals_of_all;

  pthread_mutex_t lock; /* for the windows, which any thread may destroy or look up */
  weft_window *windows[WEFT_MAX_WINDOWS];
  int window_slots; /* that have ever been used */
  uint64_t windows_made;
  weft_tracked *tracked;
  uint16_t counter_owners[WEFT_MAX_CHANNELS]; /* 1 + the window slot, or 0 if free */
  uint64_t watched_channels;                  /* as the watch has it */
};

static inline weft_control *weft_own_control(const weft_comm *comm) { return comm->members[comm->rank].control; }

static inline bool weft_is_neighbour(const weft_comm *comm, int peer) {
  return comm->members[peer].domain == comm->members[comm->rank].domain;
}

/* Copies on the comm's stream, and waits for it. */
weft_status weft_comm_copy(const weft_comm *comm, void *to, const void *from, size_t bytes);
weft_status weft_comm_fill(const weft_comm *comm, void *to, int byte, size_t bytes);

/* Waits for the events of weft_comm_track, and so for the eager calls. */
weft_status weft_comm_await_tracked(const weft_comm *comm);
