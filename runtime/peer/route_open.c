/* Opening a route: each end registers its segment, maps the other's if it can, and sets up its port. */
#include <string.h>

#include "runtime/comm/channel.h"
#include "runtime/peer/state.h"

static bool is_same(weft_segment_id a, weft_segment_id b) { return weft_same_secret(&a, &b, sizeof a); }

weft_status weft_route_find(weft_peer *peer, weft_segment_id local, weft_segment_id remote, weft_route **found) {
  weft_route *route = peer->routes;
  while (route && (route->ended || !is_same(route->local, local) || !is_same(route->remote, remote)))
    route = route->next;
  if (!route) {
    WEFT_ENSURE(route = calloc(1, sizeof *route), "make a route");
    route->peer = peer, route->local = local, route->remote = remote, route->next = peer->routes;
    peer->routes = route;
  }
  *found = route;
  return WEFT_OK;
}

/* Posted, so that the thread never waits for the peer. A socket that is gone shows as the comm's failure. */
void weft_route_say(const weft_route *route, weft_route_message *message) {
  message->sender = route->local;
  message->receiver = route->remote;
  weft_mesh_post(weft_peer_mesh(route->peer), route->peer->rank, WEFT_TAG_ROUTE, message, sizeof *message);
}

/* Numbers go round, so that the counters of a route that has closed rest for as long as they can. */
static weft_status take_number(weft_route *route) {
  weft_peer *peer = route->peer;
  weft_comm *comm = peer->comm;
  for (int tried = 0; tried < WEFT_MAX_CHANNELS && !route->numbered; tried++) {
    route->port.number = peer->next_number;
    peer->next_number = (peer->next_number + 1) % WEFT_MAX_CHANNELS;
    route->numbered = !comm->counter_owners[route->port.number];
  }
  if (!route->numbered)
    return WEFT_ERROR(WEFT_EXHAUSTED, "a peer has up to %d routes; destroy segments and routes that are not needed",
                      WEFT_MAX_CHANNELS);
  comm->counter_owners[route->port.number] = 1;
  return weft_comm_fill(comm, &weft_own_control(comm)->counters[route->port.number], 0, sizeof(weft_counters));
}

weft_status weft_route_tell_end(weft_route *route) {
  weft_peer *peer = route->peer;
  weft_ports *ports = peer->comm->ports;
  weft_segment *segment = route->segment = weft_segment_hold(route->local);
  WEFT_REQUIRE(segment, "the descriptor's segment has been destroyed, or is another process's; ask for a new one");
  WEFT_REQUIRE(segment->device < 0 || segment->device == peer->comm->device,
               "the segment is on device %d, but the peer was made on device %d; make one for each device",
               segment->device, peer->comm->device);
  WEFT_TRY(take_number(route));
  weft_window_registration *registered = &route->registered;
  *registered = (weft_window_registration){
      .slot = WEFT_MAX_WINDOWS, .opened = &ports->transports[peer->network], .registration.memory = segment->memory};
  WEFT_TRY(weft_ports_admit(ports, registered, segment->device < 0));
  route->offered = weft_peer_may_map(peer) && segment->mapping;
  weft_route_message mine = {WEFT_ROUTE_END,
                             .end = {(uintptr_t)segment->memory.base, segment->memory.bytes, route->port.number,
                                     registered->direct, registered->direct && registered->opened->endpoint.adds,
                                     route->offered, segment->revocable, registered->registration.key}};
  if (route->offered) WEFT_TRY(weft_segment_offer(segment, &mine.end.handle));
  route->sent_end = true;
  weft_route_say(route, &mine);
  return WEFT_OK;
}

/* Memory that cannot be opened is no error: its data is staged. */
static weft_status try_to_map(weft_route *route, const weft_handle *handle) {
  weft_port *port = &route->port;
  char *base;
  size_t bytes;
  weft_status status = weft_import_mapping(handle, &port->remote_mapping, &base, &bytes);
  if (status == WEFT_UNSUPPORTED)
    return weft_log(WEFT_LOG_INFO, "a route within a domain is staged: %s", weft_last_error()), WEFT_OK;
  WEFT_TRY(status);
  WEFT_REQUIRE(bytes == port->remote_bytes, "the peer runs another version of weft");
  weft_memory memory = weft_memory_in(port->remote_mapping, base, bytes);
  port->remote.base = memory.base;
  port->remote.host = memory.host;
  return weft_ports_need_copier(route->peer->comm->ports);
}

