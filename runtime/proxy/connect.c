/* Connecting port channels, in three exchanges with each one's peer: how its window is reached, where to signal it and
 * how to connect if that takes a new conn, and that it is ready. Both ends draw the same conclusions from each. */
#include "runtime/proxy/state.h"

typedef struct reach {
  weft_key window;
  int32_t connections;
  bool direct;
  bool adds; /* for all peers alike, since a NIC's adds and its host's would lose each other's */
} reach;

typedef struct directions {
  weft_counter_place counter;
  weft_connection_info info; /* this and the rest only for a new conn */
  weft_key mailbox;
  weft_handle mailbox_handle; /* for the copy engine */
} directions;

typedef struct draft {
  weft_window *window;
  const weft_port_agreement *agreed;
  weft_window_registration *registered;
  weft_port *port; /* until the proxy has it */
  weft_offer *offer;
  bool new_conn;
} draft;

static bool by_copy_engine(const draft *d) { return d->agreed->channel->transport == WEFT_TRANSPORT_COPY; }

static weft_status say(const draft *d, const void *data, size_t bytes) {
  return weft_message_send(d->window->comm->bootstrap, d->agreed->channel->peer, WEFT_TAG_PORT, data, bytes);
}

static weft_status hear(const draft *d, void *data, size_t bytes) {
  return weft_message_receive(d->window->comm->bootstrap, d->agreed->channel->peer, WEFT_TAG_PORT, data, bytes);
}

static weft_status tell_reach(draft *d) {
  weft_transport transport = d->agreed->channel->transport;
  WEFT_TRY(weft_ports_open(d->window->comm, transport));
  WEFT_TRY(weft_ports_register(d->window, transport, &d->registered));
  const weft_endpoint *endpoint = &d->registered->opened->endpoint;
  reach mine = {0};
  mine.window = d->registered->registration.key;
  mine.connections = endpoint->connections;
  mine.direct = d->registered->direct;
  mine.adds = endpoint->adds && mine.direct;
  return say(d, &mine, sizeof mine);
}

static weft_status add_conn(weft_ports *ports, weft_endpoint *endpoint, int peer, bool staged, weft_conn **added) {
  weft_conn *conn = *added = calloc(1, sizeof *conn);
  WEFT_ENSURE(conn, "make a connection");
  conn->connection.endpoint = endpoint;
  conn->connection.peer = peer;
  conn->ports = ports;
  conn->staged = staged;
  weft_ports_lock(ports);
  conn->next = ports->conns;
  ports->conns = conn;
  weft_ports_unlock(ports);
  weft_log(WEFT_LOG_INFO, "rank %d: connecting to rank %d by %s%s", endpoint->rank, peer, endpoint->calls->name,
           staged ? ", staged through host memory" : "");
  return WEFT_OK;
}

/* Staged ports have conns of their own, so that no other port waits behind a GPU runtime call. */
static weft_status choose_conn(draft *d, const reach *theirs, weft_conn **chosen) {
  weft_ports *ports = d->window->comm->ports;
  weft_endpoint *endpoint = &d->registered->opened->endpoint;
  int peer = d->agreed->channel->peer, conns = 0;
  bool staged = !d->registered->direct || !theirs->direct;
  *chosen = NULL;
  for (weft_conn *conn = ports->conns; conn; conn = conn->next) {
    if (conn->connection.endpoint != endpoint || conn->connection.peer != peer || conn->staged != staged) continue;
    if (!*chosen || conn->served < (*chosen)->served) *chosen = conn;
    conns++;
  }
  d->new_conn = !*chosen || (conns < endpoint->connections && conns < theirs->connections);
  return d->new_conn ? add_conn(ports, endpoint, peer, staged, chosen) : WEFT_OK;
}

/* A signal should take the same way as its data, so it is counted in device memory only beside data that goes there
 * directly. */
