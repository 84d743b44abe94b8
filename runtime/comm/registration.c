/* Starting a registration, for the program or for a captured call. The registrar's thread does the rest. */
#include <weft/elastic.h>

#include "runtime/comm/activity.h"
#include "runtime/comm/registrar_state.h"

typedef struct draft {
  int count;
  weft_mapping *pieces[WEFT_MOST_PIECES];
  size_t bytes;
} draft;

/* The program may map other memory at such addresses, and then replay a graph that was captured before. */
static bool may_change_backing(const weft_region *region) { return region->origin == WEFT_ADOPTED && !region->legacy; }

static weft_status check_comm(const weft_comm *comm) {
  if (comm->topology.domains > 1 || comm->ranks == 1 || comm->topology.link == WEFT_LINK_HOST)
    return WEFT_ERROR(WEFT_UNSUPPORTED, "calls read in place only where two or more ranks all have peer access");
  return WEFT_OK;
}

static weft_status collect_pieces(const weft_comm *comm, const char *pointer, size_t bytes, draft *d) {
  const char *next = pointer;
  do {
    if (d->count == WEFT_MOST_PIECES)
      return WEFT_ERROR(WEFT_UNSUPPORTED, "the range lies in more than %d allocations; register it in parts",
                        WEFT_MOST_PIECES);
    WEFT_TRY(weft_mapping_of((void *)next, 1, &d->pieces[d->count]));
    const weft_region *piece = &d->pieces[d->count++]->region;
    if (!piece->registrable || piece->device != comm->device)
      return WEFT_ERROR(WEFT_UNSUPPORTED, "%p is not memory of device %d that peers can map; take it from weft_alloc",
                        (void *)next, comm->device);
    d->bytes += piece->bytes;
    next = piece->base + piece->bytes;
    WEFT_REQUIRE(may_change_backing(piece) || (d->count == 1 && next >= pointer + bytes),
                 "%zu bytes from %p run past the end of their allocation", bytes, (void *)pointer);
  } while (next < pointer + bytes);
  return WEFT_OK;
}

/* Takes the draft's pieces if it succeeds. */
static weft_status enter(weft_registrar *registrar, draft *d, weft_registration **made) {
  weft_registration *r = calloc(1, sizeof *r + d->count * sizeof *r->pieces);
  WEFT_ENSURE(r, "register memory");
  r->base = d->pieces[0]->region.base;
  r->bytes = d->bytes;
  r->count = d->count;
  for (int i = 0; i < d->count; i++) r->pieces[i].mapping = d->pieces[i];
  weft_status status = weft_registrations_add(registrar, r);
  if (status != WEFT_OK) return free(r), status;
  d->count = 0;
  *made = r;
  return weft_registrar_wake(registrar, NULL);
}

/* Needs the table's lock, which keeps the thread from ending the registration before the caller has a hold. */
static weft_status start(weft_registrar *registrar, const char *pointer, size_t bytes, bool for_graph,
                         weft_registration **made) {
  WEFT_TRY(check_comm(registrar->comm));
  draft d = {0};
  weft_status status = collect_pieces(registrar->comm, pointer, bytes, &d);
  if (status == WEFT_OK && for_graph && registrar->in_graphs != WEFT_REGISTER_ALL &&
      may_change_backing(&d.pieces[0]->region))
    status = WEFT_ERROR(WEFT_UNSUPPORTED, "it may get other backing; if it will not, set WEFT_GRAPH_REGISTER=2");
  if (status == WEFT_OK) status = enter(registrar, &d, made);
  for (int i = 0; i < d.count; i++) weft_retire(registrar, d.pieces[i]);
  return status;
}

