/* Streams, graphs and other threads. The drop-in is linked in, so that it has streams on the CPU target too. */
#include <pthread.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/nccl/fixture.h"
#include "tests/runtime/windows.h"

const char *library_path = NULL;

typedef struct victim {
  ncclComm_t comm;
  ncclWindow_t window;
} victim;

static void *watchdog(void *argument) {
  victim *v = argument;
  DONE(ncclCommWindowDeregister, v->comm, v->window);
  DONE(ncclCommAbort, v->comm);
  return NULL;
}

static void abort_from_another_thread(victim v) {
  pthread_t thread;
  EXPECT(!pthread_create(&thread, NULL, watchdog, &v) && !pthread_join(thread, NULL));
}

static void held(rank *r) {
  victim v = {join(r, NULL)};
  int64_t *words = words_from(r, 1, 16);
  DONE(ncclCommWindowRegister, v.comm, words, 128, &v.window, 0);
  weft_graph *graph; /* so that the work behind it is queued whenever the failure becomes known */
  OK(weft_graph_begin(r->stream));
  DONE(ncclAllReduce, words, words, 10 + r->index, ncclInt64, ncclSum, v.comm, r->stream);
  OK(weft_memset(words + 15, 0, 8, r->stream));
  OK(weft_graph_end(r->stream, &graph));
  meet(r);
  OK(weft_graph_launch(graph, r->stream));
  weft_graph_destroy(graph);
  expect_result(__FILE__, __LINE__, await_error(v.comm), ncclInvalidUsage, "11 x i64");
  sleep_ms(200);
  EXPECT_THAT(!has_passed(words + 15), "work behind the failed kernel ran before the abort");
  OK(weft_memset(words, 0, 0, r->stream)); /* tells ThreadSanitizer that the look came before that work */
  meet(r);
  abort_from_another_thread(v);
  EXPECT(word_at(r, words) == UINT64_MAX && has_passed(words + 15));
}

Test(hold, a_failed_kernel_stays_until_the_abort) { RUN(held, 2, .bare = true, .processes = true); }

/* The second comm's kernel is behind the first's, and is aborted first. */
static void stuck(rank *r) {
  victim both[] = {{join(r, NULL)}, {join(r, NULL)}};
  int64_t *words = words_from(r, 1, 2);
  for (int i = 0; i < 2; i++) DONE(ncclCommWindowRegister, both[i].comm, words, 16, &both[i].window, 0);
  for (int i = 0; i < 2 && r->index < 2; i++)
    DONE(ncclAllReduce, words + i, words + i, 1, ncclInt64, ncclSum, both[i].comm, r->stream);
  sleep_ms(100);
  meet(r);
  if (r->index == 1) expect_result(__FILE__, __LINE__, await_error(both[0].comm), ncclRemoteError, "rank 0 has left");
  if (r->index == 2) await_flag(r, 2);
  abort_from_another_thread(both[1]);
  abort_from_another_thread(both[0]);
  if (r->index < 2) EXPECT(word_at(r, words) == UINT64_MAX && word_at(r, words + 1) == UINT64_MAX);
  r->board->flag++;
  ncclComm_t fresh = join(r, NULL);
  EXPECT(sum_over(r, fresh, 1) == 3);
  DONE(ncclCommDestroy, fresh);
}

Test(hold, an_abort_waits_for_no_stuck_kernel) { RUN(stuck, 3, .bare = true, .processes = true); }

/* The healthy comm goes first, while its kernel is behind one that holds. On rank 1 the failure is long past by then.
 */
static void destroyed_in_turn(rank *r) {
  ncclComm_t failing = join(r, NULL), healthy = join(r, NULL);
  int64_t *words = words_from(r, 1, 12);
  NCCL(ncclAllReduce, words, words, 10 + r->index, ncclInt64, ncclSum, failing, r->stream);
  DONE(ncclAllReduce, words + 11, words + 11, 1, ncclInt64, ncclSum, healthy, r->stream);
  if (r->index) EXPECT(await_error(failing) == ncclInvalidUsage), sleep_ms(200);
  DONE(ncclCommDestroy, healthy);
  EXPECT(word_at(r, words) == UINT64_MAX && word_at(r, words + 11) == 24);
  DONE(ncclCommDestroy, failing);
}

Test(hold, a_destroy_waits_for_no_other_comms_abort) { RUN(destroyed_in_turn, 2, .bare = true, .processes = true); }

static void finalized(rank *r) {
  ncclComm_t comm = join(r, NULL);
  int64_t *words = words_from(r, 1, 11);
  if (r->index) await_flag(r, 1), sleep_ms(100);
  ncclResult_t result = NCCL(ncclAllReduce, words, words, 10 + r->index, ncclInt64, ncclSum, comm, r->stream);
  EXPECT(result == ncclSuccess || (r->index && result == ncclInvalidUsage));
  r->board->flag = 1;
  REFUSED(ncclInvalidUsage, "11 x i64", ncclCommFinalize, comm);
  EXPECT(word_at(r, words) == UINT64_MAX);
  DONE(ncclCommDestroy, comm);
}

