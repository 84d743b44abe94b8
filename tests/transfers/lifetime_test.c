/* Segments that end, and peers that come, go, stop and die. */
#include <dirent.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "runtime/peer/state.h"
#include "tests/transfers/fixture.h"

enum { BYTES = 1 << 20 };

/* Once set-up is over, which must not be hurried. */
static void set_deadline(const weft_peer *peer, int milliseconds) {
  peer->comm->bootstrap->job.timeout_ms = milliseconds;
}

static weft_status put_and_wait(const end *e) {
  uint64_t ticket;
  weft_pages pages = {sizeof pages, &(weft_page){0}, 1, e->bytes};
  return weft_route_put(e->route, &pages, &ticket) ?: weft_route_wait(e->route, ticket);
}

/* Rank 1 puts for as long as it can. Every put that it has started completes, and none after rank 0's call. */
static void deregister_under_puts(end *e) {
  rank *r = e->r;
  weft_route *route;
  if (r->index == 0) {
    expect_message(e->peer, "begun");
    weft_segment_destroy(e->segment);
    e->segment = NULL;
    if (e->from != ALLOCATED) fill(e, 9);
  } else {
    uint64_t ticket = put_all(e, "begun"), next;
    weft_pages pages = {sizeof pages, &(weft_page){0}, 1, e->bytes};
    for (; weft_route_put(e->route, &pages, &next) == WEFT_OK; ticket = next) OK(weft_route_wait(e->route, ticket));
    OK(weft_route_wait(e->route, ticket));
  }
  meet(r);
  FAILS(put_and_wait(e), WEFT_INVALID, "a segment has been destroyed");
  if (r->index == 1) FAILS(weft_route_create(e->peer, e->segment, &e->theirs, &route), WEFT_INVALID, "been destroyed");
  OK(weft_peer_status(e->peer));
  meet(r);
  if (r->index == 1) {
    rig g = rig_on(e);
    PERFORM(&g, WARP, PUT_SIGNAL_FLUSH, 0, 0, 64);
    if (!g.channel.remote) FAILS(weft_peer_status(e->peer), WEFT_INVALID, "segments");
    OK(weft_free(g.found));
  }
  meet(r);
  if (r->index == 0 && e->from != ALLOCATED) expect_filled(e, 9);
}

static void deregistration(rank *r) { for_each_way(r, BYTES, deregister_under_puts); }

Test(segments, access_ends_at_deregistration) { RUN_PAIR(deregistration); }

/* Rank 1 is stopped with a put to it under way. When it goes on, nothing of its own succeeds, and it is not notified.
 */
static void cut_off(rank *r) {
  weft_transport transport = (weft_transport)r->argument;
  weft_peer_options options = {sizeof options, .transport = transport};
  weft_peer *peer;
  end e = make_end(r, REGISTERED, BYTES);
  OK(weft_peer_create(r->comm, 1 - r->index, &options, &peer));
  join_ends(&e, peer);
  meet(r);
  if (r->index == 1) {
    raise(SIGSTOP);
    uint64_t ticket;
    weft_pages pages = {sizeof pages, &(weft_page){0}, 1, BYTES};
    EXPECT((weft_route_get(e.route, &pages, &ticket) ?: weft_route_wait(e.route, ticket)) != WEFT_OK);
    EXPECT(put_and_wait(&e) != WEFT_OK);
    size_t bytes;
    EXPECT(weft_peer_receive(peer, PATIENCE_MS, (char[8]){0}, 8, &bytes) != WEFT_OK);
  } else {
    await_stop(r->board->pids[1]);
    uint64_t ticket = put_all(&e, "never");
    set_deadline(peer, 300);
    weft_segment_destroy(e.segment);
    e.segment = NULL;
    FAILS(weft_route_wait(e.route, ticket), WEFT_TIMEOUT, "rank 0 waited 300 ms for rank 1");
    fill(&e, 9);
    kill(r->board->pids[1], SIGCONT);
  }
  meet(r);
  if (r->index == 0) expect_filled(&e, 9);
  close_end(&e);
}

Test(segments, a_stopped_peer_is_cut_off_at_the_deadline) {
  RUN(cut_off, 2, WEFT_TRANSPORT_COPY, .processes = true);
  RUN(cut_off, 2, WEFT_TRANSPORT_TCP, .processes = true);
}

