/* A port's work items: checked, queued, and cut into pieces. Ports take turns and each has only a few pieces under way,
 * so neither a long transfer nor a flush holds up another channel. */
#include <sys/param.h>

#include "runtime/diagnostics/status_page.h"
#include "runtime/proxy/state.h"

enum { REQUESTS_A_ROUND = 256, STEPS_A_TURN = 64, PIECES_A_PORT = 2, MESSAGES_A_PORT = WEFT_BOUNCE_SLOTS * 3 / 4 };

/* Between mapped memories: the most for one message, and the largest pages that are worth a kernel. */
enum { MAPPED_PIECE_BYTES = 256 << 20, MAPPED_PAGE_BYTES = 16 << 20 };

static weft_status check_range(const weft_port *port, const char *who, uint64_t offset, uint64_t bytes, uint64_t size) {
  WEFT_REQUIRE(offset <= size && bytes <= size - offset,
               "%s of rank %d, dealing with rank %d, asked for %lu from offset %lu of a window whose size is %lu; keep "
               "within it",
               who, port->conn->ports->comm->rank, port->conn->connection.peer, bytes, offset, size);
  return WEFT_OK;
}

static weft_status check_alignment(const weft_port *port, const char *who, const char *did, uint64_t offset, int unit) {
  WEFT_REQUIRE((port->remote_address + offset) % unit == 0,
               "%s of rank %d, dealing with rank %d, %s at offset %lu; the address must be a multiple of %d", who,
               port->conn->ports->comm->rank, port->conn->connection.peer, did, offset, unit);
  return WEFT_OK;
}

weft_status weft_port_check(const weft_port *port, const weft_request *r, const char *who) {
  uint64_t local_bytes = port->window->registration.memory.bytes;
  WEFT_REQUIRE(!port->closed,
               "%s used a channel whose window has been destroyed, or one of its segments; keep them until it ends",
               who);
  switch (r->kind & WEFT_REQUEST_TRANSFER) {
    case 0: return WEFT_OK;
    case WEFT_REQUEST_PUT:
      WEFT_TRY(check_range(port, who, r->from, r->bytes, local_bytes));
      return check_range(port, who, r->to, r->bytes, port->remote_bytes);
    case WEFT_REQUEST_GET:
      WEFT_TRY(check_range(port, who, r->to, r->bytes, local_bytes));
      return check_range(port, who, r->from, r->bytes, port->remote_bytes);
    case WEFT_REQUEST_PACKETS:
      WEFT_TRY(check_range(port, who, r->from, r->bytes, local_bytes));
      WEFT_TRY(check_range(port, who, r->to, (r->bytes + 7) / 8 * 16, port->remote_bytes));
      return check_alignment(port, who, "placed packets", r->to, 16);
    case WEFT_REQUEST_ADD:
      WEFT_TRY(check_range(port, who, r->to, sizeof(uint64_t), port->remote_bytes));
      return check_alignment(port, who, "added to a word", r->to, sizeof(uint64_t));
    default: return WEFT_ERROR(WEFT_INVALID, "%s made a request of the unknown kind %u", who, r->kind);
  }
}

static void line_up(weft_ports *ports, weft_port *port) {
  port->next_waiting = NULL;
  *(ports->first_waiting ? &ports->last_waiting->next_waiting : &ports->first_waiting) = port;
  ports->last_waiting = port;
}

