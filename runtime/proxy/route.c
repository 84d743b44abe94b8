/* A route's queue of operations, and what its transport may ask of it. */
#include "runtime/proxy/state.h"

weft_port *weft_route_port(const weft_route *route, uint32_t number) {
  weft_port *port = number < WEFT_MAX_CHANNELS ? route->ports->by_number[number] : NULL;
  return port && port->route == route ? port : NULL;
}

const weft_memory *weft_route_locate(weft_connection *connection, uint32_t target) {
  const weft_route *route = (weft_route *)connection;
  if (target == WEFT_TARGET_MAILBOX) return &route->relay.own.memory;
  const weft_port *port = weft_route_port(route, target);
  return port && port->window->direct ? &port->window->registration.memory : NULL;
}

bool weft_route_signalled(weft_connection *connection, uint32_t target) {
  const weft_route *route = (weft_route *)connection;
  weft_relay_mailbox *mailbox = (weft_relay_mailbox *)route->relay.own.memory.host;
  if (target == WEFT_TARGET_FILLED) return mailbox->filled++, true;
  if (target == WEFT_TARGET_FREED) return mailbox->freed++, true;
  weft_port *port = weft_route_port(route, target);
  if (!port || route->staged || !port->arrived.host) return false;
  /* Only a store, since the count may lie across the bus. */
  __atomic_store_n((uint64_t *)port->arrived.host, ++port->heard, __ATOMIC_RELEASE);
  return true;
}

bool weft_route_has_room(const weft_route *route, int operations) {
  return route->connection.queued - route->retired + operations <= WEFT_QUEUE_DEPTH;
}

void weft_route_queue(weft_route *route, weft_port *owner, weft_operation operation) {
  uint64_t at = route->connection.queued++ % WEFT_QUEUE_DEPTH;
  route->connection.queue[at] = operation;
  route->owners[at] = owner;
  if (!owner) return;
  owner->operations++;
  owner->reads += operation.verb == WEFT_VERB_READ;
  owner->bytes += operation.bytes;
}

weft_status weft_route_unanswered(const weft_route *route) {
  return WEFT_ERROR(WEFT_PEER_LOST,
                    "rank %d has left the job, but rank %d still has a get from it; let a rank stay until its "
                    "peers have signalled that they are through with its memory",
                    route->connection.peer, route->connection.endpoint->rank);
}
