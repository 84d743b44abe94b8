/* What transfers move, when, and what they refuse. */
#include <string.h>

#include "runtime/peer/state.h"
#include "tests/transfers/fixture.h"

enum { BYTES = 1500003, MOST_PAGES = 20000 };

/* Destinations do not overlap, and some pages follow each other on both sides. */
static weft_pages draw_pages(uint64_t *seed, int round, weft_page *list) {
  const size_t sizes[] = {1 + draw(seed, 40), 4096, 16385 + draw(seed, 50000), 70000 + draw(seed, 300000), BYTES};
  size_t bytes = sizes[round % 5], count = 0;
  for (size_t at = bytes < BYTES ? draw(seed, 17) : 0; at + bytes <= BYTES && count < MOST_PAGES; at += bytes) {
    if (count && !draw(seed, 4)) continue;
    bool follows = count && draw(seed, 2) && list[count - 1].from + 2 * bytes <= BYTES;
    list[count] = (weft_page){at, follows ? list[count - 1].from + bytes : draw(seed, BYTES - bytes + 1)};
    count++;
  }
  for (size_t i = 0; i < count / 4; i++) {
    size_t a = draw(seed, count), b = draw(seed, count);
    weft_page page = list[a];
    list[a] = list[b], list[b] = page;
  }
  bool by_fibers = on_cpu() && weft_setting("WEFT_STAGE"); /* which take a while for each page */
  return (weft_pages){sizeof(weft_pages), list, by_fibers && count > 300 ? 300 : count, bytes, "done", 4};
}

/* Each list goes as two transfers, of which only the second is waited for. */
static void move_lists(end *e) {
  static weft_page list[MOST_PAGES];
  static char source[BYTES], model[BYTES];
  static uint64_t seed;
  for (int round = 0; round < 10; round++) {
    bool gets = round >= 5, starts = e->r->index == (int)draw(&seed, 2), receives = starts == gets;
    weft_pages pages = draw_pages(&seed, round, list), first = pages;
    fill_model(source, BYTES, 1 + round);
    fill_model(model, BYTES, 0);
    for (size_t i = 0; i < pages.count; i++) memcpy(model + list[i].to, source + list[i].from, pages.page_bytes);
    fill(e, receives ? 0 : 1 + round);
    OK(weft_peer_send(e->peer, "filled", 6));
    expect_message(e->peer, "filled");
    if (starts) {
      uint64_t earlier, ticket;
      bool complete;
      first.count /= 2, first.notification = NULL, first.notification_bytes = 0;
      pages.pages += first.count, pages.count -= first.count;
      OK((gets ? weft_route_get : weft_route_put)(e->route, &first, &earlier));
      OK((gets ? weft_route_get : weft_route_put)(e->route, &pages, &ticket));
      memset(list, 0xff, sizeof list);
      OK(weft_route_wait(e->route, ticket));
      OK(weft_route_poll(e->route, earlier, &complete));
      EXPECT(complete);
    } else {
      expect_message(e->peer, "done");
    }
    expect_contents(e, receives ? model : source);
  }
}

static void random_lists(rank *r) { for_each_way(r, BYTES, move_lists); }

Test(pages, arrive_as_a_model_says_before_the_ticket_and_the_notification) { RUN_PAIR(random_lists); }

