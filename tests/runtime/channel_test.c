/* Channels, packets, barriers, groups and epochs, from users' kernels. */
#include <stdlib.h>
#include <unistd.h>

#include "tests/harness/ranks.h"
#include "tests/runtime/channel_kernels.h"

typedef struct rig {
  rank *r;
  weft_window *window;
  char *memory;
  weft_channel channel; /* to the other rank of a pair */
  report *found;
  int threads;
} rig;

static rig set_up(rank *r, size_t bytes) {
  rig g = {r};
  weft_window *reports;
  weft_device_info device;
  int peer = r->count == 2 ? 1 - r->index : r->index;
  OK(weft_device_describe(weft_comm_device(r->comm), &device));
  OK(weft_window_alloc(r->comm, bytes, &g.window));
  OK(weft_window_alloc(r->comm, sizeof(report), &reports));
  OK(weft_channels_create(g.window, 1, &peer, &g.channel));
  g.memory = weft_window_local(g.window);
  g.found = weft_window_local(reports);
  g.threads = device.block_threads;
  meet(r);
  return g;
}

/* Runs the kernel, which must find nothing wrong. Returns how many threads saw a wait fail. */
static uint64_t run(const rig *g, const weft_kernel *kernel, int blocks, const void *args) {
  report found;
  OK(weft_memset(g->found, 0, sizeof found, g->r->stream));
  OK(weft_launch(kernel, (weft_shape){blocks, g->threads}, args, g->r->stream));
  download(g->r, &found, g->found, sizeof found);
  EXPECT_THAT(!found.wrong, "%s found %lu wrong values", kernel->name, found.wrong);
  return found.failed;
}

static uint64_t perform(const rig *g, act_args args) {
  args.channel = g->channel;
  args.found = g->found;
  return run(g, &act, args.who == GRID ? 3 : 1, &args);
}

#define PERFORM(g, ...) perform(g, (act_args){.who = __VA_ARGS__})

static uint8_t pattern(int owner, size_t at) { return (uint8_t)mix(2 * at + owner); }

/* The window has the source, the destination and a packet area, each of PART bytes. */
static void copies(rank *r) {
  enum { PART = 1 << 16 };
  rig g = set_up(r, (size_t)4 * PART);
  uint8_t *host = malloc(PART);
  for (size_t at = 0; at < PART; at++) host[at] = pattern(r->index, at);
  upload(r, g.memory, host, PART);
  uint64_t seed = r->argument;
  for (uint32_t round = 0; round < 258 + 60; round += SANITIZED ? 5 : 1) {
    bool small = round < 258;
    size_t bytes = small ? round : draw(&seed, PART - 64), shown = bytes + 64;
    size_t from = small || round % 2 ? draw(&seed, 16) : 0, to = 16 + (small || round % 2 ? draw(&seed, 16) : 0);
    team who = draw(&seed, 4);
    OK(weft_memset(g.memory + PART, 0xa5, shown, r->stream));
    OK(weft_stream_synchronize(r->stream));
    meet(r);
    if (r->argument == PUT_PACKETS) {
      PERFORM(&g, who, PUT_PACKETS, (size_t)2 * PART, from, bytes, round + 1);
      EXPECT(!PERFORM(&g, BLOCK, TAKE_PACKETS, PART + to, (size_t)2 * PART, bytes, round + 1));
    } else {
      PERFORM(&g, who, (action)r->argument, PART + to, from, bytes);
    }
    meet(r);
    download(r, host, g.memory + PART, shown);
    for (size_t at = 0; at < shown; at++)
      EXPECT_THAT(host[at] == (at >= to && at < to + bytes ? pattern(1 - r->index, at - to + from) : 0xa5),
                  "byte %zu is wrong after moving %zu from %zu to %zu", at, bytes, from, to);
  }
  free(host);
}

Test(tails, put_keeps_every_bit_at_every_size) { RUN(copies, 2, PUT); }
Test(tails, get_keeps_every_bit_at_every_size) { RUN(copies, 2, GET); }
Test(tails, packets_keep_every_bit_at_every_size) { RUN(copies, 2, PUT_PACKETS); }

static void exchange_every_way(const rig *g, uint32_t large_words) {
  for (team who = THREAD; who <= BLOCK; who++) {
    for (int way = 0; way < 3; way++) {
      uint32_t words = who == BLOCK ? large_words : 1024;
      EXPECT(!run(g, &exchange, 1, &(exchange_args){g->channel, g->found, who, 8, words, 512, way == 1, way == 2}));
    }
  }
  OK(weft_comm_status(g->r->comm));
}

static void large_and_small_puts(rank *r) {
  uint32_t words = (SANITIZED ? 64 << 10 : 4 << 20) / 8;
  rig g = set_up(r, (size_t)16 * words);
  EXPECT(!r->argument || !g.channel.atomics);
  exchange_every_way(&g, words);
}

