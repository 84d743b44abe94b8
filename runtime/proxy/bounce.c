#include <string.h>
#include <sys/param.h>

#include "runtime/proxy/state.h"

/* Large slots for a conn that bounces all its data, and small ones for one that bounces only packets and adds. */
enum { STAGED_BYTES = WEFT_MOST_PACKED_BYTES, SMALL_BYTES = 8 << 10 };

static size_t inbox_offset(const weft_bounce_buffer *bounce, uint64_t message) {
  return sizeof(weft_bounce_mailbox) + message % WEFT_BOUNCE_SLOTS * (sizeof(weft_bounce_message) + bounce->data_bytes);
}

static size_t slots_bytes(const weft_bounce_buffer *bounce) {
  return WEFT_BOUNCE_SLOTS * (sizeof(weft_bounce_message) + bounce->data_bytes);
}

static size_t outbox_offset(const weft_bounce_buffer *bounce, uint64_t message) {
  return inbox_offset(bounce, message) + slots_bytes(bounce);
}

static weft_dual_address data_of(const weft_bounce_buffer *bounce, size_t slot_offset) {
  size_t at = slot_offset + sizeof(weft_bounce_message);
  return (weft_dual_address){bounce->own.memory.base + at, bounce->own.memory.host + at};
}

static weft_bounce_mailbox *mailbox_of(const weft_bounce_buffer *bounce) {
  return (weft_bounce_mailbox *)bounce->own.memory.host;
}

static weft_outgoing *outgoing(weft_bounce_buffer *bounce, uint64_t message) {
  return &bounce->outgoing[message % WEFT_BOUNCE_SLOTS];
}

weft_status weft_bounce_open(weft_conn *conn) {
  weft_bounce_buffer *bounce = &conn->bounce;
  weft_endpoint *endpoint = conn->connection.endpoint;
  bounce->data_bytes = conn->staged ? STAGED_BYTES : SMALL_BYTES;
  size_t bytes = sizeof(weft_bounce_mailbox) + 2 * slots_bytes(bounce);
  WEFT_TRY(weft_mapping_alloc(bytes, true, &bounce->mapping));
  bounce->own.memory = weft_memory_in(bounce->mapping, bounce->mapping->region.base, bytes);
  bounce->own.memory.counters = true;
  WEFT_TRY(endpoint->calls->register_memory(endpoint, &bounce->own));
  bounce->registered = true;
  return WEFT_OK;
}

void weft_bounce_close(weft_conn *conn) {
  weft_bounce_buffer *bounce = &conn->bounce;
  weft_endpoint *endpoint = conn->connection.endpoint;
  if (bounce->registered) endpoint->calls->deregister_memory(endpoint, &bounce->own);
  weft_mapping_release(bounce->mapping);
  weft_mapping_release(bounce->their_mapping);
}

bool weft_bounce_has_room(const weft_bounce_buffer *bounce) {
  return bounce->taken - bounce->retired < WEFT_BOUNCE_SLOTS;
}

static void start(const weft_conn *conn, weft_copy_op *op) {
  if (!weft_copy_op_try(op)) weft_copier_submit(conn->ports->copier, op);
}

static weft_outgoing *take_slot(weft_port *port, const weft_bounce_message *message, weft_dual_address *data) {
  weft_bounce_buffer *bounce = &port->conn->bounce;
  size_t slot = outbox_offset(bounce, bounce->taken);
  weft_outgoing *out = outgoing(bounce, bounce->taken++);
  *(weft_bounce_message *)(bounce->own.memory.host + slot) = *message;
  *data = data_of(bounce, slot);
  *out = (weft_outgoing){port, .get = message->kind == WEFT_REQUEST_GET || message->kind == WEFT_BOUNCE_GET_PAGES,
                         .drain = message->kind == WEFT_REQUEST_DRAIN};
  port->messages++;
  port->reads += out->get;
  port->drains += out->drain;
  return out;
}

weft_outgoing *weft_bounce_send(weft_port *port, weft_request request) {
  bool get = request.kind == WEFT_REQUEST_GET, add = request.kind == WEFT_REQUEST_ADD;
  weft_bounce_message message = {request.kind, port->their_number, get ? request.from : request.to, request.bytes,
                                 add ? request.from : request.value};
  weft_dual_address data;
  weft_outgoing *out = take_slot(port, &message, &data);
  out->bytes = add ? 0 : request.bytes;
  out->to = request.to;
  if (get || !out->bytes) return out;
  weft_dual_address from = weft_dual_address_in(&port->window->registration.memory, request.from);
  out->op = (weft_copy_op){WEFT_COPY_OP_COPY, data, from, out->bytes};
  start(port->conn, &out->op);
  return out;
}

