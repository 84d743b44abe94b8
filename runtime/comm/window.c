/* Windows. Each has a slot, the same on all ranks, in a table that the host and the device both hold. */
#include "runtime/comm/window.h"

#include <string.h>
#include <sys/param.h>
#include <weft/elastic.h>

#include "runtime/comm/multicast.h"
#include "runtime/comm/registrar.h"
#include "runtime/comm/revoke.h"
#include "runtime/proxy/registry.h"

/* What a rank brings to a new window. */
typedef struct share {
  weft_handle handle;
  uint8_t slots_in_use[WEFT_MAX_WINDOWS / 8];
} share;

typedef enum source { GIVEN, NEW, NEW_ON_HOST } source;

typedef struct draft {
  weft_window *window;
  weft_offer *offer;
  share mine, *all;
} draft;

static int slot_of(const weft_window *window) { return (int)(window->id % WEFT_MAX_WINDOWS); }

static weft_span *device_spans(const weft_comm *comm, int slot) {
  return weft_own_control(comm)->spans + (size_t)slot * comm->ranks;
}

void weft_window_unmap(weft_window *window) {
  if (!window) return;
  weft_revocable_remove(window);
  weft_multicast_unbind(window);
  weft_mapping *own = window->mappings ? window->mappings[window->comm->rank] : NULL;
  if (own && window->owns_memory) own->owner = NULL; /* others may hold it for longer than the comm lives */
  for (int r = 0; window->mappings && r < window->comm->ranks; r++) weft_mapping_release(window->mappings[r]);
  free((void *)window->mappings);
  free(window);
}

void weft_window_destroy(weft_window *window) {
  if (!window || weft_mesh_inherited(window->comm->bootstrap->mesh)) return;
  weft_comm *comm = window->comm;
  pthread_mutex_lock(&comm->lock);
  window->destroyed = true;
  pthread_mutex_unlock(&comm->lock);
}

weft_status weft_comm_trim(weft_comm *comm) {
  WEFT_REQUIRE(comm, "weft_comm_trim needs a comm");
  WEFT_ON_DEVICE(comm->device);
  for (int slot = 0; slot < comm->window_slots; slot++) {
    pthread_mutex_lock(&comm->lock);
    weft_window *window = comm->windows[slot];
    bool destroyed = window && window->destroyed;
    pthread_mutex_unlock(&comm->lock);
    if (!destroyed || window->gives_up_memory || weft_awaits_revocation(window)) continue;
    WEFT_TRY(weft_comm_await_tracked(comm));
    weft_ports_close_window(comm->ports, slot);
    /* First, so that a kernel that is told of this window finds it gone instead of faulting. */
    WEFT_TRY(weft_comm_fill(comm, device_spans(comm, slot), 0, comm->ranks * sizeof(weft_span)));
    pthread_mutex_lock(&comm->lock);
    comm->windows[slot] = NULL;
    pthread_mutex_unlock(&comm->lock);
    weft_window_unmap(window);
  }
  weft_registrar_trim(comm->registrar);
  return WEFT_OK;
}

/* `pointer` is used only if the memory is GIVEN. */
static weft_status offer_share(weft_comm *comm, draft *d, source memory, void *pointer, size_t bytes) {
  WEFT_TRY(weft_comm_trim(comm));
  WEFT_ON_DEVICE(comm->device);
  d->all = calloc(comm->ranks, sizeof *d->all);
  d->window = calloc(1, sizeof *d->window + comm->ranks * sizeof(weft_span));
  WEFT_ENSURE(d->all && d->window, "make a window");
  d->window->comm = comm;
  WEFT_ENSURE(d->window->mappings = (weft_mapping **)calloc(comm->ranks, sizeof(weft_mapping *)), "make a window");

  weft_mapping **own = &d->window->mappings[comm->rank];
  bool in_host_memory = d->window->in_host_memory = memory == NEW_ON_HOST || comm->topology.link == WEFT_LINK_HOST;
  if (memory != GIVEN) {
    WEFT_TRY(weft_mapping_alloc(bytes, in_host_memory, own));
    d->window->owns_memory = true;
    if (!in_host_memory) (*own)->owner = comm;
    pointer = (*own)->region.base;
    if (!(*own)->region.host) WEFT_TRY(weft_comm_fill(comm, pointer, 0, bytes));
  } else {
    if (in_host_memory)
      return WEFT_ERROR(WEFT_UNSUPPORTED,
                        "the ranks cannot use each other's device memory; use weft_window_alloc, or "
                        "pass the memory to collectives unregistered");
    WEFT_TRY(weft_mapping_of(pointer, bytes, own));
    WEFT_REQUIRE((*own)->region.device == comm->device, "%p is on device %d, but the comm is on device %d", pointer,
                 (*own)->region.device, comm->device);
  }
  d->window->spans[comm->rank] = (weft_span){pointer, bytes, 0};
  for (int slot = 0; slot < comm->window_slots; slot++)
    d->mine.slots_in_use[slot / 8] |= (comm->windows[slot] != NULL) << slot % 8;
  return weft_offer_mapping(*own, pointer, bytes, &d->offer, &d->mine.handle);
}

