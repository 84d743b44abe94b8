/* Channels, from users' kernels, over every transport. */
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "runtime/proxy/state.h"
#include "tests/runtime/rig.h"

static uint8_t pattern(int owner, size_t at) { return (uint8_t)mix(2 * at + owner); }

/* The window has the source, the destination and a packet area, each of PART bytes. */
static void copies(rank *r) {
  enum { PART = 1200 << 10 }; /* more than a piece of any network transport */
  rig g = rig_up(r, (size_t)4 * PART);
  uint8_t *host = malloc(PART);
  for (size_t at = 0; at < PART; at++) host[at] = pattern(r->index, at);
  upload(r, g.memory, host, PART);
  uint64_t seed = r->argument;
  for (uint32_t round = 0; round <= 300; round += is_small() ? 15 : 1) {
    bool small = round < 258;
    size_t bytes = small ? round : round < 300 ? draw(&seed, 1 << 16) : PART - 77, shown = bytes + 64;
    size_t from = small || round % 2 ? draw(&seed, 16) : 0, to = 16 + (small || round % 2 ? draw(&seed, 16) : 0);
    team who = round < 300 ? draw(&seed, 4) : BLOCK;
    OK(weft_memset(g.memory + PART, 0xa5, shown, r->stream));
    OK(weft_stream_synchronize(r->stream));
    meet(r);
    if (r->argument == PUT_PACKETS) {
      PERFORM(&g, who, PUT_PACKETS, (size_t)2 * PART, from, bytes, round + 1);
      EXPECT(!PERFORM(&g, BLOCK, TAKE_PACKETS, PART + to, (size_t)2 * PART, bytes, round + 1));
    } else {
      PERFORM(&g, who, (action)r->argument, PART + to, from, bytes);
    }
    if (r->argument == PUT) PERFORM(&g, THREAD, SIGNAL);
    EXPECT(!PERFORM(&g, THREAD, r->argument == PUT ? WAIT : FLUSH));
    meet(r);
    download(r, host, g.memory + PART, shown);
    for (size_t at = 0; at < shown; at++)
      EXPECT_THAT(host[at] == (at >= to && at < to + bytes ? pattern(1 - r->index, at - to + from) : 0xa5),
                  "byte %zu is wrong after moving %zu from %zu to %zu", at, bytes, from, to);
  }
  free(host);
}

Test(tails, put_keeps_every_bit_at_every_size) { RUN_EACH(copies, 2, PUT); }
Test(tails, get_keeps_every_bit_at_every_size) { RUN_EACH(copies, 2, GET); }
Test(tails, packets_keep_every_bit_at_every_size) { RUN_EACH_POLLING(copies, 2, PUT_PACKETS); }

static void exchange_every_way(const rig *g, uint32_t large_words) {
  for (team who = THREAD; who <= BLOCK; who++) {
    for (manner how = 0; how < MANNERS; how++) {
      uint32_t words = who == BLOCK ? large_words : 1024;
      EXPECT(!run(g, &exchange, 1, &(exchange_args){g->channel, g->found, who, 4, words, 512, how}));
    }
  }
  OK(weft_comm_status(g->r->comm));
}

static void large_and_small_puts(rank *r) {
  uint32_t words = (is_small() ? 64 << 10 : 4 << 20) / 8;
  rig g = rig_up(r, (size_t)16 * words);
  EXPECT(!r->argument || !g.channel.atomics);
  exchange_every_way(&g, words);
}

Test(puts_that_overtake, data_is_there_after_its_signal) { RUN_EACH(large_and_small_puts, 2); }
Test(puts_that_overtake, between_processes) { RUN_EACH(large_and_small_puts, 2, .processes = true); }
Test(puts_that_overtake, on_a_link_without_atomics) { RUN(large_and_small_puts, 2, 1, .settings = {"WEFT_ATOMICS=0"}); }
Test(puts_that_overtake, in_host_memory) { RUN(large_and_small_puts, 2, 1, .settings = {"WEFT_PEER_ACCESS=0"}); }
Test(channel, may_lead_to_its_own_rank) { RUN_EACH(large_and_small_puts, 1); }

