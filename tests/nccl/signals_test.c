/* Puts, signals and waits. The drop-in is linked in, so that they have streams and graphs on the CPU target too. */
#include <unistd.h>

#include "tests/nccl/fixture.h"

static int64_t *make_window(const rank *r, ncclComm_t comm, size_t words, ncclWindow_t *window) {
  int64_t *buffer = words_from(r, -1000000, words);
  DONE(ncclCommWindowRegister, comm, buffer, 8 * words, window, 1);
  return buffer;
}

static void await_signals(const rank *r, ncclComm_t comm, ncclWaitSignalDesc_t signals) {
  DONE(ncclWaitSignal, 1, &signals, comm, r->stream);
}

/* The argument is the number of words. A rank puts again only once the next has signalled that it has read them. */
static void ring(rank *r) {
  ncclComm_t comm = join(r, NULL);
  ncclWindow_t window;
  size_t count = r->argument;
  int next = (r->index + 1) % r->count, previous = (r->index + r->count - 1) % r->count;
  int64_t *inbox = make_window(r, comm, count + 2, &window);
  for (long round = 0; round < 3; round++) {
    int64_t *in = words_from(r, 1000L * r->index + round, count);
    if (r->index == 0) sleep_ms(20); /* so that a wait that did not wait would be seen */
    DONE(ncclGroupStart);
    DONE(ncclPutSignal, in, count, ncclInt64, next, window, 8, 0, 0, 0, comm, r->stream);
    await_signals(r, comm, (ncclWaitSignalDesc_t){1, previous});
    DONE(ncclGroupEnd);
    expect_words(r, inbox + 1, 1000L * previous + round, count);
    expect_words(r, inbox + 1 + count, -1000000 + 1 + (int64_t)count, 1);
    DONE(ncclSignal, previous, 0, 0, 0, comm, r->stream);
    await_signals(r, comm, (ncclWaitSignalDesc_t){1, next});
    OK(weft_stream_synchronize(r->stream));
    OK(weft_free(in));
  }
  DONE(ncclCommDestroy, comm);
}

Test(puts, go_round_a_ring) { RUN(ring, 3, 5, .bare = true, .processes = true); }
Test(puts, take_several_blocks) { RUN(ring, 3, 30001, .bare = true, .processes = true); }
Test(puts, reach_the_rank_itself) { RUN(ring, 1, 5, .bare = true); }

static void expect_still_waiting(const rank *r, int64_t *word) {
  sleep_ms(50);
  EXPECT(!has_passed(word));
  OK(weft_memset(word, 0, 0, r->stream)); /* tells ThreadSanitizer that the look came before the work that waits */
}

/* There is no window, so the first call makes the counts. Rank 1 gets the contexts that rank 0 has asked for. */
static void counted_apart(rank *r) {
  ncclConfig_t config = weft_nccl_unset_config;
  if (r->index == 0) config.numRmaCtx = config.numRmaSig = 2;
  ncclComm_t comm = join(r, &config);
  int64_t *word = words_from(r, 1, 1);
  if (r->index) {
    DONE(ncclWaitSignal, 2, (ncclWaitSignalDesc_t[]){{1, 0, 1, 0}, {2, 0, 0, 1}}, comm, r->stream);
    OK(weft_memset(word, 0, 8, r->stream));
  } else {
    for (int i = 0; i < 4; i++) DONE(ncclSignal, 1, i % 2, i / 2, 0, comm, r->stream);
    OK(weft_stream_synchronize(r->stream));
  }
  meet(r);
  if (r->index) expect_still_waiting(r, word);
  meet(r);
  if (r->index) EXPECT(word_at(r, word) == 0);
  else DONE(ncclSignal, 1, 0, 1, 0, comm, r->stream);
  DONE(ncclCommDestroy, comm);
}

Test(signals, are_counted_by_context_and_index) { RUN(counted_apart, 2, .bare = true, .processes = true); }

static void replayed(rank *r) {
  ncclComm_t comm = join(r, NULL);
  ncclWindow_t window;
  weft_graph *graph;
  int64_t *inbox = make_window(r, comm, 1, &window), *in = words_from(r, 0, 1);
  OK(weft_graph_begin(r->stream));
  DONE(ncclPutSignal, in, 1, ncclInt64, !r->index, window, 0, 0, 0, 0, comm, r->stream);
  await_signals(r, comm, (ncclWaitSignalDesc_t){1, !r->index});
  OK(weft_graph_end(r->stream, &graph));
  for (int64_t round = 0; round < 3; round++) {
    upload(r, in, &round, 8);
    if (r->index) sleep_ms(20);
    OK(weft_graph_launch(graph, r->stream));
    expect_words(r, inbox, round, 1);
    meet(r);
  }
  weft_graph_destroy(graph);
  DONE(ncclCommDestroy, comm);
}

Test(puts, can_be_replayed_from_a_graph) { RUN(replayed, 2, .bare = true, .processes = true); }

