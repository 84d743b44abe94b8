/* Allreduce stays right across graphs, streams, late blocks, reused addresses and counters that wrap. */
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "algorithms/collectives/state/coll.h"
#include "tests/collectives/fixture.h"
#include "tests/collectives/kernels.h"

static const weft_coll_options usual = {0};

static void delay(const rank *r, weft_stream stream, uint32_t milliseconds) {
  OK(weft_launch(&linger, (weft_shape){1, 1}, &(linger_args){weft_comm_watch(r->comm), milliseconds}, stream));
}

static void replay_with_eager_calls_between(rank *r) {
  fixture f = set_up(r, 8192, usual);
  FOR_EACH_ALGORITHM(f) {
    trial captured = {500, WEFT_F16, .algorithm = algorithm, .in = WINDOW, .out = WINDOW};
    weft_graph *graph = capture_trial(&f, &captured); /* for the first algorithm, this is the coll's very first call */
    meet(r);
    for (int replay = 0; replay < (SANITIZED ? 30 : 1000); replay++) {
      captured.seed = replay;
      prepare(&f, &captured);
      OK(weft_graph_launch(graph, r->stream));
      verify(&f, &captured);
      if (replay % 3 == 0)
        check_trial(&f, (trial){replay, WEFT_F32, .algorithm = nth_algorithm(&f, WEFT_ALLREDUCE, replay / 3)});
    }
    weft_graph_destroy(graph);
  }
  tear_down(&f);
}

Test(state_frozen_in_a_graph, each_replay_sums_its_own_inputs) { RUN(replay_with_eager_calls_between, 2); }

/* Each round stirs the buffer and reduces it in place, so a slip in any round shows at the end. Nothing waits for
 * the host in between, and the algorithm and the grid change under way. */
static void chained_rounds(rank *r) {
  enum { ROUNDS = 64 };
  size_t count = (on_cpu() ? (SANITIZED ? 16 << 10 : 256 << 10) : 8 << 20) / 4;
  fixture f = set_up(r, 4 * count, usual);
  uint32_t *data = (uint32_t *)f.memories[r->argument], *host = calloc(count, 4), ranks = r->count;
  upload(r, data, host, 4 * count);
  for (uint32_t round = 0; round < ROUNDS; round++) {
    weft_call_options options = {sizeof options, nth_algorithm(&f, WEFT_ALLREDUCE, MIN(round % 8, 2)),
                                 (int)round % 3 * 2};
    OK(weft_launch(&stir, (weft_shape){4, on_cpu() ? 1 : 256},
                   &(stir_args){data, count, 1 + 2 * (r->index == 0), round}, r->stream));
    OK(weft_allreduce(f.coll, data, data, count, WEFT_I32, WEFT_SUM, r->stream, &options));
  }
  download(r, host, data, 4 * count);
  for (size_t i = 0; i < count; i++) {
    uint32_t wanted = 0;
    for (uint32_t round = 0; round < ROUNDS; round++) wanted = wanted * (ranks + 2) + ranks * (round + (uint32_t)i);
    EXPECT_THAT(host[i] == wanted, "element %zu is %#x, not %#x", i, host[i], wanted);
  }
  free(host);
  tear_down(&f);
}

/* With an odd number of ranks the factor is odd, so that no round's error can be shifted out. */
Test(weak_barriers, queued_pairs_on_windows) { RUN(chained_rounds, 3, WINDOW); }
Test(weak_barriers, queued_pairs_on_plain_memory) { RUN(chained_rounds, 3, PLAIN); }

/* Float sums take the inlined path, and calls that follow each other directly start early. Each doubles or
 * quadruples the last one's output, exactly. */
static void back_to_back(rank *r) {
  enum { CALLS = 48 };
  size_t count = on_cpu() ? 3000 : 300000;
  fixture f = set_up(r, 4 * count, usual);
  float *buffers[] = {(float *)f.memories[r->argument], (float *)(f.memories[r->argument] + f.half)};
  float *host = malloc(4 * count), growth = 1;
  for (size_t i = 0; i < count; i++) host[i] = (float)(i + 1);
  upload(r, buffers[0], host, 4 * count);
  weft_graph *graph;
  OK(weft_graph_begin(r->stream));
  for (uint64_t call = 0, seed = 0; call < CALLS; call++, growth *= (float)r->count) {
    weft_call_options options = {sizeof options, nth_algorithm(&f, WEFT_ALLREDUCE, draw(&seed, 60)),
                                 (int)draw(&seed, 4)};
    OK(weft_allreduce(f.coll, buffers[call % 2], buffers[1 - call % 2], count, WEFT_F32, WEFT_SUM, r->stream,
                      &options));
  }
  OK(weft_graph_end(r->stream, &graph));
  meet(r);
  OK(weft_graph_launch(graph, r->stream));
  download(r, host, buffers[0], 4 * count);
  for (size_t i = 0; i < count; i++) EXPECT_THAT(host[i] == (float)(i + 1) * growth, "element %zu is %g", i, host[i]);
  weft_graph_destroy(graph);
  free(host);
  tear_down(&f);
}

