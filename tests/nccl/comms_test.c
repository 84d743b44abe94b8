/* Making and ending comms, and their settings. */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "tests/harness/programs.h"
#include "tests/nccl/fixture.h"
#include "tests/runtime/windows.h"

static void expect_place(ncclComm_t comm, int own, int ranks) {
  int told_rank, told_ranks, told_device, device;
  DONE(ncclCommUserRank, comm, &told_rank);
  DONE(ncclCommCount, comm, &told_ranks);
  DONE(ncclCommCuDevice, comm, &told_device);
  OK(weft_device_get(&device));
  EXPECT(told_rank == own && told_ranks == ranks && (told_device == device || on_cpu()));
}

static void children(rank *r) {
  ncclComm_t comm = join(r, NULL), child, survivors;
  expect_place(comm, r->index, 4);
  if (r->index == 3) setenv("WEFT_MAX_BLOCKS", "many", 1); /* the child's set-up fails, in which this is rank 0 */
  REFUSED(ncclInvalidArgument, "rank 3: WEFT_MAX_BLOCKS", ncclCommSplit, comm, 0, -r->index, &child, NULL);
  unsetenv("WEFT_MAX_BLOCKS");
  DONE(ncclCommSplit, comm, r->index == 3 ? NCCL_SPLIT_NOCOLOR : r->index % 2, -r->index, &child, NULL);
  EXPECT(!child == (r->index == 3));
  if (r->index != 1) DONE(ncclCommShrink, comm, (int[]){1}, 1, &survivors, NULL, 0);
  DONE(ncclCommDestroy, comm);
  if (child) expect_place(child, r->index == 0, r->index == 1 ? 1 : 2);
  if (child) EXPECT(sum_over(r, child, 1 << r->index) == (r->index == 1 ? 2 : 5));
  DONE(ncclCommDestroy, child);
  if (r->index == 1) return;
  expect_place(survivors, r->index - (r->index > 1), 3);
  EXPECT(sum_over(r, survivors, 1 << r->index) == 13);
  DONE(ncclCommDestroy, survivors);
}

Test(comms, split_and_shrink) { RUN(children, 4, .bare = true, .processes = true); }

static void scalable(rank *r) {
  ncclUniqueId ids[2];
  usage before = {0};
  take_place(r);
  for (int round = 0; round < 3; round++) {
    ncclComm_t comm;
    if (r->index < 2) DONE(ncclGetUniqueId, (ncclUniqueId *)r->board->notes[r->index]);
    meet(r);
    for (int i = 0; i < 2; i++) memcpy(&ids[i], r->board->notes[i], sizeof *ids);
    DONE(ncclCommInitRankScalable, &comm, r->count, r->index, 2, ids, NULL);
    EXPECT(sum_over(r, comm, r->index) == 3);
    if (round == 1) DONE(ncclCommAbort, comm), sleep_ms(1000);
    else DONE(ncclCommDestroy, comm);
    if (round == 0) before = usage_now(r);
  }
  expect_usage(r, before);
}

Test(comms, leave_nothing_behind_of_spare_ids_or_an_abort) { RUN(scalable, 3, .bare = true, .processes = true); }

static void non_blocking(rank *r) {
  ncclConfig_t config = weft_nccl_unset_config;
  config.blocking = r->argument ? INT_MIN : 0;
  ncclComm_t comm, child;
  ncclResult_t state;
  take_place(r);
  ncclUniqueId id = share_id(r);
  if (r->index) await_flag(r, 1);
  GIVES(ncclInProgress, ncclCommInitRankConfig, &comm, r->count, id, r->index, &config);
  if (r->index == 0) {
    DONE(ncclCommGetAsyncError, comm, &state);
    EXPECT(state == ncclInProgress);
    REFUSED(ncclInvalidArgument, "still in an earlier call", ncclBcast, NULL, 1, ncclInt8, 0, comm, r->stream);
    DONE(ncclCommRegister, comm, &state, sizeof state, &(void *){NULL});
    r->board->flag = 1;
  }
  EXPECT(await_ready(comm) == ncclSuccess);
  if (r->index)
    REFUSED(ncclInvalidArgument, "the root is -1", ncclBcast, NULL, 1, ncclInt8, -1, comm, r->stream); /* alike */
  EXPECT(sum_over(r, comm, 1) == r->count);
  exchange_with_all(r, comm, 10);
  GIVES(ncclInProgress, ncclCommSplit, comm, 0, 0, &child, NULL);
  EXPECT(await_ready(comm) == ncclSuccess && sum_over(r, child, 1) == r->count);
  GIVES(ncclInProgress, ncclCommFinalize, child);
  EXPECT(await_ready(child) == ncclSuccess);
  DONE(ncclCommDestroy, child);
  DONE(ncclCommDestroy, comm);
}