Test(hold, finalize_returns_a_failure_instead_of_waiting_for_ever) {
  RUN(finalized, 2, .bare = true, .processes = true);
}

/* A new window first waits for the calls that may use a deregistered one. */
static void registers_behind_a_kernel(rank *r) {
  ncclComm_t comm = join(r, NULL);
  ncclWindow_t window;
  int64_t *words = words_from(r, 1, 11);
  DONE(ncclCommWindowRegister, comm, words, 88, &window, 0);
  DONE(ncclCommWindowDeregister, comm, window);
  if (r->index) await_flag(r, 1), sleep_ms(100);
  NCCL(ncclAllReduce, words, words, 10 + r->index, ncclInt64, ncclSum, comm, r->stream);
  r->board->flag = 1;
  REFUSED(ncclInvalidUsage, "11 x i64", ncclCommWindowRegister, comm, words, 88, &window, 0);
  DONE(ncclCommDestroy, comm);
}

Test(hold, a_new_window_returns_a_failure_instead_of_waiting_for_ever) {
  RUN(registers_behind_a_kernel, 2, .bare = true, .processes = true);
}

static void captured(rank *r) {
  DONE(ncclCommDestroy, join(r, NULL));
  int64_t *sent = words_from(r, 100L * r->index, 2);
  EXPECT(!has_passed(sent + 1));
  usage before = usage_now(r);
  ncclComm_t comm = join(r, NULL);
  ncclWindow_t window;
  int64_t *words;
  weft_graph *graph;
  OK(weft_graph_begin(r->stream));
  DONE(ncclMemAlloc, (void **)&words, 16);
  DONE(ncclCommWindowRegister, comm, words, 16, &window, 1);
  DONE(ncclAllReduce, sent, words, 1, ncclInt64, ncclSum, comm, r->stream);
  DONE(ncclGroupStart);
  DONE(ncclSend, sent, 1, ncclInt64, !r->index, comm, r->stream);
  DONE(ncclRecv, words + 1, 1, ncclInt64, !r->index, comm, r->stream);
  DONE(ncclGroupEnd);
  OK(weft_graph_end(r->stream, &graph));
  for (int64_t replay = 0; replay < 3; replay++) {
    upload(r, sent, &(int64_t){replay + 100L * r->index}, 8);
    if (replay == 2 && r->index) await_flag(r, 1);
    OK(weft_graph_launch(graph, r->stream));
    if (replay == 2) { /* on rank 0, under a kernel that waits for rank 1 */
      DONE(ncclCommDestroy, comm);
      weft_graph_destroy(graph);
      r->board->flag = 1;
    }
    expect_words(r, words, 2 * replay + 100, 1);
    expect_words(r, words + 1, replay + 100L * !r->index, 1);
  }
  DONE(ncclMemFree, words);
  sleep_ms(1000);
  EXPECT_THAT(usage_now(r).shared_mappings == before.shared_mappings, "the comm has outlived its graph");
}

Test(graphs, take_set_up_calls_and_keep_their_comm_alive) { RUN(captured, 2, .bare = true, .processes = true); }

static weft_graph *graph_of_a_sum(const rank *r, ncclComm_t comm, int64_t *words, size_t count) {
  weft_graph *graph;
  OK(weft_graph_begin(r->stream));
  DONE(ncclAllReduce, words, words, count, ncclInt64, ncclSum, comm, r->stream);
  OK(weft_graph_end(r->stream, &graph));
  return graph;
}

static void orphaned(rank *r) {
  ncclComm_t comm = join(r, NULL);
  int64_t *words = words_from(r, 1, 11);
  weft_graph *graph = graph_of_a_sum(r, comm, words, 10 + r->index);
  DONE(ncclCommDestroy, comm);
  meet(r);
  OK(weft_graph_launch(graph, r->stream));
  weft_graph_destroy(graph);
  EXPECT(word_at(r, words) == UINT64_MAX);
}

Test(graphs, do_not_hold_for_a_comm_that_nobody_can_abort) { RUN(orphaned, 2, .bare = true, .processes = true); }

static weft_graph *last_graph;

/* As a static destructor does, when the GPU's runtime is about to shut down. */
static void destroy_last_graph(void) {
  int mappings = shared_mappings();
  weft_graph_destroy(last_graph);
  sleep_ms(500);
  _exit(shared_mappings() != mappings);
}

