/* A route, from the program's side: its transfers and their tickets. */
#include <string.h>
#include <sys/param.h>

#include "runtime/base/interrupt.h"
#include "runtime/peer/state.h"

static uint64_t *completed_word(const weft_route *route) {
  return (uint64_t *)route->peer->completed->region.host + route->port.number;
}

/* The peer's failure is the better reason, if there is one. */
static weft_status why_closed(weft_route *route) {
  WEFT_TRY(weft_peer_status(route->peer));
  return WEFT_ERROR(weft_not_ok(route->status), "%s", route->reason);
}

static bool is_open(const weft_route *route, uint64_t unused) { return (void)unused, route->open && !route->closing; }

static bool is_complete(const weft_route *route, uint64_t ticket) {
  return __atomic_load_n(completed_word(route), __ATOMIC_ACQUIRE) >= ticket;
}

/* The end is read first, since the last ticket may complete just before it. */
static weft_status look(weft_route *route, bool (*is_over)(const weft_route *, uint64_t), uint64_t ticket, bool *over) {
  bool ended = route->ended;
  if (is_over(route, ticket)) return *over = true, WEFT_OK;
  if (ended || weft_mesh_inherited(weft_peer_mesh(route->peer))) return why_closed(route);
  return *over = false, WEFT_OK;
}

/* At the deadline it fails the peer, whose thread then ends the route. */
static weft_status await(weft_route *route, bool (*is_over)(const weft_route *, uint64_t), uint64_t ticket,
                         const char *awaited) {
  weft_peer *peer = route->peer;
  const weft_job *job = &peer->comm->bootstrap->job;
  weft_idle idle = peer->comm->ports->idle;
  for (int64_t deadline = weft_deadline(job->timeout_ms), stall = weft_deadline(job->stall_ms);;) {
    bool over = false;
    WEFT_TRY(look(route, is_over, ticket, &over));
    if (over) return WEFT_OK;
    WEFT_TRY(weft_interrupt_check());
    if (weft_now_ms() >= deadline) {
      weft_library_fail(
          peer->comm,
          WEFT_ERROR(WEFT_TIMEOUT, "rank %d waited %ld ms for rank %d %s; raise WEFT_TIMEOUT_MS if it is only slow",
                     peer->comm->rank, (int64_t)job->timeout_ms, peer->rank, awaited));
      peer->giving_up = true;
      deadline = stall = WEFT_NEVER;
    } else if (weft_now_ms() >= stall) {
      weft_peer_log_stall(peer, awaited);
      stall = WEFT_NEVER;
    }
    weft_idle_rest(&idle, NULL);
  }
}

weft_status weft_route_create(weft_peer *peer, weft_segment *local, const weft_segment_descriptor *remote,
                              weft_route **made) {
  WEFT_REQUIRE(peer && local && remote && made,
               "weft_route_create needs a peer, a segment, a descriptor and a place for the route");
  weft_segment_id id;
  WEFT_TRY(weft_segment_read(remote, &id));
  WEFT_TRY(weft_peer_status(peer));
  weft_route *route = NULL;
  pthread_mutex_lock(&peer->lock);
  weft_status status =
      peer->failed ? weft_not_ok(weft_peer_status(peer)) : weft_route_find(peer, local->id, id, &route);
  if (status == WEFT_OK) route->users++;
  pthread_mutex_unlock(&peer->lock);
  WEFT_TRY(status);
  weft_bell_ring(&peer->bell);
  status = await(route, is_open, 0, "to open a route");
  if (status == WEFT_OK) *made = route;
  else weft_route_destroy(route);
  return status;
}

void weft_route_destroy(weft_route *route) {
  if (!route || weft_mesh_inherited(weft_peer_mesh(route->peer))) return;
  weft_peer *peer = route->peer;
  pthread_mutex_lock(&peer->lock);
  route->users--;
  pthread_mutex_unlock(&peer->lock);
}

weft_channel weft_route_channel(const weft_route *route) { return route->channel; }

