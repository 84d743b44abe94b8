/* A peer is a comm of two ranks, so it fails alone. A route is a port on that comm, and a thread of the peer's opens
 * and closes all of them:
 *
 *   each end sends END, answers the other's with READY, and is open once it has READY;
 *   each end sends CLOSE once all that it has sent has arrived, and lets go of its segment once it has CLOSE too.
 *
 * Either end may begin either exchange, or both at once. A refusal is an early CLOSE. */
#pragma once

#include "runtime/peer/segment.h"
#include "runtime/proxy/state.h"

#define WEFT_TAG_ROUTE (WEFT_TAG_MESSAGE + 1)
#define WEFT_TAG_PAIR (WEFT_TAG_MESSAGE + 2)

typedef enum weft_route_step { WEFT_ROUTE_END, WEFT_ROUTE_READY, WEFT_ROUTE_CLOSE } weft_route_step;

enum { WEFT_ROUTE_REASON_BYTES = 400 };

typedef struct weft_route_message {
  uint32_t step;
  uint32_t status; /* of a CLOSE */
  weft_segment_id sender, receiver;
  union {
    struct {
      uint64_t address, bytes;
      uint32_t number;
      uint8_t direct, adds, offered, revocable;
      weft_key key;
      weft_handle handle;
    } end;
    struct {
      weft_counter_place counter;
      uint8_t has_mapped;
    } ready;
    char reason[WEFT_ROUTE_REASON_BYTES];
  };
} weft_route_message;

struct weft_route {
  weft_peer *peer;
  weft_segment_id local, remote;

  /* Under the peer's lock. */
  weft_route *next;
  int users;             /* the program's holds */
  weft_page_lists gated; /* the first waits for a stream, and the others behind it */
  atomic_bool closing;   /* it takes no more transfers; `status` and `reason` say why, and no longer change */
  weft_status status;
  char reason[WEFT_ROUTE_REASON_BYTES];
  _Atomic uint64_t issued; /* its latest ticket */

  /* The thread's. The program reads the port and the channel once it has seen `open`. */
  weft_segment *segment;
  weft_window_registration registered;
  weft_port port;
  weft_channel channel;
  bool numbered, offered, both_revocable;
  bool sent_end, has_end, installed, sent_close, has_close;
  int64_t deadline, stall; /* for closing; 0 until then */
  uint64_t rounds;         /* the proxy's busy ones, when those were set */
  atomic_bool open, ended; /* it has been open; it touches its segment no more */
};

/* A kernel of weft_route_stream_wait, which needs the comm until its event has passed. */
typedef struct weft_waiter {
  struct weft_waiter *next;
  weft_event *event;
} weft_waiter;

struct weft_peer {
  weft_comm *comm;
  int rank;                 /* the other's */
  weft_transport transport; /* that was asked for */
  weft_transport network;
  weft_conn *direct, *staged;
  weft_conn *mapped;       /* for routes between mapped memories: through shared memory, or else the staged one */
  weft_mapping *completed; /* by port: the latest ticket that is complete */
  int next_number;

  pthread_t thread;
  sem_t bell;
  bool running;
  atomic_bool leaving, giving_up; /* the second also ends a wait for the peer's memory */
  pthread_mutex_t lock;           /* for the rest; taken before the proxy's */
  weft_route *routes;             /* only the thread removes any, and others add at the front */
  bool failed;                    /* the thread takes no more routes or lists */
  weft_waiter *waiters;
  uint64_t tickets; /* counts those of all routes, so that a port's word never goes back when it serves another */
};

static inline weft_mesh *weft_peer_mesh(const weft_peer *peer) { return peer->comm->bootstrap->mesh; }

/* Both ends answer alike. */
static inline bool weft_peer_may_map(const weft_peer *peer) {
  bool wanted = peer->transport == WEFT_TRANSPORT_AUTO || !weft_is_network(peer->transport);
  return wanted && weft_is_neighbour(peer->comm, peer->rank) && peer->comm->topology.link != WEFT_LINK_HOST;
}

static inline weft_address_text weft_peer_address(const weft_peer *peer) {
  weft_rendezvous_address theirs = weft_mesh_rendezvous(weft_peer_mesh(peer), peer->rank);
  return weft_address_format(&theirs.address);
}

static inline void weft_peer_log_stall(const weft_peer *peer, const char *awaited) {
  weft_log(WEFT_LOG_ALWAYS, "this process has waited %g s for the peer at %s %s",
           (double)peer->comm->bootstrap->job.stall_ms / 1000, weft_peer_address(peer).text, awaited);
}

/* route_open.c */

/* Under the lock. Finds the route between these segments that has not ended, or adds it. */
weft_status weft_route_find(weft_peer *peer, weft_segment_id local, weft_segment_id remote, weft_route **route);

/* On the thread. An error from any of the last three is the route's alone. */
void weft_route_say(const weft_route *route, weft_route_message *message);
weft_status weft_route_tell_end(weft_route *route);
weft_status weft_route_hear_end(weft_route *route, const weft_route_message *theirs);
weft_status weft_route_hear_ready(weft_route *route, const weft_route_message *theirs);

/* route_close.c, on the thread. */

/* With the last error as the reason, unless it has begun already. */
void weft_route_begin_closing(weft_route *route, weft_status status);

/* An error fails the peer. */
weft_status weft_route_go_on_closing(weft_route *route);

/* Once neither end has anything under way, or nothing more can move. */
void weft_route_end(weft_route *route);

void weft_route_free(weft_route *route);

/* peer_thread.c */

void *weft_peer_serve(void *peer);

/* peer.c */

/* The options of the comm for rank `rank` of a pair, and the transport. */
weft_status weft_peer_options_read(const weft_peer_options *given, int rank, weft_options *options,
                                   weft_transport *transport);

/* Collective over a comm of two, which it takes, also on failure. */
weft_status weft_peer_start(weft_comm *comm, const weft_library_page_kernels *kernels, weft_transport transport,
                            weft_peer **peer);
