/* Channels under load and at their end, over every transport. */
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "tests/runtime/rig.h"

static void packets_in_flight(rank *r) {
  enum { WORDS = 2500 };
  rig g = rig_up(r, (size_t)6 * 8 * WORDS);
  EXPECT(!run(&g, &packet_exchange, 1, &(exchange_args){g.channel, g.found, BLOCK, is_small() ? 6 : 50, WORDS}));
}

Test(data_taken_for_a_flag, packets_that_are_awaited_as_they_arrive) { RUN_EACH_POLLING(packets_in_flight, 2); }

static void adds_after_puts(rank *r) {
  uint32_t words = (is_small() ? 64 << 10 : 3 << 20) / 8;
  rig g = rig_up(r, 8 + (size_t)16 * words);
  EXPECT(!run(&g, &add_as_flag, 1, &(exchange_args){g.channel, g.found, THREAD, 8, words}));
  OK(weft_comm_status(r->comm));
}

Test(puts_that_overtake, data_is_there_after_an_add) { RUN_EACH_POLLING(adds_after_puts, 2); }

/* Ranks 1 and 2 both crowd in on rank 0, with addends of either sign that need all 64 bits. */
static void crowding(rank *r) {
  enum { BLOCKS = 4, ROUNDS = 3 };
  static const int64_t addends[] = {0, INT64_C(0x0123456789abc), -INT64_C(0x0fedcba987654)};
  rig g = rig_up(r, 1 << 20);
  if (!on_cpu()) g.threads = 64;
  weft_channel channels[3];
  for (int peer = !r->index; peer < (r->index ? 1 : 3); peer++) channels[peer] = make_channel(g.window, peer);
  uint64_t threads = (uint64_t)BLOCKS * g.threads, part = threads * 8 * (ROUNDS + 1);
  if (r->index) {
    g.channel = channels[0];
    EXPECT(!run(&g, &crowd, BLOCKS, &(crowd_args){g.channel, g.found, ROUNDS, addends[r->index], r->index * part}));
    PERFORM(&g, THREAD, SIGNAL);
    return;
  }
  uint64_t *words = malloc(part);
  for (int peer = 1; peer < 3; peer++) {
    g.channel = channels[peer];
    EXPECT(!PERFORM(&g, THREAD, WAIT));
    download(r, words, g.memory + peer * part, part);
    for (uint64_t i = threads; i < part / 8; i++) EXPECT(words[i] == (i / threads << 32 | i % threads));
  }
  EXPECT(word_at(r, g.memory) == (uint64_t)(addends[1] + addends[2]) * ROUNDS * (threads * (threads - 1) / 2));
  free(words);
}

Test(channel, takes_puts_adds_and_flushes_from_many_threads_at_once) { RUN_EACH(crowding, 3); }

static void add_without_atomics(rank *r) {
  rig g = rig_up(r, 64);
  if (r->index == 0) PERFORM(&g, BLOCK, ADD, 0, 5);
  FAILS(await_failure(r->comm), WEFT_UNSUPPORTED, "add over a port channel");
  EXPECT(word_at(r, g.memory) == 0);
}

Test(channel, refuses_an_add_that_would_not_be_atomic) { RUN(add_without_atomics, 2, .settings = {"WEFT_ATOMICS=0"}); }

static overtaking_args prepare_game(const rig *g, size_t bytes, uint32_t repeats, int slow_peer) {
  rank *r = g->r;
  weft_window *large = make_window(r, bytes), *progress;
  OK(weft_window_alloc_host(r->comm, 16, &progress));
  overtaking_args args = {.found = g->found,
                          .progress = weft_window_local(progress),
                          .bytes = bytes,
                          .repeats = repeats,
                          .serves = r->index == 0};
  if (r->index < 2) args.quick = make_channel(g->window, 1 - r->index);
  if (r->index == 0 || r->index == slow_peer) args.slow = make_channel(large, r->index ? 0 : slow_peer);
  meet(r);
  return args;
}

