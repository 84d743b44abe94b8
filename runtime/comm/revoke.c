#include "runtime/comm/revoke.h"

#include <string.h>

#include "runtime/base/process.h"
#include "runtime/comm/registrar.h"
#include "runtime/diagnostics/health.h"
#include "runtime/diagnostics/status_page.h"
#include "runtime/memory/backing.h"
#include "runtime/proxy/registry.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static weft_window *windows;

static void forget_in_child(void) {
  lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
  windows = NULL;
}

__attribute__((constructor)) static void watch_forks(void) { pthread_atfork(NULL, NULL, forget_in_child); }

static weft_mapping *own_mapping(const weft_window *window) { return window->mappings[window->comm->rank]; }

void weft_revocable_add(weft_window *window) {
  window->revocable = weft_mapping_renewable(own_mapping(window));
  if (!window->revocable) return;
  pthread_mutex_lock(&lock);
  window->next_revocable = windows;
  windows = window;
  pthread_mutex_unlock(&lock);
}

void weft_revocable_remove(weft_window *window) {
  if (!window->revocable) return;
  pthread_mutex_lock(&lock);
  weft_window **link = &windows;
  while (*link != window) link = &(*link)->next_revocable;
  *link = window->next_revocable;
  pthread_mutex_unlock(&lock);
}

/* A window that has been destroyed counts while the program still has its allocation. */
static bool holds_programs_memory(const weft_window *window) {
  return window && !window->internal && (!window->destroyed || own_mapping(window)->loans);
}

static bool is_to_be_revoked(const weft_window *window) {
  return holds_programs_memory(window) && window->revocable && !window->revoked;
}

bool weft_awaits_revocation(const weft_window *window) {
  return is_to_be_revoked(window) && weft_health_failed(window->comm);
}

static bool any_window(weft_comm *comm, bool (*is_so)(const weft_window *window)) {
  bool any = false;
  pthread_mutex_lock(&comm->lock);
  for (int slot = 0; slot < comm->window_slots; slot++) any |= is_so(comm->windows[slot]);
  pthread_mutex_unlock(&comm->lock);
  return any;
}

static weft_status settle(weft_comm *comm, const bool *excluded, bool grows) {
  if (!memchr(excluded, true, comm->ranks) || !any_window(comm, holds_programs_memory)) return WEFT_OK;
  WEFT_ON_DEVICE(comm->device);
  weft_library_fail(comm, WEFT_ERROR(WEFT_ABORTED, "rank %d has %s the comm, which has windows; go on with the child",
                                     comm->rank, grows ? "left a rank out in growing" : "shrunk"));
  weft_comm_abort(comm); /* for kernels that hold */
  return weft_comm_await_tracked(comm);
}

/* Whether the peers of a healthy comm, or a handle's holders, would be left with the old backing. Needs the lock. */
static bool is_needed_elsewhere(const weft_mapping *mapping) {
  for (const weft_window *w = windows; w; w = w->next_revocable)
    if (own_mapping(w) == mapping && !w->destroyed && !weft_health_failed(w->comm)) return true;
  return !weft_mapping_renewable(mapping);
}

static weft_status renew(const weft_comm *comm, weft_mapping *mapping) {
  WEFT_REQUIRE(!is_needed_elsewhere(mapping), "its allocation has been exported, or is in a healthy comm's window too");
  WEFT_TRY(weft_registrations_revoke(mapping));
  WEFT_TRY(weft_mapping_renew(mapping, comm->stream));
  for (weft_window *w = windows; w; w = w->next_revocable) w->revoked |= own_mapping(w) == mapping;
  return WEFT_OK;
}

/* Only a rank that is known to be `running`, or -1, is reason to give up: one that has said goodbye may have ended. */
static weft_status revoke_windows(const weft_comm *comm, int running) {
  WEFT_TRY(weft_health_await_device(comm));
  weft_status status = WEFT_OK;
  pthread_mutex_lock(&lock);
  for (const weft_window *w = windows; w && status == WEFT_OK; w = w->next_revocable) {
    if (w->comm != comm || !is_to_be_revoked(w)) continue;
    weft_status renewed = renew(comm, own_mapping(w));
    if (renewed != WEFT_OK && running >= 0)
      status = WEFT_ERROR(renewed,
                          "an excluded rank, number %d, is still running and cannot be cut off from the window at %p: "
                          "%s; end its process, and repeat the call",
                          running, w->spans[comm->rank].base, weft_last_error());
  }
  pthread_mutex_unlock(&lock);
  return status;
}

weft_status weft_comm_stop_kernels(const weft_comm *comm, int rank) {
  return weft_comm_copy(comm, &comm->members[rank].control->watch.stop, &(uint64_t){comm->rank + 1}, sizeof(uint64_t));
}

static weft_status revoke_memory(weft_comm *comm, const bool *excluded) {
  if (!weft_health_failed(comm)) return WEFT_OK;
  WEFT_ON_DEVICE(comm->device);
  weft_ports_sever(comm->ports);
  weft_mesh *mesh = comm->bootstrap->mesh;
  bool any_alive = false;
  int running = -1;
  for (int r = 0; r < comm->ranks; r++) {
    const weft_mapping *control = comm->members[r].mapping;
    /* A rank of this process has the same addresses, and is never stopped alone. */
    if (!excluded[r] || !weft_is_neighbour(comm, r) || control->exporter == weft_process_id()) continue;
    bool connected = weft_mesh_connected(mesh, r), may_live = connected || weft_mesh_departed(mesh, r);
    /* Its host may launch kernels before it hears of the failure. Legacy memory dies with its process. */
    if (connected || (may_live && !control->region.legacy)) WEFT_TRY(weft_comm_stop_kernels(comm, r));
    if (connected) running = r;
    any_alive |= may_live;
  }
  return any_alive && any_window(comm, is_to_be_revoked) ? revoke_windows(comm, running) : WEFT_OK;
}

/* All ranks must end each step before any goes on. */
weft_status weft_comm_cut_off(weft_comm *parent, const bool *excluded, const weft_comm *child) {
  WEFT_TRY(weft_vote(child->bootstrap, parent ? settle(parent, excluded, child->bootstrap->job.has_parent) : WEFT_OK));
  return weft_vote(child->bootstrap, parent ? revoke_memory(parent, excluded) : WEFT_OK);
}
