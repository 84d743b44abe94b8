#include <string.h>

#include "runtime/proxy/state.h"

/* Large slots for a route that relays all its data, and small ones for one that relays only packets and adds. */
enum { STAGED_BYTES = WEFT_MOST_CHORE_PACKED, SMALL_BYTES = 8 << 10 };

static size_t inbox_offset(const weft_relay *relay, uint64_t message) {
  return sizeof(weft_relay_mailbox) + message % WEFT_RELAY_SLOTS * (sizeof(weft_relay_message) + relay->data_bytes);
}

static size_t slots_bytes(const weft_relay *relay) {
  return WEFT_RELAY_SLOTS * (sizeof(weft_relay_message) + relay->data_bytes);
}

static size_t outbox_offset(const weft_relay *relay, uint64_t message) {
  return inbox_offset(relay, message) + slots_bytes(relay);
}

static weft_spot data_of(const weft_relay *relay, size_t slot_offset) {
  return weft_spot_in(&relay->own.memory, slot_offset + sizeof(weft_relay_message));
}

static weft_relay_mailbox *mailbox_of(const weft_relay *relay) { return (weft_relay_mailbox *)relay->own.memory.host; }

static weft_outgoing *outgoing(weft_relay *relay, uint64_t message) {
  return &relay->outgoing[message % WEFT_RELAY_SLOTS];
}

weft_status weft_relay_open(weft_route *route) {
  weft_relay *relay = &route->relay;
  weft_endpoint *endpoint = route->connection.endpoint;
  relay->data_bytes = route->staged ? STAGED_BYTES : SMALL_BYTES;
  size_t bytes = sizeof(weft_relay_mailbox) + 2 * slots_bytes(relay);
  WEFT_TRY(weft_mapping_alloc(bytes, true, &relay->mapping));
  relay->own.memory = weft_memory_in(relay->mapping, relay->mapping->region.base, bytes);
  relay->own.memory.counters = true;
  WEFT_TRY(endpoint->calls->register_memory(endpoint, &relay->own));
  relay->registered = true;
  return WEFT_OK;
}

void weft_relay_close(weft_route *route) {
  weft_relay *relay = &route->relay;
  weft_endpoint *endpoint = route->connection.endpoint;
  if (relay->registered) endpoint->calls->deregister_memory(endpoint, &relay->own);
  weft_mapping_release(relay->mapping);
  weft_mapping_release(relay->their_mapping);
}

bool weft_relay_has_room(const weft_relay *relay) { return relay->taken - relay->retired < WEFT_RELAY_SLOTS; }

static void start(const weft_route *route, weft_chore *chore) {
  if (!weft_chore_try(chore)) weft_copier_submit(route->ports->copier, chore);
}

void weft_relay_send(weft_port *port, weft_request request) {
  weft_relay *relay = &port->route->relay;
  size_t slot = outbox_offset(relay, relay->taken);
  weft_outgoing *out = outgoing(relay, relay->taken++);
  bool get = request.kind == WEFT_REQUEST_GET, add = request.kind == WEFT_REQUEST_ADD;
  *(weft_relay_message *)(relay->own.memory.host + slot) =
      (weft_relay_message){request.kind, port->their_number, get ? request.from : request.to, request.bytes,
                           add ? request.from : request.value};
  *out = (weft_outgoing){port, .get = get, .bytes = add ? 0 : request.bytes, .to = request.to};
  port->messages++;
  port->reads += get;
  if (get || !out->bytes) return;
  weft_spot from = weft_spot_in(&port->window->registration.memory, request.from);
  out->chore = (weft_chore){WEFT_CHORE_COPY, data_of(relay, slot), from, out->bytes};
  start(port->route, &out->chore);
}

static weft_operation transfer(const weft_relay *relay, weft_verb verb, size_t local, size_t remote, size_t bytes) {
  return (weft_operation){verb, WEFT_TARGET_MAILBOX, &relay->own, &relay->theirs, local, remote, bytes};
}

static void tell(weft_route *route, uint32_t target, size_t offset, uint64_t count) {
  weft_route_queue(route, NULL,
                   (weft_operation){WEFT_VERB_SIGNAL, target, NULL, &route->relay.theirs, 0, offset, 0, count});
}

static void send_filled(weft_route *route) {
  weft_relay *relay = &route->relay;
  while (relay->sent != relay->taken && weft_route_has_room(route, 2)) {
    const weft_outgoing *out = outgoing(relay, relay->sent);
    if (!weft_chore_done(&out->chore)) return;
    weft_route_queue(
        route, NULL,
        transfer(relay, WEFT_VERB_WRITE, outbox_offset(relay, relay->sent), inbox_offset(relay, relay->sent),
                 sizeof(weft_relay_message) + (out->get ? 0 : out->bytes)));
    tell(route, WEFT_TARGET_FILLED, offsetof(weft_relay_mailbox, filled), ++relay->sent);
  }
}

static void read_answers(weft_route *route) {
  weft_relay *relay = &route->relay;
  uint64_t freed = __atomic_load_n(&mailbox_of(relay)->freed, __ATOMIC_ACQUIRE);
  for (; relay->answered != relay->sent && relay->answered != freed; relay->answered++) {
    weft_outgoing *out = outgoing(relay, relay->answered);
    if (!out->get) continue;
    if (!weft_route_has_room(route, 1)) return;
    out->read = route->connection.queued;
    weft_route_queue(route, NULL,
                     transfer(relay, WEFT_VERB_READ, outbox_offset(relay, relay->answered) + sizeof(weft_relay_message),
                              inbox_offset(relay, relay->answered) + sizeof(weft_relay_message), out->bytes));
  }
}