/* A busy machine may keep the players from running for a whole transfer, but not every time. */
static void game_beside_a_transfer(rank *r) {
  size_t bytes = is_small() ? 4 << 20 : on_cpu() ? 64 << 20 : 1 << 30;
  rig g = rig_up(r, 64);
  overtaking_args args = prepare_game(&g, bytes, SANITIZED ? 24 : on_cpu() ? 8 : 2, 1);
  for (int attempt = 0; !r->board->flag; attempt++) {
    EXPECT_THAT(attempt < 10, "the ping-pong stood still during every flush");
    upload(r, args.progress, (uint64_t[2]){0}, 16);
    EXPECT(!run(&g, &overtaking, args.serves ? 2 : 1, &args));
    if (word_at(r, &args.progress[1]) >= 3) r->board->flag = 1;
    meet(r);
  }
}

Test(flush_stalls_others, not_to_the_same_peer) {
  if (is_small()) RUN_EACH_NETWORK(game_beside_a_transfer, 2); /* a small put is one piece to the copy engine */
  else RUN_EACH_PORT(game_beside_a_transfer, 2);
}

static uint64_t peek(const uint64_t *pinned) { return __atomic_load_n(pinned, __ATOMIC_ACQUIRE); }

static void game_beside_a_stopped_peer(rank *r) {
  rig g = rig_up(r, 64);
  overtaking_args args = prepare_game(&g, 4 << 20, 8, 2);
  if (r->index == 2) raise(SIGSTOP);
  if (r->index == 0) await_stop(r->board->pids[2]);
  if (r->index < 2) launch(&g, &overtaking, args.serves ? 2 : 1, &args);
  if (r->index == 0) {
    while (peek(&args.progress[1]) < 20) OK(weft_comm_status(r->comm)), sleep_ms(1);
    EXPECT(peek(&args.progress[0]) == 1);
    kill(r->board->pids[2], SIGCONT);
  }
  EXPECT(!finish(&g));
  meet(r);
}

/* An adapter takes data without its host, so this holds only for TCP. */
Test(flush_stalls_others, not_even_one_that_cannot_end) {
  RUN(game_beside_a_stopped_peer, 3, .processes = true, .settings = {"WEFT_TEST_WAY=tcp"});
}

static void beyond_4_gib(rank *r) {
  size_t bytes = ((size_t)1 << 32) + 16;
  rig g = rig_up(r, 2 * bytes); /* a rank's channels to itself need only one window of this size */
  if (on_cpu()) g.threads = 1;
  for (weft_transport transport = WEFT_TRANSPORT_MEMORY; transport <= WEFT_TRANSPORT_TCP; transport++) {
    OK(weft_channels_create_with(g.window, 1, &(int){0},
                                 &(weft_channel_options){sizeof(weft_channel_options), transport}, &g.channel));
    for (size_t at = 0; at < bytes; at += 1 << 28) upload(r, g.memory + at + 8, &(uint64_t){at + transport}, 8);
    run(&g, &act, on_cpu() ? 1 : 64, &(act_args){g.channel, g.found, GRID, PUT, bytes, 0, bytes});
    PERFORM(&g, THREAD, SIGNAL);
    EXPECT(!PERFORM(&g, THREAD, WAIT));
    for (size_t at = 0; at < bytes; at += 1 << 28) EXPECT(word_at(r, g.memory + bytes + at + 8) == at + transport);
  }
}

Test(sizes_of_32_bits, put_of_more_than_4_gib_to_beyond_4_gib) {
  if (on_cpu() && (is_small() || sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE) < 16L << 30))
    cr_skip_test("this needs 16 GiB of memory, and more under a sanitizer");
  RUN(beyond_4_gib, 1);
}

typedef enum ending { DESTROY, EXIT, DESTROY_AT_EXIT, ENDINGS } ending;

static weft_comm *left_over;
static void destroy_left_over(void) { weft_comm_destroy(left_over); }

