/* What a comm holds for its port channels, from the first of them to its end: transports, and windows open to them. */
#include <stdio.h>

#include "runtime/proxy/state.h"

static weft_status set_up(weft_ports *ports) {
  WEFT_TRY(weft_idle_create(&ports->idle));
  WEFT_TRY(weft_fifo_open(ports->comm, WEFT_FIFO_CAPACITY, &ports->fifo));
  WEFT_TRY(weft_mapping_alloc(WEFT_MAX_CHANNELS * sizeof(weft_tally), true, &ports->tallies));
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

static weft_status need_copier(weft_ports *ports) {
  weft_copier *copier = ports->copier;
  weft_status status = copier ? WEFT_OK : weft_copier_create(ports->comm->device, &copier);
  if (status == WEFT_OK) ports->copier = copier;
  else weft_copier_destroy(copier);
  return status;
}

static weft_status open_carrier(weft_ports *ports, weft_transport transport) {
  const weft_comm *comm = ports->comm;
  weft_carrier *carrier = &ports->carriers[transport];
  const weft_transport_calls *calls = weft_transport_calls_of(transport);
  if (transport == WEFT_TRANSPORT_COPY) WEFT_TRY(need_copier(ports));
  carrier->endpoint = (weft_endpoint){.calls = calls,
                                      .rank = comm->rank,
                                      .device = comm->device,
                                      .address = weft_mesh_address(comm->bootstrap->mesh),
                                      .copier = ports->copier,
                                      .signalled = weft_route_signalled,
                                      .locate = weft_route_locate};
  WEFT_TRY(calls->open(&carrier->endpoint));
  carrier->open = true;
  carrier->tallies.memory =
      weft_memory_in(ports->tallies, ports->tallies->region.base, WEFT_MAX_CHANNELS * sizeof(weft_tally));
  carrier->tallies.memory.counters = true;
  WEFT_TRY(calls->register_memory(&carrier->endpoint, &carrier->tallies));
  carrier->has_tallies = true;
  return WEFT_OK;
}

weft_status weft_ports_open(weft_comm *comm, weft_transport transport) {
  if (!comm->ports) WEFT_TRY(create(comm));
  weft_carrier *carrier = &comm->ports->carriers[transport];
  if (!carrier->open && carrier->refusal == WEFT_OK) {
    carrier->refusal = open_carrier(comm->ports, transport);
    snprintf(carrier->reason, sizeof carrier->reason, "%s", weft_last_error());
    if (carrier->refusal != WEFT_OK)
      weft_log(WEFT_LOG_INFO, "rank %d: no %s: %s", comm->rank, weft_transport_calls_of(transport)->name,
               carrier->reason);
  }
  return carrier->refusal == WEFT_OK ? WEFT_OK : WEFT_ERROR(carrier->refusal, "%s", carrier->reason);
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
static weft_status try_to_register(weft_carrier *carrier, weft_registration *registration, bool *registered) {
  weft_endpoint *endpoint = &carrier->endpoint;
  weft_status status = endpoint->calls->register_memory(endpoint, registration);
  *registered = status == WEFT_OK;
  if (status != WEFT_UNSUPPORTED || registration->memory.host) return status;
  weft_log(WEFT_LOG_INFO, "rank %d: %s goes through host memory: %s", endpoint->rank, endpoint->calls->name,
           weft_last_error());
  return WEFT_OK;
}

weft_status weft_ports_expose(weft_window *window, weft_transport transport, weft_exposure **found) {
  weft_comm *comm = window->comm;
  weft_ports *ports = comm->ports;
  weft_carrier *carrier = &ports->carriers[transport];
  int slot = (int)(window->id % WEFT_MAX_WINDOWS);
  for (*found = ports->exposures; *found; *found = (*found)->next)
    if ((*found)->slot == slot && (*found)->carrier == carrier) return WEFT_OK;

  int64_t stage = 0;
  WEFT_TRY(weft_setting_number("WEFT_STAGE", 0, 1, &stage));
  weft_exposure *exposure = *found = malloc(sizeof *exposure);
  WEFT_ENSURE(exposure, "open a window to port channels");
  weft_mapping *mapping = window->mappings[comm->rank];
  weft_mapping_hold(mapping);
  weft_memory memory = weft_memory_in(mapping, window->spans[comm->rank].base, window->spans[comm->rank].bytes);
  stage = stage && !window->in_host_memory;
  if (stage) memory.host = NULL; /* so that the CPU target takes the same paths as a GPU */
  *exposure = (weft_exposure){ports->exposures, slot, carrier, mapping, .registration.memory = memory};
  ports->exposures = exposure;
  if (!memory.host) WEFT_TRY(need_copier(ports));
  if (stage && transport != WEFT_TRANSPORT_COPY) return WEFT_OK;
  return try_to_register(carrier, &exposure->registration, &exposure->direct);
}

weft_status weft_ports_count_on_device(weft_ports *ports, const weft_exposure *exposure, bool *can) {
  weft_carrier *carrier = exposure->carrier;
  bool wanted = carrier == &ports->carriers[WEFT_TRANSPORT_COPY] || !exposure->registration.memory.host;
  if (wanted && !carrier->counters_tried) {
    const weft_member *own = &ports->comm->members[ports->comm->rank];
    carrier->counters_tried = true;
    carrier->counters.memory = weft_memory_in(own->mapping, own->control->counters, sizeof own->control->counters);
    carrier->counters.memory.counters = true;
    WEFT_TRY(try_to_register(carrier, &carrier->counters, &carrier->has_counters));
  }
  *can = wanted && carrier->has_counters;
  return WEFT_OK;
}

static bool is_exposed(const weft_ports *ports, int slot) {
  const weft_exposure *exposure = ports ? ports->exposures : NULL;
  while (exposure && exposure->slot != slot) exposure = exposure->next;
  return exposure;
}

void weft_ports_close_window(weft_ports *ports, int slot) {
  if (!is_exposed(ports, slot)) return;
  const weft_bootstrap *bootstrap = ports->comm->bootstrap;
  if (weft_ports_settle(ports, slot, bootstrap->job.timeout_ms) || weft_comm_status(ports->comm) != WEFT_OK) return;
  weft_mesh_fail(bootstrap->mesh,
                 WEFT_ERROR(WEFT_TIMEOUT,
                            "what rank %d sent on a destroyed window did not arrive within %ld ms; check the "
                            "network, or raise WEFT_TIMEOUT_MS",
                            ports->comm->rank, bootstrap->job.timeout_ms));
}

static void free_orders(weft_order *order) {
  for (weft_order *next; order; order = next) {
    next = order->next;
    free(order);
  }
}

/* Releasing memory can wait for the device, so it happens once the proxy has lost sight of it, outside the lock. */
static void release(weft_ports *ports, int slot, bool served) {
  for (int number = 0; number < WEFT_MAX_CHANNELS; number++) {
    weft_port *port = weft_port_on(ports, number, slot);
    if (!port) continue;
    if (served) weft_ports_lock(ports);
    ports->by_number[number] = NULL;
    if (served) weft_ports_unlock(ports);
    free_orders(port->first);
    weft_mapping_release(port->remote_mapping);
    free(port);
  }
  for (weft_exposure **link = &ports->exposures, *exposure; (exposure = *link);) {
    if (slot >= 0 && exposure->slot != slot) {
      link = &exposure->next;
      continue;
    }
    *link = exposure->next;
    weft_endpoint *endpoint = &exposure->carrier->endpoint;
    if (exposure->direct) endpoint->calls->deregister_memory(endpoint, &exposure->registration);
    weft_mapping_release(exposure->mapping);
    free(exposure);
  }
}

void weft_ports_release_window(weft_ports *ports, int slot) {
  if (is_exposed(ports, slot)) release(ports, slot, true);
}

void weft_ports_leave(weft_ports *ports) {
  if (!ports) return;
  weft_ports_settle(ports, -1, WEFT_FAREWELL_MS);
  weft_proxy_detach(ports);
}

static void close_carrier(weft_carrier *carrier) {
  weft_endpoint *endpoint = &carrier->endpoint;
  if (carrier->has_tallies) endpoint->calls->deregister_memory(endpoint, &carrier->tallies);
  if (carrier->has_counters) endpoint->calls->deregister_memory(endpoint, &carrier->counters);
  if (carrier->open) endpoint->calls->close(endpoint);
}

void weft_ports_destroy(weft_ports *ports) {
  if (!ports) return;
  weft_device_scope scope;
  bool entered = weft_device_enter(ports->comm->device, &scope) == WEFT_OK; /* or else the process is ending */
  weft_copier_destroy(ports->copier);
  for (weft_route *route = ports->routes; route; route = route->next)
    if (route->connection.state) route->connection.endpoint->calls->disconnect(&route->connection);
  for (weft_route *route; (route = ports->routes); free(route)) {
    ports->routes = route->next;
    weft_relay_close(route);
  }
  release(ports, -1, false);
  for (int transport = 0; transport < WEFT_TRANSPORTS; transport++) close_carrier(&ports->carriers[transport]);
  free_orders(ports->spare_orders);
  weft_mapping_release(ports->tallies);
  weft_fifo_close(&ports->fifo);
  free(ports);
  if (entered) weft_device_leave(&scope);
}