/* Sets every count of a quiet channel. On a port, the FIFO's tickets start there too. */
static void start_counts_at(const rig *g, uint64_t start) {
  upload(g->r, g->channel.counters, &(weft_counters){.arrived = start, .awaited = start, .sent = start},
         sizeof(weft_counters));
  if (g->channel.remote) return;
  weft_ports *ports = g->r->comm->ports;
  weft_port *port = ports->by_number[g->channel.port];
  upload(g->r, &g->channel.fifo->pushed, (uint64_t[]){start, start}, 2 * sizeof start);
  weft_ports_lock(ports);
  ((weft_host_counters *)ports->host_counters->region.host)[port->number] = (weft_host_counters){start, start};
  port->sent = port->heard = *ports->fifo.published = ports->fifo.popped = start;
  for (uint64_t ticket = start - ports->fifo.capacity; ticket != start; ticket++)
    for (int i = 0; i < 4; i++)
      ports->fifo.slots[ticket % ports->fifo.capacity * 4 + i] = (uint64_t)!(ticket & ports->fifo.capacity) << 63;
  weft_ports_unlock(ports);
}

static void wrapping_signals(rank *r) {
  rig g = rig_up(r, 1 << 16);
  static const uint64_t wraps[] = {UINT64_C(1) << 31, UINT64_C(1) << 32, UINT64_C(1) << 63, 0};
  for (int i = 0; i < 4; i++) {
    meet(r);
    start_counts_at(&g, wraps[i] - 2);
    EXPECT(PERFORM(&g, THREAD, POLL) == 1);
    meet(r);
    for (manner how = 0; how < MANNERS; how++)
      EXPECT(!run(&g, &exchange, 1, &(exchange_args){g.channel, g.found, WARP, 2, 1024, 512, how}));
    EXPECT(!PERFORM(&g, THREAD, FLUSH));
  }
}

Test(counters_that_wrap, signals) {
  RUN_EACH(wrapping_signals, 2);
  RUN(wrapping_signals, 2, .settings = {"WEFT_ATOMICS=0"});
}

static void counted_signals(rank *r) {
  rig g = rig_up(r, 16);
  EXPECT(PERFORM(&g, BLOCK, POLL) == (uint64_t)g.threads);
  meet(r);
  for (int i = 0; i < 3; i++) PERFORM(&g, WARP, SIGNAL);
  meet(r);
  for (int i = 0; i < 3; i++) {
    while (PERFORM(&g, BLOCK, POLL)) sleep_ms(1);
    EXPECT(!PERFORM(&g, BLOCK, POLL) && !PERFORM(&g, BLOCK, WAIT));
  }
  EXPECT(PERFORM(&g, THREAD, POLL) == 1);
}

Test(channel, each_signal_serves_one_wait_and_any_number_of_polls) { RUN_EACH(counted_signals, 2); }