Test(non_blocking, calls_return_before_their_peers_come) {
  RUN(non_blocking, 6, false, .bare = true, .processes = true, .domains = "000111");
}

Test(non_blocking, can_be_set_from_outside) {
  RUN(non_blocking, 2, true, .bare = true, .processes = true, .settings = {"NCCL_COMM_BLOCKING=0"});
}

/* A long group takes a while to be cleared away, and rank 0 is in its next call by then. */
static void back_to_back(rank *r) {
  enum { PAIRS = 8000 };
  ncclConfig_t config = weft_nccl_unset_config;
  config.blocking = 0;
  ncclComm_t comm, child;
  ncclResult_t state;
  take_place(r);
  GIVES(ncclInProgress, ncclCommInitRankConfig, &comm, r->count, share_id(r), r->index, &config);
  EXPECT(await_ready(comm) == ncclSuccess);
  ncclResult_t (*ask)(ncclComm_t, ncclResult_t *) = nccl_symbol("ncclCommGetAsyncError");
  DONE(ncclGroupStart);
  DONE(ncclCommSplit, comm, NCCL_SPLIT_NOCOLOR, 0, &child, NULL);
  for (int i = 0; i < PAIRS && r->index == 0; i++) {
    DONE(ncclSend, NULL, 0, ncclInt8, 0, comm, r->stream);
    DONE(ncclRecv, NULL, 0, ncclInt8, 0, comm, r->stream);
  }
  GIVES(ncclInProgress, ncclGroupEnd);
  while (ask(comm, &state) == ncclSuccess && state == ncclInProgress) usleep(10);
  if (r->index) await_flag(r, 1);
  GIVES(ncclInProgress, ncclCommSplit, comm, NCCL_SPLIT_NOCOLOR, 0, &child, NULL);
  sleep_ms(100);
  EXPECT_THAT(r->index || (ask(comm, &state) == ncclSuccess && state == ncclInProgress), "it has ended alone");
  r->board->flag = 1;
  EXPECT(await_ready(comm) == ncclSuccess);
  DONE(ncclCommDestroy, comm);
}

Test(non_blocking, a_group_that_has_ended_does_not_end_the_next_call) {
  RUN(back_to_back, 2, .bare = true, .processes = true, .settings = {"WEFT_SCRATCH_BYTES=134217728"});
}

static void given_up(rank *r) {
  ncclConfig_t config = weft_nccl_unset_config;
  config.blocking = 0;
  ncclComm_t comm;
  take_place(r);
  GIVES(ncclInProgress, ncclCommInitRankConfig, &comm, 1, (ncclUniqueId){{0}}, 0, &config);
  expect_result(__FILE__, __LINE__, await_ready(comm), ncclInvalidArgument, "the id is not one");
  REFUSED(ncclInvalidUsage, "could not be made", ncclCommCount, comm, &(int){0});
  DONE(ncclCommDestroy, comm);

  ncclUniqueId id = share_id(r);
  if (r->index) await_flag(r, 1);
  GIVES(ncclInProgress, ncclCommInitRankConfig, &comm, 2, id, r->index, &config);
  if (r->index) expect_result(__FILE__, __LINE__, await_ready(comm), ncclRemoteError, NULL);
  DONE(ncclCommAbort, comm);
  r->board->flag = 1;
  meet(r);
}

Test(non_blocking, an_init_can_fail_or_be_aborted) { RUN(given_up, 2, .bare = true, .processes = true); }

