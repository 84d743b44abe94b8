/* What lies between a comm's FIFO and its transports:
 *
 *   request -> work item, queued on its port -> pieces -> the port's conn -> transport
 *                                                   \-> its bounce buffer -/
 *
 * The proxy's lock guards all of it that changes once a port is in use. */
#pragma once

#include <weft/port.h>

#include "runtime/diagnostics/timeline.h"
#include "runtime/proxy/bounce.h"
#include "runtime/proxy/fifo.h"
#include "runtime/proxy/pages.h"
#include "runtime/proxy/registry.h"
#include "runtime/transport/copier.h"
#include "runtime/transport/poller.h"

/* With this many work items queued, the FIFO is left to fill. */
enum { WEFT_MOST_WORK_ITEMS = 1 << 16 };

/* A kind of request that only the host makes: an empty message, whose answer shows that the peer's host has dealt with
 * all before it. Its NIC's word is not enough, since that takes signals which the host has yet to count. */
enum { WEFT_REQUEST_DRAIN = 32 };

/* A transport, as one comm has opened it. */
typedef struct weft_open_transport {
  weft_endpoint endpoint;
  bool open;
  weft_status refusal; /* with its reason, if it could not be opened */
  char reason[WEFT_MESSAGE_BYTES];
  weft_registration host_counters, counters; /* the second only once a window in device memory has needed it */
  bool has_host_counters, has_counters, counters_tried;
} weft_open_transport;

/* This rank's part of a window, as one transport reaches it. It outlasts the window, since peers may still send. */
typedef struct weft_window_registration {
  struct weft_window_registration *next;
  int slot;
  weft_open_transport *opened;
  weft_mapping *mapping;
  weft_registration registration;
  bool direct; /* or else the transport has not registered it */
} weft_window_registration;

/* A conn is a transport's connection, with what its ports have under way on it. */
typedef struct weft_conn {
  weft_connection connection; /* first, so that a transport's pointer is the conn's too */
  struct weft_conn *next;
  weft_ports *ports;
  weft_bounce_buffer bounce;
  bool staged; /* one end or both cannot reach their windows, so that everything is bounced */
  bool live;
  bool gone;       /* the peer has said goodbye */
  uint64_t served; /* ports, ever */
  weft_port *owners[WEFT_QUEUE_DEPTH];
  uint64_t posted, retired; /* operations */
} weft_conn;

typedef struct weft_work_item {
  struct weft_work_item *next;
  weft_request request;     /* what is left of it */
  uint64_t *flushed, count; /* a flush stores the second in the first */
  weft_page_list *list;     /* whose pages come before the request */
  weft_slice asked;         /* only with a timeline */
} weft_work_item;

/* A port channel's counts in host memory. */
typedef struct weft_host_counters {
  uint64_t arrived, flushed;
} weft_host_counters;

struct weft_port {
  weft_conn *conn;
  const weft_window_registration *window;
  uint32_t number, their_number;
  weft_remote remote, remote_counter;
  uint64_t remote_bytes, remote_address, remote_counter_offset;
  weft_mapping *remote_mapping; /* for the copy engine, or for a route */
  bool mapped;                  /* each end copies what it is to receive from its mapping of the other's memory */
  bool adds;                    /* by the transport, and not by the bounce buffer */
  weft_dual_address arrived;
  uint64_t sent, heard; /* signals; the second only where this host counts them */

  weft_work_item *first, *last;
  weft_port *next_waiting;
  uint64_t operations, bytes; /* that are not complete */
  uint64_t messages;          /* the same for the bounce buffer */
  uint64_t reads;             /* among both */
  uint64_t drains;            /* among the messages; these change nothing at the peer */
  weft_page_lists lists;      /* that are not complete */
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
  weft_mapping *host_counters;
  _Atomic(weft_copier *) copier;            /* from the first port that needs it on */
  const weft_library_page_kernels *kernels; /* for that, on a comm that has routes */
  weft_open_transport transports[WEFT_TRANSPORTS];
  weft_window_registration *windows;
  weft_conn *conns;