Test(puts_that_overtake, data_is_there_after_its_signal) { RUN(large_and_small_puts, 2); }
Test(puts_that_overtake, between_processes) { RUN(large_and_small_puts, 2, .processes = true); }
Test(puts_that_overtake, on_a_link_without_atomics) { RUN(large_and_small_puts, 2, 1, .settings = {"WEFT_ATOMICS=0"}); }
Test(puts_that_overtake, in_host_memory) { RUN(large_and_small_puts, 2, 1, .settings = {"WEFT_PEER_ACCESS=0"}); }
Test(channel, may_lead_to_its_own_rank) { RUN(large_and_small_puts, 1); }

static void wrapping_signals(rank *r) {
  rig g = set_up(r, 1 << 16);
  static const uint64_t wraps[] = {UINT64_C(1) << 31, UINT64_C(1) << 32, UINT64_C(1) << 63, 0};
  for (int i = 0; i < 4; i++) {
    uint64_t start = wraps[i] - 1;
    meet(r);
    upload(r, g.channel.counters, &(weft_counters){.arrived = start, .awaited = start, .sent = start},
           sizeof(weft_counters));
    EXPECT(PERFORM(&g, THREAD, POLL) == 1);
    meet(r);
    exchange_every_way(&g, 1024);
  }
}

Test(counters_that_wrap, signals) {
  RUN(wrapping_signals, 2);
  RUN(wrapping_signals, 2, .settings = {"WEFT_ATOMICS=0"});
}

static void counted_signals(rank *r) {
  rig g = set_up(r, 16);
  EXPECT(PERFORM(&g, BLOCK, POLL) == (uint64_t)g.threads);
  meet(r);
  for (int i = 0; i < 3; i++) PERFORM(&g, WARP, SIGNAL);
  meet(r);
  for (int i = 0; i < 3; i++) EXPECT(!PERFORM(&g, BLOCK, POLL) && !PERFORM(&g, BLOCK, WAIT));
  EXPECT(PERFORM(&g, THREAD, POLL) == 1);
}

Test(channel, each_signal_serves_one_wait_and_any_number_of_polls) { RUN(counted_signals, 2); }

static void signal_never_comes(rank *r) {
  rig g = set_up(r, 4096);
  PERFORM(&g, BLOCK, SIGNAL);
  EXPECT(!PERFORM(&g, BLOCK, WAIT));
  meet(r);
  if (r->index == 0) EXPECT(PERFORM(&g, BLOCK, (action)r->argument, 0, 1024, 8, 7) == (uint64_t)g.threads);
  FAILS(await_failure(r->comm), WEFT_TIMEOUT,
        r->argument == WAIT ? "rank 0 waited 2000 ms for rank 1 to signal (1 of 2 so far)"
                            : "for rank 1 to send a packet (flag 7, found 0)");
  meet(r);

  /* From then on neither rank tells the other anything. */
  weft_counters counters;
  uint64_t packet;
  PERFORM(&g, BLOCK, SIGNAL);
  PERFORM(&g, BLOCK, PUT_PACKETS, 2048, 0, 8, 9);
  meet(r);
  download(r, &counters, g.channel.counters, sizeof counters);
  download(r, &packet, g.memory + 2048, sizeof packet);
  EXPECT(counters.arrived == 1 && packet == 0);
  EXPECT(!PERFORM(&g, THREAD, POLL) && PERFORM(&g, THREAD, WAIT) == 1);
}

Test(wait, fails_in_the_whole_group_at_the_deadline_and_for_good) {
  RUN(signal_never_comes, 2, WAIT, .settings = {"WEFT_TIMEOUT_MS=2000"});
  RUN(signal_never_comes, 2, TAKE_PACKETS, .settings = {"WEFT_TIMEOUT_MS=2000"});
}

static void abort_a_busy_kernel(rank *r) {
  rig g = set_up(r, 4096);
  report found;
  OK(weft_launch(&exchange, (weft_shape){1, 1}, &(exchange_args){g.channel, g.found, THREAD, UINT32_MAX, 8, 8},
                 r->stream));
  sleep_ms(50);
  weft_comm_abort(r->comm);
  download(r, &found, g.found, sizeof found);
  EXPECT(found.failed == 1);
}

/* With a channel to itself, a rank never has to wait at all. */
Test(abort_hangs, not_for_a_kernel_whose_waits_are_never_slow) { RUN(abort_a_busy_kernel, 1); }

static const struct {
  act_args args;
  const char *words;
} strays[] = {
    {{.what = PUT, .to = 4000, .bytes = 100}, "asked for 100 from offset 4000"},
    {{.what = PUT, .to = SIZE_MAX - 7, .bytes = 16}, "whose size is 4096"},
    {{.what = GET, .from = 4096, .bytes = 1}, "asked for 1 from offset 4096"},
    {{.what = PUT_PACKETS, .to = 2048, .bytes = 1025, .flag = 1}, "asked for 2064 from offset 2048"},
    {{.what = PUT_PACKETS, .to = 8, .bytes = 8, .flag = 1}, "placed packets at offset 8"},
    {{.what = TAKE_PACKETS, .from = 24, .bytes = 8, .flag = 1}, "placed packets at offset 24"},
};

