/* A call that is refused on one rank reaches the others, and a rank that waits for long says for whom. */
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

#include "tests/nccl/fixture.h"

enum { LONE, IN_A_GROUP, BEHIND_A_REFUSAL, A_SEND, AN_ALL_TO_ALL, CASES };

static ncclResult_t all_to_all(const rank *r, ncclComm_t comm, int64_t *words, const size_t *counts) {
  size_t offsets[] = {0, 1};
  return NCCL(ncclAllToAllv, words, counts, offsets, words + 2, counts, offsets, ncclInt64, comm, r->stream);
}

static void be_refused(const rank *r, ncclComm_t comm, ncclComm_t other, int64_t *words, int how) {
  weft_stream s = r->stream;
  if (how == LONE) REFUSED(ncclInvalidArgument, "operator 5", ncclAllReduce, words, words, 1, ncclInt64, 5, comm, s);
  if (how == A_SEND) REFUSED(ncclInvalidArgument, "type 12", ncclSend, words, 1, ncclNumTypes, 1, comm, s);
  if (how == AN_ALL_TO_ALL) EXPECT(all_to_all(r, comm, words, NULL) == ncclInvalidArgument);
  if (how != IN_A_GROUP && how != BEHIND_A_REFUSAL) return;
  DONE(ncclGroupStart); /* a wrong root is found at once, and a wrong buffer when the group ends */
  NCCL(ncclBcast, NULL, 1, ncclInt64, how == IN_A_GROUP ? -1 : 0, how == IN_A_GROUP ? other : comm, s);
  DONE(ncclAllReduce, words, words, 1, ncclInt64, ncclSum, comm, s);
  REFUSED(ncclInvalidArgument, how == IN_A_GROUP ? "the root is -1" : "is NULL", ncclGroupEnd);
}

static void refused_alone(rank *r) {
  /* Of an all-to-all, either the send or the receive may be found first. */
  static const char *const names[CASES] = {"allreduce", "allreduce", "allreduce", "send", ""};
  ncclComm_t parent = join(r, NULL), comm, alone;
  DONE(ncclCommSplit, parent, r->index, 0, &alone, NULL);
  for (int how = 0; how < CASES; how++) {
    DONE(ncclCommSplit, parent, 0, 0, &comm, NULL);
    int64_t *words = words_from(r, 100, 4);
    meet(r);
    if (r->index == 0) be_refused(r, comm, alone, words, how);
    else if (how == BEHIND_A_REFUSAL)
      REFUSED(ncclInvalidArgument, "is NULL", ncclBcast, NULL, 1, ncclInt64, 0, comm, r->stream);
    if (how == AN_ALL_TO_ALL) all_to_all(r, comm, words, (size_t[]){1, 1});
    else if (how != A_SEND) NCCL(ncclAllReduce, words, words, 1, ncclInt64, ncclSum, comm, r->stream);
    else if (r->index) NCCL(ncclRecv, words, 1, ncclInt64, 0, comm, r->stream);
    else NCCL(ncclSend, words + 1, 1, ncclInt64, 1, comm, r->stream);
    char wanted[64];
    snprintf(wanted, sizeof wanted, "%s, which was refused", names[how]);
    expect_result(__FILE__, __LINE__, await_error(comm), ncclInvalidUsage, wanted);
    meet(r);
    DONE(ncclCommDestroy, comm);
    EXPECT(word_at(r, words) == 100 || word_at(r, words) == UINT64_MAX);
  }
  DONE(ncclCommDestroy, alone);
  DONE(ncclCommDestroy, parent);
}

Test(refusal, on_one_rank_fails_the_comm_on_all) {
  RUN(refused_alone, 2, .bare = true, .processes = true, .settings = {"WEFT_SCRATCH_BYTES=1048576"});
}

static void refused_set_up(rank *r) {
  ncclComm_t comm = join(r, NULL), child;
  ncclWindow_t window;
  int64_t *words = words_from(r, 0, 1);
  REFUSED(ncclInvalidArgument, "NCCL_CONFIG_INITIALIZER", ncclCommSplit, comm, 0, 0, &child,
          r->index ? NULL : &(ncclConfig_t){0});
  REFUSED(ncclInvalidArgument, "a place for the window", ncclCommWindowRegister, comm, words, 8,
          r->index ? &window : NULL, 0);
  DONE(ncclGroupStart);
  DONE(ncclCommSplit, comm, 0, 0, &child, NULL);
  if (r->index) REFUSED(ncclInvalidArgument, "is not a comm", ncclBcast, words, 1, ncclInt64, 0, NULL, r->stream);
  REFUSED(ncclInvalidArgument, "is not a comm", ncclGroupEnd);
  EXPECT(!child && sum_over(r, comm, 1) == 2);
  DONE(ncclCommDestroy, comm);
}

Test(refusal, of_a_set_up_call_is_returned_on_all) { RUN(refused_set_up, 2, .bare = true, .processes = true); }