weft_status weft_port_enqueue(weft_port *port, weft_request request, uint64_t *flushed, uint64_t count) {
  weft_ports *ports = port->conn->ports;
  weft_work_item *item = ports->spare_items;
  if (item) ports->spare_items = item->next;
  else WEFT_ENSURE(item = malloc(sizeof *item), "queue a request");
  int transfer = request.kind & WEFT_REQUEST_TRANSFER;
  if (transfer == WEFT_REQUEST_ADD) request.bytes = sizeof(uint64_t);
  if (!request.bytes) request.kind &= ~WEFT_REQUEST_TRANSFER;
  item->next = NULL, item->request = request, item->flushed = flushed, item->count = count, item->list = NULL;
  if (ports->comm->timeline)
    item->asked = (weft_slice){WEFT_TRACK_REQUESTS,  weft_now_ns(),          .peer = port->conn->connection.peer,
                               .kind = request.kind, .source = port->number, .bytes = request.bytes};
  if (!port->first) line_up(ports, port);
  *(port->first ? &port->last->next : &port->first) = item;
  port->last = item;
  port->used = true;
  ports->work_items++;
  return WEFT_OK;
}

/* The answer to the drain completes the list. No flush follows, so the next list need not wait for it. */
weft_status weft_port_enqueue_list(weft_port *port, weft_page_list *list) {
  weft_page_lists_add(&port->lists, list);
  WEFT_TRY(weft_port_enqueue(port, (weft_request){.kind = WEFT_REQUEST_DRAIN}, NULL, 0));
  port->last->list = list;
  port->last->asked.kind = list->kind;
  port->last->asked.bytes = list->count * list->page_bytes;
  return WEFT_OK;
}

weft_status weft_ports_take_requests(weft_ports *ports, uint64_t most, bool *busy) {
  weft_host_counters *host_counters = (weft_host_counters *)ports->host_counters->region.host;
  uint64_t taken = 0;
  for (weft_request request; taken < most && weft_fifo_pop(&ports->fifo, &request); taken++) {
    weft_port *port = request.port < WEFT_MAX_CHANNELS ? ports->by_number[request.port] : NULL;
    WEFT_REQUIRE(port && request.kind < WEFT_REQUEST_DRAIN,
                 "a kernel of rank %d made a request of kind %u on channel %u, which has no such thing; keep a "
                 "channel's window or segments until its kernels have ended",
                 ports->comm->rank, request.kind, request.port);
    WEFT_TRY(weft_port_check(port, &request, "a kernel"));
    WEFT_TRY(weft_port_enqueue(port, request, &host_counters[request.port].flushed, ports->fifo.popped));
  }
  if (taken) weft_fifo_publish(&ports->fifo);
  *busy |= taken > 0;
  return WEFT_OK;
}

static bool has_bounced_work(const weft_port *port) { return port->messages != port->drains; }

/* The peer's host carries bounced messages out later than its transport does operations, so none may follow them.
 * And at the peer, RDMA lets what follows a read overtake it. */
static bool may_queue(const weft_port *port, weft_verb verb) {
  return !has_bounced_work(port) && (verb == WEFT_VERB_READ || !port->reads) && weft_conn_has_room(port->conn, 1) &&
         port->bytes < PIECES_A_PORT * port->conn->connection.endpoint->piece_bytes;
}

static bool may_bounce(const weft_port *port, int kind) {
  /* A get's answer lies at the peer until it is read, and a signal would let the peer leave with it. */
  if (port->reads && kind != WEFT_REQUEST_GET) return false;
  /* A get from mapped memory would overtake a pull. And a peer that was stopped must not find a signal behind a pull
   * whose source this rank has given up on, and used again. */
  if (port->mapped && kind != WEFT_REQUEST_PUT && kind != WEFT_REQUEST_DRAIN && has_bounced_work(port)) return false;
  return port->messages < MESSAGES_A_PORT && weft_bounce_has_room(&port->conn->bounce);
}

/* This and the next start one piece of a request, and return whether there was room to. */
static bool bounce_piece(weft_port *port, weft_request *piece) {
  if (!may_bounce(port, piece->kind)) return false;
  bool mapped = port->mapped && (piece->kind == WEFT_REQUEST_PUT || piece->kind == WEFT_REQUEST_GET);
  piece->bytes = MIN(piece->bytes, mapped ? MAPPED_PIECE_BYTES : port->conn->bounce.data_bytes);
  if (mapped) weft_bounce_send_pages(port, piece->kind, &(weft_page){piece->to, piece->from}, 1, piece->bytes);
  else weft_bounce_send(port, *piece)->ends_list = piece->kind == WEFT_REQUEST_DRAIN && port->first->list;
  return true;
}

