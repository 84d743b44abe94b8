/* Closing a route. Its segment is let go only when nothing can touch it any more, at either end. */
#include <string.h>

#include "runtime/comm/unmap.h"
#include "runtime/peer/state.h"

void weft_route_begin_closing(weft_route *route, weft_status status) {
  pthread_mutex_lock(&route->peer->lock);
  if (!route->closing) {
    snprintf(route->reason, sizeof route->reason, "%s", weft_last_error());
    weft_text_mend(route->reason);
    route->status = status;
    route->closing = true;
  }
  pthread_mutex_unlock(&route->peer->lock);
}

/* Kernels' requests that are still in the FIFO came first. */
static weft_status drain_port(weft_port *port, bool *drained) {
  weft_ports *ports = port->conn->ports;
  if (!port->closed) WEFT_TRY(weft_ports_take_requests(ports, ports->fifo.capacity, &(bool){false}));
  port->closed = true;
  if (port->used) WEFT_TRY(weft_port_enqueue(port, (weft_request){.kind = WEFT_REQUEST_DRAIN}, NULL, 0));
  port->used = false;
  *drained = !port->first && !port->operations && !port->messages && !port->conn->gone;
  return WEFT_OK;
}

static bool awaits_a_stream(weft_route *route) {
  pthread_mutex_lock(&route->peer->lock);
  bool awaits = route->gated.first;
  pthread_mutex_unlock(&route->peer->lock);
  return awaits;
}

static weft_status tell_close(weft_route *route) {
  weft_peer *peer = route->peer;
  bool drained = !awaits_a_stream(route);
  if (drained && route->installed) {
    weft_ports_lock(peer->comm->ports);
    weft_status status = drain_port(&route->port, &drained);
    weft_ports_unlock(peer->comm->ports);
    WEFT_TRY(status);
  }
  if (!drained) return WEFT_OK;
  weft_route_message mine = {WEFT_ROUTE_CLOSE, route->status};
  memcpy(mine.reason, route->reason, sizeof mine.reason);
  route->sent_close = true;
  weft_route_say(route, &mine);
  return WEFT_OK;
}

/* A peer that is being destroyed waits only while something moves, as a comm does. But this process's own
 * stream may have long work ahead of a transfer, in which nothing moves. */
static weft_status keep_deadline(weft_route *route) {
  const weft_peer *peer = route->peer;
  const weft_job *job = &peer->comm->bootstrap->job;
  int64_t patience_ms = peer->leaving && !awaits_a_stream(route) ? WEFT_LINGER_MS : job->timeout_ms;
  weft_ports_lock(peer->comm->ports);
  uint64_t rounds = peer->comm->ports->busy_rounds;
  weft_ports_unlock(peer->comm->ports);
  if (!route->stall) route->stall = weft_deadline(job->stall_ms);
  bool moves = peer->leaving && (rounds != route->rounds || route->deadline > weft_deadline(patience_ms));
  if (!route->deadline || moves) route->deadline = weft_deadline(patience_ms);
  route->rounds = rounds;
  const char *awaited = route->sent_close ? "to close its end of a route" : "or a stream to finish a transfer";
  if (weft_now_ms() >= route->stall) {
    weft_peer_log_stall(peer, awaited);
    route->stall = WEFT_NEVER;
  }
  if (weft_now_ms() < route->deadline) return WEFT_OK;
  return WEFT_ERROR(WEFT_TIMEOUT,
                    "rank %d waited %ld ms for rank %d %s; look at that process, or raise WEFT_TIMEOUT_MS",
                    peer->comm->rank, patience_ms, peer->rank, awaited);
}

weft_status weft_route_go_on_closing(weft_route *route) {
  if (!route->sent_end && !route->has_end) return weft_route_end(route), WEFT_OK; /* the peer knows nothing of it */
  if (!route->sent_close) WEFT_TRY(tell_close(route));
  if (!route->sent_close || !route->has_close) return keep_deadline(route);
  weft_route_end(route);
  return WEFT_OK;
}

static void unmap(weft_route *route) {
  weft_comm_unmap_soon(route->peer->comm, route->port.remote_mapping);
  route->port.remote_mapping = NULL;
}

void weft_route_end(weft_route *route) {
  weft_peer *peer = route->peer;
  weft_ports *ports = peer->comm->ports;
  pthread_mutex_lock(&peer->lock);
  weft_page_lists gated = route->gated;
  route->gated.first = NULL;
  pthread_mutex_unlock(&peer->lock);
  while (gated.first) {
    WEFT_SCOPED weft_page_list *list = weft_page_lists_take(&gated);
    weft_event_destroy(list->gate);
  }
  if (route->installed) {
    weft_ports_lock(ports);
    route->port.closed = true;
    ports->by_number[route->port.number] = NULL;
    weft_port_drop_work(&route->port);
    weft_ports_unlock(ports);
  }
  weft_endpoint *endpoint = &ports->transports[peer->network].endpoint;
  if (route->registered.direct) endpoint->calls->deregister_memory(endpoint, &route->registered.registration);
  if (!route->channel.remote) unmap(route); /* a late kernel on a memory channel must not fault */
  weft_segment_release(route->segment);
  route->ended = true;
}

void weft_route_free(weft_route *route) {
  unmap(route);
  if (route->numbered) route->peer->comm->counter_owners[route->port.number] = 0;
  free(route);
}