/* Ranks destroy windows at their own pace. Only when all have can none of them still write to its channels'
 * counters, so this is where those, like the slot, become free. */
static weft_status choose_slot(weft_comm *comm, draft *d) {
  uint8_t in_use[sizeof d->mine.slots_in_use] = {0};
  for (int r = 0; r < comm->ranks; r++)
    for (size_t i = 0; i < sizeof in_use; i++) in_use[i] |= d->all[r].slots_in_use[i];
  for (int slot = 0; slot < comm->window_slots; slot++)
    if (!(in_use[slot / 8] >> slot % 8 & 1)) weft_ports_release_window(comm->ports, slot);
  for (int i = 0; i < WEFT_MAX_CHANNELS; i++) {
    int slot = comm->counter_owners[i] - 1;
    if (slot >= 0 && !(in_use[slot / 8] >> slot % 8 & 1)) comm->counter_owners[i] = 0;
  }
  int slot = 0;
  while (slot < WEFT_MAX_WINDOWS && in_use[slot / 8] >> slot % 8 & 1) slot++;
  if (slot == WEFT_MAX_WINDOWS)
    return WEFT_ERROR(WEFT_EXHAUSTED,
                      "a comm holds up to %d windows; destroy some on every rank, or register fewer and "
                      "larger ones",
                      WEFT_MAX_WINDOWS);
  /* The serial number is never 0, which stands for no window. */
  uint64_t serial = 1 + comm->windows_made++ % (WEFT_REGISTERED / WEFT_MAX_WINDOWS - 1);
  d->window->id = serial * WEFT_MAX_WINDOWS + slot;
  return WEFT_OK;
}

/* A domain may span machines, and their host memory does not. A part that is out of reach has no span. */
static weft_status map_shares(weft_comm *comm, draft *d, source memory) {
  weft_window *window = d->window;
  WEFT_ON_DEVICE(comm->device);
  WEFT_TRY(choose_slot(comm, d));
  for (int distance = 0; distance < comm->ranks; distance++) {
    int r = (comm->rank + distance) % comm->ranks; /* so that the ranks do not all ask the same one at once */
    weft_span *span = &window->spans[r];
    span->window = window->id;
    if (r == comm->rank || !weft_is_neighbour(comm, r)) continue;
    weft_status status = weft_import_mapping(&d->all[r].handle, &window->mappings[r], &span->base, &span->bytes);
    if (status == WEFT_UNSUPPORTED && memory == NEW_ON_HOST) continue;
    if (status != WEFT_OK) return WEFT_ERROR(status, "cannot map rank %d's part of a window: %s", r, weft_last_error());
  }
  return weft_comm_copy(comm, device_spans(comm, slot_of(window)), window->spans, comm->ranks * sizeof(weft_span));
}

/* A rank may vote and then die before another has mapped its part, which then only seems to be out of reach. The dead
 * rank cannot come to the barrier, so that puts the death in place of this error. */
weft_status weft_vote_on_parts(const weft_comm *comm, weft_status mine) {
  weft_status status = weft_vote(comm->bootstrap, mine);
  if (status != WEFT_OK) WEFT_TRY(weft_bootstrap_barrier(comm->bootstrap));
  return status;
}

static weft_status complete(weft_comm *comm, draft *d, source memory, void *pointer, size_t bytes) {
  WEFT_TRY(weft_vote(comm->bootstrap, offer_share(comm, d, memory, pointer, bytes)));
  WEFT_TRY(weft_bootstrap_allgather(comm->bootstrap, &d->mine, d->all, sizeof d->mine));
  WEFT_TRY(weft_vote_on_parts(comm, map_shares(comm, d, memory)));
  return weft_multicast_bind(d->window);
}