weft_status weft_route_port(weft_route *route, weft_port **port) {
  WEFT_REQUIRE(route && port, "weft_route_port needs a route and a place for the port");
  WEFT_REQUIRE(!route->channel.remote, "a memory channel has no port; ask the peer's options for another transport");
  *port = &route->port;
  return WEFT_OK;
}

static weft_status check_pages(const weft_route *route, int kind, const weft_pages *p) {
  WEFT_REQUIRE(!p->count || (p->pages && p->page_bytes), "%zu pages need a list, and a size that is not 0", p->count);
  WEFT_REQUIRE(p->count <= INT32_MAX, "a transfer has up to %d pages, not %zu", INT32_MAX, p->count);
  WEFT_REQUIRE(p->notification_bytes <= WEFT_MOST_MESSAGE_BYTES && !p->notification == !p->notification_bytes,
               "a notification has an address and from 1 to %d bytes", WEFT_MOST_MESSAGE_BYTES);
  WEFT_REQUIRE(p->ordered || !p->stream, "a stream is given, but `ordered` is not set; set it");
  const weft_channel *channel = &route->channel;
  size_t to = kind == WEFT_REQUEST_PUT ? channel->remote_bytes : channel->local_bytes;
  size_t from = kind == WEFT_REQUEST_PUT ? channel->local_bytes : channel->remote_bytes;
  size_t i = weft_pages_find_outside(p->pages, p->count, p->page_bytes, to, from);
  WEFT_REQUIRE(i == p->count,
               "page %zu would copy %zu bytes from offset %lu of a segment of %zu to offset %lu of one of %zu; keep "
               "within both",
               i, p->page_bytes, p->pages[i].from, from, p->pages[i].to, to);
  return WEFT_OK;
}

/* A replay would start no transfer, and would wait for an old ticket. */
static weft_status refuse_capture(weft_stream stream) {
  uint64_t capture;
  WEFT_TRY(weft_stream_capture(stream, &capture));
  if (!capture) return WEFT_OK;
  return WEFT_ERROR(WEFT_UNSUPPORTED,
                    "a graph cannot capture the host's transfers; let a kernel use the route's channel");
}

static weft_status mark_stream(const weft_peer *peer, weft_stream stream, weft_event **marked) {
  weft_event *event;
  WEFT_ON_DEVICE(peer->comm->device);
  WEFT_TRY(refuse_capture(stream));
  WEFT_TRY(weft_event_create(&event));
  weft_status status = weft_event_record(event, stream);
  if (status == WEFT_OK) *marked = event;
  else weft_event_destroy(event);
  return status;
}

/* Needs the peer's lock. Takes the list, also on failure. */
static weft_status hand_over(weft_route *route, weft_page_list *list, uint64_t *ticket) {
  weft_peer *peer = route->peer;
  weft_ports *ports = peer->comm->ports;
  if (route->closing || peer->failed) return weft_event_destroy(list->gate), free(list), why_closed(route);
  uint64_t number = route->issued = list->ticket = ++peer->tickets * WEFT_MAX_CHANNELS + route->port.number;
  weft_status status = WEFT_OK;
  if (list->gate || route->gated.first) {
    weft_page_lists_add(&route->gated, list);
    weft_bell_ring(&peer->bell);
  } else {
    weft_ports_lock(ports);
    /* Kernels' requests that are still in the FIFO came first. */
    status = weft_ports_take_requests(ports, ports->fifo.capacity, &(bool){false});
    if (status == WEFT_OK) status = weft_port_enqueue_list(&route->port, list);
    else free(list);
    weft_ports_unlock(ports);
  }
  if (status != WEFT_OK) return weft_library_fail(peer->comm, status);
  *ticket = number;
  return WEFT_OK;
}

/* Copies the next part of the caller's pages, and returns whether more follow. After the last, the list may be freed.
 */
static bool add_part(weft_page_list *list, const weft_pages *p) {
  size_t begin = list->listed, end = MIN(2 * begin + WEFT_FIRST_PAGES, p->count);
  if (end > begin) memcpy(list->pages + begin, p->pages + begin, (end - begin) * sizeof *p->pages);
  list->listed = end;
  return end < p->count;
}