static void late_ticket(rank *r) {
  end e = open_end(r, (way){{ON_HOST, ON_HOST}, WEFT_TRANSPORT_TCP, WEFT_TRANSPORT_TCP}, 64);
  if (r->index == 1) {
    raise(SIGSTOP);
  } else {
    await_stop(r->board->pids[1]);
    set_deadline(e.peer, 200);
    FAILS(weft_route_wait(e.route, get_all(&e)), WEFT_TIMEOUT, "waited 200 ms for rank 1");
    EXPECT(strstr(weft_last_error(), "the peer at 127.0.0.1:"));
    kill(r->board->pids[1], SIGCONT);
  }
  meet(r);
  close_end(&e);
}

Test(peers, a_wait_has_a_deadline_and_names_the_peer) { RUN(late_ticket, 2, .processes = true); }

/* Rank 0 does not wait for its ticket. */
static void leave_early(rank *r) {
  end e = open_end(r, (way){{REGISTERED, REGISTERED}, r->argument, r->argument}, BYTES);
  size_t bytes;
  if (r->index == 0) {
    fill(&e, 3);
    put_all(&e, "last words");
    close_end(&e);
  }
  meet(r);
  if (r->index == 0) return;
  expect_message(e.peer, "last words");
  FAILS(weft_peer_receive(e.peer, PATIENCE_MS, (char[8]){0}, 8, &bytes), WEFT_PEER_LOST, "has left");
  FAILS(put_and_wait(&e), WEFT_PEER_LOST, "has left");
  expect_filled(&e, 3);
  OK(weft_comm_status(r->comm));
  close_end(&e);
}

Test(peers, one_that_leaves_delivers_first) {
  RUN(leave_early, 2, WEFT_TRANSPORT_COPY, .processes = true);
  RUN(leave_early, 2, WEFT_TRANSPORT_TCP, .processes = true);
}

/* Rank 0's stream is held, by a kernel that awaits rank 1's signal, for longer than a peer that leaves would linger. */
static void leave_behind_a_stream(rank *r) {
  end e = open_end(r, (way){{REGISTERED, REGISTERED}, .taken = WEFT_TRANSPORT_COPY}, 64);
  end holder = open_end(r, (way){{REGISTERED, REGISTERED}, .taken = WEFT_TRANSPORT_COPY}, 64);
  rig g = rig_on(&holder);
  if (r->index == 0) {
    launch(&g, &act, 1, &(act_args){g.channel, g.found, THREAD, WAIT});
    OK(weft_route_put(e.route, &(weft_pages){sizeof(weft_pages), &(weft_page){0}, 1, 64, "late", 4, true, r->stream},
                      &(uint64_t){0}));
  }
  meet(r);
  if (r->index == 1) {
    sleep_ms(WEFT_LINGER_MS + 500);
    EXPECT(!PERFORM(&g, THREAD, SIGNAL));
    expect_message(e.peer, "late");
  }
  close_end(&e);
  meet(r);
  OK(weft_free(g.found));
  close_end(&holder);
}

Test(peers, one_that_leaves_waits_for_its_own_stream) { RUN(leave_behind_a_stream, 2, .processes = true); }

static int entries_of(const char *folder) {
  DIR *listing = opendir(folder);
  EXPECT(listing);
  int count = 0;
  while (readdir(listing)) count++;
  closedir(listing);
  return count;
}

/* Rank 0 listens, and gives the others its id. */
static weft_listener *listen_for(rank *r, weft_peer_options *options) {
  weft_listener *listener = NULL;
  OK(weft_stream_create(&r->stream));
  *options = (weft_peer_options){sizeof *options, .interface = "lo", .host_id = r->argument && r->index ? "far" : NULL};
  if (r->index == 0) {
    OK(weft_listener_create(options, &listener));
    *(weft_id *)r->board->notes[0] = weft_listener_id(listener);
  }
  meet(r);
  options->id = (const weft_id *)r->board->notes[0];
  return listener;
}

static weft_peer *accept_one(weft_listener *listener) {
  weft_peer *peer;
  OK(weft_listener_accept(listener, PATIENCE_MS, &peer));
  EXPECT(peer);
  return peer;
}

static void serve_one(end *e, weft_listener *listener) {
  e->r->board->flag++;
  join_ends(e, accept_one(listener));
  EXPECT((weft_route_channel(e->route).transport == WEFT_TRANSPORT_COPY) == !e->r->argument);
}

