/* What a comm holds for its port channels, from the first of them to its end: transports, and windows open to them. */
#include <stdio.h>

#include "runtime/base/process.h"
#include "runtime/proxy/state.h"

static weft_status set_up(weft_ports *ports) {
  WEFT_TRY(weft_idle_create(&ports->idle));
  WEFT_TRY(weft_fifo_open(ports->comm, WEFT_FIFO_CAPACITY, &ports->fifo));
  WEFT_TRY(weft_mapping_alloc(WEFT_MAX_CHANNELS * sizeof(weft_host_counters), true, &ports->host_counters));
  return weft_proxy_attach(ports);
}

static weft_status create(weft_comm *comm) {
  weft_ports *ports = calloc(1, sizeof *ports);
  WEFT_ENSURE(ports, "keep track of port channels");
  ports->comm = comm;
  weft_status status = set_up(ports);
  if (status == WEFT_OK) comm->ports = ports;
  else weft_ports_destroy(ports);
  return status;
}

weft_status weft_ports_need_copier(weft_ports *ports) {
  weft_copier *copier = ports->copier;
  weft_status status = copier ? WEFT_OK : weft_copier_create(ports->comm->device, ports->kernels, &copier);
  if (status == WEFT_OK) ports->copier = copier;
  else weft_copier_destroy(copier);
  return status;
}

static weft_status open_transport(weft_ports *ports, weft_transport transport) {
  const weft_comm *comm = ports->comm;
  weft_open_transport *opened = &ports->transports[transport];
  const weft_transport_calls *calls = weft_transport_calls_of(transport);
  if (transport == WEFT_TRANSPORT_COPY) WEFT_TRY(weft_ports_need_copier(ports));
  opened->endpoint = (weft_endpoint){.calls = calls,
                                     .rank = comm->rank,
                                     .device = comm->device,
                                     .address = weft_mesh_address(comm->bootstrap->mesh),
                                     .copier = ports->copier,
                                     .signalled = weft_conn_signalled,
                                     .locate = weft_conn_locate};
  WEFT_TRY(calls->open(&opened->endpoint));
  opened->open = true;
  opened->host_counters.memory = weft_memory_in(ports->host_counters, ports->host_counters->region.base,
                                                WEFT_MAX_CHANNELS * sizeof(weft_host_counters));
  opened->host_counters.memory.counters = true;
  WEFT_TRY(calls->register_memory(&opened->endpoint, &opened->host_counters));
  opened->has_host_counters = true;
  return WEFT_OK;
}

weft_status weft_ports_open(weft_comm *comm, weft_transport transport) {
  if (!comm->ports) WEFT_TRY(create(comm));
  weft_open_transport *opened = &comm->ports->transports[transport];
  if (!opened->open && opened->refusal == WEFT_OK) {
    opened->refusal = open_transport(comm->ports, transport);
    snprintf(opened->reason, sizeof opened->reason, "%s", weft_last_error());
    if (opened->refusal != WEFT_OK)
      weft_log(WEFT_LOG_INFO, "rank %d: no %s: %s", comm->rank, weft_transport_calls_of(transport)->name,
               opened->reason);
  }
  return opened->refusal == WEFT_OK ? WEFT_OK : WEFT_ERROR(opened->refusal, "%s", opened->reason);
}

weft_status weft_ports_find_networks(weft_comm *comm, weft_transport wanted, weft_transport_set *usable) {
  *usable = 1U << weft_networks[WEFT_NETWORKS - 1];
  for (const weft_transport *network = weft_networks; network < weft_networks + WEFT_NETWORKS - 1; network++) {
    if (wanted != WEFT_TRANSPORT_AUTO && wanted != *network) continue;
    weft_status status = weft_ports_open(comm, *network);
    if (status == WEFT_OK) *usable |= 1U << *network;
    else if (status != WEFT_UNSUPPORTED || wanted == *network) return status;
  }
  return WEFT_OK;
}

/* Device memory that is out of the transport's reach is a finding, and no error. */
static weft_status try_to_register(weft_open_transport *opened, weft_registration *registration, bool *registered) {
  weft_endpoint *endpoint = &opened->endpoint;
  weft_status status = endpoint->calls->register_memory(endpoint, registration);
  *registered = status == WEFT_OK;
  if (status != WEFT_UNSUPPORTED || registration->memory.host) return status;
  weft_log(WEFT_LOG_INFO, "rank %d: %s goes through host memory: %s", endpoint->rank, endpoint->calls->name,
           weft_last_error());
  return WEFT_OK;
}

weft_status weft_ports_admit(weft_ports *ports, weft_window_registration *registered, bool in_host_memory) {
  int64_t stage = 0;
  WEFT_TRY(weft_setting_number("WEFT_STAGE", 0, 1, &stage));
  stage = stage && !in_host_memory;
  weft_memory *memory = &registered->registration.memory;
  if (stage) memory->host = NULL; /* so that the CPU target takes the same paths as a GPU */
  if (!memory->host) WEFT_TRY(weft_ports_need_copier(ports));
  if (stage && registered->opened != &ports->transports[WEFT_TRANSPORT_COPY]) return WEFT_OK;
  return try_to_register(registered->opened, &registered->registration, &registered->direct);
}

