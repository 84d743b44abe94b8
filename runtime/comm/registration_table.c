/* A rank's own registrations, by slot and by address. An address only leads to candidates: what decides is the id of
 * the allocation that lies there now. */
#include <string.h>
#include <sys/param.h>

#include "runtime/comm/registrar_state.h"

void weft_registration_fail(weft_registration *r, weft_status status) {
  if (r->status != WEFT_OK) return;
  snprintf(r->reason, sizeof r->reason, "%.*s", WEFT_REASON_BYTES - 1, weft_last_error());
  weft_text_mend(r->reason);
  r->status = status;
}

void weft_registration_destroy(weft_registration *r) {
  if (r && --r->holds == 0) free(r);
}

/* weft's own memory stays for as long as it is held. */
static bool is_freed(const weft_region *piece) {
  return piece->origin == WEFT_ADOPTED && weft_gpu_allocation_id(piece->base) != piece->id;
}

int weft_registration_freed_pieces(const weft_registration *r) {
  int freed = 0;
  for (int i = 0; i < r->count; i++) freed += is_freed(&r->pieces[i].mapping->region);
  return freed;
}

/* How many listings start at `address` or below. */
static int count_up_to(const weft_registrar *registrar, uintptr_t address) {
  int low = 0;
  for (int high = registrar->listed; low < high;) {
    int middle = (low + high) / 2;
    if (registrar->listings[middle].start <= address) low = middle + 1;
    else high = middle;
  }
  return low;
}

static void update_ends(weft_registrar *registrar, int from) {
  weft_listing *all = registrar->listings;
  for (int i = from, listed = registrar->listed; i < listed; i++)
    all[i].furthest = MAX(i ? all[i - 1].furthest : 0, all[i].start + all[i].registration->bytes);
}

/* Slots are taken in turn, so a kernel that is late to look up a span does not find the next registration's. A
 * handshake is quickest where ranks have the same ids, so each capture lets a rank that is behind catch up. */
weft_status weft_registrations_add(weft_registrar *registrar, weft_registration *r) {
  enum { NUMBERS_A_CAPTURE = 17 };
  uint64_t first = MAX(registrar->next_number, NUMBERS_A_CAPTURE * registrar->comm->captures), number = first;
  while (number < first + WEFT_MAX_WINDOWS && registrar->slots[number % WEFT_MAX_WINDOWS]) number++;
  if (number == first + WEFT_MAX_WINDOWS)
    return WEFT_ERROR(WEFT_EXHAUSTED, "a rank has up to %d registrations on a comm; register fewer and larger ones",
                      WEFT_MAX_WINDOWS);
  r->id = WEFT_REGISTERED | number % WEFT_REGISTERED; /* the slot, under a serial number */
  registrar->next_number = number + 1;
  r->holds++;
  r->listed = true;

  int at = count_up_to(registrar, (uintptr_t)r->base);
  weft_listing *place = registrar->listings + at;
  memmove(place + 1, place, (registrar->listed++ - at) * sizeof *place);
  *place = (weft_listing){(uintptr_t)r->base, 0, r};
  update_ends(registrar, at);
  registrar->slots[r->id % WEFT_MAX_WINDOWS] = r;
  return WEFT_OK;
}

void weft_registrations_unlist(weft_registrar *registrar, weft_registration *r) {
  if (!r->listed) return;
  r->listed = false;
  int at = count_up_to(registrar, (uintptr_t)r->base) - 1;
  while (registrar->listings[at].registration != r) at--;
  weft_listing *place = registrar->listings + at;
  memmove(place, place + 1, (--registrar->listed - at) * sizeof *place);
  update_ends(registrar, at);
}

static bool still_holds(const weft_registration *r, const char *pointer, size_t bytes) {
  if (bytes > r->bytes || (size_t)(pointer - r->base) > r->bytes - bytes) return false;
  for (int i = 0; i < r->count; i++) {
    const weft_region *piece = &r->pieces[i].mapping->region;
    if (piece->base < pointer + bytes && pointer < piece->base + piece->bytes && is_freed(piece)) return false;
  }
  return true;
}

weft_registration *weft_registrations_find(weft_registrar *registrar, const char *pointer, size_t bytes) {
  const weft_listing *all = registrar->listings;
  uintptr_t start = (uintptr_t)pointer;
  for (int i = count_up_to(registrar, start) - 1; i >= 0 && all[i].furthest >= start + bytes; i--)
    if (still_holds(all[i].registration, pointer, bytes)) return all[i].registration;
  return NULL;
}