/* Each transfer has several parts, and together they take more slots than there are. Only the last is waited for. */
static void move_long_lists(rank *r) {
  enum { TRANSFERS = 6, PAGES = 2 * WEFT_FIRST_PAGES + 9, PAGE = 8, ALL = TRANSFERS * PAGES };
  static weft_page list[PAGES];
  static uint64_t source[ALL], model[ALL];
  end e = open_end(r, (way){{REGISTERED, REGISTERED}, .taken = WEFT_TRANSPORT_COPY}, sizeof model);
  EXPECT(e.route->port.conn != e.peer->staged); /* its lists go through shared memory */
  for (int gets = 0; gets < 2; gets++) {
    bool receives = r->index != gets;
    uint64_t ticket = 0;
    fill_model((char *)source, sizeof source, 1 + gets);
    for (size_t i = 0; i < ALL; i++) model[i] = source[ALL - 1 - i];
    fill(&e, receives ? 0 : 1 + gets);
    meet_ends(&e);
    for (size_t at = 0; r->index == 0 && at < ALL; at += PAGES) {
      for (size_t i = 0; i < PAGES; i++) list[i] = (weft_page){(at + i) * PAGE, (ALL - 1 - at - i) * PAGE};
      OK((gets ? weft_route_get : weft_route_put)(e.route, &(weft_pages){sizeof(weft_pages), list, PAGES, PAGE},
                                                  &ticket));
    }
    if (ticket) OK(weft_route_wait(e.route, ticket));
    meet_ends(&e);
    expect_contents(&e, (char *)(receives ? model : source));
  }
  close_end(&e);
}

Test(pages, long_lists_in_a_row_arrive_whole) { RUN_PAIR(move_long_lists); }

static void refuse(const end *e, weft_pages pages, const char *words) {
  uint64_t ticket = 0;
  pages.size = sizeof pages;
  FAILS(weft_route_put(e->route, &pages, &ticket), WEFT_INVALID, words);
  FAILS(weft_route_get(e->route, &pages, &ticket), WEFT_INVALID, words);
  EXPECT(!ticket);
}

static void bad_lists(rank *r) {
  end e = open_end(r, (way){{REGISTERED, REGISTERED}, .taken = WEFT_TRANSPORT_COPY}, r->index ? 1000 : 2000);
  fill(&e, 1 + r->index);
  meet(r);
  const weft_page outside[] = {{1901, 0}, {0, 1901}, {UINT64_MAX - 50, 0}, {0, UINT64_MAX}, {901, 901}};
  for (size_t i = 0; i < sizeof outside / sizeof *outside; i++)
    refuse(&e, (weft_pages){0, (weft_page[]){{0, 0}, outside[i]}, 2, 100, "no", 2}, "page 1 would copy 100 bytes");
  refuse(&e, (weft_pages){0, &(weft_page){0}, 1, 1001}, "page 0");
  refuse(&e, (weft_pages){0, &(weft_page){1, 1}, 1, SIZE_MAX}, "page 0");
  refuse(&e, (weft_pages){0, &(weft_page){0}, 1, 0}, "a size that is not 0");
  refuse(&e, (weft_pages){0, NULL, 1, 8}, "need a list");
  refuse(&e, (weft_pages){0, &(weft_page){0}, SIZE_MAX / 8, 8}, "a transfer has up to");
  refuse(&e, (weft_pages){.notification_bytes = 3}, "a notification");
  refuse(&e, (weft_pages){.notification = "", .notification_bytes = WEFT_MOST_MESSAGE_BYTES + 1}, "a notification");
  refuse(&e, (weft_pages){.stream = r->stream}, "`ordered` is not set");
  FAILS(weft_route_wait(e.route, 1), WEFT_INVALID, "ticket 1");
  expect_no_message(e.peer);
  meet(r);
  expect_filled(&e, 1 + r->index);
  meet(r);

  /* Each side's offsets count against its own size. */
  uint64_t ticket;
  weft_pages last = {sizeof last, &(weft_page){900, 1900}, 1, 100};
  FAILS((r->index ? weft_route_put : weft_route_get)(e.route, &last, &ticket), WEFT_INVALID, "page 0");
  if (r->index == 0) OK(weft_route_put(e.route, &last, &ticket) ?: weft_route_wait(e.route, ticket));

  end other = make_end(r, ON_HOST, 8);
  join_ends(&other, e.peer);
  OK(weft_route_wait(other.route, put_all(&other, NULL)));
  if (r->index == 0) FAILS(weft_route_wait(other.route, ticket), WEFT_INVALID, "not one of this route's");
  meet(r);
  free_segment(&other);
  close_end(&e);
}

