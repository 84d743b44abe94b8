#include "runtime/comm/revoke.h"

#include "runtime/base/process.h"
#include "runtime/diagnostics/status_page.h"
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

bool weft_awaits_revocation(const weft_window *window) {
  return window->revocable && !window->revoked && own_mapping(window)->loans && weft_health_failed(window->comm);
}

weft_status weft_comm_settle(weft_comm *comm) {
  WEFT_ON_DEVICE(comm->device);
  if (weft_comm_status(comm) != WEFT_OK) weft_comm_abort(comm); /* for kernels that hold */
  return weft_comm_await_tracked(comm);
}

/* Whether the peers of a healthy comm, or the holders of a handle, would be left with the old backing. Needs the
 * lock. */
static bool is_needed_elsewhere(const weft_mapping *mapping) {
  for (const weft_window *w = windows; w; w = w->next_revocable)
    if (own_mapping(w) == mapping && !w->destroyed && !weft_health_failed(w->comm)) return true;
  return !weft_mapping_renewable(mapping);
}

static weft_status renew(const weft_comm *comm, weft_mapping *mapping) {
  WEFT_REQUIRE(!is_needed_elsewhere(mapping),
               "its allocation has also been exported, or is in a healthy comm's window");
  WEFT_TRY(weft_mapping_renew(mapping, comm->stream));
  for (weft_window *w = windows; w; w = w->next_revocable) w->revoked |= own_mapping(w) == mapping;
  return WEFT_OK;
}

static weft_status revoke_windows(const weft_comm *comm, int straggler) {
  WEFT_TRY(weft_gpu_synchronize());
  weft_status status = WEFT_OK;
  pthread_mutex_lock(&lock);
  for (const weft_window *w = windows; w && status == WEFT_OK; w = w->next_revocable) {
    bool in_use = !w->destroyed || own_mapping(w)->loans;
    if (w->comm != comm || w->revoked || !in_use || (status = renew(comm, own_mapping(w))) == WEFT_OK) continue;
    weft_set_last_error(
        "an excluded rank, number %d, is still running and cannot be cut off from the window at %p: %s; end its "
        "process, and shrink again",
        straggler, w->spans[comm->rank].base, weft_last_error());
  }
  pthread_mutex_unlock(&lock);
  return status;
}

weft_status weft_comm_revoke(weft_comm *comm, const bool *excluded) {
  if (weft_comm_status(comm) == WEFT_OK) return WEFT_OK;
  WEFT_TRY(weft_comm_settle(comm)); /* it may have failed only since */
  WEFT_ON_DEVICE(comm->device);
  weft_ports_sever(comm->ports);
  int straggler = -1;
  for (int r = 0; r < comm->ranks; r++) {
    if (!excluded[r] || !weft_is_neighbour(comm, r) || !weft_mesh_connected(comm->bootstrap->mesh, r)) continue;
    /* A rank of this process has the same addresses, and is never stopped alone. */
    if (comm->members[r].mapping->exporter == weft_process_id()) continue;
    /* Its host may launch kernels before it hears of the failure. */
    WEFT_TRY(
        weft_comm_copy(comm, &comm->members[r].control->watch.stop, &(uint64_t){comm->rank + 1}, sizeof(uint64_t)));
    straggler = r;
  }
  return straggler < 0 ? WEFT_OK : revoke_windows(comm, straggler);
}
