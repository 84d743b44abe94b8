/* Making and destroying a comm. */
#include "runtime/comm/create.h"

#include <stdio.h>

#include "runtime/base/process.h"
#include "runtime/comm/activity.h"
#include "runtime/comm/domain.h"
#include "runtime/comm/multicast.h"
#include "runtime/comm/registrar.h"
#include "runtime/comm/window.h"
#include "runtime/diagnostics/health.h"
#include "runtime/diagnostics/status_page.h"
#include "runtime/diagnostics/timeline.h"
#include "runtime/proxy/registry.h"

static weft_status take_device(weft_comm *comm) {
  WEFT_ENSURE(comm->members = calloc(comm->ranks, sizeof *comm->members), "list the ranks");
  WEFT_TRY(weft_device_get(&comm->device));
  WEFT_ON_DEVICE(comm->device);
  WEFT_TRY(weft_stream_create(&comm->stream));
  return weft_status_page_create(comm);
}

/* Each rank may wait for any neighbour on the device, so each needs a socket on which to hear its goodbye. */
static weft_status connect_domain(weft_comm *comm) {
  for (int r = 0; r < comm->rank; r++)
    if (weft_is_neighbour(comm, r)) WEFT_TRY(weft_message_send(comm->bootstrap, r, WEFT_TAG_DOMAIN, NULL, 0));
  for (int r = comm->rank + 1; r < comm->ranks; r++)
    if (weft_is_neighbour(comm, r)) WEFT_TRY(weft_message_receive(comm->bootstrap, r, WEFT_TAG_DOMAIN, NULL, 0));
  return WEFT_OK;
}

/* The higher ranks of the domain may be about to connect to this one. */
static weft_status warn_domain(weft_comm *comm, weft_status status) {
  for (int r = comm->rank + 1; status != WEFT_OK && r < comm->ranks; r++)
    if (weft_is_neighbour(comm, r)) weft_mesh_warn(comm->bootstrap->mesh, r);
  return status;
}

static weft_status set_up(weft_comm *comm) {
  static const char *const link_names[] = {"one device", "fast peer access", "peer access", "host memory"};
  comm->rank = comm->bootstrap->job.rank;
  comm->ranks = comm->bootstrap->job.ranks;
  WEFT_REQUIRE(comm->ranks <= WEFT_MAX_COMM_RANKS, "a comm has up to %d ranks, not %d", WEFT_MAX_COMM_RANKS,
               comm->ranks);
  WEFT_TRY(weft_vote(comm->bootstrap, take_device(comm)));
  WEFT_ON_DEVICE(comm->device);
  WEFT_TRY(weft_domain_form(comm));
  WEFT_TRY(warn_domain(comm, weft_multicast_start(comm) ?: connect_domain(comm)));
  WEFT_TRY(weft_status_page_gather(comm));
  WEFT_TRY(weft_vote(comm->bootstrap, weft_registrar_create(comm) ?: weft_health_start(comm)));
  weft_activity_add(comm);
  const weft_topology *topology = &comm->topology;
  weft_log(WEFT_LOG_INFO, "rank %d of %d: %s device %d, up to %d ranks on each; domain %d of %d, with %d ranks by %s",
           comm->rank, comm->ranks, weft_target(), comm->device, topology->ranks_per_device,
           weft_comm_domain(comm, comm->rank), topology->domains, topology->domain_ranks, link_names[topology->link]);
  return WEFT_OK;
}

weft_status weft_comm_start(weft_bootstrap *bootstrap, weft_comm **made) {
  weft_comm *comm = calloc(1, sizeof *comm);
  if (!comm) weft_bootstrap_destroy(bootstrap);
  WEFT_ENSURE(comm, "make a comm");
  comm->bootstrap = bootstrap;
  comm->page_fd = -1;
  pthread_mutex_init(&comm->lock, NULL);
  pthread_mutex_init(&comm->journals_lock, NULL);
  weft_status status = set_up(comm);
  if (status == WEFT_OK) return weft_mesh_end_set_up(bootstrap->mesh), *made = comm, WEFT_OK;
  weft_mesh_renumber_error(bootstrap->mesh);
  char cause[WEFT_MESSAGE_BYTES];
  snprintf(cause, sizeof cause, "%s", weft_last_error());
  weft_comm_destroy(comm);
  return WEFT_ERROR(status, "%s", cause);
}

void weft_comm_destroy(weft_comm *comm) {
  if (!comm || weft_mesh_inherited(comm->bootstrap->mesh)) return;
  WEFT_RANGE(NULL, "weft_comm_destroy");
  WEFT_INTERNALLY;
  weft_registrar_stop(comm->registrar);
  weft_ports_leave(comm->ports);           /* so that peers have everything before they hear the goodbye */
  weft_bootstrap_destroy(comm->bootstrap); /* early, since its thread reads the record */
  weft_ports_destroy(comm->ports);         /* after the goodbye, a connection that ends is no failure */
  for (int slot = 0; slot < comm->window_slots; slot++) weft_window_unmap(comm->windows[slot]);
  weft_registrar_destroy(comm->registrar);
  weft_activity_remove(comm);
  weft_multicast_stop(comm);
  for (int r = 0; comm->members && r < comm->ranks; r++) weft_mapping_release(comm->members[r].mapping);
  while (comm->tracked) weft_comm_untrack(comm, comm->tracked->event);
  weft_timeline_destroy(comm->timeline);
  weft_status_page_destroy(comm);
  weft_stream_destroy(comm->stream);
  free(comm->members);
  free(comm);
}