/* Both ends choose the conn alike, before either knows whether the other's mapping has succeeded. */
weft_status weft_route_hear_end(weft_route *route, const weft_route_message *theirs) {
  weft_peer *peer = route->peer;
  weft_comm *comm = peer->comm;
  weft_port *port = &route->port;
  WEFT_REQUIRE(theirs->end.number < WEFT_MAX_CHANNELS && theirs->end.bytes, "the peer runs another version of weft");
  if (!route->sent_end) WEFT_TRY(weft_route_tell_end(route));
  bool mappable = route->offered && theirs->end.offered;
  bool staged = mappable || !route->registered.direct || !theirs->end.direct;
  *port = (weft_port){.conn = mappable ? peer->mapped
                              : staged ? peer->staged
                                       : peer->direct,
                      .window = &route->registered,
                      .number = port->number,
                      .their_number = theirs->end.number,
                      .remote.key = theirs->end.key,
                      .remote_bytes = theirs->end.bytes,
                      .remote_address = theirs->end.address,
                      .adds = !staged && theirs->end.adds};
  route->both_revocable = route->segment->revocable && theirs->end.revocable;
  if (mappable) WEFT_TRY(try_to_map(route, &theirs->end.handle));
  route->channel = (weft_channel){.local = route->segment->memory.base,
                                  .local_bytes = route->segment->memory.bytes,
                                  .remote_bytes = port->remote_bytes,
                                  .counters = &weft_own_control(comm)->counters[port->number],
                                  .watch = weft_comm_watch(comm),
                                  .peer = peer->rank,
                                  .transport = peer->network,
                                  .port = port->number};
  weft_route_message mine = {WEFT_ROUTE_READY, .ready.has_mapped = port->remote.base != NULL};
  WEFT_TRY(weft_port_locate_counters(port, &route->channel, &mine.ready.counter));
  weft_ports_lock(comm->ports);
  comm->ports->by_number[port->number] = port;
  weft_ports_unlock(comm->ports);
  route->installed = true;
  weft_route_say(route, &mine);
  return WEFT_OK;
}

/* The host's lists still take the port. */
static weft_status make_memory_channel(weft_route *route) {
  weft_comm *comm = route->peer->comm;
  const weft_member *member = &comm->members[route->peer->rank];
  weft_channel *channel = &route->channel;
  int64_t atomics = 1;
  WEFT_TRY(weft_setting_number("WEFT_ATOMICS", 0, 1, &atomics));
  channel->transport = WEFT_TRANSPORT_MEMORY;
  channel->remote = route->port.remote.base;
  channel->arrived = &channel->counters->arrived;
  channel->remote_arrived = &member->control->counters[route->port.their_number].arrived;
  channel->atomics = atomics && member->atomics;
  channel->fifo = NULL, channel->flushed = NULL;
  return channel->atomics ? weft_channel_watch(comm, channel) : WEFT_OK;
}

weft_status weft_route_hear_ready(weft_route *route, const weft_route_message *theirs) {
  const weft_peer *peer = route->peer;
  weft_port *port = &route->port;
  WEFT_REQUIRE(route->installed && !route->open, "the peer runs another version of weft");
  weft_ports_lock(peer->comm->ports);
  port->mapped = port->remote.base && theirs->ready.has_mapped;
  port->remote_counter.key = theirs->ready.counter.key;
  port->remote_counter_offset = theirs->ready.counter.offset;
  weft_ports_unlock(peer->comm->ports);
  if (port->mapped) route->channel.transport = WEFT_TRANSPORT_COPY;
  if (port->mapped && route->both_revocable && peer->transport != WEFT_TRANSPORT_COPY)
    WEFT_TRY(make_memory_channel(route));
  if (peer->transport != WEFT_TRANSPORT_AUTO && peer->transport != route->channel.transport)
    return WEFT_ERROR(WEFT_UNSUPPORTED,
                      "the %s transport needs two segments of %s within a domain; leave the choice to weft",
                      weft_transport_name(peer->transport),
                      peer->transport == WEFT_TRANSPORT_COPY ? "memory that peers can map" : "weft_segment_alloc");
  route->open = true;
  return WEFT_OK;
}
