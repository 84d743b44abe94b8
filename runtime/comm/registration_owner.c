/* The stages of a rank's own registrations. */
#include "runtime/base/process.h"
#include "runtime/comm/activity.h"
#include "runtime/comm/registrar_state.h"

/* How often the allocations are checked for having been freed. Calls check their own each time. */
enum { CHECK_MS = 50 };

enum { LINGER_MS = 2000 };

static void tell_peers(const weft_comm *comm, const weft_notice *notice, int pieces) {
  for (int distance = 1; distance < comm->ranks; distance++)
    weft_mesh_post(comm->bootstrap->mesh, (comm->rank + distance) % comm->ranks, WEFT_TAG_REGISTRATION, notice,
                   WEFT_NOTICE_BYTES + pieces * sizeof(weft_handle));
}

static void give_up(const weft_registrar *registrar, weft_registration *r, weft_status status) {
  weft_registration_fail(r, status);
  weft_log(WEFT_LOG_INFO, "rank %d: %p stays unregistered: %s", registrar->comm->rank, (void *)r->base, r->reason);
}

static void close_offers(weft_registrar *registrar, weft_registration *r) {
  for (int i = 0; i < r->count && r->pieces[i].offer; i++) {
    registrar->open_offers -= !r->pieces[i].mapping->region.legacy;
    weft_withdraw(r->pieces[i].offer);
    r->pieces[i].offer = NULL;
  }
}

static weft_status offer(weft_registrar *registrar, weft_registration *r) {
  weft_notice notice = {WEFT_NOTICE_OFFER, r->id};
  for (int i = 0; i < r->count; i++) {
    weft_mapping *mapping = r->pieces[i].mapping;
    const weft_region *piece = &mapping->region;
    WEFT_TRY(weft_offer_mapping(mapping, piece->base, piece->bytes, &r->pieces[i].offer, &notice.pieces[i]));
    registrar->open_offers += !piece->legacy;
  }
  /* The handle of an address that has been used again would lead peers to the wrong memory. */
  WEFT_REQUIRE(!weft_registration_freed_pieces(r), "the memory has been freed");
  r->awaited = registrar->comm->ranks - 1;
  r->stage = WEFT_STAGE_OFFERED;
  tell_peers(registrar->comm, &notice, r->count);
  return WEFT_OK;
}

static weft_status put_into_effect(const weft_comm *comm, weft_registration *r) {
  weft_status status = weft_write_span(comm, comm->rank, (weft_span){r->base, r->bytes, r->id});
  r->stage = WEFT_STAGE_IN_EFFECT; /* also after an error, since the copy may have arrived */
  weft_log(WEFT_LOG_DEBUG, "rank %d: %zu bytes at %p are registered", comm->rank, r->bytes, (void *)r->base);
  return status;
}

static weft_status clear(const weft_comm *comm, weft_registration *r) {
  weft_span none = {0};
  WEFT_TRY(
      weft_comm_copy(comm, &weft_registered_span(comm, r->id, comm->rank)->window, &none.window, sizeof none.window));
  r->stage = WEFT_STAGE_CLEARED;
  return WEFT_OK;
}

/* A kernel that ends well has waited for the peers that read its input. One that fails has not, so the failure is
 * looked for last. */
static bool is_out_of_use(const weft_comm *comm, const weft_registration *r) {
  bool ended = weft_registration_freed_pieces(r) == r->count ||
               (!r->graphs && (!r->used_eagerly || weft_eager_calls_have_ended(comm)));
  return ended && !weft_library_has_failed(comm);
}

static void withdraw(weft_registrar *registrar, weft_registration *r) {
  if (r->stage != WEFT_STAGE_NEW) tell_peers(registrar->comm, &(weft_notice){WEFT_NOTICE_WITHDRAW, r->id}, 0);
  close_offers(registrar, r);
  r->stage = WEFT_STAGE_WITHDRAWN;
}

static weft_status check_peers(const weft_comm *comm) {
  for (int r = 0; r < comm->ranks; r++)
    if (weft_mesh_departed(comm->bootstrap->mesh, r)) return WEFT_ERROR(WEFT_PEER_LOST, "rank %d has left the job", r);
  return WEFT_OK;
}

static void set_up(weft_registrar *registrar, weft_registration *r) {
  weft_status status = WEFT_OK;
  if (r->stage == WEFT_STAGE_NEW && registrar->open_offers + r->count <= WEFT_MOST_PIECES) status = offer(registrar, r);
  if (r->stage == WEFT_STAGE_OFFERED && !r->awaited) {
    status = put_into_effect(registrar->comm, r);
    close_offers(registrar, r);
  } else if (r->stage == WEFT_STAGE_OFFERED) {
    status = check_peers(registrar->comm);
  }
  if (status != WEFT_OK) give_up(registrar, r, status);
}

static void release_pieces(weft_registrar *registrar, weft_registration *r) {
  for (int i = 0; i < r->count; i++) weft_retire(registrar, r->pieces[i].mapping);
  r->count = 0;
}

