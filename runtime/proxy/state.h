/* What lies between a comm's FIFO and its transports:
 *
 *   request -> order, queued on its port -> pieces -> the port's route -> transport
 *                                               \-> the route's relay -/
 *
 * The proxy's lock guards all of it that changes once a port is in use. */
#pragma once

#include <weft/port.h>

#include "runtime/diagnostics/timeline.h"
#include "runtime/proxy/fifo.h"
#include "runtime/proxy/registry.h"
#include "runtime/proxy/relay.h"
#include "runtime/transport/copier.h"
#include "runtime/transport/poller.h"

/* With this many orders queued, the FIFO is left to fill. */
enum { WEFT_MOST_ORDERS = 1 << 16 };

/* A kind of request that only the host makes: an empty message, whose answer shows that the peer's host has dealt with
 * all before it. Its adapter's word is not enough, since that takes signals which the host has yet to count. */
enum { WEFT_REQUEST_SETTLE = 32 };

/* A transport, as one comm has opened it. */
typedef struct weft_carrier {
  weft_endpoint endpoint;
  bool open;
  weft_status refusal; /* with its reason, if it could not be opened */
  char reason[WEFT_MESSAGE_BYTES];
  weft_registration tallies, counters; /* the second only once a window in device memory has needed it */
  bool has_tallies, has_counters, counters_tried;
} weft_carrier;

/* This rank's part of a window, as one transport reaches it. It outlasts the window, since peers may still send. */
typedef struct weft_exposure {
  struct weft_exposure *next;
  int slot;
  weft_carrier *carrier;
  weft_mapping *mapping;
  weft_registration registration;
  bool direct; /* or else the transport has not registered it */
} weft_exposure;

/* A connection, and what its ports have under way on it. */
typedef struct weft_route {
  weft_connection connection; /* first, so that a transport's pointer is the route's too */
  struct weft_route *next;
  weft_ports *ports;
  weft_relay relay;
  bool staged; /* one end or both cannot reach their windows, so that everything is relayed */
  bool live;
  bool gone;       /* the peer has said goodbye */
  uint64_t served; /* ports, ever */
  weft_port *owners[WEFT_QUEUE_DEPTH];
  uint64_t posted, retired; /* operations */
} weft_route;

typedef struct weft_order {
  struct weft_order *next;
  weft_request request;     /* what is left of it */
  uint64_t *flushed, count; /* a flush stores the second in the first */
  weft_slice asked;         /* only with a timeline */
} weft_order;

/* A port channel's counts in host memory. */
typedef struct weft_tally {
  uint64_t arrived, flushed;
} weft_tally;

struct weft_port {
  weft_route *route;
  const weft_exposure *window;
  uint32_t number, their_number;
  weft_remote remote, remote_counter;
  uint64_t remote_bytes, remote_address, remote_counter_offset;
  weft_mapping *remote_mapping; /* for the copy engine */
  bool adds;                    /* by the transport, and not by the relay */
  weft_spot arrived;
  uint64_t sent, heard; /* signals; the second only where this host counts them */

  weft_order *first, *last;
  weft_port *next_waiting;
  uint64_t operations, bytes; /* that are not complete */
  uint64_t messages;          /* the same for the relay */
  uint64_t reads;             /* among both */
  bool used, closed;

  uint64_t host_awaited, host_flushes, host_flushed;
};

typedef struct weft_device_proxy weft_device_proxy;

struct weft_ports {
  weft_comm *comm;
  weft_device_proxy *proxy;
  weft_ports *next; /* on the same proxy */
  weft_idle idle;   /* as settings make it */
  weft_fifo_end fifo;
  weft_mapping *tallies;
  _Atomic(weft_copier *) copier; /* from the first port that needs it on */
  weft_carrier carriers[WEFT_TRANSPORTS];
  weft_exposure *exposures;
  weft_route *routes;

  weft_port *by_number[WEFT_MAX_CHANNELS];
  weft_port *first_waiting, *last_waiting; /* those that have orders */
  weft_order *spare_orders;
  uint64_t orders, settling;
  uint64_t busy_rounds;
  const weft_route *lost; /* whose connection has failed */
  bool failed, exiting;
};

/* The port with this number, if it is on the window in `slot`, or for -1 on any. */
static inline weft_port *weft_port_on(const weft_ports *ports, int number, int slot) {
  weft_port *port = ports->by_number[number];
  return port && (slot < 0 || port->window->slot == slot) ? port : NULL;
}

/* `bytes` from `base`, which lies in `mapping`. */
static inline weft_memory weft_memory_in(const weft_mapping *mapping, void *base, size_t bytes) {
  const weft_region *region = &mapping->region;
  weft_spot spot = weft_spot_at(region->base, weft_gpu_host_view(region), (char *)base - region->base);
  return (weft_memory){spot.base, spot.host, bytes, region, false};
}

/* proxy.c */

weft_status weft_proxy_attach(weft_ports *ports);
void weft_proxy_detach(weft_ports *ports);

/* For any thread but the proxy's. Unlocking wakes it. */
void weft_ports_lock(const weft_ports *ports);
void weft_ports_unlock(const weft_ports *ports);

/* Without the lock. Waits until the peers have all that was sent on one window, or on every one for a `slot` of -1.
 * Gives up, and returns false, when the comm fails or nothing has moved for `patience_ms`, unless that is 0. */
bool weft_ports_settle(weft_ports *ports, int slot, int64_t patience_ms);

/* How long a rank that is leaving waits for a peer that takes nothing. */
enum { WEFT_FAREWELL_MS = 5000 };

/* requests.c, under the lock. An error from any but the first is to fail the comm. */

weft_status weft_port_check(const weft_port *port, const weft_request *request, const char *who);
weft_status weft_port_order(weft_port *port, weft_request request, uint64_t *flushed, uint64_t count);

/* Turns up to `most` of the FIFO's requests into orders. */
weft_status weft_ports_take_requests(weft_ports *ports, uint64_t most, bool *busy);

/* Does what can be done now, and returns whether that was anything. */
bool weft_ports_serve(weft_ports *ports);

/* route.c, under the lock. */

/* The port with this number, if it is one of the route's. */
weft_port *weft_route_port(const weft_route *route, uint32_t number);

bool weft_route_has_room(const weft_route *route, int operations);

/* `owner` is NULL for the relay. */
void weft_route_queue(weft_route *route, weft_port *owner, weft_operation operation);

/* The callbacks of weft_endpoint. */
bool weft_route_signalled(weft_connection *connection, uint32_t target);
const weft_memory *weft_route_locate(weft_connection *connection, uint32_t target);

/* The error for a get that the route's peer has left without answering. */
weft_status weft_route_unanswered(const weft_route *route);

/* progress.c, under the lock. */

weft_status weft_route_post(weft_route *route);
weft_status weft_route_progress(weft_route *route, bool *busy);

/* registry.c, without the lock. */

weft_status weft_ports_expose(weft_window *window, weft_transport transport, weft_exposure **exposure);

/* Whether signals for that window can be counted in device memory, which kernels poll faster. */
weft_status weft_ports_count_on_device(weft_ports *ports, const weft_exposure *exposure, bool *can);
