/* A conn's queue of operations, and what its transport may ask of it. */
#include "runtime/proxy/state.h"

weft_port *weft_conn_port(const weft_conn *conn, uint32_t number) {
  weft_port *port = number < WEFT_MAX_CHANNELS ? conn->ports->by_number[number] : NULL;
  return port && port->conn == conn ? port : NULL;
}

const weft_memory *weft_conn_locate(weft_connection *connection, uint32_t target) {
  const weft_conn *conn = (weft_conn *)connection;
  if (target == WEFT_TARGET_MAILBOX) return &conn->bounce.own.memory;
  const weft_port *port = weft_conn_port(conn, target);
  return port && port->window->direct ? &port->window->registration.memory : NULL;
}

bool weft_conn_signalled(weft_connection *connection, uint32_t target) {
  const weft_conn *conn = (weft_conn *)connection;
  weft_bounce_mailbox *mailbox = (weft_bounce_mailbox *)conn->bounce.own.memory.host;
  if (target == WEFT_TARGET_FILLED) return mailbox->filled++, true;
  if (target == WEFT_TARGET_FREED) return mailbox->freed++, true;
  weft_port *port = weft_conn_port(conn, target);
  if (!port || conn->staged || !port->arrived.host) return false;
  /* Only a store, since the count may lie across the bus. */
  __atomic_store_n((uint64_t *)port->arrived.host, ++port->heard, __ATOMIC_RELEASE);
  return true;
}

bool weft_conn_has_room(const weft_conn *conn, int operations) {
  return conn->connection.queued - conn->retired + operations <= WEFT_QUEUE_DEPTH;
}

void weft_conn_queue(weft_conn *conn, weft_port *owner, weft_operation operation) {
  uint64_t at = conn->connection.queued++ % WEFT_QUEUE_DEPTH;
  conn->connection.queue[at] = operation;
  conn->owners[at] = owner;
  if (!owner) return;
  owner->operations++;
  owner->reads += operation.verb == WEFT_VERB_READ;
  owner->bytes += operation.bytes;
}

weft_status weft_conn_unanswered(const weft_conn *conn) {
  return WEFT_ERROR(WEFT_PEER_LOST,
                    "rank %d has left the job, but rank %d still has a get from it; let a rank stay until its "
                    "peers have signalled that they are through with its memory",
                    conn->connection.peer, conn->connection.endpoint->rank);
}
