/* Peers' registrations, as this rank maps them. */
#include <string.h>

#include "runtime/comm/registrar_state.h"

/* While more than this of a peer's memory waits to be unmapped, no more of it is mapped. That peer may have freed it.
 */
#define MOST_RETIRED_BYTES ((size_t)1 << 30)

typedef struct weft_guest {
  struct weft_guest *next;
  weft_frame *frame;  /* of the offer */
  weft_region joined; /* where the pieces follow each other, unless they do so anyway */
  int count;
  weft_mapping *pieces[];
} weft_guest;

static const weft_notice *notice_of(const weft_frame *frame) { return (const weft_notice *)frame->data; }
static int sender_of(const weft_frame *frame) { return (int)frame->header.note; }

static void unmap(weft_registrar *registrar, weft_guest *g) {
  if (g->joined.base) weft_gpu_release(&g->joined);
  g->joined.base = NULL;
  for (int i = 0; i < g->count; i++) {
    weft_retire(registrar, g->pieces[i]);
    g->pieces[i] = NULL;
  }
}

static weft_status map(const weft_comm *comm, weft_guest *g) {
  const weft_notice *offer = notice_of(g->frame);
  const weft_region *regions[WEFT_MOST_PIECES];
  weft_span span = {.window = offer->id};
  bool apart = false;
  for (int i = 0; i < g->count; i++) {
    char *base;
    size_t bytes;
    WEFT_TRY(weft_import_mapping(&offer->pieces[i], &g->pieces[i], &base, &bytes));
    regions[i] = &g->pieces[i]->region;
    span.base = span.base ?: base;
    apart |= base != span.base + span.bytes;
    span.bytes += bytes;
  }
  if (apart) WEFT_TRY(weft_gpu_join(regions, g->count, &g->joined));
  if (apart) span.base = g->joined.base;
  return weft_write_span(comm, sender_of(g->frame), span);
}

static void answer(const weft_comm *comm, const weft_frame *offer, weft_status status) {
  weft_notice notice = {status == WEFT_OK ? WEFT_NOTICE_ACCEPT : WEFT_NOTICE_REFUSE, notice_of(offer)->id};
  if (status != WEFT_OK)
    snprintf(notice.reason, sizeof notice.reason, "%.*s", WEFT_REASON_BYTES - 1, weft_last_error());
  weft_mesh_post(comm->bootstrap->mesh, sender_of(offer), WEFT_TAG_REGISTRATION, &notice,
                 WEFT_NOTICE_BYTES + (status == WEFT_OK ? 0 : sizeof notice.reason));
}

/* An offer that fails beside older mappings is tried again without them: the vendor may refuse to open an address that
 * its owner has used again while the earlier allocation there is open. */
static void consider(weft_registrar *registrar, weft_guest *g) {
  size_t retired = weft_retired_bytes(registrar, notice_of(g->frame)->pieces);
  weft_status status = retired > MOST_RETIRED_BYTES ? WEFT_EXHAUSTED : map(registrar->comm, g);
  bool deferred = status != WEFT_OK && retired;
  if (!deferred) answer(registrar->comm, g->frame, status);
  if (status != WEFT_OK) unmap(registrar, g);
  weft_guest **list = deferred ? &registrar->deferred : &registrar->guests;
  g->next = *list;
  *list = g;
}

static void dismiss(weft_registrar *registrar, weft_guest **link) {
  weft_guest *g = *link;
  *link = g->next;
  unmap(registrar, g);
  free(g->frame);
  free(g);
}

/* The span stays in the table, for a kernel that is late to look it up and does not read the buffer. */
static void hear_withdrawal(weft_registrar *registrar, weft_guest **link, const weft_frame *frame) {
  for (; *link; link = &(*link)->next)
    if (sender_of((*link)->frame) == sender_of(frame) && notice_of((*link)->frame)->id == notice_of(frame)->id)
      return dismiss(registrar, link);
}

void weft_guest_hear(weft_registrar *registrar, weft_frame *frame) {
  if (notice_of(frame)->kind == WEFT_NOTICE_WITHDRAW) {
    hear_withdrawal(registrar, &registrar->guests, frame);
    hear_withdrawal(registrar, &registrar->deferred, frame);
    return free(frame);
  }
  size_t count = (frame->header.bytes - WEFT_NOTICE_BYTES) / sizeof(weft_handle);
  weft_guest *g = calloc(1, sizeof *g + count * sizeof(weft_mapping *));
  if (!g) return answer(registrar->comm, frame, weft_not_ok(weft_system_error("map memory"))), free(frame);
  g->frame = frame;
  g->count = (int)count;
  consider(registrar, g);
}

void weft_guest_retry(weft_registrar *registrar) {
  weft_guest *g = registrar->deferred;
  registrar->deferred = NULL;
  for (weft_guest *next; g; g = next) {
    next = g->next;
    consider(registrar, g);
  }
}

void weft_guest_release_all(weft_registrar *registrar) {
  while (registrar->guests) dismiss(registrar, &registrar->guests);
  while (registrar->deferred) dismiss(registrar, &registrar->deferred);
}
