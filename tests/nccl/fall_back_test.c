/* The fall-back, for which a second copy of the drop-in stands in. Only that copy has the algorithm "borrowed". */
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "tests/nccl/fixture.h"

const char *library_path = DROP_IN;

#define SECOND_COPY "WEFT_NCCL_LIBRARY=" EXTENDED

/* The argument is how many of the calls are to be forwarded. */
static void shared_out(rank *r) {
  enum { CALLS = WEFT_BARRIER + 8 };
  ncclComm_t parent = join(r, NULL), comm;
  fixture f = set_up(r, 4096, (weft_coll_options){0});
  DONE(ncclCommSplit, parent, 0, 0, &comm, NULL);
  DONE(ncclCommDestroy, parent);
  check_every_collective(&f, comm);
  exchange_with_all(r, comm, 100);
  DONE(ncclCommFinalize, comm);
  listen_to_stderr();
  ncclResult_t result = NCCL(ncclCommDestroy, comm);
  const char *log = stderr_heard();
  char first[80], second[80];
  snprintf(first, sizeof first, "served %ld of NCCL's calls, and the fall-back %ld\n", CALLS - r->argument,
           r->argument);
  snprintf(second, sizeof second, "served %ld of NCCL's calls, and the fall-back 0\n", r->argument);
  EXPECT(result == ncclSuccess);
  HEARD(log, first);
  HEARD(strstr(log, first) + 1, second);
  tear_down(&f);
}

#define FORWARD(calls, list) \
  RUN(shared_out, 2, calls, .processes = true, .settings = {SECOND_COPY, "NCCL_DEBUG=INFO", "WEFT_NCCL_FORWARD=" list})

Test(fall_back, serves_nothing_unasked) { FORWARD(0, ""); }
Test(fall_back, serves_the_collectives_named) { FORWARD(2, "Reduce, allgather"); }
Test(fall_back, serves_messages) { FORWARD(8, "sendrecv"); }
Test(fall_back, serves_all) { FORWARD(16, "all"); }

static void borrowed(rank *r) {
  ncclComm_t comm = join(r, NULL);
  listen_to_stderr();
  int64_t sum = sum_over(r, comm, 21);
  const char *log = stderr_heard();
  HEARD(log, "by borrowed");
  EXPECT(sum == 42);
  DONE(ncclCommDestroy, comm);
}

Test(extension, runs_a_users_algorithm) {
  RUN(borrowed, 2, .bare = true, .processes = true,
      .settings = {SECOND_COPY, "WEFT_LOG=debug", "WEFT_NCCL_FORWARD=allreduce"});
}

/* The second copy lacks these too, but the refusal shows that they have reached it. */
static void unserved(rank *r) {
  ncclComm_t comm = join(r, NULL);
  ncclWindow_t window;
  void *buffer, *registration;
  DONE(ncclMemAlloc, &buffer, 4096);
  DONE(ncclCommRegister, comm, buffer, 4096, &registration);
  DONE(ncclCommWindowRegister, comm, buffer, 4096, &window, 1);
  EXPECT(window);
  REFUSED(ncclInvalidUsage, "ncclDevCommCreate of WEFT_NCCL_LIBRARY", ncclDevCommCreate, comm, buffer, buffer);
  REFUSED(ncclInvalidArgument, "add sendrecv", ncclSend, buffer, 1, ncclNumTypes, 0, comm, r->stream);
  DONE(ncclGroupStart);
  DONE(ncclSend, buffer, 1, ncclInt8, 0, comm, r->stream);
  REFUSED(ncclInvalidUsage, "ncclGroupSimulateEnd of WEFT_NCCL_LIBRARY", ncclGroupSimulateEnd,
          &(ncclSimInfo_t){sizeof(ncclSimInfo_t), weft_nccl_unset_estimate.magic});
  DONE(ncclCommDeregister, comm, registration);
  meet(r);
  if (r->index == 0)
    REFUSED(ncclInvalidArgument, "ncclAllGather of WEFT_NCCL_LIBRARY", ncclAllGather, buffer, buffer, 1, ncclNumTypes,
            comm, r->stream);
  DONE(ncclCommWindowDeregister, comm, window);
  DONE(ncclMemFree, buffer);
  DONE(ncclCommDestroy, comm);
}

Test(fall_back, gets_what_weft_does_not_serve) {
  RUN(unserved, 2, .bare = true, .processes = true, .settings = {SECOND_COPY});
}