static bool queue_piece(weft_port *port, weft_request *piece) {
  weft_operation op = {.target = port->their_number, .remote = &port->remote, .remote_offset = piece->to};
  const weft_registration *local = &port->window->registration;
  piece->bytes = MIN(piece->bytes, port->conn->connection.endpoint->piece_bytes);
  switch (piece->kind) {
    case WEFT_REQUEST_PUT:
      op = (weft_operation){WEFT_VERB_WRITE, op.target, local, op.remote, piece->from, piece->to, piece->bytes};
      break;
    case WEFT_REQUEST_GET:
      op = (weft_operation){WEFT_VERB_READ, op.target, local, op.remote, piece->to, piece->from, piece->bytes};
      break;
    case WEFT_REQUEST_ADD: op.verb = WEFT_VERB_ADD, op.value = piece->from; break;
    default:
      op = (weft_operation){WEFT_VERB_SIGNAL, op.target, .remote = &port->remote_counter,
                            .remote_offset = port->remote_counter_offset, .value = port->sent + 1};
  }
  if (!may_queue(port, op.verb)) return false;
  weft_conn_queue(port->conn, port, op);
  port->sent += op.verb == WEFT_VERB_SIGNAL;
  return true;
}

static bool is_bounced(const weft_port *port, int kind) {
  if (kind == WEFT_REQUEST_ADD) return !port->adds;
  return port->conn->staged || kind == WEFT_REQUEST_PACKETS || kind == WEFT_REQUEST_DRAIN;
}

static bool start_piece(weft_port *port, weft_request *piece) {
  if (port->conn->gone) return true;
  return is_bounced(port, piece->kind) ? bounce_piece(port, piece) : queue_piece(port, piece);
}

static bool step_transfer(weft_port *port, weft_request *rest) {
  weft_request piece = *rest;
  piece.kind &= WEFT_REQUEST_TRANSFER;
  if (!start_piece(port, &piece)) return false;
  rest->from += piece.bytes;
  rest->to += piece.kind == WEFT_REQUEST_PACKETS ? 2 * piece.bytes : piece.bytes;
  rest->bytes -= piece.bytes;
  if (!rest->bytes) rest->kind &= ~WEFT_REQUEST_TRANSFER;
  return true;
}

/* Small pages share a bounced message. Others become the item's transfer, one run of adjacent pages at a time. */
static bool step_list(weft_port *port, weft_work_item *item) {
  weft_page_list *list = item->list;
  const weft_page *next = list->pages + list->begun;
  size_t left = list->listed - list->begun, bytes = list->page_bytes, run = 1;
  if (!left) return false;
  size_t largest = port->mapped ? MAPPED_PAGE_BYTES : port->conn->bounce.data_bytes / 4;
  if (port->conn->staged && bytes <= largest && !port->conn->gone) {
    if (!may_bounce(port, list->kind)) return false;
    /* Each message may list twice as many as the last, since it has that one's copy to travel in. */
    size_t most = MIN((size_t)WEFT_FIRST_PAGES << port->messages, MAPPED_PIECE_BYTES / bytes);
    list->begun += weft_bounce_send_pages(port, list->kind, next, MIN(left, most), bytes);
    return true;
  }
  while (run < left && next[run].to == next->to + run * bytes && next[run].from == next->from + run * bytes) run++;
  list->begun += run;
  item->request = (weft_request){next->to, next->from, run * bytes, .kind = list->kind | WEFT_REQUEST_DRAIN};
  step_transfer(port, &item->request);
  return true;
}

static bool finish_flush(const weft_port *port, const weft_work_item *item) {
  if (port->operations || port->messages) return false;
  if (item->flushed) __atomic_store_n(item->flushed, item->count, __ATOMIC_RELEASE);
  else port->conn->ports->draining--;
  return true;
}