static void ends_at_exit(rank *r) {
  take_place(r);
  atexit(destroy_last_graph);
  ncclComm_t comm = join(r, NULL);
  last_graph = graph_of_a_sum(r, comm, words_from(r, 1, 1), 1);
  DONE(ncclCommDestroy, comm);
}

Test(graphs, that_end_during_the_exit_free_nothing_under_it) { RUN(ends_at_exit, 1, .bare = true, .processes = true); }

static void forked(rank *r) {
  ncclComm_t comm = join(r, NULL);
  int64_t *word = words_from(r, 1, 1);
  if (r->index) await_flag(r, 1);
  DONE(ncclAllReduce, word, word, 1, ncclInt64, ncclSum, comm, r->stream);
  if (r->index == 0) {
    int status;
    pid_t child = fork();
    if (!child) {
      alarm(20);
      REFUSED(ncclInvalidArgument, "of this process", ncclCommDestroy, comm);
      REFUSED(ncclInvalidArgument, "of this process", ncclCommAbort, comm);
      _exit(0);
    }
    EXPECT(waitpid(child, &status, 0) == child && status == 0);
    r->board->flag = 1;
  }
  expect_words(r, word, 2, 1);
  DONE(ncclCommDestroy, comm);
}

Test(fork, a_child_cannot_end_its_parents_comm) {
  if (SANITIZED) cr_skip_test("sanitizers do not survive the fork of a process with threads");
  RUN(forked, 2, .bare = true, .processes = true);
}

/* Rank 0's second stream is held up by a call on another comm, and only then gives the word that it is to send. */
static void two_streams(rank *r) {
  ncclComm_t comm = join(r, NULL), gate = join(r, NULL);
  rank second = *r;
  OK(weft_stream_create(&second.stream));
  int64_t *words = words_from(r, 10L * r->index, 5);
  if (r->index == 0) {
    DONE(ncclBcast, words, 1, ncclInt64, 1, gate, second.stream);
    DONE(ncclGroupStart);
    DONE(ncclSend, words + 1, 1, ncclInt64, 1, comm, r->stream);
    DONE(ncclSend, words, 1, ncclInt64, 1, comm, second.stream);
    DONE(ncclRecv, words + 2, 1, ncclInt64, 1, comm, second.stream);
    DONE(ncclGroupEnd);
    r->board->flag = 1;
    expect_words(&second, words + 2, 14, 1);
  } else {
    await_flag(r, 1);
    sleep_ms(100);
    DONE(ncclBcast, words, 1, ncclInt64, 1, gate, r->stream);
    for (int i = 1; i <= 2; i++) DONE(ncclRecv, words + i, 1, ncclInt64, 0, comm, r->stream);
    expect_words(r, words + 2, 10, 1);
    sleep_ms(100);
    DONE(ncclSend, words + 4, 1, ncclInt64, 0, comm, r->stream);
  }
  DONE(ncclCommDestroy, comm);
  DONE(ncclCommDestroy, gate);
  weft_stream_destroy(second.stream);
}

Test(groups, join_the_streams_of_their_messages) { RUN(two_streams, 2, .bare = true, .processes = true); }

/* Rank 0's calls come first in the program, but the log shows that the two ranks' launches alternate, and that each has
 * up to 64 calls. */
static void in_turns(rank *r) {
  ncclComm_t comms[2];
  weft_stream streams[2];
  take_place(r);
  char *bytes;
  OK(weft_alloc(2L * 130, (void **)&bytes));
  DONE(ncclCommInitAll, comms, 2, (int[]){0, 0});
  for (int i = 0; i < 2; i++) OK(weft_stream_create(&streams[i]));
  DONE(ncclGroupStart);
  for (int i = 0; i < 2 * 130; i++) DONE(ncclBcast, bytes + i, 1, ncclInt8, 0, comms[i / 130], streams[i / 130]);
  listen_to_stderr();
  ncclResult_t result = NCCL(ncclGroupEnd);
  char order[8] = "";
  const char *line = stderr_heard();
  for (int i = 0; i < 7 && (line = strstr(line, ": group of")); i++) order[i] = line++ [-1];
  EXPECT_THAT(result == ncclSuccess && !strcmp(order, "010101"), "the ranks launched in the order %s", order);
  for (int i = 0; i < 2; i++) DONE(ncclCommDestroy, comms[i]), weft_stream_destroy(streams[i]);
}

Test(groups, let_the_ranks_of_one_thread_take_turns) { RUN(in_turns, 1, .bare = true, .settings = {"WEFT_LOG=debug"}); }

