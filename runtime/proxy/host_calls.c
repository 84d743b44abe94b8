/* <weft/port.h>: requests from the host, and its waits. */
#include <weft/elastic.h>

#include "runtime/base/interrupt.h"
#include "runtime/proxy/state.h"

/* A departed peer's last signal gets this long to be counted. */
enum { GRACE_MS = 1000 };

static weft_comm *comm_of(const weft_port *port) { return port->conn->ports->comm; }

weft_status weft_port_of(weft_comm *comm, const weft_channel *channel, weft_port **found) {
  WEFT_REQUIRE(comm && channel && found, "weft_port_of needs a comm, a channel and a place for the port");
  WEFT_TRY(weft_comm_status(comm));
  WEFT_REQUIRE(channel->fifo, "a memory channel has no port; ask weft_channels_create_with for another transport");
  weft_ports *ports = comm->ports;
  WEFT_REQUIRE(ports && channel->fifo == ports->fifo.device, "the channel is not one of this comm's");
  weft_ports_lock(ports);
  weft_port *port = ports->by_number[channel->port % WEFT_MAX_CHANNELS];
  bool open = port && !port->closed;
  weft_ports_unlock(ports);
  WEFT_REQUIRE(open, "the channel's window has been destroyed");
  *found = port;
  return WEFT_OK;
}

/* The host's counterpart of a kernel's wait. */
typedef struct vigil {
  weft_port *port;
  const char *awaited;
  weft_idle idle;
  int64_t deadline;
} vigil;

static weft_status begin_vigil(weft_port *port, const char *awaited, vigil *v) {
  WEFT_REQUIRE(port, "the port is NULL");
  weft_comm *comm = comm_of(port);
  *v = (vigil){port, awaited, port->conn->ports->idle, weft_deadline(comm->bootstrap->job.timeout_ms)};
  return weft_library_usable(comm);
}

/* For each look that finds the wait not yet over. */
static weft_status keep_vigil(vigil *v) {
  weft_comm *comm = comm_of(v->port);
  WEFT_TRY(weft_comm_status(comm));
  WEFT_TRY(weft_interrupt_check());
  if (weft_now_ms() < v->deadline) return weft_idle_rest(&v->idle, NULL), WEFT_OK;
  weft_set_last_error(
      "the host of rank %d waited %ld ms for rank %d %s; make the same calls on every rank, or raise "
      "WEFT_TIMEOUT_MS if it is only slow",
      comm->rank, comm->bootstrap->job.timeout_ms, v->port->conn->connection.peer, v->awaited);
  return weft_mesh_fail(comm->bootstrap->mesh, WEFT_TIMEOUT);
}

static weft_status enqueue_locked(weft_port *port, weft_request request, uint64_t *count) {
  weft_ports *ports = port->conn->ports;
  WEFT_TRY(weft_port_check(port, &request, "the host"));
  /* Kernels' requests that are still in the FIFO came first. */
  weft_status status = weft_ports_take_requests(ports, ports->fifo.capacity, &(bool){false});
  *count = port->host_flushes += request.kind == WEFT_REQUEST_FLUSH;
  if (status == WEFT_OK) status = weft_port_enqueue(port, request, &port->host_flushed, *count);
  return status == WEFT_OK ? WEFT_OK : weft_mesh_fail(ports->comm->bootstrap->mesh, status);
}

static weft_status submit(weft_port *port, weft_request request) {
  vigil v;
  WEFT_TRY(begin_vigil(port, "to take what was sent", &v));
  weft_ports *ports = port->conn->ports;
  for (weft_ports_lock(ports); ports->work_items >= WEFT_MOST_WORK_ITEMS; weft_ports_lock(ports)) {
    weft_ports_unlock(ports);
    WEFT_TRY(keep_vigil(&v));
  }
  uint64_t count;
  weft_status status = enqueue_locked(port, request, &count);
  weft_ports_unlock(ports);
  if (status != WEFT_OK || request.kind != WEFT_REQUEST_FLUSH) return status;
  while (__atomic_load_n(&port->host_flushed, __ATOMIC_ACQUIRE) < count) WEFT_TRY(keep_vigil(&v));
  return WEFT_OK;
}

weft_status weft_port_put(weft_port *port, size_t to, size_t from, size_t bytes) {
  return submit(port, (weft_request){to, from, bytes, .kind = WEFT_REQUEST_PUT});
}

weft_status weft_port_get(weft_port *port, size_t to, size_t from, size_t bytes) {
  return submit(port, (weft_request){to, from, bytes, .kind = WEFT_REQUEST_GET});
}

weft_status weft_port_atomic_add(weft_port *port, size_t to, int64_t value) {
  return submit(port, (weft_request){to, value, .kind = WEFT_REQUEST_ADD});
}

weft_status weft_port_signal(weft_port *port) { return submit(port, (weft_request){.kind = WEFT_REQUEST_SIGNAL}); }
weft_status weft_port_flush(weft_port *port) { return submit(port, (weft_request){.kind = WEFT_REQUEST_FLUSH}); }

static weft_status count_arrivals(const weft_port *port, uint64_t *arrived) {
  if (port->arrived.host) return *arrived = __atomic_load_n((uint64_t *)port->arrived.host, __ATOMIC_ACQUIRE), WEFT_OK;
  WEFT_ON_DEVICE(comm_of(port)->device);
  return weft_comm_copy(comm_of(port), arrived, port->arrived.base, sizeof *arrived);
}

weft_status weft_port_poll(weft_port *port, bool *signalled) {
  WEFT_REQUIRE(port && signalled, "weft_port_poll needs a port and a place for the answer");
  uint64_t arrived;
  WEFT_TRY(weft_comm_status(comm_of(port)));
  WEFT_TRY(count_arrivals(port, &arrived));
  *signalled = (int64_t)(arrived - port->host_awaited) > 0;
  return WEFT_OK;
}

weft_status weft_port_wait(weft_port *port) {
  vigil v;
  WEFT_TRY(begin_vigil(port, "to signal", &v));
  const weft_comm *comm = comm_of(port);
  int peer = port->conn->connection.peer;
  for (int64_t grace = WEFT_NEVER;;) {
    bool signalled, given_up = weft_now_ms() >= grace; /* before the look, since this thread may be suspended */
    WEFT_TRY(weft_port_poll(port, &signalled));
    if (signalled) return port->host_awaited++, WEFT_OK;
    if (given_up) break;
    if (grace == WEFT_NEVER && weft_mesh_departed(comm->bootstrap->mesh, peer)) grace = weft_deadline(GRACE_MS);
    WEFT_TRY(keep_vigil(&v));
  }
  weft_set_last_error(
      "rank %d has left the job, but the host of rank %d waits for it to signal; make the same calls on "
      "every rank, and look at that rank's output",
      peer, comm->rank);
  return weft_mesh_blame(comm->bootstrap->mesh, WEFT_PEER_LOST, peer);
}