Test(weak_barriers, each_call_reads_the_output_of_the_last) {
  for (memory m = PLAIN; m <= WINDOW; m++) RUN(back_to_back, 2, m);
  for (memory m = PLAIN; m <= WINDOW; m++) RUN(back_to_back, 4, m);
}

static void two_streams(rank *r) {
  fixture f = set_up(r, 4096, usual);
  weft_stream streams[2] = {r->stream};
  OK(weft_stream_create(&streams[1]));
  for (int round = 0; round < 8; round++) {
    const char *algorithm = nth_algorithm(&f, WEFT_ALLREDUCE, round);
    trial calls[2] = {{1000, WEFT_F32, .algorithm = algorithm, .in = WINDOW, .out = WINDOW, .seed = round},
                      {1000, WEFT_F32, .algorithm = algorithm, .in = PLAIN, .out = PLAIN, .seed = round + 100}};
    for (int i = 0; i < 2; i++) prepare(&f, &calls[i]);
    delay(r, streams[(r->index + round / 4) % 2], 20);
    for (int i = 0; i < 2; i++) OK(start(&f, &calls[i], streams[i]));
    OK(weft_stream_synchronize(streams[1]));
    for (int i = 0; i < 2; i++) verify(&f, &calls[i]);
  }
  weft_stream_destroy(streams[1]);
  tear_down(&f);
}

Test(two_streams_one_comm, calls_run_in_the_order_issued) { RUN(two_streams, 2); }

/* On a GPU another kernel holds every place and gives them up one by one. The CPU target delays blocks itself. */
static void with_late_blocks(rank *r) {
  fixture f = set_up(r, 1 << 20, usual);
  weft_stream other;
  weft_kernel_info hog;
  OK(weft_stream_create(&other));
  OK(weft_kernel_load(&linger, 1024, &hog));
  for (int round = 0; round < 16; round++) {
    trial t = {on_cpu() ? 5000 : 200000,
               WEFT_F32,
               .algorithm = nth_algorithm(&f, WEFT_ALLREDUCE, round),
               .seed = round,
               .blocks = round % 3 ? 0 : 3,
               .in = WINDOW,
               .out = WINDOW};
    prepare(&f, &t);
    meet(r);
    if (!on_cpu() && r->index == 0)
      OK(weft_launch(&linger, (weft_shape){hog.resident_blocks, 1024}, &(linger_args){weft_comm_watch(r->comm), 30},
                     other));
    meet(r);
    for (int again = 0; again < 3; again++) OK(start(&f, &t, r->stream));
    verify(&f, &t);
  }
  OK(weft_stream_synchronize(other));
  weft_stream_destroy(other);
  tear_down(&f);
}

Test(late_blocks, do_not_hang_or_err) { RUN(with_late_blocks, 3, .settings = {"WEFT_CPU_JITTER_US=10000"}); }

static void set_epoch(const fixture *f, uint64_t epoch) {
  meet(f->r);
  upload(f->r, &f->coll->constants.head->epoch, &(uint64_t){epoch << WEFT_EPOCH_SHIFT}, sizeof epoch);
  meet(f->r);
}

static void across_wraps(rank *r) {
  static const int powers[] = {30, 31, 32, 43, 44};
  fixture f = set_up(r, 20000, usual);
  const weft_barrier *barrier = &f.coll->constants.barrier;
  size_t words = (size_t)barrier->slots * barrier->slot_bytes / 8;
  uint64_t *counts = malloc(8 * words);
  for (int i = 0; i < 5; i++) {
    for (size_t w = 0; w < words; w++) counts[w] = (i < 4 ? UINT64_C(1) << (i < 2 ? 31 + i : 63) : 0) - 3;
    meet(r);
    upload(r, barrier->window.local + barrier->offset, counts, 8 * words);
    set_epoch(&f, (UINT64_C(1) << powers[i]) - 5);
    for (int call = 0; call < 12; call++)
      check_trial(
          &f, (trial){5000, WEFT_F32, .algorithm = nth_algorithm(&f, WEFT_ALLREDUCE, call + i), .seed = 12 * i + call});
  }
  free(counts);
  tear_down(&f);
}