/* Joins with these settings, calls once, and returns what was logged. */
static const char *log_of_a_job(rank *r, ncclResult_t wanted) {
  ncclComm_t comm;
  take_place(r);
  listen_to_stderr();
  ncclResult_t result = NCCL(ncclCommInitRank, &comm, r->count, share_id(r), r->index);
  if (comm) sum_over(r, comm, 1);
  NCCL(ncclCommDestroy, comm);
  const char *heard = stderr_heard();
  EXPECT_THAT(result == wanted, "%s", heard);
  return heard;
}

static void silent(rank *r) { EXPECT(!*log_of_a_job(r, ncclSuccess)); }
Test(settings, nothing_is_printed_unasked) { RUN(silent, 2, .bare = true, .processes = true); }

static void talkative(rank *r) {
  const char *log = log_of_a_job(r, ncclSuccess);
  if (r->index == 0) HEARD(log, "weft stands in for NCCL version 2.32.7");
  HEARD(log, "weft has served 1 of NCCL's calls, and the fall-back 0");
  HEARD(log, "by TCP");
}

/* Were RDMA looked for, the missing library would be an error. */
Test(settings, nccl_debug_and_nccl_ib_disable) {
  RUN(talkative, 2, .bare = true, .processes = true, .domains = "01",
      .settings = {"NCCL_DEBUG=info", "NCCL_IB_DISABLE=1", "WEFT_RDMA_LIBRARY=/nowhere"});
}

static void pair(rank *r) {
  const char *log = log_of_a_job(r, ncclSuccess);
  HEARD(log, "opened 50331648 bytes");
  if (r->index == 0 && on_cpu()) HEARD(log, "no_multicast");
}

Test(comms, of_two_ranks_have_the_whole_scratch_and_no_multicast) {
  RUN(pair, 2, .bare = true, .processes = true, .settings = {"WEFT_LOG=debug"});
}

static void no_interface(rank *r) {
  (void)r;
  ncclUniqueId id;
  setenv("NCCL_SOCKET_IFNAME", "=absent0", 1);
  DONE(ncclGetUniqueId, &id); /* weft's own setting comes first */
  unsetenv("WEFT_SOCKET_IFNAME");
  REFUSED(ncclInvalidArgument, "absent0", ncclGetUniqueId, &id);
}

Test(settings, nccl_socket_ifname) { RUN(no_interface, 1, .bare = true); }

static void tuned(rank *r) {
  weft_device_info device;
  char path[] = "/tmp/weft_tuning_XXXXXX";
  OK(weft_device_describe(0, &device));
  int table = mkstemp(path);
  EXPECT(table >= 0);
  dprintf(table,
          "weft tuning 1\ntopology architecture=%s ranks=1 domains=1 link=local ranks_per_device=1\n"
          "allreduce 0 max two_shot 1 128\n",
          device.architecture);
  close(table);
  setenv("WEFT_TUNING", path, 1);
  const char *log = log_of_a_job(r, ncclSuccess);
  remove(path);
  HEARD(log, "by two_shot on 1 x 128 threads, as the tuning table says");
}

Test(settings, a_tuning_table_applies) { RUN(tuned, 1, .bare = true, .settings = {"WEFT_LOG=debug"}); }

Test(library, has_nccls_name_and_exports_nothing_else) {
  SHELL(0, "readelf -d " DROP_IN " | grep SONAME");
  SAYS("[libnccl.so.2]");
  shell(output, sizeof output, "nm -D --defined-only " DROP_IN " | grep -v ' nccl[A-Z]'");
  cr_expect_str_empty(output);
}

Test(library, exports_all_that_it_declares) {
  SHELL(0,
        "bash -c \"diff <(grep -o 'nccl[A-Za-z0-9]*(' bindings/nccl/abi_calls.h | tr -d '(' | sort) "
        "<(nm -D --defined-only --format=just-symbols " DROP_IN " | sort)\"");
}

static void untouched(rank *r) {
  usage before = usage_now(r);
  int version;
  DONE(ncclGetVersion, &version);
  EXPECT(version == 23207 && *NCCL(ncclGetErrorString, ncclRemoteError) && *NCCL(ncclGetErrorString, 99));
  DONE(ncclGroupStart);
  DONE(ncclGroupEnd);
  expect_usage(r, before);
}

/* CUDA would open its devices and start threads. */
Test(library, starts_nothing_when_it_is_loaded) { RUN(untouched, 1, .bare = true); }
