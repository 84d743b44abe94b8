/* Driving a conn: posting what is queued, retiring what is complete, and what it means if the connection ends. */
#include "runtime/proxy/state.h"

static void retire_next(weft_conn *conn) {
  uint64_t at = conn->retired++ % WEFT_QUEUE_DEPTH;
  const weft_operation *operation = &conn->connection.queue[at];
  weft_port *owner = conn->owners[at];
  if (!owner) return;
  owner->operations--;
  owner->reads -= operation->verb == WEFT_VERB_READ;
  owner->bytes -= operation->bytes;
}

static bool has_left(const weft_conn *conn) {
  return weft_mesh_departed(conn->ports->comm->bootstrap->mesh, conn->connection.peer);
}

/* A peer says goodbye, and is answered, before it closes anything. */
static weft_status judge(weft_conn *conn, weft_status status) {
  if (status == WEFT_OK || (conn->gone = has_left(conn))) return WEFT_OK;
  const weft_connection *connection = &conn->connection;
  conn->ports->lost = conn;
  return WEFT_ERROR(status, "rank %d lost its %s connection to rank %d: %s", connection->endpoint->rank,
                    connection->endpoint->calls->name, connection->peer, weft_last_error());
}

/* As on a memory channel, it is no error to write to a peer that has left. It has delivered all that it sent. */
static weft_status abandon(weft_conn *conn) {
  for (; conn->retired != conn->connection.queued; retire_next(conn)) {
    const weft_operation *operation = &conn->connection.queue[conn->retired % WEFT_QUEUE_DEPTH];
    if (operation->verb == WEFT_VERB_READ && operation->target != WEFT_TARGET_MAILBOX)
      return weft_conn_unanswered(conn);
  }
  return weft_bounce_abandon(conn);
}

weft_status weft_conn_post(weft_conn *conn) {
  weft_connection *connection = &conn->connection;
  if (conn->gone || conn->posted == connection->queued) return WEFT_OK;
  conn->posted = connection->queued;
  return judge(conn, connection->endpoint->calls->post(connection));
}

weft_status weft_conn_progress(weft_conn *conn, bool *busy) {
  weft_connection *connection = &conn->connection;
  if (conn->gone) return abandon(conn);
  bool left = has_left(conn), active = false;
  weft_status status = connection->endpoint->calls->progress(connection, &active);
  for (; conn->retired != connection->completed; active = true) retire_next(conn);
  if (status == WEFT_OK) status = weft_bounce_progress(conn, &active);
  /* The goodbye takes another way than the data, so what had come before it is still collected. */
  conn->gone = left && !active;
  *busy |= active;
  return judge(conn, status);
}
