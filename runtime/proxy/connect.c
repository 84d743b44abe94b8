/* Connecting port channels, in three exchanges with each one's peer: how its window is reached, where to signal it and
 * how to connect if that takes a new route, and that it is ready. Both ends draw the same conclusions from each. */
#include "runtime/proxy/state.h"

typedef struct reach {
  weft_key window;
  int32_t connections;
  bool direct;
  bool adds; /* for all peers alike, since an adapter's adds and its host's would lose each other's */
} reach;

typedef struct directions {
  weft_key counter;
  uint64_t counter_offset;
  weft_connection_card card; /* this and the rest only for a new route */
  weft_key mailbox;
  weft_handle mailbox_handle; /* for the copy engine */
} directions;

typedef struct draft {
  weft_window *window;
  const weft_port_plan *plan;
  weft_exposure *exposure;
  weft_port *port; /* until the proxy has it */
  weft_offer *offer;
  bool new_route;
} draft;

static bool by_copy_engine(const draft *d) { return d->plan->channel->transport == WEFT_TRANSPORT_COPY; }

static weft_status say(const draft *d, const void *data, size_t bytes) {
  return weft_message_send(d->window->comm->bootstrap, d->plan->channel->peer, WEFT_TAG_PORT, data, bytes);
}

static weft_status hear(const draft *d, void *data, size_t bytes) {
  return weft_message_receive(d->window->comm->bootstrap, d->plan->channel->peer, WEFT_TAG_PORT, data, bytes);
}

static weft_status tell_reach(draft *d) {
  weft_transport transport = d->plan->channel->transport;
  WEFT_TRY(weft_ports_open(d->window->comm, transport));
  WEFT_TRY(weft_ports_expose(d->window, transport, &d->exposure));
  const weft_endpoint *endpoint = &d->exposure->carrier->endpoint;
  reach mine = {0};
  mine.window = d->exposure->registration.key;
  mine.connections = endpoint->connections;
  mine.direct = d->exposure->direct;
  mine.adds = endpoint->adds && mine.direct;
  return say(d, &mine, sizeof mine);
}

/* Staged ports have routes of their own, so that no other port waits behind a GPU runtime call. */
static weft_status choose_route(draft *d, const reach *theirs, weft_route **chosen) {
  weft_ports *ports = d->window->comm->ports;
  weft_endpoint *endpoint = &d->exposure->carrier->endpoint;
  int peer = d->plan->channel->peer, routes = 0;
  bool staged = !d->exposure->direct || !theirs->direct;
  *chosen = NULL;
  for (weft_route *route = ports->routes; route; route = route->next) {
    if (route->connection.endpoint != endpoint || route->connection.peer != peer || route->staged != staged) continue;
    if (!*chosen || route->served < (*chosen)->served) *chosen = route;
    routes++;
  }
  d->new_route = !*chosen || (routes < endpoint->connections && routes < theirs->connections);
  if (!d->new_route) return WEFT_OK;
  weft_route *route = *chosen = calloc(1, sizeof *route);
  WEFT_ENSURE(route, "make a connection");
  route->connection.endpoint = endpoint;
  route->connection.peer = peer;
  route->ports = ports;
  route->staged = staged;
  weft_ports_lock(ports);
  route->next = ports->routes;
  ports->routes = route;
  weft_ports_unlock(ports);
  weft_log(WEFT_LOG_INFO, "rank %d: connecting to rank %d by %s%s", endpoint->rank, peer, endpoint->calls->name,
           staged ? ", staged through host memory" : "");
  return WEFT_OK;
}

/* A signal should take the same way as its data, so it is counted in device memory only beside data that goes there
 * directly. */
static weft_status place_counts(const draft *d, directions *mine) {
  weft_port *port = d->port;
  weft_ports *ports = port->route->ports;
  const weft_carrier *carrier = d->exposure->carrier;
  bool on_device = false;
  if (!port->route->staged) WEFT_TRY(weft_ports_count_on_device(ports, d->exposure, &on_device));
  const weft_registration *counts = on_device ? &carrier->counters : &carrier->tallies;
  mine->counter = counts->key;
  mine->counter_offset = port->number * (on_device ? sizeof(weft_counters) : sizeof(weft_tally));
  port->arrived = weft_spot_in(&counts->memory, mine->counter_offset);

  weft_channel *channel = d->plan->channel;
  channel->arrived = (uint64_t *)port->arrived.base;
  channel->flushed = &((weft_tally *)ports->tallies->region.base)[port->number].flushed;
  channel->fifo = ports->fifo.device;
  weft_ports_lock(ports);
  ((weft_tally *)ports->tallies->region.host)[port->number] = (weft_tally){0, ports->fifo.popped};
  weft_ports_unlock(ports);
  return WEFT_OK;
}