/* Takes the port's first work item one step further, if it can go on now. */
static bool step(weft_ports *ports, weft_port *port) {
  weft_work_item *item = port->first;
  uint8_t *kind = &item->request.kind;
  if (*kind & WEFT_REQUEST_TRANSFER) return step_transfer(port, &item->request);
  if (item->list && item->list->begun < item->list->count) return step_list(port, item);
  uint8_t notice = *kind & (WEFT_REQUEST_SIGNAL | WEFT_REQUEST_DRAIN); /* never both */
  if (notice && !start_piece(port, &(weft_request){.kind = notice})) return false;
  *kind &= ~notice;
  if (*kind & WEFT_REQUEST_FLUSH && !finish_flush(port, item)) return false;
  if (ports->comm->timeline && !(item->asked.kind & WEFT_REQUEST_DRAIN)) {
    item->asked.end_ns = weft_now_ns();
    weft_timeline_add(ports->comm->timeline, item->asked);
  }
  port->first = item->next;
  item->next = ports->spare_items;
  ports->spare_items = item;
  ports->work_items--;
  return true;
}

/* Ports that got no turn keep their place at the front, so they are the first to get any room that comes free. */
static weft_status give_turns(weft_ports *ports, bool *busy) {
  weft_port *line = ports->first_waiting, *served = NULL;
  ports->first_waiting = NULL;
  for (weft_port *port; (port = line);) {
    line = port->next_waiting;
    int steps = 0, most = port->mapped ? 1 : STEPS_A_TURN; /* the peer can begin its copy while the next is listed */
    for (; steps < most && port->first; steps++) {
      if (port->conn->gone && (port->first->request.kind & WEFT_REQUEST_TRANSFER) == WEFT_REQUEST_GET)
        return weft_conn_unanswered(port->conn);
      if (!step(ports, port)) break;
    }
    *busy |= steps > 0;
    if (!steps) line_up(ports, port);
    else if (port->first) port->next_waiting = served, served = port;
  }
  for (weft_port *port; (port = served); line_up(ports, port)) served = port->next_waiting;
  return WEFT_OK;
}

static weft_status serve(weft_ports *ports, bool *busy) {
  WEFT_TRY(weft_mesh_status(ports->comm->bootstrap->mesh));
  if (ports->copier && weft_copier_status(ports->copier) != WEFT_OK)
    return WEFT_ERROR(WEFT_GPU, "the proxy of rank %d has failed: %s", ports->comm->rank, weft_last_error());
  if (ports->work_items < WEFT_MOST_WORK_ITEMS) WEFT_TRY(weft_ports_take_requests(ports, REQUESTS_A_ROUND, busy));
  WEFT_TRY(give_turns(ports, busy));
  for (weft_conn *conn = ports->conns; conn; conn = conn->next) {
    if (!conn->live) continue;
    WEFT_TRY(weft_conn_post(conn));
    WEFT_TRY(weft_conn_progress(conn, busy));
    WEFT_TRY(weft_conn_post(conn)); /* what the bounce buffer has queued */
  }
  return WEFT_OK;
}

static void fail_comm(const weft_ports *ports, weft_status status) {
  weft_mesh *mesh = ports->comm->bootstrap->mesh;
  if (ports->lost) weft_mesh_blame(mesh, status, ports->lost->connection.peer);
  else weft_mesh_fail(mesh, status);
}

bool weft_ports_serve(weft_ports *ports) {
  bool busy = false;
  ports->failed |= weft_health_failed(ports->comm);
  weft_status status = ports->failed ? WEFT_OK : serve(ports, &busy);
  ports->failed |= status != WEFT_OK;
  /* The GPU runtime shuts down as the process exits, and peers should hear only the goodbye. */
  if (status != WEFT_OK && !ports->exiting) fail_comm(ports, status);
  ports->busy_rounds += busy;
  return busy;
}