/* Rank 0 has one group on two streams, rank 1 has one on one stream, and rank 2 has none. */
static void grouped_differently(rank *r) {
  enum { CALLS = 6, COUNT = 10 };
  ncclComm_t comm = join(r, NULL);
  rank second = *r;
  OK(weft_stream_create(&second.stream));
  int64_t *words = words_from(r, 1000L * r->index, (size_t)CALLS * COUNT);
  if (r->index < 2) DONE(ncclGroupStart);
  for (long i = 0; i < CALLS; i++)
    DONE(ncclBcast, words + i * COUNT, COUNT, ncclInt64, i % 3, comm,
         r->index == 0 && i < 2 ? second.stream : r->stream);
  if (r->index < 2) DONE(ncclGroupEnd);
  for (long i = 0; i < CALLS; i++) expect_words(r, words + i * COUNT, 1000 * (i % 3) + i * COUNT, COUNT);
  DONE(ncclCommDestroy, comm);
  weft_stream_destroy(second.stream);
}

Test(groups, may_differ_between_ranks) { RUN(grouped_differently, 3, .bare = true, .processes = true); }

/* An uneven reduce-scatter and an uneven allgather, as PyTorch makes them, and an allreduce of another type. */
static void one_launch(rank *r) {
  static const long counts[] = {7, 0, 12}, starts[] = {0, 7, 7};
  ncclComm_t comm = join(r, NULL);
  int64_t *in = words_from(r, r->index, 19), *part = words_from(r, 0, 12), *all = words_from(r, 0, 19);
  int64_t *most = words_from(r, r->index, 1);
  listen_to_stderr();
  DONE(ncclGroupStart);
  for (int root = 0; root < 3; root++)
    DONE(ncclReduce, in + starts[root], part, counts[root], ncclInt64, ncclMax, root, comm, r->stream);
  for (int root = 0; root < 3; root++)
    DONE(ncclBroadcast, in, all + starts[root], counts[root], ncclInt64, root, comm, r->stream);
  DONE(ncclAllReduce, most, most, 2, ncclUint32, ncclSum, comm, r->stream);
  DONE(ncclGroupEnd);
  const char *log = stderr_heard();
  HEARD(log, "group of 5 calls"); /* the two empty ones are dropped */
  expect_words(r, part, 2 + starts[r->index], counts[r->index]);
  for (int root = 0; root < 3; root++) expect_words(r, all + starts[root], root, counts[root]);
  expect_words(r, most, 3, 1);
  DONE(ncclCommDestroy, comm);
}

Test(groups, of_mixed_collectives_are_one_launch) {
  RUN(one_launch, 3, .bare = true, .processes = true, .settings = {"WEFT_LOG=debug"});
}

/* Rank 0 has the same factor throughout, and rank 1 changes its own halfway. */
static void several_factors(rank *r) {
  ncclComm_t comm = join(r, NULL);
  ncclRedOp_t ops[2];
  int64_t *words = words_from(r, 1, 4);
  for (int i = 0; i < 2; i++)
    DONE(ncclRedOpCreatePreMulSum, &ops[i], &(int64_t){r->index ? 10 + 10 * i : 3}, ncclInt64, ncclScalarHostImmediate,
         comm);
  DONE(ncclGroupStart);
  for (int i = 0; i < 4; i++) DONE(ncclAllReduce, words + i, words + i, 1, ncclInt64, ops[i / 2], comm, r->stream);
  DONE(ncclGroupEnd);
  for (long i = 0; i < 4; i++) expect_words(r, words + i, (i + 1) * (i < 2 ? 13 : 23), 1);
  DONE(ncclCommDestroy, comm);
}

Test(groups, keep_each_calls_factor) { RUN(several_factors, 2, .bare = true, .processes = true); }

/* Rank 1's kernel waits for rank 0, whose thread is in ncclMemFree. */
static void freeing_beside_a_peer(rank *r) {
  ncclComm_t comm = join(r, NULL);
  int64_t *words = words_from(r, 1, 16);
  void *unrelated;
  ncclWindow_t window;
  DONE(ncclMemAlloc, &unrelated, 4096);
  DONE(ncclCommWindowRegister, comm, words_from(r, 0, 16), 128, &window, 0);
  meet(r);
  if (r->index == 1) DONE(ncclCommWindowDeregister, comm, window);
  if (r->index == 1) DONE(ncclAllReduce, words, words, 1, ncclInt64, ncclSum, comm, r->stream);
  meet(r);
  if (r->index == 0) DONE(ncclMemFree, unrelated);
  if (r->index == 0) DONE(ncclAllReduce, words, words, 1, ncclInt64, ncclSum, comm, r->stream);
  EXPECT(word_at(r, words) == 2);
  if (r->index == 1) DONE(ncclMemFree, unrelated);
  DONE(ncclCommDestroy, comm);
}

Test(memory, is_freed_without_a_wait_for_another_ranks_kernel) {
  if (!on_cpu()) cr_skip_test("ranks that share a GPU wait for each other's kernels whenever they free memory");
  RUN(freeing_beside_a_peer, 2, .bare = true, .settings = {"WEFT_TIMEOUT_MS=5000"});
}