static void signal_never_comes(rank *r) {
  rig g = rig_up(r, 4096);
  PERFORM(&g, BLOCK, SIGNAL);
  EXPECT(!PERFORM(&g, BLOCK, WAIT));
  shorten_deadline(r, 100);
  meet(r);
  if (r->index == 0) EXPECT(PERFORM(&g, BLOCK, (action)r->argument, 0, 1024, 8, 7) == (uint64_t)g.threads);
  FAILS(await_failure(r->comm), WEFT_TIMEOUT,
        r->argument == WAIT ? "rank 0 waited 100 ms for rank 1 to signal (1 of 2 so far)"
                            : "for rank 1 to send a packet (flag 7, found 0)");
  meet(r);

  /* From then on neither rank tells the other anything. */
  int64_t arrived, packet;
  EXPECT(PERFORM(&g, THREAD, WAIT) == 1 && !PERFORM(&g, THREAD, POLL));
  PERFORM(&g, BLOCK, SIGNAL);
  PERFORM(&g, BLOCK, PUT_PACKETS, 2048, 0, 8, 9);
  sleep_ms(50);
  meet(r);
  download(r, &arrived, g.channel.arrived, sizeof arrived);
  download(r, &packet, g.memory + 2048, sizeof packet);
  int64_t voided = 2 - ((int64_t)1 << 40); /* a signal that adds is still sent, but counts for nothing */
  EXPECT(arrived == (g.channel.atomics ? voided : 1) && packet == 0);
  EXPECT(PERFORM(&g, BLOCK, FLUSH) == (uint64_t)g.threads);
  meet(r);
  EXPECT(PERFORM(&g, BLOCK, PUT_SIGNAL_FLUSH, 2048, 0, 8) == (uint64_t)g.threads);
}

Test(wait, fails_in_the_whole_group_at_the_deadline_and_for_good) {
  RUN_EACH(signal_never_comes, 2, WAIT);
  RUN(signal_never_comes, 2, TAKE_PACKETS);
}

static void signal_after_a_bad_put(rank *r) {
  rig g = rig_up(r, 4096), later = g;
  later.channel = make_channel(g.window, 1 - r->index);
  if (r->index == 0) {
    await_flag(r, 1);
    PERFORM(&g, BLOCK, PUT, 4096, 0, 8);
    upload(r, g.memory, "late data", 10);
    PERFORM(&later, BLOCK, PUT, 0, 0, 64);
    PERFORM(&later, BLOCK, PUT, 1, 0, 3);
    PERFORM(&later, THREAD, SIGNAL);
  } else {
    launch(&later, &act, 1, &(act_args){later.channel, g.found, THREAD, WAIT});
    r->board->flag = 1;
    EXPECT(finish(&later) == 1);
  }
  meet(r);
  int64_t arrived;
  download(r, &arrived, later.channel.arrived, sizeof arrived);
  EXPECT(arrived <= 0); /* so a wait that was polling just then cannot have taken it either */
  EXPECT(r->index == 0 || !word_at(r, g.memory));
}

Test(channel, after_a_failure_no_put_writes_and_no_signal_counts) { RUN_EACH(signal_after_a_bad_put, 2); }

static weft_status in_own_words(int own, int peer, const uint64_t detail[4]) {
  return WEFT_ERROR(WEFT_INVALID, "own fault %lu between %d and %d", detail[0], own, peer);
}

static weft_status in_a_librarys_words(int own, int peer, const uint64_t detail[4]) {
  return WEFT_ERROR(WEFT_INVALID, "library's fault %lu between %d and %d", detail[0], own, peer);
}

static void fail_on_purpose(rank *r) {
  rig g = rig_up(r, 4096);
  weft_comm_explain_faults(r->comm, in_own_words);
  weft_library_explain_faults(r->comm, in_a_librarys_words);
  meet(r);
  if (r->index == 0) PERFORM(&g, THREAD, FAIL, 42, 0, 0, (uint32_t)r->argument);
  FAILS(await_failure(r->comm), WEFT_INVALID,
        r->argument == WEFT_FAULT_OWN ? "own fault 42 between 0 and 1" : "library's fault 42 between 0 and 1");
}

Test(faults, of_a_user_and_of_a_library_are_each_put_in_their_own_words) {
  RUN(fail_on_purpose, 2, WEFT_FAULT_OWN);
  RUN(fail_on_purpose, 2, WEFT_FAULT_LIBRARY);
}