static void mixed_group(rank *r) {
  ncclComm_t comms[2];
  rank ranks[2] = {{0, 1}, {0, 1}};
  int64_t *words[2];
  (void)r;
  for (int i = 0; i < 2; i++) take_place(&ranks[i]), words[i] = words_from(&ranks[i], 10L * i, 3);
  DONE(ncclCommInitAll, comms, 2, (int[]){0, 0});
  DONE(ncclGroupStart);
  for (int i = 0; i < 2; i++) {
    DONE(ncclAllReduce, words[i], words[i], 1, ncclInt64, ncclMax, comms[i], ranks[i].stream);
    DONE(ncclBcast, words[i] + 1, 1, ncclInt64, 1, comms[i], ranks[i].stream);
    DONE(ncclAllReduce, words[i] + 2, words[i] + 2, 1, ncclInt64, ncclMax, comms[i], ranks[i].stream);
  }
  DONE(ncclGroupEnd);
  for (int i = 0; i < 2; i++) expect_words(&ranks[i], words[i], 10, 3);
  for (int i = 0; i < 2; i++) DONE(ncclCommDestroy, comms[i]);
}

Test(fall_back, shares_a_group_of_several_ranks_with_weft) {
  RUN(mixed_group, 1, .bare = true, .settings = {SECOND_COPY, "WEFT_NCCL_FORWARD=allreduce"});
}

static void fallback_fails(rank *r) {
  ncclComm_t comm = join(r, NULL);
  int64_t *words = words_from(r, 0, 11);
  NCCL(ncclAllReduce, words, words, 10 + r->index, ncclInt64, ncclSum, comm, r->stream);
  expect_result(__FILE__, __LINE__, await_error(comm), ncclInvalidUsage, "11 x i64");
  meet(r);
  DONE(ncclCommAbort, comm);
  EXPECT(word_at(r, words) == UINT64_MAX);
}

Test(fall_back, reports_its_failures_and_is_aborted) {
  RUN(fallback_fails, 2, .bare = true, .processes = true, .settings = {SECOND_COPY, "WEFT_NCCL_FORWARD=all"});
}

enum { BY_WEFT, BY_THE_FALL_BACK, A_SEND, REFUSALS };

/* Rank 0 goes on to its next call, which must not be taken for the one that rank 1 is making. */
static void refused_alone(rank *r) {
  ncclComm_t comm = join(r, NULL);
  int64_t *words = words_from(r, 100, 2);
  bool sends = r->argument == A_SEND;
  meet(r);
  if (!r->index) sleep_ms(50); /* so that rank 1 is in the fall-back, as a rule */
  if (r->index) {
    if (sends) NCCL(ncclRecv, words, 1, ncclInt64, 0, comm, r->stream);
    else NCCL(ncclAllReduce, words, words, 1, ncclInt64, ncclSum, comm, r->stream);
  } else if (sends) {
    REFUSED(ncclInvalidArgument, "the peer is 2", ncclSend, words, 1, ncclInt64, 2, comm, r->stream);
    REFUSED(ncclInvalidUsage, "which was refused", ncclSend, words + 1, 1, ncclInt64, 1, comm, r->stream);
  } else {
    EXPECT(NCCL(ncclAllReduce, NULL, words, 1, ncclInt64, r->argument == BY_WEFT ? 5 : ncclSum, comm, r->stream) ==
           ncclInvalidArgument);
    REFUSED(ncclInvalidUsage, "which was refused", ncclAllReduce, words, words, 1, ncclInt64, ncclSum, comm, r->stream);
  }
  /* The fall-back may be the first to fail. */
  for (int ms = 0; ms < 10000 && !strstr(NCCL(ncclGetLastError, comm), "rank 0 called"); ms++) sleep_ms(1);
  expect_result(__FILE__, __LINE__, await_error(comm), ncclInvalidUsage,
                sends ? "rank 0 called send, which was refused" : "rank 0 called allreduce, which was refused");
  meet(r);
  DONE(ncclCommAbort, comm);
  EXPECT(word_at(r, words) == 100 || word_at(r, words) == UINT64_MAX);
}

Test(fall_back, a_refusal_of_a_call_that_it_serves_fails_the_comm_on_all) {
  for (int how = 0; how < REFUSALS; how++)
    RUN(refused_alone, 2, how, .bare = true, .processes = true,
        .settings = {SECOND_COPY, "WEFT_NCCL_FORWARD=all", "WEFT_SCRATCH_BYTES=1048576"});
}