weft_status weft_port_locate_counters(weft_port *port, weft_channel *channel, weft_counter_place *place) {
  weft_ports *ports = port->conn->ports;
  const weft_open_transport *opened = port->window->opened;
  bool on_device = false;
  if (!port->conn->staged) WEFT_TRY(weft_ports_count_on_device(ports, port->window, &on_device));
  const weft_registration *counts = on_device ? &opened->counters : &opened->host_counters;
  place->key = counts->key;
  place->offset = port->number * (on_device ? sizeof(weft_counters) : sizeof(weft_host_counters));
  port->arrived = weft_dual_address_in(&counts->memory, place->offset);

  channel->arrived = (uint64_t *)port->arrived.base;
  channel->flushed = &((weft_host_counters *)ports->host_counters->region.base)[port->number].flushed;
  channel->fifo = ports->fifo.device;
  weft_ports_lock(ports);
  ((weft_host_counters *)ports->host_counters->region.host)[port->number] = (weft_host_counters){0, ports->fifo.popped};
  weft_ports_unlock(ports);
  return WEFT_OK;
}

/* `offer` is NULL but for the copy engine. */
static weft_status prepare_conn(weft_conn *conn, weft_offer **offer, directions *mine) {
  const weft_memory *mailbox = &conn->bounce.own.memory;
  WEFT_TRY(weft_bounce_open(conn));
  mine->mailbox = conn->bounce.own.key;
  if (offer)
    WEFT_TRY(weft_offer_mapping(conn->bounce.mapping, mailbox->base, mailbox->bytes, offer, &mine->mailbox_handle));
  return conn->connection.endpoint->calls->prepare(&conn->connection, &mine->info);
}

static weft_status join_conn(weft_conn *conn, const directions *theirs) {
  conn->bounce.theirs.key = theirs->mailbox;
  WEFT_TRY(conn->connection.endpoint->calls->connect(&conn->connection, &theirs->info));
  weft_ports_lock(conn->ports);
  conn->live = true;
  weft_ports_unlock(conn->ports);
  return WEFT_OK;
}

static void point_at(weft_remote *remote, const weft_mapping *mapping, void *base) {
  weft_memory memory = weft_memory_in(mapping, base, 0);
  remote->base = memory.base;
  remote->host = memory.host;
}

static weft_status map_mailbox(weft_bounce_buffer *bounce, const directions *theirs) {
  char *mailbox;
  size_t bytes;
  WEFT_TRY(weft_import_mapping(&theirs->mailbox_handle, &bounce->their_mapping, &mailbox, &bytes));
  WEFT_REQUIRE(bytes == bounce->own.memory.bytes, "it runs another version of weft");
  point_at(&bounce->theirs, bounce->their_mapping, mailbox);
  return WEFT_OK;
}

static weft_status exchange(const weft_conn *conn, const void *mine, void *theirs, size_t bytes) {
  weft_bootstrap *bootstrap = conn->ports->comm->bootstrap;
  WEFT_TRY(weft_message_send(bootstrap, conn->connection.peer, WEFT_TAG_PORT, mine, bytes));
  return weft_message_receive(bootstrap, conn->connection.peer, WEFT_TAG_PORT, theirs, bytes);
}

weft_status weft_conn_connect(weft_ports *ports, weft_transport transport, int peer, bool staged, weft_conn **conn) {
  directions mine = {0}, theirs;
  WEFT_TRY(add_conn(ports, &ports->transports[transport].endpoint, peer, staged, conn));
  WEFT_TRY(prepare_conn(*conn, NULL, &mine));
  WEFT_TRY(exchange(*conn, &mine, &theirs, sizeof mine));
  return join_conn(*conn, &theirs);
}

static weft_status share_mailboxes(weft_conn *conn, weft_offer **offer) {
  directions mine = {0}, theirs;
  WEFT_TRY(prepare_conn(conn, offer, &mine));
  WEFT_TRY(exchange(conn, &mine, &theirs, sizeof mine));
  weft_status status = map_mailbox(&conn->bounce, &theirs);
  if (status != WEFT_OK && status != WEFT_UNSUPPORTED) return status;
  uint8_t has_mapped = status == WEFT_OK, peer_has_mapped;
  WEFT_TRY(exchange(conn, &has_mapped, &peer_has_mapped, sizeof has_mapped));
  return has_mapped && peer_has_mapped ? join_conn(conn, &theirs) : WEFT_OK;
}

