/* Driving a route: posting what is queued, retiring what is complete, and what it means if the connection ends. */
#include "runtime/proxy/state.h"

static void retire_next(weft_route *route) {
  uint64_t at = route->retired++ % WEFT_QUEUE_DEPTH;
  const weft_operation *operation = &route->connection.queue[at];
  weft_port *owner = route->owners[at];
  if (!owner) return;
  owner->operations--;
  owner->reads -= operation->verb == WEFT_VERB_READ;
  owner->bytes -= operation->bytes;
}

static bool has_left(const weft_route *route) {
  return weft_mesh_departed(route->ports->comm->bootstrap->mesh, route->connection.peer);
}

/* A peer says goodbye, and is answered, before it closes anything. */
static weft_status judge(weft_route *route, weft_status status) {
  if (status == WEFT_OK || (route->gone = has_left(route))) return WEFT_OK;
  const weft_connection *connection = &route->connection;
  route->ports->lost = route;
  return WEFT_ERROR(status, "rank %d lost its %s connection to rank %d: %s", connection->endpoint->rank,
                    connection->endpoint->calls->name, connection->peer, weft_last_error());
}

/* As on a memory channel, it is no error to write to a peer that has left. It has delivered all that it sent. */
static weft_status abandon(weft_route *route) {
  for (; route->retired != route->connection.queued; retire_next(route)) {
    const weft_operation *operation = &route->connection.queue[route->retired % WEFT_QUEUE_DEPTH];
    if (operation->verb == WEFT_VERB_READ && operation->target != WEFT_TARGET_MAILBOX)
      return weft_route_unanswered(route);
  }
  return weft_relay_abandon(route);
}

weft_status weft_route_post(weft_route *route) {
  weft_connection *connection = &route->connection;
  if (route->gone || route->posted == connection->queued) return WEFT_OK;
  route->posted = connection->queued;
  return judge(route, connection->endpoint->calls->post(connection));
}

weft_status weft_route_progress(weft_route *route, bool *busy) {
  weft_connection *connection = &route->connection;
  if (route->gone) return abandon(route);
  bool left = has_left(route), active = false;
  weft_status status = connection->endpoint->calls->progress(connection, &active);
  for (; route->retired != connection->completed; active = true) retire_next(route);
  if (status == WEFT_OK) status = weft_relay_progress(route, &active);
  /* The goodbye takes another way than the data, so what had come before it is still collected. */
  route->gone = left && !active;
  *busy |= active;
  return judge(route, status);
}