static void refusals(rank *r) {
  ncclComm_t comm = join(r, NULL);
  ncclWindow_t window;
  weft_stream s = r->stream;
  int64_t *a = make_window(r, comm, 4, &window);
  if (r->index == 0) {
    REFUSED(ncclInvalidArgument, "do not fit rank 1's part", ncclPutSignal, a, 4, ncclInt64, 1, window, 1, 0, 0, 0,
            comm, s);
    REFUSED(ncclInvalidArgument, "do not fit", ncclPutSignal, a, 0, ncclInt64, 1, window, 33, 0, 0, 0, comm, s);
    REFUSED(ncclInvalidArgument, "is not a window", ncclPutSignal, a, 1, ncclInt64, 1, NULL, 0, 0, 0, 0, comm, s);
    REFUSED(ncclInvalidArgument, "the peer is 3", ncclSignal, 3, 0, 0, 0, comm, s);
    REFUSED(ncclInvalidArgument, "numRmaSig", ncclSignal, 1, 1, 0, 0, comm, s);
    REFUSED(ncclInvalidArgument, "numRmaCtx", ncclSignal, 1, 0, 1, 0, comm, s);
    REFUSED(ncclInvalidArgument, "the flags are 1", ncclSignal, 1, 0, 0, 1, comm, s);
    REFUSED(ncclInvalidArgument, "opCnt is 0", ncclWaitSignal, 1, &(ncclWaitSignalDesc_t){0, 1}, comm, s);
    REFUSED(ncclInvalidUsage, "ranks 0 and 2 are in different ones", ncclSignal, 2, 0, 0, 0, comm, s);
    DONE(ncclGroupStart);
    DONE(ncclPutSignal, a + 1, 1, ncclInt64, 1, window, 0, 0, 0, 0, comm, s);
    GIVES(ncclInvalidArgument, ncclWaitSignal, 0, NULL, comm, s);
    GIVES(ncclInvalidArgument, ncclGroupEnd);
  }
  EXPECT(sum_over(r, comm, 1) == 3);
  expect_words(r, a, -1000000, 4);
  DONE(ncclCommDestroy, comm);
}

Test(puts, that_are_refused_move_nothing) { RUN(refusals, 3, .bare = true, .processes = true, .domains = "001"); }

static void in_vain(rank *r) {
  ncclComm_t comm = join(r, NULL);
  ncclWindow_t window;
  int64_t *word = make_window(r, comm, 1, &window);
  if (r->index == 0) {
    await_signals(r, comm, (ncclWaitSignalDesc_t){1, 1});
    OK(weft_memset(word, 0, 8, r->stream));
  }
  meet(r);
  if (r->index == 0) {
    expect_result(__FILE__, __LINE__, await_error(comm), ncclRemoteError, "rank 1 has left");
    expect_still_waiting(r, word);
  }
  DONE(ncclCommAbort, comm);
  OK(weft_stream_synchronize(r->stream));
  meet(r);
}

Test(signals, a_wait_for_a_rank_that_has_left_fails_and_holds) { RUN(in_vain, 2, .bare = true, .processes = true); }

static int stalls_printed(void) {
  char log[4096] = "";
  EXPECT(pread(STDERR_FILENO, log, sizeof log - 1, 0) >= 0);
  int count = 0;
  for (const char *at = log; (at = strstr(at, "for rank 1 to signal")); at++) count++;
  return count;
}

/* Rank 1 signals only once rank 0 has said that it waits. No collective comes between the two waits. */
static void stalled_twice(rank *r) {
  ncclComm_t comm = join(r, NULL);
  make_window(r, comm, 1, &(ncclWindow_t){0});
  for (int round = 1; round <= 2; round++) {
    if (r->index) {
      await_flag(r, round);
      DONE(ncclSignal, 0, 0, 0, 0, comm, r->stream);
    } else {
      listen_to_stderr();
      await_signals(r, comm, (ncclWaitSignalDesc_t){1, 1});
      for (int looks = 0; looks < 3000 && !stalls_printed(); looks++) sleep_ms(10);
      sleep_ms(500); /* for any second line */
      int count = stalls_printed();
      const char *heard = stderr_heard();
      EXPECT_THAT(count == 1, "in wait %d it printed: %s", round, heard);
      r->board->flag = round;
    }
    OK(weft_stream_synchronize(r->stream));
  }
  DONE(ncclCommDestroy, comm);
}

Test(signals, each_long_wait_is_reported_once) {
  RUN(stalled_twice, 2, .bare = true, .processes = true, .settings = {"WEFT_STALL_MS=200", "WEFT_TIMEOUT_MS=0"});
}

/* Rank 1 comes to the collective only once rank 0's event has passed. */
static void announced(rank *r) {
  ncclComm_t comm = join(r, NULL);
  ncclCollConfig_t config = weft_nccl_unset_call_config;
  ncclWindow_t window;
  rank aside = {0};
  int64_t *word = make_window(r, comm, 2, &window);
  OK(weft_stream_create(&aside.stream));
  OK(weft_event_create((weft_event **)&config.launchCompletionEvent));
  if (r->index) sleep_ms(50), DONE(ncclSignal, 0, 0, 0, 0, comm, r->stream), await_flag(r, 1);
  else await_signals(r, comm, (ncclWaitSignalDesc_t){1, 1});
  OK(weft_memset(word, 0, 8, r->stream));
  DONE(ncclAllReduceConfig, word + 1, word + 1, 1, ncclInt64, ncclSum, comm, r->stream, &config);
  OK(weft_stream_wait(aside.stream, config.launchCompletionEvent));
  EXPECT(word_at(&aside, word) == 0);
  r->board->flag = 1;
  DONE(ncclCommDestroy, comm);
  weft_event_destroy(config.launchCompletionEvent);
  weft_stream_destroy(aside.stream);
}

Test(collectives, record_their_configs_event_when_they_start) { RUN(announced, 2, .bare = true, .processes = true); }