static weft_status prepare_route(draft *d, directions *mine) {
  weft_route *route = d->port->route;
  const weft_memory *mailbox = &route->relay.own.memory;
  WEFT_TRY(weft_relay_open(route));
  mine->mailbox = route->relay.own.key;
  if (by_copy_engine(d))
    WEFT_TRY(weft_offer_mapping(route->relay.mapping, mailbox->base, mailbox->bytes, &d->offer, &mine->mailbox_handle));
  return route->connection.endpoint->calls->prepare(&route->connection, &mine->card);
}

static weft_status tell_directions(draft *d) {
  const weft_channel *channel = d->plan->channel;
  reach theirs;
  weft_route *route;
  WEFT_TRY(hear(d, &theirs, sizeof theirs));
  WEFT_TRY(choose_route(d, &theirs, &route));
  route->served++;
  WEFT_ENSURE(d->port = malloc(sizeof *d->port), "make a port");
  *d->port = (weft_port){.route = route,
                         .window = d->exposure,
                         .number = channel->port,
                         .their_number = d->plan->their_number,
                         .remote.key = theirs.window,
                         .remote_bytes = channel->remote_bytes,
                         .remote_address = d->plan->their_address,
                         .adds = theirs.adds};
  directions mine = {0};
  WEFT_TRY(place_counts(d, &mine));
  if (d->new_route) WEFT_TRY(prepare_route(d, &mine));
  return say(d, &mine, sizeof mine);
}

static void point_at(weft_remote *remote, const weft_mapping *mapping, void *base) {
  weft_memory memory = weft_memory_in(mapping, base, 0);
  remote->base = memory.base;
  remote->host = memory.host;
}

/* The copy engine uses the mappings that the domain has, and one more of the peer's mailbox. */
static weft_status map_peer(const draft *d, const directions *theirs) {
  weft_port *port = d->port;
  weft_relay *relay = &port->route->relay;
  int peer = d->plan->channel->peer;
  const weft_member *member = &d->window->comm->members[peer];
  weft_mapping_hold(port->remote_mapping = d->window->mappings[peer]);
  point_at(&port->remote, port->remote_mapping, d->window->spans[peer].base);
  point_at(&port->remote_counter, member->mapping, member->control->counters);
  WEFT_REQUIRE(theirs->counter_offset == port->their_number * sizeof(weft_counters), "it runs another version of weft");
  if (!d->new_route) return WEFT_OK;
  char *mailbox;
  size_t bytes;
  WEFT_TRY(weft_import_mapping(&theirs->mailbox_handle, &relay->their_mapping, &mailbox, &bytes));
  WEFT_REQUIRE(bytes == relay->own.memory.bytes, "it runs another version of weft");
  point_at(&relay->theirs, relay->their_mapping, mailbox);
  return WEFT_OK;
}

static weft_status follow_directions(draft *d) {
  weft_port *port = d->port;
  weft_route *route = port->route;
  directions theirs;
  WEFT_TRY(hear(d, &theirs, sizeof theirs));
  port->remote_counter.key = theirs.counter;
  port->remote_counter_offset = theirs.counter_offset;
  if (by_copy_engine(d)) WEFT_TRY(map_peer(d, &theirs));
  if (d->new_route) {
    route->relay.theirs.key = theirs.mailbox;
    WEFT_TRY(route->connection.endpoint->calls->connect(&route->connection, &theirs.card));
  }
  weft_ports_lock(route->ports);
  route->live = true;
  route->ports->by_number[port->number] = port;
  weft_ports_unlock(route->ports);
  d->port = NULL;
  return WEFT_OK;
}

static weft_status tell_ready(draft *d) { return say(d, NULL, 0); }
static weft_status await_ready(draft *d) { return hear(d, NULL, 0); }

weft_status weft_ports_connect(weft_window *window, int count, const weft_port_plan *plans) {
  /* Every channel takes a step before any takes the next, so that no order of peers can deadlock. */
  static weft_status (*const steps[])(draft *) = {tell_reach, tell_directions, follow_directions, tell_ready,
                                                  await_ready};
  WEFT_SCOPED draft *drafts = calloc(count + 1, sizeof *drafts);
  WEFT_ENSURE(drafts, "make channels");
  for (int i = 0; i < count; i++) drafts[i] = (draft){window, &plans[i]};
  weft_status status = WEFT_OK;
  for (size_t step = 0; step < sizeof steps / sizeof *steps; step++)
    for (int i = 0; i < count && status == WEFT_OK; i++) status = steps[step](&drafts[i]);
  for (int i = 0; i < count; i++) {
    weft_withdraw(drafts[i].offer);
    if (drafts[i].port) weft_mapping_release(drafts[i].port->remote_mapping);
    free(drafts[i].port);
  }
  return status;
}