static void misconfigured(rank *r) {
  static const char *const cases[][3] = {{"/nowhere.so", "", "cannot load WEFT_NCCL_LIBRARY"},
                                         {"libm.so.6", "", "is not NCCL or RCCL"},
                                         {"", "all", "needs WEFT_NCCL_LIBRARY"},
                                         {EXTENDED, "allreduce,barrier", "names \"barrier\""},
                                         {EXTENDED, "", "ranks 0 and 1 differ"}};
  const char *const *c = cases[r->argument];
  ncclComm_t comm;
  if (r->index) setenv("WEFT_NCCL_LIBRARY", c[0], 1), setenv("WEFT_NCCL_FORWARD", c[1], 1);
  take_place(r);
  REFUSED(r->argument < 4 ? ncclInvalidArgument : ncclInvalidUsage, c[2], ncclCommInitRank, &comm, 2, share_id(r),
          r->index);
}

Test(fall_back, a_wrong_setting_on_one_rank_fails_all) {
  for (int i = 0; i < 5; i++) RUN(misconfigured, 2, i, .bare = true, .processes = true);
}

/* The argument says whether the program opens the second copy ahead of the drop-in. */
static void also_opened(rank *r) {
  ncclComm_t comm;
  if (!r->argument) nccl_symbol("ncclGetVersion");
  EXPECT(dlopen(EXTENDED, RTLD_NOW));
  if (r->argument) {
    take_place(r);
    REFUSED(ncclInvalidArgument, "name a copy", ncclCommInitAll, &comm, 1, NULL);
    return;
  }
  comm = join(r, NULL);
  EXPECT(sum_over(r, comm, 7) == 7);
  DONE(ncclCommDestroy, comm);
}

Test(fall_back, is_loaded_before_the_program_can_open_it) {
  RUN(also_opened, 1, false, .bare = true, .processes = true, .settings = {SECOND_COPY, "WEFT_NCCL_FORWARD=all"});
}

Test(fall_back, is_refused_if_the_program_has_opened_it_first) {
  RUN(also_opened, 1, true, .bare = true, .processes = true, .settings = {SECOND_COPY});
}

static void *poll_once(void *comm) {
  DONE(ncclCommGetAsyncError, comm, &(ncclResult_t){0});
  return NULL;
}

static void witnessed(rank *r) {
  EXPECT(dlopen(DROP_IN, RTLD_NOW | RTLD_GLOBAL)); /* as if it were preloaded */
  setenv("WEFT_NCCL_LIBRARY", "tests/nccl/libwitness_nccl.so", 1);
  listen_to_stderr();
  ncclComm_t ended = join(r, NULL), aborted = join(r, NULL);
  DONE(ncclCommFinalize, ended);
  DONE(ncclCommDestroy, ended);
  pthread_t watchdog;
  EXPECT(!pthread_create(&watchdog, NULL, poll_once, aborted));
  sleep_ms(150);
  DONE(ncclCommAbort, aborted);
  EXPECT(!pthread_join(watchdog, NULL));
  const char *heard = stderr_heard();
  EXPECT_THAT(!strcmp(heard, "its own group\nits own group\nfinalized\ndestroyed\n"), "it said: %s", heard);
}

Test(fall_back, keeps_its_own_calls_is_finalized_and_is_not_aborted_under_a_watchdog) {
  RUN(witnessed, 1, .bare = true);
}

static void exits(rank *r) {
  ncclComm_t kept = join(r, NULL), destroyed = join(r, NULL), aborted = join(r, NULL);
  EXPECT(sum_over(r, kept, 1) + sum_over(r, destroyed, 1) + sum_over(r, aborted, 1) == 6);
  DONE(ncclCommDestroy, destroyed);
  DONE(ncclCommAbort, aborted);
}

/* The wrapper fails if the process prints anything, to its very end. */
Test(fall_back, exits_without_a_word) {
  RUN(exits, 2, .bare = true, .processes = true, .settings = {SECOND_COPY, "WEFT_NCCL_FORWARD=all"},
      .wrapper = {"sh", "-c", "said=$(\"$@\" 2>&1) && [ -z \"$said\" ] || { echo \"$said\"; exit 1; }", "sh"});
}