static weft_status create(weft_comm *comm, source memory, void *pointer, size_t bytes, weft_window **made) {
  WEFT_REQUIRE(comm && made, "a window needs a comm and a place to be stored");
  WEFT_RANGE(comm, memory == GIVEN ? "weft_window_register" : "weft_window_alloc");
  WEFT_TRY(weft_library_usable(comm));
  draft d = {0};
  weft_status status = complete(comm, &d, memory, pointer, bytes);
  weft_withdraw(d.offer);
  free(d.all);
  if (status != WEFT_OK) return weft_window_unmap(d.window), status;
  weft_revocable_add(d.window);
  pthread_mutex_lock(&comm->lock);
  *made = comm->windows[slot_of(d.window)] = d.window;
  comm->window_slots = MAX(comm->window_slots, slot_of(d.window) + 1);
  pthread_mutex_unlock(&comm->lock);
  return WEFT_OK;
}

weft_status weft_window_alloc(weft_comm *comm, size_t bytes, weft_window **window) {
  return create(comm, NEW, NULL, bytes, window);
}

weft_status weft_window_alloc_host(weft_comm *comm, size_t bytes, weft_window **window) {
  return create(comm, NEW_ON_HOST, NULL, bytes, window);
}

weft_status weft_window_register(weft_comm *comm, void *pointer, size_t bytes, weft_window **window) {
  return create(comm, GIVEN, pointer, bytes, window);
}

/* Needs the comm's lock. */
static const weft_window *holder_of(const weft_comm *comm, const void *pointer, size_t bytes, size_t *offset) {
  for (int slot = 0; slot < comm->window_slots; slot++) {
    const weft_window *window = comm->windows[slot];
    if (!window || window->destroyed) continue;
    const weft_span *own = &window->spans[comm->rank];
    size_t at = (uintptr_t)pointer - (uintptr_t)own->base;
    if (at < own->bytes && bytes <= own->bytes - at) return *offset = at, window;
  }
  return NULL;
}

bool weft_window_find(weft_comm *comm, const void *pointer, size_t bytes, uint64_t *id, size_t *offset) {
  pthread_mutex_lock(&comm->lock);
  const weft_window *window = holder_of(comm, pointer, bytes, offset);
  if (window) *id = window->id;
  pthread_mutex_unlock(&comm->lock);
  return window;
}

bool weft_window_revocable(weft_comm *comm, uint64_t id) {
  pthread_mutex_lock(&comm->lock);
  const weft_window *window = comm->windows[id % WEFT_MAX_WINDOWS];
  bool revocable = window && window->id == id % (1U << WEFT_WINDOW_ID_BITS) && window->revocable;
  pthread_mutex_unlock(&comm->lock);
  return revocable;
}

void *weft_multicast_find(weft_comm *comm, const void *pointer, size_t bytes) {
  if (!comm->topology.multicast) return NULL;
  size_t offset;
  pthread_mutex_lock(&comm->lock);
  const weft_window *window = holder_of(comm, pointer, bytes, &offset);
  bool covered = window && window->multicast && offset + bytes <= window->multicast_bytes;
  char *address = covered ? window->multicast + offset : NULL;
  pthread_mutex_unlock(&comm->lock);
  return address;
}

const weft_span *weft_comm_windows(const weft_comm *comm) { return device_spans(comm, 0); }

void *weft_window_local(const weft_window *window) { return window->spans[window->comm->rank].base; }

void weft_library_keep_window(weft_window *window) {
  if (window) window->internal = true;
}

bool weft_window_in_host_memory(const weft_window *window) { return window->in_host_memory; }

void *weft_window_multicast(const weft_window *window) { return window->multicast; }

weft_span weft_window_span(const weft_window *window, int rank) {
  return rank >= 0 && rank < window->comm->ranks ? window->spans[rank] : (weft_span){0};
}

weft_view weft_window_view(const weft_window *window) {
  const weft_comm *comm = window->comm;
  return (weft_view){weft_window_local(window), window->multicast, device_spans(comm, slot_of(window)), comm->rank,
                     comm->ranks};
}