weft_status weft_registration_create(weft_comm *comm, void *pointer, size_t bytes, weft_registration **made) {
  WEFT_REQUIRE(comm && made, "a registration needs a comm and a place to be stored");
  WEFT_REQUIRE(pointer && bytes && bytes <= UINTPTR_MAX - (uintptr_t)pointer,
               "cannot register %zu bytes at %p; give some device memory", bytes, pointer);
  WEFT_TRY(weft_library_usable(comm));
  WEFT_ON_DEVICE(comm->device);
  weft_registrar *registrar = comm->registrar;
  pthread_mutex_lock(&registrar->table_lock);
  weft_registration *r = weft_registrations_find(registrar, pointer, bytes);
  weft_status status = r ? WEFT_OK : start(registrar, pointer, bytes, false, &r);
  if (status == WEFT_OK) r->holds++;
  pthread_mutex_unlock(&registrar->table_lock);
  if (status == WEFT_INVALID) return status;
  if (status != WEFT_OK) { /* one without a slot, which only keeps the reason */
    WEFT_ENSURE(r = calloc(1, sizeof *r), "register memory");
    r->holds = 1;
    weft_registration_fail(r, status);
    weft_log(WEFT_LOG_INFO, "rank %d: %p stays unregistered: %s", comm->rank, pointer, r->reason);
  }
  *made = r;
  return WEFT_OK;
}

weft_status weft_registration_status(const weft_registration *r, bool *in_effect) {
  WEFT_REQUIRE(r && in_effect, "weft_registration_status needs a registration and a place for the answer");
  weft_status status = r->status;
  *in_effect = status == WEFT_OK && r->stage == WEFT_STAGE_IN_EFFECT;
  return status == WEFT_OK ? WEFT_OK : WEFT_ERROR(status, "%s", r->reason);
}

static void graph_has_ended(void *context) {
  weft_registration *r = context;
  r->graphs--;
  weft_registration_destroy(r);
}

static weft_status hold_for_graph(weft_registration *r, weft_stream stream, uint64_t capture) {
  if (r->capture == capture) return WEFT_OK;
  r->holds++;
  r->graphs++;
  weft_status status = weft_capture_hold(stream, graph_has_ended, r);
  if (status == WEFT_OK) r->capture = capture;
  else graph_has_ended(r);
  return status;
}

static weft_registration *find_for_graph(weft_registrar *registrar, const void *pointer, size_t bytes,
                                         weft_stream stream, uint64_t capture) {
  weft_registration *r = weft_registrations_find(registrar, pointer, bytes);
  if (!r && registrar->in_graphs == WEFT_REGISTER_NOTHING) return NULL;
  if ((r || start(registrar, pointer, bytes, true, &r) == WEFT_OK) && hold_for_graph(r, stream, capture) == WEFT_OK)
    return r;
  weft_log(WEFT_LOG_DEBUG, "rank %d: %p stays unregistered: %s", registrar->comm->rank, pointer, weft_last_error());
  return NULL;
}

bool weft_library_find_registration(weft_comm *comm, const void *pointer, size_t bytes, weft_stream stream,
                                    uint64_t *id, size_t *offset) {
  weft_registrar *registrar = comm->registrar;
  uint64_t capture = weft_capture_of_call();
  if (!capture && !registrar->listed) return false;
  pthread_mutex_lock(&registrar->table_lock);
  weft_registration *r = capture ? find_for_graph(registrar, pointer, bytes, stream, capture)
                                 : weft_registrations_find(registrar, pointer, bytes);
  bool found = r && r->status == WEFT_OK;
  if (found) {
    r->used_eagerly |= !capture;
    *id = r->id;
    *offset = (const char *)pointer - r->base;
  }
  pthread_mutex_unlock(&registrar->table_lock);
  return found;
}

void weft_library_trim_registrations(weft_comm *comm) {
  weft_device_scope scope;
  if (weft_library_has_failed(comm) || weft_device_enter(comm->device, &scope) != WEFT_OK) return;
  weft_owner_advance(comm->registrar, true);
  weft_retired_release_if_safe(comm->registrar, true);
  weft_device_leave(&scope);
}