static weft_status start(weft_route *route, int kind, const weft_pages *given, uint64_t *ticket) {
  WEFT_REQUIRE(route && given && ticket, "a transfer needs a route, its pages and a place for the ticket");
  weft_pages p;
  WEFT_TRY(weft_options_read(given, &p, sizeof p));
  WEFT_TRY(check_pages(route, kind, &p));
  WEFT_TRY(weft_peer_status(route->peer));
  weft_page_list *list = malloc(sizeof *list + p.count * sizeof *p.pages + p.notification_bytes);
  WEFT_ENSURE(list, "keep a list of pages");
  *list = (weft_page_list){.kind = kind,
                           .completed = completed_word(route),
                           .count = p.count,
                           .page_bytes = p.page_bytes,
                           .notification_bytes = p.notification_bytes};
  bool more = add_part(list, &p);
  if (p.notification) memcpy(list->pages + p.count, p.notification, p.notification_bytes);
  weft_status status = p.ordered ? mark_stream(route->peer, p.stream, &list->gate) : WEFT_OK;
  if (status != WEFT_OK) return free(list), status;
  pthread_mutex_lock(&route->peer->lock);
  status = hand_over(route, list, ticket);
  /* Under the lock, without which a route that ends cannot drop its lists. */
  for (; status == WEFT_OK && more; weft_comm_wake(route->peer->comm)) more = add_part(list, &p);
  pthread_mutex_unlock(&route->peer->lock);
  return status;
}

weft_status weft_route_put(weft_route *route, const weft_pages *pages, uint64_t *ticket) {
  return start(route, WEFT_REQUEST_PUT, pages, ticket);
}

weft_status weft_route_get(weft_route *route, const weft_pages *pages, uint64_t *ticket) {
  return start(route, WEFT_REQUEST_GET, pages, ticket);
}

/* Another route's ticket would pass for complete as soon as a later one of this route's was. */
static weft_status check_ticket(const weft_route *route, uint64_t ticket) {
  WEFT_REQUIRE(route && ticket && ticket <= route->issued && ticket % WEFT_MAX_CHANNELS == route->port.number,
               "ticket %lu is not one of this route's", ticket);
  return WEFT_OK;
}

weft_status weft_route_poll(weft_route *route, uint64_t ticket, bool *complete) {
  WEFT_TRY(check_ticket(route, ticket));
  WEFT_REQUIRE(complete, "weft_route_poll needs a place for the answer");
  return look(route, is_complete, ticket, complete);
}

weft_status weft_route_wait(weft_route *route, uint64_t ticket) {
  WEFT_TRY(check_ticket(route, ticket));
  return await(route, is_complete, ticket, "or a stream to finish a transfer");
}

weft_status weft_route_stream_wait(weft_route *route, uint64_t ticket, weft_stream stream) {
  bool complete = false;
  WEFT_TRY(weft_route_poll(route, ticket, &complete));
  weft_peer *peer = route->peer;
  WEFT_ON_DEVICE(peer->comm->device);
  WEFT_TRY(refuse_capture(stream));
  if (complete) return WEFT_OK;
  WEFT_SCOPED weft_waiter *waiter = malloc(sizeof *waiter);
  WEFT_ENSURE(waiter, "make a stream wait");
  weft_library_ticket_wait wait = {route->channel.watch, (uint64_t *)peer->completed->region.base + route->port.number,
                                   ticket, peer->rank};
  WEFT_TRY(weft_launch(peer->comm->ports->kernels->wait, (weft_shape){1, 1}, &wait, stream));
  WEFT_TRY(mark_stream(peer, stream, &waiter->event));
  pthread_mutex_lock(&peer->lock);
  waiter->next = peer->waiters;
  peer->waiters = waiter;
  waiter = NULL;
  pthread_mutex_unlock(&peer->lock);
  return WEFT_OK;
}