weft_status weft_conn_connect_on_host(weft_ports *ports, int peer, weft_conn **shared) {
  weft_conn *conn;
  weft_offer *offer = NULL;
  WEFT_TRY(weft_ports_open(ports->comm, WEFT_TRANSPORT_COPY));
  WEFT_TRY(add_conn(ports, &ports->transports[WEFT_TRANSPORT_COPY].endpoint, peer, true, &conn));
  weft_status status = share_mailboxes(conn, &offer);
  weft_withdraw(offer);
  if (conn->live) *shared = conn;
  return status;
}

static weft_status tell_directions(draft *d) {
  const weft_channel *channel = d->agreed->channel;
  reach theirs;
  weft_conn *conn;
  WEFT_TRY(hear(d, &theirs, sizeof theirs));
  WEFT_TRY(choose_conn(d, &theirs, &conn));
  conn->served++;
  WEFT_ENSURE(d->port = malloc(sizeof *d->port), "make a port");
  *d->port = (weft_port){.conn = conn,
                         .window = d->registered,
                         .number = channel->port,
                         .their_number = d->agreed->their_number,
                         .remote.key = theirs.window,
                         .remote_bytes = channel->remote_bytes,
                         .remote_address = d->agreed->their_address,
                         .adds = theirs.adds};
  directions mine = {0};
  WEFT_TRY(weft_port_locate_counters(d->port, d->agreed->channel, &mine.counter));
  if (d->new_conn) WEFT_TRY(prepare_conn(conn, by_copy_engine(d) ? &d->offer : NULL, &mine));
  return say(d, &mine, sizeof mine);
}

/* The copy engine uses the mappings that the domain has, and one more of the peer's mailbox. */
static weft_status map_peer(const draft *d, const directions *theirs) {
  weft_port *port = d->port;
  int peer = d->agreed->channel->peer;
  const weft_member *member = &d->window->comm->members[peer];
  weft_mapping_hold(port->remote_mapping = d->window->mappings[peer]);
  point_at(&port->remote, port->remote_mapping, d->window->spans[peer].base);
  point_at(&port->remote_counter, member->mapping, member->control->counters);
  WEFT_REQUIRE(theirs->counter.offset == port->their_number * sizeof(weft_counters), "it runs another version of weft");
  return d->new_conn ? map_mailbox(&port->conn->bounce, theirs) : WEFT_OK;
}

static weft_status follow_directions(draft *d) {
  weft_port *port = d->port;
  weft_conn *conn = port->conn;
  directions theirs;
  WEFT_TRY(hear(d, &theirs, sizeof theirs));
  port->remote_counter.key = theirs.counter.key;
  port->remote_counter_offset = theirs.counter.offset;
  if (by_copy_engine(d)) WEFT_TRY(map_peer(d, &theirs));
  if (d->new_conn) WEFT_TRY(join_conn(conn, &theirs));
  weft_ports_lock(conn->ports);
  conn->ports->by_number[port->number] = port;
  weft_ports_unlock(conn->ports);
  d->port = NULL;
  return WEFT_OK;
}

static weft_status tell_ready(draft *d) { return say(d, NULL, 0); }
static weft_status await_ready(draft *d) { return hear(d, NULL, 0); }

weft_status weft_ports_connect(weft_window *window, int count, const weft_port_agreement *agreements) {
  /* Every channel takes a step before any takes the next, so that no order of peers can deadlock. */
  static weft_status (*const steps[])(draft *) = {tell_reach, tell_directions, follow_directions, tell_ready,
                                                  await_ready};
  WEFT_SCOPED draft *drafts = calloc(count + 1, sizeof *drafts);
  WEFT_ENSURE(drafts, "make channels");
  for (int i = 0; i < count; i++) drafts[i] = (draft){window, &agreements[i]};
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