Test(counters_that_wrap, epochs_and_barriers) { RUN(across_wraps, 3); }

/* Large calls leave packets that the small ones after them never touch. When their flags come round again, a rank
 * that is ahead of its peer would take them for new. */
static void stale_packets(rank *r) {
  fixture f = set_up(r, 20000, usual);
  for (uint64_t lap = 0; lap < 2; lap++) {
    set_epoch(&f, lap * 2 * WEFT_SCRUB_PERIOD + 10);
    for (int parity = 0; parity < 2; parity++) {
      trial t = {5000, WEFT_F32, .algorithm = "one_shot", .seed = 2 * lap + parity};
      prepare(&f, &t);
      if (r->index == 1) sleep_ms(100);
      OK(start(&f, &t, r->stream));
      verify(&f, &t);
    }
    set_epoch(&f, lap * 2 * WEFT_SCRUB_PERIOD + WEFT_SCRUB_PERIOD - 3);
    for (int call = 0; call < 4; call++) check_trial(&f, (trial){1, WEFT_F32});
  }
  tear_down(&f);
}

Test(counters_that_wrap, stale_packets_are_cleared_in_time) { RUN(stale_packets, 2); }

static void reuse_an_address(rank *r) {
  fixture f = set_up(r, 40000, usual);
  char *kept = f.memories[WINDOW], *fresh = NULL, *blocker = NULL;
  for (uint64_t round = 0; round < 4; round++) {
    weft_window *window = NULL;
    /* Rank 1 lets something else take the address that has just been freed. */
    if (r->index == 1 && round % 2) OK(weft_alloc(2 * f.half, (void **)&blocker));
    OK(weft_alloc(2 * f.half, (void **)&fresh));
    if (round != 2) OK(weft_window_register(r->comm, fresh, 2 * f.half, &window));
    f.memories[WINDOW] = fresh;
    check_trial(&f, (trial){10000, WEFT_F32, .algorithm = "bulk", .in = WINDOW, .out = WINDOW, .seed = round});
    weft_window_destroy(window);
    if (round != 1) OK(weft_comm_trim(r->comm));
    OK(weft_free(fresh));
    OK(weft_free(blocker));
    blocker = NULL;
  }
  f.memories[WINDOW] = kept;
  tear_down(&f);
}

Test(address_reuse, finds_the_new_memory) { RUN(reuse_an_address, 2, .processes = true); }

static void window_gone_under_queued_calls(rank *r) {
  fixture f = set_up(r, 40000, usual);
  trial t = {10000, WEFT_F32, .algorithm = "bulk", .in = OTHER_WINDOW, .out = WINDOW};
  prepare(&f, &t);
  meet(r);
  weft_window *doomed = f.windows[OTHER_WINDOW]; /* the call finds this one; the second only keeps the memory */
  OK(weft_window_register(r->comm, f.memories[OTHER_WINDOW], 2 * f.half, &f.windows[OTHER_WINDOW]));
  delay(r, r->stream, 200);
  OK(start(&f, &t, r->stream));
  weft_window_destroy(doomed);
  OK(weft_window_alloc(r->comm, 64, &doomed));
  verify(&f, &t);
  tear_down(&f);
}

Test(windows, are_unmapped_only_after_the_calls_queued_on_them) {
  RUN(window_gone_under_queued_calls, 2, .processes = true);
}

static void beyond_32_bits(rank *r) {
  size_t bytes = ((size_t)1 << 32) + 16, count = bytes / 4;
  weft_coll *coll;
  weft_window *window;
  OK(weft_coll_create(r->comm, NULL, &coll));
  OK(weft_window_alloc(r->comm, bytes + 16, &window));
  uint32_t *data = weft_window_local(window);
  for (int staged = 0; staged < 2; staged++) {
    OK(weft_launch(&stir, (weft_shape){64, 512}, &(stir_args){data, count + 4, 0, r->index}, r->stream));
    weft_call_options options = {sizeof options, staged ? "staged" : "bulk"};
    OK(weft_allreduce(coll, data, data, count, WEFT_I32, WEFT_SUM, r->stream, &options));
    for (size_t at = 0; at <= count - 4; at += count / 1024) {
      uint32_t words[8];
      download(r, words, data + at, sizeof words);
      for (size_t i = at; i < at + 8; i++) EXPECT(words[i - at] == (uint32_t)(i < count ? 2 * i + 1 : i + r->index));
    }
  }
  weft_coll_destroy(coll);
}

Test(sizes_of_32_bits, allreduce_of_more_than_4_gib) {
  if (on_cpu()) cr_skip_test("this needs a GPU");
  RUN(beyond_32_bits, 2);
}