/* A get from mapped memory is this rank's own copy. The drain that follows shows that the memory was still offered. */
size_t weft_bounce_send_pages(weft_port *port, int kind, const weft_page *pages, size_t count, size_t page_bytes) {
  bool get = kind == WEFT_REQUEST_GET;
  count = MIN(count, port->conn->bounce.data_bytes / (sizeof *pages + (port->mapped ? 0 : page_bytes)));
  weft_bounce_message message = {get ? WEFT_BOUNCE_GET_PAGES : WEFT_BOUNCE_PUT_PAGES, port->their_number, 0, page_bytes,
                                 count};
  if (port->mapped && get) message = (weft_bounce_message){WEFT_REQUEST_DRAIN, port->their_number};
  if (port->mapped && !get) message.kind = WEFT_BOUNCE_PULL_PAGES;
  weft_dual_address list;
  weft_outgoing *out = take_slot(port, &message, &list);
  memcpy(list.host, pages, count * sizeof *pages);
  out->pages = message.value;
  out->bytes = port->mapped ? 0 : count * page_bytes;
  if (port->mapped && get) {
    out->op = weft_pages_op(port, WEFT_PACKED_NEITHER, list, count, page_bytes);
    weft_copier_submit(port->conn->ports->copier, &out->op);
  } else if (!port->mapped && !get) {
    out->op = weft_pages_op(port, WEFT_PACKED_TO, list, count, page_bytes);
    start(port->conn, &out->op);
  }
  return count;
}

static size_t head_bytes(const weft_outgoing *out) {
  return sizeof(weft_bounce_message) + out->pages * sizeof(weft_page);
}

static weft_operation transfer(const weft_bounce_buffer *bounce, weft_verb verb, size_t local, size_t remote,
                               size_t bytes) {
  return (weft_operation){verb, WEFT_TARGET_MAILBOX, &bounce->own, &bounce->theirs, local, remote, bytes};
}

static void tell(weft_conn *conn, uint32_t target, size_t offset, uint64_t count) {
  weft_conn_queue(conn, NULL,
                  (weft_operation){WEFT_VERB_SIGNAL, target, NULL, &conn->bounce.theirs, 0, offset, 0, count});
}

static void send_filled(weft_conn *conn) {
  weft_bounce_buffer *bounce = &conn->bounce;
  while (bounce->sent != bounce->taken && weft_conn_has_room(conn, 2)) {
    const weft_outgoing *out = outgoing(bounce, bounce->sent);
    if (!weft_copy_op_done(&out->op)) return;
    weft_conn_queue(conn, NULL,
                    transfer(bounce, WEFT_VERB_WRITE, outbox_offset(bounce, bounce->sent),
                             inbox_offset(bounce, bounce->sent), head_bytes(out) + (out->get ? 0 : out->bytes)));
    tell(conn, WEFT_TARGET_FILLED, offsetof(weft_bounce_mailbox, filled), ++bounce->sent);
  }
}

static void read_answers(weft_conn *conn) {
  weft_bounce_buffer *bounce = &conn->bounce;
  uint64_t freed = __atomic_load_n(&mailbox_of(bounce)->freed, __ATOMIC_ACQUIRE);
  for (; bounce->answered != bounce->sent && bounce->answered != freed; bounce->answered++) {
    weft_outgoing *out = outgoing(bounce, bounce->answered);
    if (!out->get) continue;
    if (!weft_conn_has_room(conn, 1)) return;
    out->read = conn->connection.queued;
    weft_conn_queue(conn, NULL,
                    transfer(bounce, WEFT_VERB_READ, outbox_offset(bounce, bounce->answered) + head_bytes(out),
                             inbox_offset(bounce, bounce->answered) + head_bytes(out), out->bytes));
  }
}

static void deliver_answers(weft_conn *conn) {
  weft_bounce_buffer *bounce = &conn->bounce;
  for (; bounce->fetched != bounce->answered; bounce->fetched++) {
    weft_outgoing *out = outgoing(bounce, bounce->fetched);
    if (!out->get) continue;
    if (conn->connection.completed <= out->read) return;
    weft_dual_address to = weft_dual_address_in(&out->port->window->registration.memory, out->to);
    weft_dual_address data = data_of(bounce, outbox_offset(bounce, bounce->fetched));
    if (out->pages) out->op = weft_pages_op(out->port, WEFT_PACKED_FROM, data, out->pages, out->bytes / out->pages);
    else out->op = (weft_copy_op){WEFT_COPY_OP_COPY, to, data, out->bytes};
    start(conn, &out->op);
  }
}

static void retire(weft_bounce_buffer *bounce) {
  for (; bounce->retired != bounce->fetched; bounce->retired++) {
    const weft_outgoing *out = outgoing(bounce, bounce->retired);
    if (!weft_copy_op_done(&out->op)) return;
    out->port->messages--;
    out->port->reads -= out->get;
    out->port->drains -= out->drain;
    if (out->ends_list) weft_port_complete_list(out->port);
  }
}

