/* The transport within a domain: the copier carries out each operation, on memory that is mapped here. */
#include "runtime/transport/copier.h"

enum { PIECE_BYTES = 16 << 20 };

typedef struct copy_ops {
  weft_copy_op ring[WEFT_QUEUE_DEPTH];
  uint64_t posted;
} copy_ops;

static weft_status open_endpoint(weft_endpoint *endpoint) {
  endpoint->connections = 1;
  endpoint->piece_bytes = PIECE_BYTES;
  return WEFT_OK;
}

static weft_status prepare(weft_connection *connection, weft_connection_info *mine) {
  (void)mine;
  WEFT_ENSURE(connection->state = calloc(1, sizeof(copy_ops)), "make a connection");
  return WEFT_OK;
}

static weft_status join(weft_connection *connection, const weft_connection_info *theirs) {
  return (void)connection, (void)theirs, WEFT_OK;
}

static weft_status register_memory(weft_endpoint *endpoint, weft_registration *registration) {
  return (void)endpoint, (void)registration, WEFT_OK;
}

static void deregister_memory(weft_endpoint *endpoint, weft_registration *registration) {
  (void)endpoint, (void)registration;
}

static weft_copy_op copy_op_for(const weft_operation *op) {
  weft_dual_address remote = weft_dual_address_at(op->remote->base, op->remote->host, op->remote_offset);
  if (op->verb == WEFT_VERB_SIGNAL) return (weft_copy_op){WEFT_COPY_OP_STORE, remote, .value = op->value};
  weft_dual_address local = weft_dual_address_in(&op->local->memory, op->local_offset);
  if (op->verb == WEFT_VERB_WRITE) return (weft_copy_op){WEFT_COPY_OP_COPY, remote, local, op->bytes};
  return (weft_copy_op){WEFT_COPY_OP_COPY, local, remote, op->bytes};
}

/* A proxy's signals and messages need not queue behind the copies of other connections. */
static bool may_skip_the_copier(const copy_ops *c, const weft_operation *op) {
  return (op->verb == WEFT_VERB_SIGNAL || op->local->memory.counters) &&
         weft_copy_op_done(&c->ring[(c->posted - 1) % WEFT_QUEUE_DEPTH]);
}

static weft_status post(weft_connection *connection) {
  for (copy_ops *c = connection->state; c->posted != connection->queued; c->posted++) {
    weft_copy_op *op = &c->ring[c->posted % WEFT_QUEUE_DEPTH];
    const weft_operation *asked = &connection->queue[c->posted % WEFT_QUEUE_DEPTH];
    *op = copy_op_for(asked);
    if (!may_skip_the_copier(c, asked) || !weft_copy_op_try(op)) weft_copier_submit(connection->endpoint->copier, op);
  }
  return WEFT_OK;
}

static weft_status progress(weft_connection *connection, bool *busy) {
  const copy_ops *c = connection->state;
  while (connection->completed != c->posted && weft_copy_op_done(&c->ring[connection->completed % WEFT_QUEUE_DEPTH])) {
    connection->completed++;
    *busy = true;
  }
  return WEFT_OK;
}

static void disconnect(weft_connection *connection) { free(connection->state); }
static void close_endpoint(weft_endpoint *endpoint) { (void)endpoint; }

const weft_transport_calls weft_copy_transport = {.name = "copy engine",
                                                  .open = open_endpoint,
                                                  .prepare = prepare,
                                                  .connect = join,
                                                  .register_memory = register_memory,
                                                  .deregister_memory = deregister_memory,
                                                  .post = post,
                                                  .progress = progress,
                                                  .disconnect = disconnect,
                                                  .close = close_endpoint};
