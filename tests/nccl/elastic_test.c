/* Growing, suspending and resuming. */
#include "tests/nccl/fixture.h"
#include "tests/runtime/windows.h"

enum { ID_PASSED, ID_KEPT, REVOKED_FIRST, ANOTHER_ID_KEPT, BLANK_ID_PASSED, WAYS_TO_GROW };

/* Ranks 0 and 1 have a comm, and rank 1 makes the id. PyTorch revokes the comm first, and passes no id. */
static void grown(rank *r) {
  ncclComm_t parent = NULL, child;
  ncclUniqueId *shared = (ncclUniqueId *)r->board->notes[1];
  take_place(r);
  ncclUniqueId first = share_id(r);
  if (r->index < 2) DONE(ncclCommInitRank, &parent, 2, first, r->index);
  meet(r);
  if (parent && r->argument == REVOKED_FIRST) DONE(ncclCommRevoke, parent, 0);
  if (r->index == 1) DONE(ncclCommGetUniqueId, parent, shared);
  if (r->index == 0 && r->argument == ANOTHER_ID_KEPT) DONE(ncclCommGetUniqueId, parent, &(ncclUniqueId){{0}});
  meet(r);
  bool passes = !parent || (r->index == 1 && (r->argument == ID_PASSED || r->argument == ANOTHER_ID_KEPT));
  ncclUniqueId blank = {{0}}, *otherwise = r->index == 0 && r->argument == BLANK_ID_PASSED ? &blank : NULL;
  if (parent) setenv("WEFT_HOST_ID", "elsewhere", 1); /* the child is to have its parent's */
  DONE(ncclCommGrow, parent, r->count, passes ? shared : otherwise, parent ? -1 : r->index, &child, NULL);
  EXPECT(NCCL(ncclTeamLsa, child).nRanks == r->count);
  if (parent && r->argument != REVOKED_FIRST) EXPECT(sum_over(r, parent, 1) == 2);
  DONE(ncclCommDestroy, parent);
  int own;
  DONE(ncclCommUserRank, child, &own);
  EXPECT(own == r->index && sum_over(r, child, 1 << r->index) == 15);
  DONE(ncclCommDestroy, child);
}

Test(grow, adds_ranks_behind_the_old_ones) {
  for (int how = 0; how < WAYS_TO_GROW; how++) RUN(grown, 4, how, .bare = true, .processes = true);
}

static void not_grown(rank *r) {
  ncclComm_t comm = join(r, NULL), child;
  REFUSED(ncclInvalidArgument, "call ncclCommGetUniqueId", ncclCommGrow, comm, 3, NULL, -1, &child, NULL);
  REFUSED(ncclInvalidArgument, "to 3 ranks, but rank 1 to 4", ncclCommGrow, comm, 3 + r->index, NULL, -1, &child, NULL);
  REFUSED(ncclInvalidArgument, "cannot grow to 2", ncclCommGrow, comm, 2 + r->index, NULL, -1, &child, NULL);
  DONE(ncclCommGetUniqueId, comm, &(ncclUniqueId){{0}});
  REFUSED(ncclInvalidArgument, "ranks 0 and 1 have different ids", ncclCommGrow, comm, 3, NULL, -1, &child, NULL);
  EXPECT(!child && sum_over(r, comm, 1) == 2);
  DONE(ncclCommDestroy, comm);
}

static void leaves_nothing(rank *r) {
  not_grown(r);
  usage before = usage_now(r);
  not_grown(r);
  expect_usage(r, before);
}

Test(grow, that_is_refused_leaves_the_comm_healthy_and_no_id_open) {
  RUN(leaves_nothing, 2, .bare = true, .processes = true);
}

static uint64_t statistic(ncclComm_t comm, ncclCommMemStat_t which) {
  uint64_t value;
  DONE(ncclCommMemStats, comm, which, &value);
  return value;
}