/* Returns whether the message asks for something that this rank's port allows. */
static bool interpret(const weft_bounce_buffer *bounce, weft_port *port, const weft_bounce_message *message,
                      weft_dual_address data, weft_copy_op *op) {
  if (message->kind == WEFT_REQUEST_SIGNAL) {
    *op = (weft_copy_op){WEFT_COPY_OP_STORE, port->arrived, .value = ++port->heard};
    return port->conn->staged;
  }
  if (message->kind >= WEFT_BOUNCE_PUT_PAGES) return weft_pages_interpret(port, message, data, op);
  const weft_memory *window = &port->window->registration.memory;
  size_t bytes = message->kind == WEFT_REQUEST_PACKETS ? (message->bytes + 7) / 8 * 16 : message->bytes;
  if (message->bytes > bounce->data_bytes || message->offset > window->bytes || bytes > window->bytes - message->offset)
    return false;
  weft_dual_address address = weft_dual_address_in(window, message->offset);
  switch (message->kind) {
    case WEFT_REQUEST_DRAIN: *op = (weft_copy_op){WEFT_COPY_OP_COPY, data, data, 0}; return true;
    case WEFT_REQUEST_PUT: *op = (weft_copy_op){WEFT_COPY_OP_COPY, address, data, bytes}; return true;
    case WEFT_REQUEST_GET: *op = (weft_copy_op){WEFT_COPY_OP_COPY, data, address, bytes}; return true;
    case WEFT_REQUEST_PACKETS:
      *op = (weft_copy_op){WEFT_COPY_OP_PACKETS, address, data, message->bytes, message->value};
      return (uintptr_t)address.base % 16 == 0;
    case WEFT_REQUEST_ADD:
      *op = (weft_copy_op){WEFT_COPY_OP_ADD, address, .value = message->value};
      return bytes == sizeof(uint64_t) && (uintptr_t)address.base % sizeof(uint64_t) == 0;
    default: return false;
  }
}

static weft_status begin_incoming(weft_conn *conn) {
  weft_bounce_buffer *bounce = &conn->bounce;
  uint64_t filled = __atomic_load_n(&mailbox_of(bounce)->filled, __ATOMIC_ACQUIRE);
  WEFT_REQUIRE(filled - bounce->begun <= WEFT_BOUNCE_SLOTS - (bounce->begun - bounce->finished),
               "the peer sent more messages than it had room for; run the same weft on every rank");
  for (; bounce->begun != filled; bounce->begun++) {
    size_t slot = inbox_offset(bounce, bounce->begun);
    /* A copy, so that what is checked stays so. */
    weft_bounce_message message = *(weft_bounce_message *)(bounce->own.memory.host + slot);
    weft_port *port = weft_conn_port(conn, message.port);
    weft_copy_op *op = &bounce->incoming[bounce->begun % WEFT_BOUNCE_SLOTS];
    WEFT_REQUIRE(port && interpret(bounce, port, &message, data_of(bounce, slot), op),
                 "the peer sent a message of kind %u for %lu bytes at offset %lu of channel %u, which is not open to "
                 "it; run the same weft on every rank",
                 message.kind, message.bytes, message.offset, message.port);
    /* Even what this thread could do must queue behind the copier's work, or a signal would overtake its data.
     * And a pull may be too long for this thread. */
    bool is_next = weft_copy_op_done(&bounce->incoming[(bounce->begun - 1) % WEFT_BOUNCE_SLOTS]);
    if (is_next && message.kind != WEFT_BOUNCE_PULL_PAGES) start(conn, op);
    else weft_copier_submit(conn->ports->copier, op);
  }
  return WEFT_OK;
}

static void free_incoming(weft_conn *conn) {
  weft_bounce_buffer *bounce = &conn->bounce;
  while (bounce->finished != bounce->begun &&
         weft_copy_op_done(&bounce->incoming[bounce->finished % WEFT_BOUNCE_SLOTS]) && weft_conn_has_room(conn, 1))
    tell(conn, WEFT_TARGET_FREED, offsetof(weft_bounce_mailbox, freed), ++bounce->finished);
}

static uint64_t steps(const weft_bounce_buffer *r) {
  return r->sent + r->answered + r->fetched + r->retired + r->begun + r->finished;
}

weft_status weft_bounce_progress(weft_conn *conn, bool *busy) {
  weft_bounce_buffer *bounce = &conn->bounce;
  uint64_t before = steps(bounce);
  WEFT_TRY(begin_incoming(conn));
  free_incoming(conn);
  send_filled(conn);
  read_answers(conn);
  deliver_answers(conn);
  retire(bounce);
  *busy |= steps(bounce) != before;
  return WEFT_OK;
}

weft_status weft_bounce_abandon(weft_conn *conn) {
  weft_bounce_buffer *bounce = &conn->bounce;
  for (; bounce->fetched != bounce->taken; bounce->fetched++) {
    weft_outgoing *out = outgoing(bounce, bounce->fetched);
    if (out->get || (out->drain && out->op.kind == WEFT_COPY_OP_PAGES)) return weft_conn_unanswered(conn);
    out->ends_list = false; /* its pages are not known to have arrived */
  }
  retire(bounce);
  return WEFT_OK;
}
