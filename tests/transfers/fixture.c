#include <stdio.h>
#include <string.h>

#include "runtime/peer/state.h"
#include "tests/transfers/fixture.h"

enum { GUARD = 0xa5 };

void run_pair(job j, const char *name) {
  cr_assert_eq(try_job(j), 0, "the job failed: %s", name);
  j.settings[3] = j.settings[2], j.settings[2] = j.settings[1], j.settings[1] = j.settings[0];
  j.settings[0] = "WEFT_STAGE=1";
  if (on_cpu()) cr_assert_eq(try_job(j), 0, "the job failed with WEFT_STAGE=1: %s", name);
}

static void copy(const end *e, void *to, const void *from, size_t bytes) {
  if (e->from == ON_HOST) memcpy(to, from, bytes);
  else upload(e->r, to, from, bytes);
}

end make_end(rank *r, origin from, size_t bytes) {
  end e = {r, .from = from, .bytes = bytes};
  if (from == ALLOCATED) {
    OK(weft_segment_alloc(bytes, &e.segment));
    e.memory = weft_segment_base(e.segment);
    return e;
  }
  size_t whole = bytes + 2 * (size_t)GUARD_BYTES;
  WEFT_SCOPED char *image = malloc(whole);
  memset(memset(image, GUARD, whole) + GUARD_BYTES, 0, bytes);
  if (from == ON_HOST) e.memory = malloc(whole);
  else OK(weft_alloc(whole, (void **)&e.memory));
  copy(&e, e.memory, image, whole);
  e.memory += GUARD_BYTES;
  OK((from == ON_HOST ? weft_segment_register_host : weft_segment_register)(e.memory, bytes, &e.segment));
  return e;
}

void join_ends(end *e, weft_peer *peer) {
  weft_segment_descriptor mine = weft_segment_describe(e->segment);
  size_t bytes;
  OK(weft_peer_send(e->peer = peer, &mine, sizeof mine));
  OK(weft_peer_receive(peer, PATIENCE_MS, &e->theirs, sizeof e->theirs, &bytes));
  EXPECT(bytes == sizeof mine);
  OK(weft_route_create(peer, e->segment, &e->theirs, &e->route));
}

end open_end(rank *r, way w, size_t bytes) {
  weft_peer *peer;
  end e = make_end(r, w.origins[r->index], bytes);
  OK(weft_peer_create(r->comm, 1 - r->index, &(weft_peer_options){sizeof(weft_peer_options), .transport = w.asked},
                      &peer));
  join_ends(&e, peer);
  EXPECT(weft_route_channel(e.route).transport == w.taken);
  meet(r);
  return e;
}

void free_segment(end *e) {
  weft_segment_destroy(e->segment);
  e->segment = NULL;
  if (e->from == ALLOCATED) return;
  uint8_t guards[2 * GUARD_BYTES];
  copy(e, guards, e->memory - GUARD_BYTES, GUARD_BYTES);
  copy(e, guards + GUARD_BYTES, e->memory + e->bytes, GUARD_BYTES);
  for (size_t i = 0; i < sizeof guards; i++) EXPECT(guards[i] == GUARD);
  if (e->from == ON_HOST) free(e->memory - GUARD_BYTES);
  else OK(weft_free(e->memory - GUARD_BYTES));
}

void close_end(end *e) {
  weft_peer_destroy(e->peer);
  free_segment(e);
}

void for_each_way(rank *r, size_t bytes, void (*test)(end *e)) {
  const char *listed = weft_setting("WEFT_TEST_TRANSPORT");
  weft_transport network = listed && !strcmp(listed, "rdma") ? WEFT_TRANSPORT_RDMA : WEFT_TRANSPORT_TCP;
  const way all[] = {{{ALLOCATED, ALLOCATED}, WEFT_TRANSPORT_AUTO, WEFT_TRANSPORT_MEMORY},
                     {{REGISTERED, ALLOCATED}, WEFT_TRANSPORT_AUTO, WEFT_TRANSPORT_COPY},
                     {{REGISTERED, REGISTERED}, network, network},
                     {{ON_HOST, REGISTERED}, network, network},
                     {{ON_HOST, ON_HOST}, network, network}};
  for (size_t i = 0; i < sizeof all / sizeof *all; i++) {
    if (network == WEFT_TRANSPORT_RDMA && i != 1 && i != 2) continue; /* the emulated machine that has it is slow */
    if (r->index == 0) fprintf(stderr, "way %zu\n", i);
    end e = open_end(r, all[i], bytes);
    test(&e);
    meet(r);
    close_end(&e);
  }
}

void meet_ends(const end *e) {
  const weft_ports *ports = e->peer->comm->ports;
  weft_ports_lock(ports), weft_ports_unlock(ports);
  meet(e->r);
  weft_ports_lock(ports), weft_ports_unlock(ports);
}

void fill_model(char *model, size_t bytes, uint64_t seed) {
  for (size_t i = 0; i < bytes; i += sizeof seed) {
    uint64_t word = seed ? mix(seed << 40 | i) : 0;
    memcpy(model + i, &word, bytes - i < sizeof word ? bytes - i : sizeof word);
  }
}

void fill(const end *e, uint64_t seed) {
  WEFT_SCOPED char *model = malloc(e->bytes);
  fill_model(model, e->bytes, seed);
  copy(e, e->memory, model, e->bytes);
}

void expect_contents(const end *e, const char *model) {
  WEFT_SCOPED char *found = malloc(e->bytes);
  copy(e, found, e->memory, e->bytes);
  EXPECT(!memcmp(found, model, e->bytes));
}

void expect_filled(const end *e, uint64_t seed) {
  WEFT_SCOPED char *model = malloc(e->bytes);
  fill_model(model, e->bytes, seed);
  expect_contents(e, model);
}

uint64_t put_all(const end *e, const char *notification) {
  uint64_t ticket;
  weft_pages pages = {sizeof pages, &(weft_page){0}, 1,
                      e->bytes,     notification,    notification ? strlen(notification) : 0};
  OK(weft_route_put(e->route, &pages, &ticket));
  return ticket;
}

uint64_t get_all(const end *e) {
  uint64_t ticket;
  OK(weft_route_get(e->route, &(weft_pages){sizeof(weft_pages), &(weft_page){0}, 1, e->bytes}, &ticket));
  return ticket;
}

void expect_message(weft_peer *peer, const char *text) {
  char found[64];
  size_t bytes;
  OK(weft_peer_receive(peer, PATIENCE_MS, found, sizeof found, &bytes));
  EXPECT_THAT(bytes == strlen(text) && !memcmp(found, text, bytes), "got \"%.*s\", not \"%s\"", (int)bytes, found,
              text);
}

void expect_no_message(weft_peer *peer) {
  size_t bytes;
  OK(weft_peer_receive(peer, 50, (char[64]){0}, 64, &bytes));
  EXPECT(!bytes);
}

rig rig_on(const end *e) {
  rig g = {e->r, .memory = e->memory, .channel = weft_route_channel(e->route), .threads = warp_size(e->r)};
  OK(weft_alloc(sizeof(report), (void **)&g.found));
  return g;
}