/* Rank 0 neither flushes nor hears back. Rank 1 looks only when it has gone, and then still writes to it. */
static void leaving_early(rank *r) {
  size_t bytes = is_small() ? 1 << 20 : 32 << 20;
  if (r->argument == DESTROY_AT_EXIT && r->index == 0) atexit(destroy_left_over);
  rig g = rig_up(r, bytes);
  if (r->index == 0) {
    upload(r, g.memory + bytes - 8, &(uint64_t){42}, 8);
    PERFORM(&g, BLOCK, PUT_SIGNAL, 0, 0, bytes);
    left_over = r->comm;
    if (r->argument != DESTROY) exit(0);
    return;
  }
  await_exit(r->board->pids[0]);
  EXPECT(!PERFORM(&g, BLOCK, WAIT) && word_at(r, g.memory + bytes - 8) == 42);
  PERFORM(&g, BLOCK, PUT_SIGNAL, 0, 0, bytes);
  EXPECT(!PERFORM(&g, BLOCK, FLUSH));
  OK(weft_comm_status(r->comm));
  if (g.channel.remote) return;
  PERFORM(&g, BLOCK, GET, 0, 0, 8);
  EXPECT(PERFORM(&g, THREAD, FLUSH) == 1);
  FAILS(weft_comm_status(r->comm), WEFT_PEER_LOST, "rank 0 has left the job, but rank 1 still has a get");
}

Test(exit_and_teardown, what_was_sent_arrives_and_the_slower_peer_sees_no_error) {
  for (ending how = 0; how < ENDINGS; how++) RUN_EACH(leaving_early, 2, how, .processes = true);
}

/* Rank 0 leaves at the first moment that it may: when rank 1 signals that it is through with its memory. */
static void leaving_after_a_get(rank *r) {
  size_t bytes = is_small() ? 4 << 20 : 16 << 20;
  rig g = rig_up(r, bytes);
  weft_port *port;
  OK(weft_port_of(r->comm, &g.channel, &port));
  if (r->index == 0) upload(r, g.memory + bytes - 8, &(uint64_t){42}, 8);
  OK(weft_port_flush(port)); /* ThreadSanitizer sees no order that goes by way of another process */
  meet(r);
  if (r->index == 0) {
    OK(weft_port_wait(port));
    weft_comm_destroy(r->comm);
    r->comm = NULL;
    return;
  }
  OK(weft_port_get(port, 0, 0, bytes));
  OK(weft_port_signal(port));
  OK(weft_port_flush(port));
  EXPECT(word_at(r, g.memory + bytes - 8) == 42);
}

Test(exit_and_teardown, a_rank_may_leave_at_the_signal_that_follows_a_get) {
  RUN_EACH_PORT(leaving_after_a_get, 2, .processes = true);
}

/* In each round one rank sends to a window that the other has given up, whose counters are then used again. */
static void windows_come_and_go(rank *r) {
  enum { BYTES = 300 << 10 };
  rig g = rig_up(r, 64);
  for (int round = 0; round < 6; round++) {
    weft_window *window = make_window(r, BYTES);
    g.channel = make_channel(window, 1 - r->index);
    EXPECT(PERFORM(&g, THREAD, POLL) == 1 && word_at(r, g.channel.local + BYTES - 8) == 0);
    meet(r);
    bool sends = round % 2 == r->index;
    if (sends) meet(r), upload(r, g.channel.local + BYTES - 8, &(uint64_t){1}, 8);
    if (sends) PERFORM(&g, BLOCK, PUT_SIGNAL, 0, 0, BYTES);
    weft_window_destroy(window);
    OK(weft_comm_trim(r->comm));
    if (!sends) meet(r);
  }
  OK(weft_bootstrap_barrier(weft_comm_bootstrap(r->comm)));
}

Test(exit_and_teardown, a_window_may_go_while_its_peer_still_sends) {
  RUN_EACH(windows_come_and_go, 2, .processes = true);
}