/* It keeps its slot while a graph has its id, or that could come to mean another. */
static void tear_down(weft_registrar *registrar, weft_registration *r, bool listed) {
  bool peers_may_read = r->stage == WEFT_STAGE_IN_EFFECT || r->stage == WEFT_STAGE_CLEARED;
  if (peers_may_read && (listed || !is_out_of_use(registrar->comm, r))) return;
  if (r->stage == WEFT_STAGE_IN_EFFECT && clear(registrar->comm, r) != WEFT_OK) return;
  if (r->stage != WEFT_STAGE_WITHDRAWN) withdraw(registrar, r);
  if (listed) return;
  release_pieces(registrar, r);
  if (r->graphs) return;
  registrar->slots[r->id % WEFT_MAX_WINDOWS] = NULL;
  weft_registration_destroy(r);
}

/* Programs often capture the same buffers again, and mapping takes longer than a capture. So the registration of a
 * graph lingers, unless the program has given the memory up. Needs the table's lock. */
static bool is_wanted(weft_registration *r, bool trims) {
  if (r->holds > 1) return r->unheld_ms = 0, true;
  if (trims || !r->capture) return false;
  if (!r->unheld_ms) r->unheld_ms = weft_now_ms();
  const weft_mapping *first = r->pieces[0].mapping;
  return (first->region.origin == WEFT_ADOPTED || first->loans) && weft_now_ms() < r->unheld_ms + LINGER_MS;
}

/* One that has failed stays listed while it is held, so that each captured call does not try again. */
static void advance(weft_registrar *registrar, weft_registration *r, bool check, bool trims) {
  bool freed = (check || r->holds == 1) && weft_registration_freed_pieces(r);
  if (freed) weft_registration_fail(r, WEFT_ERROR(WEFT_INVALID, "the memory has been freed"));
  pthread_mutex_lock(&registrar->table_lock);
  if (r->listed && (freed || !is_wanted(r, trims))) weft_registrations_unlist(registrar, r);
  bool listed = r->listed;
  pthread_mutex_unlock(&registrar->table_lock);
  if (listed && r->status == WEFT_OK) set_up(registrar, r);
  if (!listed || r->status != WEFT_OK) tear_down(registrar, r, listed);
}

void weft_owner_advance(weft_registrar *registrar, bool trims) {
  pthread_mutex_lock(&registrar->stage_lock);
  bool check = trims || weft_now_ms() >= registrar->next_check_ms;
  if (check) registrar->next_check_ms = weft_now_ms() + CHECK_MS;
  for (int slot = 0; slot < WEFT_MAX_WINDOWS; slot++)
    if (registrar->slots[slot]) advance(registrar, registrar->slots[slot], check, trims);
  pthread_mutex_unlock(&registrar->stage_lock);
}

void weft_owner_hear(weft_registrar *registrar, int peer, const weft_notice *answer) {
  pthread_mutex_lock(&registrar->stage_lock);
  weft_registration *r = registrar->slots[answer->id % WEFT_MAX_WINDOWS];
  bool awaited = r && r->id == answer->id && r->stage == WEFT_STAGE_OFFERED && r->status == WEFT_OK;
  if (awaited && answer->kind == WEFT_NOTICE_ACCEPT) r->awaited--;
  else if (awaited)
    give_up(registrar, r, WEFT_ERROR(WEFT_UNSUPPORTED, "rank %d cannot map it: %s", peer, answer->reason));
  pthread_mutex_unlock(&registrar->stage_lock);
}

weft_status weft_owner_revoke(weft_registrar *registrar, const weft_mapping *mapping) {
  weft_status status = WEFT_OK;
  pthread_mutex_lock(&registrar->stage_lock);
  for (int slot = 0; slot < WEFT_MAX_WINDOWS && status == WEFT_OK; slot++) {
    weft_registration *r = registrar->slots[slot];
    if (!r || !r->count || r->pieces[0].mapping != mapping) continue;
    weft_registration_fail(r, WEFT_ERROR(WEFT_INVALID, "a shrink has given the memory new backing; register it again"));
    pthread_mutex_lock(&registrar->table_lock);
    weft_registrations_unlist(registrar, r);
    pthread_mutex_unlock(&registrar->table_lock);
    if (r->stage == WEFT_STAGE_IN_EFFECT) status = clear(registrar->comm, r);
  }
  pthread_mutex_unlock(&registrar->stage_lock);
  return status;
}

void weft_owner_abandon(weft_registrar *registrar) {
  weft_set_last_error("the comm has failed, or has been destroyed");
  pthread_mutex_lock(&registrar->stage_lock);
  for (int slot = 0; slot < WEFT_MAX_WINDOWS; slot++)
    if (registrar->slots[slot]) weft_registration_fail(registrar->slots[slot], WEFT_ABORTED);
  pthread_mutex_unlock(&registrar->stage_lock);
}

void weft_owner_release_all(weft_registrar *registrar) {
  for (int slot = 0; slot < WEFT_MAX_WINDOWS; slot++) {
    weft_registration *r = registrar->slots[slot];
    if (!r) continue;
    close_offers(registrar, r);
    release_pieces(registrar, r);
    weft_registration_destroy(r);
  }
}