weft_status weft_ports_register(weft_window *window, weft_transport transport, weft_window_registration **found) {
  weft_comm *comm = window->comm;
  weft_ports *ports = comm->ports;
  weft_open_transport *opened = &ports->transports[transport];
  int slot = (int)(window->id % WEFT_MAX_WINDOWS);
  for (*found = ports->windows; *found; *found = (*found)->next)
    if ((*found)->slot == slot && (*found)->opened == opened) return WEFT_OK;

  weft_window_registration *registered = *found = malloc(sizeof *registered);
  WEFT_ENSURE(registered, "open a window to port channels");
  weft_mapping *mapping = window->mappings[comm->rank];
  weft_mapping_hold(mapping);
  weft_memory memory = weft_memory_in(mapping, window->spans[comm->rank].base, window->spans[comm->rank].bytes);
  *registered = (weft_window_registration){ports->windows, slot, opened, mapping, .registration.memory = memory};
  ports->windows = registered;
  return weft_ports_admit(ports, registered, window->in_host_memory);
}

weft_status weft_ports_count_on_device(weft_ports *ports, const weft_window_registration *registered, bool *can) {
  weft_open_transport *opened = registered->opened;
  bool wanted = opened == &ports->transports[WEFT_TRANSPORT_COPY] || !registered->registration.memory.host;
  if (wanted && !opened->counters_tried) {
    const weft_member *own = &ports->comm->members[ports->comm->rank];
    opened->counters_tried = true;
    opened->counters.memory = weft_memory_in(own->mapping, own->control->counters, sizeof own->control->counters);
    opened->counters.memory.counters = true;
    WEFT_TRY(try_to_register(opened, &opened->counters, &opened->has_counters));
  }
  *can = wanted && opened->has_counters;
  return WEFT_OK;
}

static bool is_registered(const weft_ports *ports, int slot) {
  const weft_window_registration *registered = ports ? ports->windows : NULL;
  while (registered && registered->slot != slot) registered = registered->next;
  return registered;
}

void weft_ports_close_window(weft_ports *ports, int slot) {
  if (!is_registered(ports, slot)) return;
  WEFT_INTERNALLY;
  const weft_bootstrap *bootstrap = ports->comm->bootstrap;
  if (weft_ports_drain(ports, slot, bootstrap->job.timeout_ms) || weft_comm_status(ports->comm) != WEFT_OK) return;
  weft_mesh_fail(bootstrap->mesh,
                 WEFT_ERROR(WEFT_TIMEOUT,
                            "what rank %d sent on a destroyed window did not arrive within %ld ms; check the "
                            "network, or raise WEFT_TIMEOUT_MS",
                            ports->comm->rank, bootstrap->job.timeout_ms));
}

static void free_items(weft_work_item *item) {
  for (weft_work_item *next; item; item = next) {
    next = item->next;
    free(item);
  }
}

void weft_port_drop_work(weft_port *port) {
  free_items(port->first);
  port->first = NULL;
  while (port->lists.first) free(weft_page_lists_take(&port->lists));
}

/* Releasing memory can wait for the device, so it happens once the proxy has lost sight of it, outside the lock. */
static void release(weft_ports *ports, int slot, bool served) {
  for (int number = 0; number < WEFT_MAX_CHANNELS; number++) {
    weft_port *port = weft_port_on(ports, number, slot);
    if (!port) continue;
    if (served) weft_ports_lock(ports);
    ports->by_number[number] = NULL;
    if (served) weft_ports_unlock(ports);
    weft_port_drop_work(port);
    weft_mapping_release(port->remote_mapping);
    free(port);
  }
  for (weft_window_registration **link = &ports->windows, *registered; (registered = *link);) {
    if (slot >= 0 && registered->slot != slot) {
      link = &registered->next;
      continue;
    }
    *link = registered->next;
    weft_endpoint *endpoint = &registered->opened->endpoint;
    if (registered->direct) endpoint->calls->deregister_memory(endpoint, &registered->registration);
    weft_mapping_release(registered->mapping);
    free(registered);
  }
}

void weft_ports_release_window(weft_ports *ports, int slot) {
  if (is_registered(ports, slot)) release(ports, slot, true);
}

void weft_ports_sever(weft_ports *ports) {
  if (!ports) return;
  weft_ports_lock(ports);
  ports->failed = true;
  for (weft_conn *conn = ports->conns; conn; conn = conn->next) {
    weft_connection *connection = &conn->connection;
    if (!connection->state || connection->endpoint->calls == &weft_copy_transport) continue;
    connection->endpoint->calls->disconnect(connection);
    connection->state = NULL;
  }
  weft_ports_unlock(ports);
}

void weft_ports_leave(weft_ports *ports) {
  if (!ports) return;
  weft_ports_drain(ports, -1, WEFT_LINGER_MS);
  weft_proxy_detach(ports);
}

static void close_transport(weft_open_transport *opened) {
  weft_endpoint *endpoint = &opened->endpoint;
  if (opened->has_host_counters) endpoint->calls->deregister_memory(endpoint, &opened->host_counters);
  if (opened->has_counters) endpoint->calls->deregister_memory(endpoint, &opened->counters);
  if (opened->open) endpoint->calls->close(endpoint);
}

void weft_ports_destroy(weft_ports *ports) {
  if (!ports) return;
  weft_device_scope scope;
  bool entered = weft_device_enter(ports->comm->device, &scope) == WEFT_OK; /* or else the process is ending */
  weft_copier_destroy(ports->copier);
  for (weft_conn *conn = ports->conns; conn; conn = conn->next)
    if (conn->connection.state) conn->connection.endpoint->calls->disconnect(&conn->connection);
  for (weft_conn *conn; (conn = ports->conns); free(conn)) {
    ports->conns = conn->next;
    weft_bounce_close(conn);
  }
  release(ports, -1, false);
  for (int transport = 0; transport < WEFT_TRANSPORTS; transport++) close_transport(&ports->transports[transport]);
  free_items(ports->spare_items);
  weft_mapping_release(ports->host_counters);
  weft_fifo_close(&ports->fifo);
  free(ports);
  if (entered) weft_device_leave(&scope);
}