static void deliver_answers(weft_route *route) {
  weft_relay *relay = &route->relay;
  for (; relay->fetched != relay->answered; relay->fetched++) {
    weft_outgoing *out = outgoing(relay, relay->fetched);
    if (!out->get) continue;
    if (route->connection.completed <= out->read) return;
    weft_spot to = weft_spot_in(&out->port->window->registration.memory, out->to);
    out->chore = (weft_chore){WEFT_CHORE_COPY, to, data_of(relay, outbox_offset(relay, relay->fetched)), out->bytes};
    start(route, &out->chore);
  }
}

static void retire(weft_relay *relay) {
  for (; relay->retired != relay->fetched; relay->retired++) {
    const weft_outgoing *out = outgoing(relay, relay->retired);
    if (!weft_chore_done(&out->chore)) return;
    out->port->messages--;
    out->port->reads -= out->get;
  }
}

/* Returns whether the message asks for something that this rank's port allows. */
static bool interpret(const weft_relay *relay, weft_port *port, const weft_relay_message *message, weft_spot data,
                      weft_chore *chore) {
  if (message->kind == WEFT_REQUEST_SIGNAL) {
    *chore = (weft_chore){WEFT_CHORE_STORE, port->arrived, .value = ++port->heard};
    return port->route->staged;
  }
  const weft_memory *window = &port->window->registration.memory;
  size_t bytes = message->kind == WEFT_REQUEST_PACKETS ? (message->bytes + 7) / 8 * 16 : message->bytes;
  if (message->bytes > relay->data_bytes || message->offset > window->bytes || bytes > window->bytes - message->offset)
    return false;
  weft_spot place = weft_spot_in(window, message->offset);
  switch (message->kind) {
    case WEFT_REQUEST_SETTLE: *chore = (weft_chore){WEFT_CHORE_COPY, data, data, 0}; return true;
    case WEFT_REQUEST_PUT: *chore = (weft_chore){WEFT_CHORE_COPY, place, data, bytes}; return true;
    case WEFT_REQUEST_GET: *chore = (weft_chore){WEFT_CHORE_COPY, data, place, bytes}; return true;
    case WEFT_REQUEST_PACKETS:
      *chore = (weft_chore){WEFT_CHORE_PACKETS, place, data, message->bytes, message->value};
      return (uintptr_t)place.base % 16 == 0;
    case WEFT_REQUEST_ADD:
      *chore = (weft_chore){WEFT_CHORE_ADD, place, .value = message->value};
      return bytes == sizeof(uint64_t) && (uintptr_t)place.base % sizeof(uint64_t) == 0;
    default: return false;
  }
}

static weft_status begin_incoming(weft_route *route) {
  weft_relay *relay = &route->relay;
  uint64_t filled = __atomic_load_n(&mailbox_of(relay)->filled, __ATOMIC_ACQUIRE);
  WEFT_REQUIRE(filled - relay->begun <= WEFT_RELAY_SLOTS - (relay->begun - relay->finished),
               "the peer sent more messages than it had room for; run the same weft on every rank");
  for (; relay->begun != filled; relay->begun++) {
    size_t slot = inbox_offset(relay, relay->begun);
    /* A copy, so that what is checked stays so. */
    weft_relay_message message = *(weft_relay_message *)(relay->own.memory.host + slot);
    weft_port *port = weft_route_port(route, message.port);
    weft_chore *chore = &relay->incoming[relay->begun % WEFT_RELAY_SLOTS];
    WEFT_REQUIRE(port && interpret(relay, port, &message, data_of(relay, slot), chore),
                 "the peer sent a message of kind %u for %lu bytes at offset %lu of channel %u, which is not open to "
                 "it; run the same weft on every rank",
                 message.kind, message.bytes, message.offset, message.port);
    /* Even what this thread could do must queue behind the copier's work, or a signal would overtake its data. */
    if (weft_chore_done(&relay->incoming[(relay->begun - 1) % WEFT_RELAY_SLOTS])) start(route, chore);
    else weft_copier_submit(route->ports->copier, chore);
  }
  return WEFT_OK;
}

static void free_incoming(weft_route *route) {
  weft_relay *relay = &route->relay;
  while (relay->finished != relay->begun && weft_chore_done(&relay->incoming[relay->finished % WEFT_RELAY_SLOTS]) &&
         weft_route_has_room(route, 1))
    tell(route, WEFT_TARGET_FREED, offsetof(weft_relay_mailbox, freed), ++relay->finished);
}

static uint64_t steps(const weft_relay *r) {
  return r->sent + r->answered + r->fetched + r->retired + r->begun + r->finished;
}

weft_status weft_relay_progress(weft_route *route, bool *busy) {
  weft_relay *relay = &route->relay;
  uint64_t before = steps(relay);
  WEFT_TRY(begin_incoming(route));
  free_incoming(route);
  send_filled(route);
  read_answers(route);
  deliver_answers(route);
  retire(relay);
  *busy |= steps(relay) != before;
  return WEFT_OK;
}

weft_status weft_relay_abandon(weft_route *route) {
  weft_relay *relay = &route->relay;
  for (; relay->fetched != relay->taken; relay->fetched++)
    if (outgoing(relay, relay->fetched)->get) return weft_route_unanswered(route);
  retire(relay);
  return WEFT_OK;
}
