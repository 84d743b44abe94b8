/* A peer's thread. It makes the GPU runtime calls of set-up, which the proxy must not, and waits for no other peer. */
#include <string.h>

#include "runtime/memory/fd_passing.h"
#include "runtime/peer/state.h"

static weft_status hear_close(const weft_route_message *theirs) {
  bool known = theirs->status > WEFT_OK && theirs->status <= WEFT_ABORTED;
  return WEFT_ERROR(known ? (weft_status)theirs->status : WEFT_PEER_LOST, "the peer has closed the route: %.*s",
                    (int)sizeof theirs->reason, theirs->reason);
}

static weft_status hear(weft_peer *peer, const weft_frame *frame) {
  const weft_route_message *theirs = (const weft_route_message *)frame->data;
  WEFT_REQUIRE(frame->header.bytes == sizeof *theirs && theirs->step <= WEFT_ROUTE_CLOSE,
               "rank %d sent a message of an unknown kind; run the same weft on both sides", peer->rank);
  weft_route *route;
  pthread_mutex_lock(&peer->lock);
  weft_status status = weft_route_find(peer, theirs->receiver, theirs->sender, &route);
  pthread_mutex_unlock(&peer->lock);
  WEFT_TRY(status);
  bool in_order = theirs->step == WEFT_ROUTE_END     ? !route->has_end
                  : theirs->step == WEFT_ROUTE_READY ? route->has_end
                                                     : route->has_end || route->sent_end;
  WEFT_REQUIRE(in_order && !route->has_close, "rank %d sent a message out of order; run the same weft on both sides",
               peer->rank);
  route->has_end |= theirs->step == WEFT_ROUTE_END;
  route->has_close = theirs->step == WEFT_ROUTE_CLOSE;
  /* At once, since the next message may open a new route between the same segments. */
  if (route->has_close && route->sent_close) weft_route_end(route);
  if (route->closing) return WEFT_OK;
  if (theirs->step == WEFT_ROUTE_END) status = weft_route_hear_end(route, theirs);
  else status = route->has_close ? hear_close(theirs) : weft_route_hear_ready(route, theirs);
  if (status != WEFT_OK) weft_route_begin_closing(route, status);
  return WEFT_OK;
}

static weft_status hear_all(weft_peer *peer, bool *busy) {
  weft_mesh *mesh = weft_peer_mesh(peer);
  for (;; *busy = true) {
    if (weft_mesh_departed(mesh, peer->rank))
      return weft_mesh_leave(mesh, WEFT_ERROR(WEFT_PEER_LOST, "rank %d has left", peer->rank));
    WEFT_SCOPED weft_frame *frame = NULL;
    if (weft_mesh_receive(mesh, peer->rank, WEFT_TAG_ROUTE, &(weft_mesh_wait){0, WEFT_NEVER}, &frame) != WEFT_OK)
      return weft_comm_status(peer->comm);
    WEFT_TRY(hear(peer, frame));
  }
}

/* Lists wait here and not on the port, where they would hold up the very kernels that they wait for. */
static weft_status pass_gates(weft_route *route, bool *busy) {
  weft_peer *peer = route->peer;
  weft_status status = WEFT_OK;
  pthread_mutex_lock(&peer->lock);
  for (weft_page_list *list; status == WEFT_OK && (list = route->gated.first); *busy = true) {
    if (list->gate && !weft_event_has_passed(list->gate)) break;
    weft_event_destroy(list->gate);
    weft_ports_lock(peer->comm->ports);
    status = weft_port_enqueue_list(&route->port, weft_page_lists_take(&route->gated));
    weft_ports_unlock(peer->comm->ports);
  }
  pthread_mutex_unlock(&peer->lock);
  return status;
}

static weft_status advance(weft_route *route, bool *busy) {
  weft_status status = WEFT_OK;
  if (route->peer->leaving) status = WEFT_ERROR(WEFT_PEER_LOST, "it is leaving");
  else if (route->segment && route->segment->closing) status = WEFT_ERROR(WEFT_INVALID, "a segment has been destroyed");
  else if (!route->sent_end && !route->closing) status = weft_route_tell_end(route), *busy = true;
  if (status != WEFT_OK) weft_route_begin_closing(route, status);
  WEFT_TRY(pass_gates(route, busy));
  return route->closing ? weft_route_go_on_closing(route) : WEFT_OK;
}

static weft_route *first_route(weft_peer *peer) {
  pthread_mutex_lock(&peer->lock);
  weft_route *route = peer->routes;
  pthread_mutex_unlock(&peer->lock);
  return route;
}

/* Frees what nothing needs any more, and returns whether any route has yet to end. */
static bool tidy_up(weft_peer *peer) {
  weft_route *unused = NULL;
  bool any = false;
  pthread_mutex_lock(&peer->lock);
  for (weft_route **link = &peer->routes, *route; (route = *link);) {
    any |= !route->ended;
    if (!route->ended || route->users) link = &route->next;
    else *link = route->next, route->next = unused, unused = route;
  }
  for (weft_waiter **link = &peer->waiters, *waiter; (waiter = *link);) {
    if (!weft_event_has_passed(waiter->event)) link = &waiter->next;
    else *link = waiter->next, weft_event_destroy(waiter->event), free(waiter);
  }
  pthread_mutex_unlock(&peer->lock);
  for (weft_route *route; (route = unused); weft_route_free(route)) unused = route->next;
  return any;
}

static weft_status serve(weft_peer *peer) {
  WEFT_ON_DEVICE(peer->comm->device);
  for (weft_idle idle = {0};;) {
    bool busy = false, leaving = peer->leaving;
    WEFT_TRY(hear_all(peer, &busy));
    for (weft_route *route = first_route(peer); route; route = route->next)
      if (!route->ended) WEFT_TRY(advance(route, &busy));
    if (!tidy_up(peer) && leaving) return WEFT_OK;
    if (busy) idle.since_ns = 0;
    else weft_idle_rest(&idle, &peer->bell);
  }
}

/* A NIC or the copier may still be writing to a segment, so no route ends before those have stopped. */
static void end_routes(weft_peer *peer, weft_status status) {
  weft_ports *ports = peer->comm->ports;
  pthread_mutex_lock(&peer->lock);
  peer->failed = true;
  pthread_mutex_unlock(&peer->lock);
  weft_ports_lock(ports);
  ports->failed = true;
  weft_ports_unlock(ports);
  /* Sockets stay open, or their end could reach the peer before the reason does. */
  if (peer->network != WEFT_TRANSPORT_TCP) weft_ports_sever(ports);
  weft_copier_finish(ports->copier);
  weft_device_scope scope;
  bool entered = weft_device_enter(peer->comm->device, &scope) == WEFT_OK; /* or else the process is ending */
  for (weft_route *route = first_route(peer); route; route = route->next) {
    weft_route_begin_closing(route, status);
    if (!route->ended) weft_route_end(route);
  }
  if (entered) weft_device_leave(&scope);
}

void *weft_peer_serve(void *argument) {
  weft_peer *peer = argument;
  weft_fd_fetch_until(&peer->giving_up);
  weft_status status = serve(peer);
  if (status != WEFT_OK) end_routes(peer, weft_library_fail(peer->comm, status));
  return NULL;
}
