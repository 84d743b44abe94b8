/* What becomes of a program whose peers die, leave or make other calls. */
#include <signal.h>
#include <stdlib.h>

#include "tests/nccl/fixture.h"

/* The call fails where it waits for its kernel. Elsewhere the kernel holds, and the error comes later. */
static void expect_doomed(rank *r, ncclComm_t comm, int64_t *words, size_t count, ncclResult_t wanted,
                          const char *why) {
  ncclResult_t result = NCCL(ncclAllReduce, words, words, count, ncclInt64, ncclSum, comm, r->stream);
  EXPECT(result == wanted || (result == ncclSuccess && !on_cpu()));
  expect_result(__FILE__, __LINE__, await_error(comm), wanted, why);
  EXPECT(strstr(NCCL(ncclGetLastError, comm), why));
}

static void mismatch(rank *r) {
  ncclComm_t comm = join(r, NULL);
  int64_t *words = words_from(r, 0, 11);
  listen_to_stderr();
  expect_doomed(r, comm, words, 10 + r->index, ncclInvalidUsage, "11 x i64");
  meet(r);
  DONE(ncclCommDestroy, comm);
  const char *heard = stderr_heard();
  EXPECT_THAT(strstr(heard, "11 x i64") && strchr(heard, '\n') == heard + strlen(heard) - 1, "it printed: %s", heard);
  EXPECT(word_at(r, words + 9) == UINT64_MAX);
}

Test(failure, a_mismatch_is_named_in_one_line) { RUN(mismatch, 2, .bare = true, .processes = true); }

static void death(rank *r) {
  ncclComm_t comm = join(r, NULL), survivors;
  int64_t *words = words_from(r, 0, 1);
  meet(r);
  if (r->index == 1) sleep_ms(100), raise(SIGKILL);
  expect_doomed(r, comm, words, 1, ncclRemoteError, "rank 1");
  DONE(ncclCommShrink, comm, (int[]){1}, 1, &survivors, NULL, NCCL_SHRINK_ABORT);
  EXPECT(await_ready(comm) == ncclSuccess); /* PyTorch asks the parent whether the child is ready */
  DONE(ncclCommAbort, comm);
  EXPECT(sum_over(r, survivors, r->index) == r->count * (r->count - 1) / 2 - 1);
  DONE(ncclCommDestroy, survivors);
}

Test(failure, survivors_name_a_dead_rank_and_go_on) {
  needs_to_kill();
  RUN(death, 3, .bare = true, .processes = true, .killed = 2);
  RUN(death, 4, .bare = true, .processes = true, .killed = 2, .domains = "0011");
}

static void second_death(rank *r) {
  ncclComm_t comm = join(r, NULL), survivors;
  meet(r);
  if (r->index > 1) raise(SIGKILL);
  await_error(comm);
  REFUSED(ncclRemoteError, "rank 2 has died", ncclCommShrink, comm, (int[]){3}, 1, &survivors, NULL, NCCL_SHRINK_ABORT);
  DONE(ncclCommShrink, comm, (int[]){2, 3}, 2, &survivors, NULL, NCCL_SHRINK_ABORT);
  DONE(ncclCommAbort, comm);
  EXPECT(sum_over(r, survivors, 1) == 2);
  DONE(ncclCommDestroy, survivors);
}

Test(failure, a_shrink_names_a_dead_rank_that_it_was_to_keep) {
  needs_to_kill();
  RUN(second_death, 4, .bare = true, .processes = true, .killed = 12,
      .settings = {"WEFT_TIMEOUT_MS=0", "WEFT_HEARTBEAT_MS=600"});
}

static void leaving(rank *r) {
  ncclComm_t comm = join(r, NULL);
  int64_t *words = words_from(r, 0, 1);
  ncclResult_t state;
  EXPECT(sum_over(r, comm, 1) == 2);
  meet(r);
  listen_to_stderr();
  if (r->index == 0) DONE(ncclCommAbort, comm);
  meet(r);
  sleep_ms(300);
  EXPECT(!*stderr_heard());
  if (r->index == 1) {
    DONE(ncclCommGetAsyncError, comm, &state);
    EXPECT(state == ncclSuccess);
    expect_doomed(r, comm, words, 1, ncclRemoteError, "rank 0 has left");
    DONE(ncclCommAbort, comm);
  }
  meet(r);
}

Test(failure, an_abort_fails_only_peers_that_still_need_the_rank) {
  RUN(leaving, 2, .bare = true, .processes = true);
  RUN(leaving, 2, .bare = true, .processes = true, .domains = "01");
}

static void revoked(rank *r) {
  ncclComm_t comm = join(r, NULL), child;
  REFUSED(ncclInvalidArgument, "cannot exclude rank 9", ncclCommShrink, comm, (int[]){9}, 1, &child, NULL,
          NCCL_SHRINK_ABORT);
  EXPECT(sum_over(r, comm, 1) == 3);
  meet(r);
  DONE(ncclCommRevoke, comm, 0);
  EXPECT(await_ready(comm) == ncclSuccess);
  REFUSED(ncclInvalidUsage, "revoked", ncclBcast, NULL, 0, ncclInt8, 0, comm, r->stream);
  REFUSED(ncclInvalidArgument, "NCCL_CONFIG_INITIALIZER", ncclCommSplit, comm, 0, 0, &child,
          r->index == 1 ? &(ncclConfig_t){0} : NULL);
  meet(r);
  REFUSED(ncclInvalidArgument, "the flags are 8", ncclCommShrink, comm, NULL, 0, &child, NULL, r->index == 2 ? 8 : 0);
  meet(r);
  DONE(ncclCommSplit, comm, r->index / 2, 0, &child, NULL);
  DONE(ncclCommDestroy, comm);
  EXPECT(sum_over(r, child, r->index + 1) == 3);
  DONE(ncclCommDestroy, child);
}

Test(failure, a_revoked_comm_can_be_split) { RUN(revoked, 3, .bare = true, .processes = true); }