static void expect_shares(ncclComm_t comm, const char *words) {
  listen_to_stderr();
  ncclResult_t result = NCCL(ncclCommDestroy, comm);
  const char *log = stderr_heard();
  EXPECT(result == ncclSuccess);
  HEARD(log, words);
}

/* Here the copy with the selector is the one that the program calls. */
static void selected(rank *r) {
  library_path = EXTENDED;
  ncclComm_t comm = join(r, NULL);
  int64_t *words = words_from(r, 1000L * r->index, 400);
  DONE(ncclGroupStart);
  DONE(ncclBcast, words, 100, ncclInt64, 1, comm, r->stream);
  DONE(ncclBcast, words + 100, 200, ncclInt64, 1, comm, r->stream);
  DONE(ncclBcast, words + 300, 100, ncclInt64, 1, comm, r->stream);
  DONE(ncclGroupEnd);
  expect_words(r, words, 1000, 400);
  expect_shares(comm, "served 2 of NCCL's calls, and the fall-back 1\n");
}

Test(fall_back, serves_what_a_selector_passes_to_it) {
  RUN(selected, 2, .bare = true, .processes = true, .settings = {"WEFT_NCCL_LIBRARY=" DROP_IN, "NCCL_DEBUG=INFO"});
}

/* Only the second copy has the algorithm, and it serves the signals of a comm with several domains. */
static void later_calls(rank *r) {
  ncclComm_t comm = join(r, NULL);
  ncclWindow_t window;
  int64_t *word = words_from(r, 7 + r->index, 1), *inbox;
  DONE(ncclMemAlloc, (void **)&inbox, 4096);
  DONE(ncclCommWindowRegister, comm, inbox, 4096, &window, 1);
  bool puts = r->index == 0 && r->argument == 1; /* on the CPU target, one copy cannot share the other's memory */
  if (puts) DONE(ncclPutSignal, word, 1, ncclInt64, 0, window, 8, 0, 0, 0, comm, r->stream);
  else DONE(ncclSignal, r->index, 0, 0, 0, comm, r->stream);
  DONE(ncclWaitSignal, 1, &(ncclWaitSignalDesc_t){1, r->index}, comm, r->stream);
  if (puts) expect_words(r, inbox + 1, 7, 1);
  EXPECT(NCCL(ncclTeamLsa, comm).nRanks == r->argument);
  REFUSED(ncclInvalidUsage, "ncclParamBind of WEFT_NCCL_LIBRARY", ncclParamBind, NULL, "");
  if (r->argument == 1) return expect_shares(comm, "served 0 of NCCL's calls, and the fall-back 2\n");
  ncclCollConfig_t config = weft_nccl_unset_call_config;
  config.algSelection = "borrowed";
  DONE(ncclAllReduceConfig, word, word, 1, ncclInt64, ncclSum, comm, r->stream, &config);
  expect_words(r, word, 15, 1);
  expect_shares(comm, "served 2 of NCCL's calls, and the fall-back 1\n");
}

Test(fall_back, serves_an_algorithm_that_a_config_insists_on) {
  RUN(later_calls, 2, 2, .bare = true, .processes = true, .settings = {SECOND_COPY, "NCCL_DEBUG=INFO"});
}

Test(fall_back, serves_the_signals_of_several_domains) {
  RUN(later_calls, 2, 1, .bare = true, .processes = true, .domains = "01",
      .settings = {SECOND_COPY, "NCCL_DEBUG=INFO"});
}

static void suspended(rank *r) {
  ncclComm_t comm = join(r, NULL);
  uint64_t bytes;
  DONE(ncclCommMemStats, comm, ncclStatGpuMemSuspend, &bytes);
  EXPECT(bytes >= 2 * 48 << 20);
  for (int round = 0; round < 2; round++) {
    DONE(ncclCommSuspend, comm, NCCL_SUSPEND_MEM);
    DONE(ncclCommResume, comm);
    EXPECT(sum_over(r, comm, 1) == 2);
  }
  DONE(ncclCommDestroy, comm);
}

Test(fall_back, is_counted_suspended_and_resumed_with_the_comm) {
  if (!strcmp(weft_target(), "hip")) cr_skip_test("comms on AMD GPUs cannot be suspended");
  RUN(suspended, 2, .bare = true, .processes = true, .settings = {SECOND_COPY, "WEFT_NCCL_FORWARD=all"});
}
