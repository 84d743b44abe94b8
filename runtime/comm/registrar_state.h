/* What the parts of a registrar share.
 *
 * The owner offers an allocation. Each peer maps it, writes its span into its own table, and accepts. Once all have,
 * the owner writes its own span, and only then do its kernels tell peers of the registration. To end one the owner
 * lets the kernels end that use it, clears its span, and withdraws the offer. So no kernel sees a span go. */
#pragma once

#include <stdatomic.h>
#include <weft/registration.h>

#include "runtime/state/comm.h"

/* Allocations that follow each other in one range of addresses, as expandable segments do, are registered as one. */
enum { WEFT_MOST_PIECES = 64, WEFT_REASON_BYTES = 256 };

typedef enum weft_stage {
  WEFT_STAGE_NEW,
  WEFT_STAGE_OFFERED,
  WEFT_STAGE_IN_EFFECT,
  WEFT_STAGE_CLEARED,
  WEFT_STAGE_WITHDRAWN
} weft_stage;

struct weft_registration {
  atomic_int holds, graphs; /* the first counts the program's, the graphs' and that of its slot */
  _Atomic weft_stage stage;
  _Atomic weft_status status; /* stored once, after the reason */
  char reason[WEFT_REASON_BYTES];
  char *base;
  size_t bytes;
  uint32_t id;

  /* Guarded by the table's lock. */
  bool listed, used_eagerly;
  uint64_t capture; /* the latest that has a hold */

  int64_t unheld_ms; /* since when nothing holds it, or 0 */
  int awaited;       /* answers to the offer */
  int count;
  struct {
    weft_mapping *mapping;
    weft_offer *offer;
  } pieces[];
};

/* Ranges may overlap, so each entry has the furthest end of all up to it. */
typedef struct weft_listing {
  uintptr_t start, furthest;
  weft_registration *registration;
} weft_listing;

/* The values of WEFT_GRAPH_REGISTER. */
enum { WEFT_REGISTER_NOTHING, WEFT_REGISTER_FIXED_BACKING, WEFT_REGISTER_ALL };

typedef struct weft_registrar {
  weft_comm *comm;
  int64_t in_graphs;
  struct weft_registrar *next;

  pthread_mutex_t inbox_lock; /* the mesh's thread takes it, so no GPU call is made under it */
  pthread_cond_t woken;
  weft_frame *inbox, **inbox_end; /* a frame's note is its sender */
  bool running, has_news;
  atomic_bool stopping;
  pthread_t thread;

  pthread_mutex_t table_lock;
  _Atomic int listed;
  uint64_t next_number;
  weft_listing listings[WEFT_MAX_WINDOWS]; /* by address */
  _Atomic(weft_registration *) slots[WEFT_MAX_WINDOWS];

  pthread_mutex_t stage_lock; /* for the stages of the registrations in the slots */
  int open_offers;            /* that take a thread and descriptors */
  int64_t next_check_ms;

  struct weft_guest *guests, *deferred; /* peers' registrations */

  pthread_mutex_t retired_lock;
  struct weft_retired *retired; /* mappings whose release would wait for the device */
  atomic_bool has_released;     /* some of those, since deferred offers were last tried */
} weft_registrar;

typedef enum weft_notice_kind {
  WEFT_NOTICE_OFFER, /* a handle for each piece follows */
  WEFT_NOTICE_ACCEPT,
  WEFT_NOTICE_REFUSE, /* the reason follows */
  WEFT_NOTICE_WITHDRAW
} weft_notice_kind;

typedef struct weft_notice {
  uint32_t kind, id;
  union {
    weft_handle pieces[WEFT_MOST_PIECES];
    char reason[WEFT_REASON_BYTES];
  };
} weft_notice;

enum { WEFT_NOTICE_BYTES = offsetof(weft_notice, pieces) };

static inline weft_span *weft_registered_span(const weft_comm *comm, uint32_t id, int owner) {
  return weft_own_control(comm)->spans + (size_t)weft_span_row(id) * comm->ranks + owner;
}

/* Kernels may be reading the table, so the id goes last, and by itself. */
static inline weft_status weft_write_span(const weft_comm *comm, int owner, weft_span span) {
  weft_span *entry = weft_registered_span(comm, (uint32_t)span.window, owner);
  WEFT_TRY(weft_comm_copy(comm, entry, &span, offsetof(weft_span, window)));
  return weft_comm_copy(comm, &entry->window, &span.window, sizeof span.window);
}

/* registration_table.c. These need the table's lock. */

/* Gives it a slot, which takes a hold, and lists it. */
weft_status weft_registrations_add(weft_registrar *registrar, weft_registration *r);

/* Calls no longer find it. It keeps its slot. */
void weft_registrations_unlist(weft_registrar *registrar, weft_registration *r);

/* A registration that holds the range, and whose memory is still the same; or NULL. */
weft_registration *weft_registrations_find(weft_registrar *registrar, const char *pointer, size_t bytes);

/* These do not. The first makes the thread's last error the registration's, unless it has one. */
void weft_registration_fail(weft_registration *r, weft_status status);
int weft_registration_freed_pieces(const weft_registration *r);

/* registration_owner.c, from any thread that has the comm's device. */

void weft_owner_hear(weft_registrar *registrar, int peer, const weft_notice *answer);

/* Takes every registration as far as it can go. If it `trims`, none lingers. */
void weft_owner_advance(weft_registrar *registrar, bool trims);

weft_status weft_owner_revoke(weft_registrar *registrar, const weft_mapping *mapping);

/* Gives every registration an error, so that no program goes on asking whether it is in effect. */
void weft_owner_abandon(weft_registrar *registrar);
void weft_owner_release_all(weft_registrar *registrar);

/* registration_guest.c, for the thread. */

/* Takes the frame of an offer or a withdrawal. */
void weft_guest_hear(weft_registrar *registrar, weft_frame *frame);
void weft_guest_retry(weft_registrar *registrar);
void weft_guest_release_all(weft_registrar *registrar);

/* retired.c, from any thread. */

/* Releases the mapping now if that waits for nothing, and otherwise later. NULL is allowed. */
void weft_retire(weft_registrar *registrar, weft_mapping *mapping);

/* Releases those for which it is safe: see weft_activity_pause. */
void weft_retired_release_if_safe(weft_registrar *registrar, bool knows_replays);
void weft_retired_release(weft_registrar *registrar);

/* What is still mapped of the handle's exporter. It is 0 if the handle's own allocation is among that. */
size_t weft_retired_bytes(weft_registrar *registrar, const weft_handle *handle);

/* registrar.c */

/* Starts the thread if need be, and gives it `frame` unless that is NULL. */
weft_status weft_registrar_wake(weft_registrar *registrar, weft_frame *frame);