/* One segment serves three callers in turn: the first stays, the second dies under puts, and the third comes later. */
static void come_and_die(rank *r) {
  weft_peer_options options;
  weft_listener *listener = listen_for(r, &options);
  end e = make_end(r, REGISTERED, BYTES), ends[3] = {e, e, e};
  if (r->index) {
    weft_peer *peer;
    await_flag(r, r->index);
    OK(weft_peer_connect(&options, &peer));
    join_ends(&e, peer);
    expect_message(peer, "yours");
    if (r->index == 2) raise(SIGKILL);
    expect_filled(&e, 5);
    close_end(&e);
    return;
  }
  fill(&e, 5);
  serve_one(&ends[0], listener);
  int descriptors = entries_of("/proc/self/fd"), mappings = shared_mappings();
  serve_one(&ends[1], listener);
  put_all(&ends[1], "yours");
  weft_status status;
  do OK(put_and_wait(&ends[0]));
  while ((status = put_and_wait(&ends[1])) == WEFT_OK);
  FAILS(status, WEFT_PEER_LOST, "the connection to the peer at");
  weft_peer_destroy(ends[1].peer);
  serve_one(&ends[2], listener);
  OK(weft_route_wait(ends[2].route, put_all(&ends[2], "yours")));
  weft_peer_destroy(ends[2].peer);
  /* The first peer's sockets may have still been settling when they were counted. */
  EXPECT(entries_of("/proc/self/fd") <= descriptors && shared_mappings() <= mappings);
  weft_listener_destroy(listener);
  OK(weft_route_wait(ends[0].route, put_all(&ends[0], "yours")));
  close_end(&ends[0]);
}

Test(listeners, a_death_fails_only_that_peer_and_leaks_nothing) {
  needs_to_kill();
  for (int far = 0; far < 2; far++) RUN(come_and_die, 4, far, .processes = true, .bare = true, .killed = 1 << 2);
}

static void many_at_once(rank *r) {
  weft_peer_options options;
  weft_listener *listener = listen_for(r, &options);
  weft_peer *peer;
  if (r->index) {
    OK(weft_peer_connect(&options, &peer));
    OK(weft_peer_send(peer, &r->index, sizeof r->index));
    weft_peer_destroy(peer);
  }
  int sum = 0, number;
  for (int i = 1; listener && i < r->count; i++, sum += number) {
    OK(weft_peer_receive(peer = accept_one(listener), PATIENCE_MS, &number, sizeof number, &(size_t){0}));
    weft_peer_destroy(peer);
  }
  EXPECT(r->index || sum == r->count * (r->count - 1) / 2);
  weft_listener_destroy(listener);
}

Test(listeners, admit_callers_that_come_at_once) { RUN(many_at_once, 6, .bare = true); }

/* The caller starts first. */
static void by_address(rank *r) {
  char address[32];
  meet(r);
  snprintf(address, sizeof address, "127.0.0.1:%d", 1024 + r->board->pids[0] % 60000);
  weft_peer_options options = {sizeof options, address, "sesame"}, wrong = {sizeof wrong, address, "barley"};
  weft_listener *listener;
  weft_peer *peer;
  weft_comm *comm;
  if (r->index == 1) {
    FAILS(weft_peer_connect(NULL, &peer), WEFT_INVALID, "address or id");
    FAILS(weft_peer_connect(&wrong, &peer), WEFT_INVALID, "another secret");
    FAILS(weft_comm_create(&(weft_options){sizeof(weft_options), 2, 3, NULL, address, "sesame"}, &comm), WEFT_INVALID,
          "call weft_peer_connect");
    meet(r), meet(r);
    OK(weft_peer_connect(&options, &peer));
  } else {
    FAILS(weft_listener_create(&(weft_peer_options){sizeof options, .secret = "x"}, &listener), WEFT_INVALID,
          "give both or neither");
    sleep_ms(100);
    OK(weft_listener_create(&options, &listener));
    meet(r);
    OK(weft_listener_accept(listener, 50, &peer));
    EXPECT(!peer);
    meet(r);
    peer = accept_one(listener);
    weft_listener_destroy(listener);
  }
  weft_peer_destroy(peer);
}

Test(listeners, keep_out_callers_without_the_secret) { RUN(by_address, 2, .processes = true, .bare = true); }

/* Each round takes a port's number, a mapping and an offer, and must give them back. */
static void short_lived_segments(rank *r) {
  end e = open_end(r, (way){{REGISTERED, REGISTERED}, .taken = WEFT_TRANSPORT_COPY}, 4096);
  int descriptors = entries_of("/proc/self/fd");
  for (int round = 1; round <= 20; round++) {
    end brief = make_end(r, round % 2 ? ALLOCATED : REGISTERED, 4096);
    join_ends(&brief, e.peer);
    if (r->index == 0) fill(&brief, round), put_all(&brief, "there");
    else expect_message(e.peer, "there"), expect_filled(&brief, round);
    meet(r);
    weft_route_destroy(brief.route);
    free_segment(&brief);
  }
  EXPECT(entries_of("/proc/self/fd") <= descriptors);
  meet(r);
  close_end(&e);
}

Test(segments, come_and_go_on_one_peer) { RUN(short_lived_segments, 2, .processes = true); }