enum { SHRINK_IN_A_GROUP, SHRINK_TOO_EARLY, SPLIT_OF_A_REVOKED_COMM, SHRINK_CASES };

static ncclResult_t make_child(ncclComm_t comm, long how, ncclComm_t *child) {
  return how == SPLIT_OF_A_REVOKED_COMM ? NCCL(ncclCommSplit, comm, 0, 0, child, NULL)
                                        : NCCL(ncclCommShrink, comm, NULL, 0, child, NULL, 0);
}

static void refused_shrink(rank *r) {
  ncclComm_t comm = join(r, NULL), child;
  if (r->argument == SPLIT_OF_A_REVOKED_COMM) meet(r), DONE(ncclCommRevoke, comm, 0);
  DONE(ncclGroupStart);
  EXPECT(make_child(comm, r->argument, &child) == ncclSuccess);
  if (r->index) REFUSED(ncclInvalidArgument, "is not a comm", ncclBcast, NULL, 1, ncclInt64, 0, NULL, r->stream);
  REFUSED(ncclInvalidArgument, "is not a comm", ncclGroupEnd);
  meet(r);
  EXPECT(!child && make_child(comm, r->argument, &child) == ncclSuccess && sum_over(r, child, 1) == 2);
  DONE(ncclCommDestroy, child);
  DONE(ncclCommDestroy, comm);
}

static ncclResult_t await_progress(ncclComm_t comm) {
  ncclResult_t state = ncclInProgress;
  for (; state == ncclInProgress; sleep_ms(1)) DONE(ncclCommGetAsyncError, comm, &state);
  return state;
}

/* Rank 1's comm cannot be made before rank 0 comes. */
static void early_shrink(rank *r) {
  ncclComm_t comm, child;
  ncclConfig_t config = weft_nccl_unset_config;
  config.blocking = !r->index;
  take_place(r);
  ncclUniqueId id = share_id(r);
  if (!r->index) meet(r);
  NCCL(ncclCommInitRankConfig, &comm, 2, id, r->index, &config);
  if (r->index) {
    REFUSED(ncclInvalidArgument, "still in an earlier call", ncclCommShrink, comm, NULL, 0, &child, NULL, 0);
    meet(r);
    EXPECT(await_progress(comm) == ncclSuccess);
  } else REFUSED(ncclInvalidArgument, "still in an earlier call", ncclCommShrink, comm, NULL, 0, &child, NULL, 0);
  meet(r);
  make_child(comm, r->argument, &child);
  EXPECT(await_progress(comm) == ncclSuccess && sum_over(r, child, 1) == 2);
  DONE(ncclCommDestroy, child);
  DONE(ncclCommDestroy, comm);
}

Test(refusal, of_a_shrink_is_returned_on_all) {
  for (int how = 0; how < SHRINK_CASES; how++)
    RUN(how == SHRINK_TOO_EARLY ? early_shrink : refused_shrink, 2, how, .bare = true, .processes = true,
        .settings = {"WEFT_SCRATCH_BYTES=1048576", "WEFT_TIMEOUT_MS=10000"});
}

typedef struct listener {
  rank *r;
  ncclComm_t comm;
} listener;

/* On a thread of its own, since a call on the CPU target waits for its kernel. */
static void *abort_once_told(void *argument) {
  const listener *l = argument;
  for (char log[1024] = ""; !strstr(log, "has waited"); sleep_ms(5))
    EXPECT(pread(STDERR_FILENO, log, sizeof log - 1, 0) >= 0);
  sleep_ms(500); /* for any second line */
  const char *heard = stderr_heard();
  EXPECT_THAT(strchr(heard, '\n') == heard + strlen(heard) - 1, "it printed: %s", heard);
  HEARD(heard, l->r->index ? "rank 1 of 2 has waited" : "rank 0 of 2 has waited");
  HEARD(heard, l->r->index
                   ? "for rank 0 to send a message, in call 1 of its groups of messages: sendrecv(a receive from rank 0"
                   : "for rank 1 to start the same collective, in call 2 of its collectives: allreduce(1 x i64");
  meet(l->r);
  DONE(ncclCommAbort, l->comm);
  return NULL;
}

static void at_cross_purposes(rank *r) {
  listener l = {r, join(r, NULL)};
  int64_t *words = words_from(r, 0, 1);
  EXPECT(sum_over(r, l.comm, 1) == 2);
  meet(r);
  listen_to_stderr();
  pthread_t thread;
  EXPECT(!pthread_create(&thread, NULL, abort_once_told, &l));
  if (r->index) NCCL(ncclRecv, words, 1, ncclInt64, 0, l.comm, r->stream);
  else NCCL(ncclAllReduce, words, words, 1, ncclInt64, ncclSum, l.comm, r->stream);
  EXPECT(!pthread_join(thread, NULL));
}

Test(stall, one_line_says_who_waits_for_whom_and_in_which_call) {
  RUN(at_cross_purposes, 2, .bare = true, .processes = true, .settings = {"WEFT_STALL_MS=200", "WEFT_TIMEOUT_MS=0"});
}
