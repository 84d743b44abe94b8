/* Windows for the network. Staging device memory takes GPU runtime calls, and such a call can wait for the very kernel
 * that waits for it. So device memory is kept only if every rank's transport has registered it. */
#include "runtime/proxy/state.h"

/* Opens the transport that this rank's channels to other domains take if their peers have it too. */
static weft_status open_network(weft_comm *comm, weft_transport *transport) {
  WEFT_TRY(weft_network_read(transport));
  weft_transport_set usable;
  WEFT_TRY(weft_ports_find_networks(comm, *transport, &usable));
  if (*transport == WEFT_TRANSPORT_AUTO) *transport = weft_network_best(usable);
  return weft_ports_open(comm, *transport);
}

/* Spares the allocation where it is sure to be in vain. This and the next say no with WEFT_UNSUPPORTED. */
static weft_status may_reach_device(weft_comm *comm, weft_transport *transport) {
  WEFT_ON_DEVICE(comm->device);
  WEFT_TRY(open_network(comm, transport));
  if (comm->topology.link == WEFT_LINK_HOST) return WEFT_ERROR(WEFT_UNSUPPORTED, "its domain has no peer access");
  if (*transport == WEFT_TRANSPORT_TCP && !weft_gpu_host_view(&comm->members[comm->rank].mapping->region))
    return WEFT_ERROR(WEFT_UNSUPPORTED, "sockets cannot reach device memory");
  return WEFT_OK;
}

/* The window's channels will use this very registration. */
static weft_status reaches(weft_window *window, weft_transport transport) {
  WEFT_ON_DEVICE(window->comm->device);
  weft_window_registration *registered;
  WEFT_TRY(weft_ports_register(window, transport, &registered));
  if (registered->direct) return WEFT_OK;
  return WEFT_ERROR(WEFT_UNSUPPORTED, "%s would stage device memory", weft_transport_name(transport));
}

static weft_status alloc_on_device(weft_comm *comm, size_t bytes, weft_window **made) {
  weft_transport transport = WEFT_TRANSPORT_AUTO;
  weft_window *window;
  WEFT_TRY(weft_bootstrap_agree(comm->bootstrap, may_reach_device(comm, &transport)));
  WEFT_TRY(weft_window_alloc(comm, bytes, &window));
  weft_status status = weft_bootstrap_agree(comm->bootstrap, reaches(window, transport));
  if (status == WEFT_OK) *made = window;
  else weft_window_destroy(window);
  return status;
}

weft_status weft_window_alloc_network(weft_comm *comm, size_t bytes, weft_window **window) {
  WEFT_REQUIRE(comm && window, "a window needs a comm and a place to be stored");
  /* A binding's refusal comes to the first vote, and a lower rank's wish to fall back must not hide it. */
  WEFT_TRY(weft_comm_status(comm) ?: weft_vote(comm->bootstrap, WEFT_OK));
  weft_status status = alloc_on_device(comm, bytes, window);
  if (status != WEFT_UNSUPPORTED) return status;
  if (comm->rank == 0) weft_log(WEFT_LOG_INFO, "a window for the network goes in host memory: %s", weft_last_error());
  return weft_window_alloc_host(comm, bytes, window);
}