static void abort_a_busy_kernel(rank *r) {
  rig g = rig_up(r, 4096);
  report found;
  OK(weft_launch(&exchange, (weft_shape){1, 1}, &(exchange_args){g.channel, g.found, THREAD, UINT32_MAX, 8, 8},
                 r->stream));
  sleep_ms(50);
  weft_comm_abort(r->comm);
  download(r, &found, g.found, sizeof found);
  EXPECT(found.failed == 1);
}

/* With a channel to itself, a rank never has to wait at all. */
Test(abort_hangs, not_for_a_kernel_whose_waits_are_never_slow) { RUN_EACH(abort_a_busy_kernel, 1); }

static const struct {
  act_args args;
  const char *words;
} strays[] = {
    {{.what = PUT, .to = 4000, .bytes = 100}, "asked for 100 from offset 4000"},
    {{.what = PUT, .to = SIZE_MAX - 7, .bytes = 16}, "whose size is 4096"},
    {{.what = GET, .from = 4096, .bytes = 1}, "asked for 1 from offset 4096"},
    {{.what = PUT_SIGNAL, .from = 1, .bytes = 4096}, "asked for 4096 from offset 1"},
    {{.what = ADD, .to = 4096, .from = 1}, "asked for 8 from offset 4096"},
    {{.what = ADD, .to = 4, .from = 1}, "added to a word at offset 4"},
    {{.what = PUT_PACKETS, .to = 2048, .bytes = 1025, .flag = 1}, "asked for 2064 from offset 2048"},
    {{.what = PUT_PACKETS, .to = 8, .bytes = 8, .flag = 1}, "placed packets at offset 8"},
    {{.what = TAKE_PACKETS, .from = 24, .bytes = 8, .flag = 1}, "placed packets at offset 24"},
};

static void stray(rank *r, size_t i) {
  rig g = rig_up(r, 4096);
  uint8_t host[4096];
  OK(weft_memset(g.memory, r->index + 1, sizeof host, r->stream));
  OK(weft_stream_synchronize(r->stream));
  meet(r);
  if (r->index == 0) perform(&g, strays[i].args);
  FAILS(await_failure(r->comm), WEFT_INVALID, strays[i].words);
  download(r, host, g.memory, sizeof host);
  for (size_t at = 0; at < sizeof host; at++) EXPECT(host[at] == r->index + 1);
}

static void out_of_bounds(rank *r) {
  for (size_t i = 0; i < sizeof strays / sizeof *strays; i += is_small() ? 5 : 1) {
    stray(r, i);
    rejoin(r);
  }
}

Test(channel, a_bad_range_moves_nothing_and_is_named) { RUN_EACH(out_of_bounds, 2); }

/* Rank 2 is in a comm of its own. It stops the other two for longer than their deadline, while one of them waits. */
static void suspended_while_waiting(rank *r) {
  weft_comm *all = r->comm;
  OK(weft_comm_split(all, r->index == 2, 0, NULL, &r->comm));
  weft_comm_destroy(all);
  if (r->index == 2) {
    await_flag(r, 1);
    for (int i = 0; i < 2; i++) kill(r->board->pids[i], SIGSTOP);
    sleep_ms(3000);
    for (int i = 0; i < 2; i++) kill(r->board->pids[i], SIGCONT);
    sleep_ms(100);
    r->board->flag = 2;
    return;
  }
  r->count = 2;
  rig g = rig_up(r, 4096);
  shorten_deadline(r, 2500);
  if (r->index == 1) await_flag(r, 2);
  launch(&g, &act, 1, &(act_args){g.channel, g.found, THREAD, r->index ? SIGNAL : WAIT});
  while (r->index == 0 && !weft_comm_slow_waits(r->comm, NULL, 0)) sleep_ms(1);
  if (r->index == 0) r->board->flag = 1;
  EXPECT(!finish(&g));
  OK(weft_bootstrap_barrier(weft_comm_bootstrap(r->comm)));
}

Test(wait, does_not_count_the_time_for_which_its_job_was_stopped) {
  RUN(suspended_while_waiting, 3, .processes = true);
}