Test(pages, a_bad_list_is_refused_whole) { RUN(bad_lists, 2); }

static void bad_arguments(rank *r) {
  weft_segment *segment;
  weft_route *route;
  weft_peer *peer;
  size_t bytes;
  FAILS(weft_segment_register(NULL, 8, &segment), WEFT_INVALID, "cannot register");
  FAILS(weft_segment_register_host(&bytes, 0, &segment), WEFT_INVALID, "cannot register");
  FAILS(weft_segment_register_host((void *)4096, 8, &segment), WEFT_INVALID, "not host memory");
  FAILS(weft_peer_create(r->comm, r->index, NULL, &peer), WEFT_INVALID, "no other rank");
  weft_peer_options options = {sizeof options, .secret = r->index ? "x" : NULL};
  FAILS(weft_peer_create(r->comm, 1 - r->index, &options, &peer), WEFT_INVALID, r->index ? "give no" : "refused");
  options = (weft_peer_options){sizeof options, .transport = r->index ? WEFT_TRANSPORT_TCP : WEFT_TRANSPORT_COPY};
  FAILS(weft_peer_create(r->comm, 1 - r->index, &options, &peer), WEFT_MISMATCH, "asked for copy");

  end e = open_end(r, (way){{REGISTERED, REGISTERED}, WEFT_TRANSPORT_COPY, WEFT_TRANSPORT_COPY}, 64);
  end on_host = make_end(r, ON_HOST, 64);
  FAILS(weft_route_create(e.peer, on_host.segment, &e.theirs, &route), WEFT_UNSUPPORTED, "the copy transport needs");
  weft_segment_descriptor own = weft_segment_describe(e.segment);
  FAILS(weft_route_create(e.peer, e.segment, &own, &route), WEFT_INVALID, "another process's");
  FAILS(weft_peer_send(e.peer, "", 0), WEFT_INVALID, "a message has");
  OK(weft_peer_send(e.peer, "too long", 8));
  FAILS(weft_peer_receive(e.peer, PATIENCE_MS, (char[4]){0}, 4, &bytes), WEFT_INVALID, "has 8 bytes");
  expect_message(e.peer, "too long");
  OK(weft_route_wait(e.route, put_all(&e, NULL)));
  meet(r);
  free_segment(&on_host);
  close_end(&e);
}

Test(pages, refusals_leave_the_peer_usable) { RUN(bad_arguments, 2, .processes = true); }

/* Rank 0's stream is held by a kernel that awaits rank 1's signal, and fills the source only after that. */
static void after_a_stream(rank *r) {
  end e = open_end(r, (way){{REGISTERED, REGISTERED}, .taken = WEFT_TRANSPORT_COPY}, 64);
  rig g = rig_on(&e);
  uint64_t ticket = 0, later = 0;
  bool complete;
  if (r->index == 0) {
    launch(&g, &act, 1, &(act_args){g.channel, g.found, THREAD, WAIT});
    OK(weft_memset(e.memory, 7, e.bytes, r->stream));
    OK(weft_route_put(e.route, &(weft_pages){sizeof(weft_pages), &(weft_page){0}, 1, 64, "1", 1, true, r->stream},
                      &ticket));
    OK(weft_route_put(e.route, &(weft_pages){sizeof(weft_pages), .notification = "2", .notification_bytes = 1},
                      &later));
  }
  meet(r);
  expect_no_message(e.peer);
  if (r->index == 0) OK(weft_route_poll(e.route, ticket, &complete)), EXPECT(!complete);
  meet(r);
  if (r->index == 0) {
    OK(weft_route_wait(e.route, later));
    OK(weft_graph_begin(r->stream));
    FAILS(weft_route_put(e.route, &(weft_pages){sizeof(weft_pages), .ordered = true, r->stream}, &ticket),
          WEFT_UNSUPPORTED, "cannot capture");
    weft_graph *graph;
    OK(weft_graph_end(r->stream, &graph));
    weft_graph_destroy(graph);
  } else {
    EXPECT(!PERFORM(&g, THREAD, SIGNAL));
    expect_message(e.peer, "1");
    expect_message(e.peer, "2");
    EXPECT(word_at(r, e.memory + 56) == 0x0707070707070707);
  }
  meet(r);
  OK(weft_free(g.found));
  close_end(&e);
}