static void out_of_bounds(rank *r) {
  rig g = set_up(r, 4096);
  uint8_t host[4096];
  OK(weft_memset(g.memory, r->index + 1, sizeof host, r->stream));
  OK(weft_stream_synchronize(r->stream));
  meet(r);
  if (r->index == 0) perform(&g, strays[r->argument].args);
  FAILS(await_failure(r->comm), WEFT_INVALID, strays[r->argument].words);
  download(r, host, g.memory, sizeof host);
  for (size_t at = 0; at < sizeof host; at++) EXPECT(host[at] == r->index + 1);
}

Test(channel, a_bad_range_moves_nothing_and_is_named) {
  for (size_t i = 0; i < sizeof strays / sizeof *strays; i++) RUN(out_of_bounds, 2, (long)i);
}

/* A rank's channel to itself needs only one window of this size. */
static void beyond_4_gib(rank *r) {
  size_t bytes = ((size_t)1 << 32) + 16;
  rig g = set_up(r, 2 * bytes);
  if (on_cpu()) g.threads = 1;
  for (size_t at = 0; at < bytes; at += 1 << 28) upload(r, g.memory + at + 8, &(uint64_t){at + 1}, 8);
  run(&g, &act, on_cpu() ? 1 : 64, &(act_args){g.channel, g.found, GRID, PUT, bytes, 0, bytes});
  for (uint64_t at = 0, word; at < bytes; at += 1 << 28) {
    download(r, &word, g.memory + bytes + at + 8, 8);
    EXPECT(word == at + 1);
  }
}

Test(sizes_of_32_bits, put_of_more_than_4_gib_to_beyond_4_gib) {
  if (on_cpu() && (SANITIZED || sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE) < 16L << 30))
    cr_skip_test("this needs 16 GiB of memory, and more under a sanitizer");
  RUN(beyond_4_gib, 1);
}

static void packets_back_and_forth(rank *r) {
  rig g = set_up(r, 1 << 16);
  EXPECT(!run(&g, &packet_ping_pong, 1, &(packet_args){g.channel, g.found, 300}));
}

Test(data_taken_for_a_flag, packets_of_both_sizes) { RUN(packets_back_and_forth, 2); }

static void barriers(rank *r) {
  enum { SLOTS = 3 };
  size_t words = 64 + weft_barrier_bytes(r->comm, SLOTS);
  rig g = set_up(r, words + sizeof(uint64_t) * SLOTS * r->count);
  barrier_args args = {.found = g.found, .board = words, .rounds = 20};
  FAILS(weft_barrier_place(g.window, 4, SLOTS, &args.barrier), WEFT_INVALID, "aligned");
  FAILS(weft_barrier_place(g.window, 64, 100, &args.barrier), WEFT_INVALID, "100 barriers take");
  OK(weft_barrier_place(g.window, 64, SLOTS, &args.barrier));
  for (args.who = THREAD; args.who <= BLOCK; args.who++) EXPECT(!run(&g, &barrier_rounds, SLOTS, &args));
  meet(r);
  args.who = BLOCK;
  args.first_slot = r->index == 0 ? SLOTS : 0;
  EXPECT(run(&g, &barrier_rounds, 1, &args) == (uint64_t)g.threads);
  FAILS(weft_comm_status(r->comm), WEFT_INVALID, "offset 3 of a window or barrier whose size is 3");
}

Test(barrier, publishes_to_all_ranks_and_checks_its_slot) {
  for (int ranks = 1; ranks <= 7; ranks += 2) RUN(barriers, ranks);
}

static void within_a_grid(rank *r) {
  rig g = set_up(r, 1 << 20);
  uint64_t *words = (uint64_t *)g.memory;
  grid_args args = {weft_comm_watch(r->comm), g.found, words, words + 16, 20};
  for (int blocks = 1; blocks <= 8; blocks++) EXPECT(!run(&g, &grid_rounds, blocks, &args));
  run(&g, &group_votes, 2, &args);
  args.state = words + 1;
  for (args.rounds = 0; args.rounds < 6; args.rounds++) /* some grids have more blocks than can be resident */
    run(&g, &epoch_stamps, args.rounds % 2 ? 1 : on_cpu() ? 30 : 3000, &args);
}

Test(grid, barriers_votes_and_epochs) {
  RUN(within_a_grid, 1, .settings = {"WEFT_CPU_JITTER_US=500"});
  if (on_cpu() && !SANITIZED) RUN(within_a_grid, 1, .settings = {"WEFT_CPU_WARP_SIZE=64"});
}