  weft_port *by_number[WEFT_MAX_CHANNELS];
  weft_port *first_waiting, *last_waiting; /* those that have work items */
  weft_work_item *spare_items;
  uint64_t work_items, draining;
  uint64_t busy_rounds;
  const weft_conn *lost; /* whose connection has failed */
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
  weft_dual_address address =
      weft_dual_address_at(region->base, weft_gpu_host_view(region), (char *)base - region->base);
  return (weft_memory){address.base, address.host, bytes, region, false};
}

/* proxy.c */

weft_status weft_proxy_attach(weft_ports *ports);
void weft_proxy_detach(weft_ports *ports);

/* For any thread but the proxy's. Unlocking wakes it. */
void weft_ports_lock(const weft_ports *ports);
void weft_ports_unlock(const weft_ports *ports);

/* Without the lock. Waits until the peers have all that was sent on one window, or on every one for a `slot` of -1.
 * Gives up, and returns false, when the comm fails or nothing has moved for `patience_ms`, unless that is 0. */
bool weft_ports_drain(weft_ports *ports, int slot, int64_t patience_ms);

/* How long a rank that is leaving waits for a peer that takes nothing. */
enum { WEFT_LINGER_MS = 5000 };

/* requests.c, under the lock. An error from any but the first is to fail the comm. */

weft_status weft_port_check(const weft_port *port, const weft_request *request, const char *who);
weft_status weft_port_enqueue(weft_port *port, weft_request request, uint64_t *flushed, uint64_t count);

/* Takes the list, also on failure. */
weft_status weft_port_enqueue_list(weft_port *port, weft_page_list *list);

/* Turns up to `most` of the FIFO's requests into work items. */
weft_status weft_ports_take_requests(weft_ports *ports, uint64_t most, bool *busy);

/* Does what can be done now, and returns whether that was anything. */
bool weft_ports_serve(weft_ports *ports);

/* conn.c, under the lock. */

/* The port with this number, if it is one of the conn's. */
weft_port *weft_conn_port(const weft_conn *conn, uint32_t number);

bool weft_conn_has_room(const weft_conn *conn, int operations);

/* `owner` is NULL for the bounce buffer. */
void weft_conn_queue(weft_conn *conn, weft_port *owner, weft_operation operation);

/* The callbacks of weft_endpoint. */
bool weft_conn_signalled(weft_connection *connection, uint32_t target);
const weft_memory *weft_conn_locate(weft_connection *connection, uint32_t target);

/* The error for a get that the conn's peer has left without answering. */
weft_status weft_conn_unanswered(const weft_conn *conn);

/* progress.c, under the lock. */

weft_status weft_conn_post(weft_conn *conn);
weft_status weft_conn_progress(weft_conn *conn, bool *busy);

/* connect.c, without the lock. */

/* Makes a conn of its own to the peer, which makes the same call. */
weft_status weft_conn_connect(weft_ports *ports, weft_transport transport, int peer, bool staged, weft_conn **conn);

/* Likewise a staged conn through shared host memory. `*shared` is left as it is if the peer is on another host. */
weft_status weft_conn_connect_on_host(weft_ports *ports, int peer, weft_conn **shared);

/* Where the peer is to count its signals. */
typedef struct weft_counter_place {
  weft_key key;
  uint64_t offset;
} weft_counter_place;

/* Gives a port that has its conn and its window its counts, and makes `channel` lead to it. */
weft_status weft_port_locate_counters(weft_port *port, weft_channel *channel, weft_counter_place *place);

/* registry.c, without the lock. */

weft_status weft_ports_need_copier(weft_ports *ports);

/* Registers the memory that `registered` describes, if its transport reaches that. */
weft_status weft_ports_admit(weft_ports *ports, weft_window_registration *registered, bool in_host_memory);

/* Frees the work items and lists that a port has left. */
void weft_port_drop_work(weft_port *port);

weft_status weft_ports_register(weft_window *window, weft_transport transport, weft_window_registration **registered);

/* Whether signals for that window can be counted in device memory, which kernels poll faster. */
weft_status weft_ports_count_on_device(weft_ports *ports, const weft_window_registration *registered, bool *can);
