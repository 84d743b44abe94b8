/* A plan's channels: one of the runtime's for each instance of each that steps use. A semaphore is a channel from a
 * rank to itself. A descriptor channel leads to each peer in another domain, for the calls' descriptors. */
#include <stdlib.h>

#include "algorithms/common/create.h"
#include "algorithms/plan/loaded.h"

typedef struct wiring {
  int count, *peers;
  weft_transport *transports;
  uint64_t *first_awaited;
  weft_channel *made;
} wiring;

static bool is_ours(const loaded_plan *p, const file_channel *c) {
  return (int)c->ends[0].rank == p->rank || (int)c->ends[1].rank == p->rank;
}

static void add(wiring *w, uint32_t peer, weft_transport transport, uint32_t credits) {
  if (w->peers) {
    w->peers[w->count] = (int)peer;
    w->transports[w->count] = transport;
    w->first_awaited[w->count] = -(uint64_t)credits; /* so many waits find their count reached already */
  }
  w->count++;
}

static void add_descriptor_channels(loaded_plan *p, wiring *w) {
  bool is_remote[p->file.header->ranks];
  for (uint32_t r = 0; r < p->file.header->ranks; r++) is_remote[r] = false;
  for (const file_channel *c = p->file.channels; c < p->file.channels + p->file.header->channels; c++)
    if (is_ours(p, c)) is_remote[peer_by(c, p->rank)] = p->members[peer_by(c, p->rank)] == NO_MEMBER;
  p->arguments.remote_peers = 0;
  for (uint32_t r = 0; r < p->file.header->ranks; r++)
    if (is_remote[r]) add(w, r, WEFT_TRANSPORT_AUTO, 0), p->arguments.remote_peers++;
}

/* By transport, and then the descriptor channels. Without room it only counts. */
static void list_channels(loaded_plan *p, wiring *w) {
  w->count = 0;
  for (int transport = WEFT_TRANSPORTS; transport--;) {
    for (uint32_t i = 0; i < p->file.header->channels; i++) {
      const file_channel *c = &p->file.channels[i];
      int its = needs_proxy(p, c) ? (int)c->transport : WEFT_TRANSPORT_MEMORY;
      if (its != transport || !p->channels_used[i] || !is_ours(p, c)) continue;
      if (w->peers) p->channel_starts[i] = w->count;
      for (int instance = 0; instance < p->public.instances; instance++)
        add(w, peer_by(c, p->rank), transport, c->credits[(int)c->ends[1].rank == p->rank]);
    }
  }
  add_descriptor_channels(p, w);
}

static weft_status make_room(loaded_plan *p, wiring *w) {
  list_channels(p, w);
  size_t room = w->count + 1;
  *w = (wiring){0, calloc(room, sizeof *w->peers), calloc(room, sizeof *w->transports),
                calloc(room, sizeof *w->first_awaited), calloc(room, sizeof *w->made)};
  p->channel_starts = calloc(p->file.header->channels + 1, sizeof *p->channel_starts);
  WEFT_ENSURE(w->peers && w->transports && w->first_awaited && w->made && p->channel_starts, "load a plan");
  list_channels(p, w);
  return WEFT_OK;
}

static weft_status wire(loaded_plan *p, wiring *w, weft_stream stream) {
  weft_bootstrap *bootstrap = weft_comm_bootstrap(p->comm);
  WEFT_TRY(weft_vote(bootstrap, make_room(p, w)));
  int own = w->count - p->arguments.remote_peers;
  for (int transport = WEFT_TRANSPORTS, first = 0, end = 0; transport--; first = end) {
    if (transport != WEFT_TRANSPORT_MEMORY && !p->has_proxy) continue;
    while (end < own && (int)w->transports[end] == transport) end++;
    weft_channel_options options = {sizeof options, transport};
    weft_window *window = p->windows[transport == WEFT_TRANSPORT_MEMORY ? DOMAIN_WINDOW : PROXY_WINDOW];
    WEFT_TRY(weft_bootstrap_agree(
        bootstrap, weft_channels_create_with(window, end - first, w->peers + first, &options, w->made + first)));
  }
  if (p->descriptor_window)
    WEFT_TRY(weft_bootstrap_agree(
        bootstrap, weft_channels_create(p->descriptor_window, w->count - own, w->peers + own, w->made + own)));
  weft_status status = WEFT_OK;
  for (int i = 0; i < w->count && status == WEFT_OK; i++)
    if (w->first_awaited[i])
      status = weft_upload(&w->made[i].counters->awaited, &w->first_awaited[i], sizeof(uint64_t), stream);
  if (status == WEFT_OK)
    status = weft_plan_upload(p->comm, w->made, (w->count + 1) * sizeof *w->made, stream, (void **)&p->channels);
  if (status == WEFT_OK) p->arguments.descriptor_channels = p->channels + own;
  return weft_bootstrap_agree(bootstrap, status);
}

weft_status weft_plan_connect(loaded_plan *p, weft_stream stream) {
  wiring w = {0};
  weft_status status = wire(p, &w, stream);
  free(w.peers);
  free(w.transports);
  free(w.first_awaited);
  free(w.made);
  return status;
}