Test(streams, a_transfer_starts_after_the_work_before_it) { RUN_PAIR(after_a_stream); }

/* The stream is to copy the last word that a long get brings. */
static void before_a_stream(rank *r) {
  end e = open_end(r, (way){{REGISTERED, REGISTERED}, WEFT_TRANSPORT_TCP, WEFT_TRANSPORT_TCP}, 8 << 20);
  void *copied;
  OK(weft_alloc(8, &copied));
  upload(r, e.memory + e.bytes - 8, &(uint64_t){10 + r->index}, 8);
  OK(weft_memcpy(copied, e.memory, 8, r->stream) ?: weft_stream_synchronize(r->stream)); /* loads what that needs */
  meet_ends(&e);
  if (r->index == 0) {
    OK(weft_route_stream_wait(e.route, get_all(&e), r->stream));
    OK(weft_memcpy(copied, e.memory + e.bytes - 8, 8, r->stream));
    OK(weft_stream_synchronize(r->stream));
    EXPECT(word_at(r, copied) == 11);
  }
  meet(r);
  OK(weft_free(copied));
  close_end(&e);
}

Test(streams, later_work_waits_for_a_ticket) { RUN_PAIR(before_a_stream); }

/* Words 0 and 1 are each side's own, and the others are written by a put, a get and an add. */
static void use_the_channel(end *e) {
  rank *r = e->r;
  uint64_t mine = 100 + r->index, theirs = 101 - r->index, words[5] = {mine, 2 * mine};
  rig g = rig_on(e);
  upload(r, e->memory, words, sizeof words);
  meet_ends(e);
  EXPECT(!PERFORM(&g, WARP, PUT, 16, 0, 8) && !PERFORM(&g, WARP, GET, 24, 8, 8) && !PERFORM(&g, THREAD, ADD, 32, 5));
  EXPECT(!PERFORM(&g, THREAD, SIGNAL) && !PERFORM(&g, THREAD, FLUSH));
  meet_ends(e);
  EXPECT(!PERFORM(&g, THREAD, WAIT));
  download(r, words, e->memory, sizeof words);
  EXPECT(words[2] == theirs && words[3] == 2 * theirs && words[4] == 5);
  meet(r);
  if (r->index == 0) PERFORM(&g, WARP, PUT, e->bytes - 4, 0, 8);
  size_t bytes;
  FAILS(weft_peer_receive(e->peer, PATIENCE_MS, words, sizeof words, &bytes), WEFT_INVALID, "keep within it");
  OK(weft_free(g.found));
}

static void kernels_on_routes(rank *r) { for_each_way(r, 64, use_the_channel); }

Test(channels, kernels_put_get_add_and_signal_within_bounds) { RUN_PAIR(kernels_on_routes); }

static void host_on_a_port(rank *r) {
  end e = open_end(r, (way){{REGISTERED, REGISTERED}, .taken = WEFT_TRANSPORT_COPY}, 64);
  weft_port *port;
  upload(r, e.memory, &(uint64_t){7 + r->index}, 8);
  OK(weft_route_port(e.route, &port));
  FAILS(weft_port_put(port, 60, 0, 8), WEFT_INVALID, "keep within it");
  OK(weft_port_put(port, 8, 0, 8) ?: weft_port_signal(port) ?: weft_port_wait(port));
  EXPECT(word_at(r, e.memory + 8) == (uint64_t)(8 - r->index));
  meet(r);
  close_end(&e);
}

Test(channels, the_host_drives_a_routes_port) { RUN_PAIR(host_on_a_port); }