/* The comm does not block, as PyTorch's may not. A signal is sent before the suspension, and awaited after it. */
static void suspended(rank *r) {
  ncclConfig_t config = weft_nccl_unset_config;
  config.blocking = 0;
  ncclComm_t comm;
  take_place(r);
  GIVES(ncclInProgress, ncclCommInitRankConfig, &comm, r->count, share_id(r), r->index, &config);
  EXPECT(await_ready(comm) == ncclSuccess);
  GIVES(ncclInProgress, ncclSignal, r->index ^ 1, 0, 0, 0, comm, r->stream);
  EXPECT(await_ready(comm) == ncclSuccess && sum_over(r, comm, 1) == r->count);
  uint64_t bytes = statistic(comm, ncclStatGpuMemSuspend), kept = statistic(comm, ncclStatGpuMemPersist);
  EXPECT(bytes >= 48 << 20 && kept > 0 && kept < bytes && statistic(comm, ncclStatGpuMemTotal) == bytes + kept);
  REFUSED(ncclInvalidArgument, "is not a ncclCommMemStat_t", ncclCommMemStats, comm, 4, &kept);
  GIVES(ncclInvalidUsage, ncclCommResume, comm);
  DONE(ncclCommSuspend, comm, 0);
  EXPECT(!statistic(comm, ncclStatGpuMemSuspended));

  DONE(ncclCommSuspend, comm, NCCL_SUSPEND_MEM);
  EXPECT(statistic(comm, ncclStatGpuMemSuspended) == 1 && statistic(comm, ncclStatGpuMemSuspend) == bytes);
  GIVES(ncclInvalidUsage, ncclCommSuspend, comm, NCCL_SUSPEND_MEM);
  int64_t *word = words_from(r, 0, 1);
  void *registration;
  if (r->index) {
    REFUSED(ncclInvalidUsage, "ncclCommResume first", ncclBcast, word, 1, ncclInt64, 0, comm, r->stream);
    REFUSED(ncclInvalidUsage, "ncclCommResume first", ncclSignal, r->index, 0, 0, 0, comm, r->stream);
    REFUSED(ncclInvalidUsage, "ncclCommResume first", ncclCommWindowRegister, comm, word, 8, &(ncclWindow_t){0}, 0);
  }
  DONE(ncclCommRegister, comm, word, 8, &registration);
  DONE(ncclCommDeregister, comm, registration);

  DONE(ncclCommResume, comm);
  DONE(ncclWaitSignal, 1, &(ncclWaitSignalDesc_t){1, r->index ^ 1}, comm, r->stream);
  EXPECT(!statistic(comm, ncclStatGpuMemSuspended) && sum_over(r, comm, 1) == r->count);
  exchange_with_all(r, comm, 10);
  DONE(ncclCommSuspend, comm, NCCL_SUSPEND_MEM);
  DONE(ncclCommDestroy, comm);
}

static void needs_suspension(void) {
  if (!strcmp(weft_target(), "hip")) cr_skip_test("comms on AMD GPUs cannot be suspended");
}

Test(suspend, and_resume_keep_the_comm, .init = needs_suspension) {
  RUN(suspended, 2, .bare = true, .processes = true);
}
Test(suspend, across_domains, .init = needs_suspension) {
  RUN(suspended, 4, .bare = true, .processes = true, .domains = "0011");
}

static void in_one_group(rank *r) {
  ncclComm_t comms[2];
  take_place(r);
  DONE(ncclCommInitAll, comms, 2, (int[]){0, 0});
  for (uint64_t is_suspended = 2; is_suspended--;) {
    DONE(ncclGroupStart);
    for (int i = 0; i < 2; i++)
      is_suspended ? DONE(ncclCommSuspend, comms[i], NCCL_SUSPEND_MEM) : DONE(ncclCommResume, comms[i]);
    DONE(ncclGroupEnd);
    for (int i = 0; i < 2; i++) EXPECT(statistic(comms[i], ncclStatGpuMemSuspended) == is_suspended);
  }
  for (int i = 0; i < 2; i++) DONE(ncclCommDestroy, comms[i]);
}

Test(suspend, the_ranks_of_one_thread, .init = needs_suspension) { RUN(in_one_group, 1, .bare = true); }
