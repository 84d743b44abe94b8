/* Collectives, messages, groups and memory, in the drop-in as programs load it. */
#include <stdlib.h>

#include "tests/nccl/fixture.h"

const char *library_path = DROP_IN;

static void types_and_operators(rank *r) {
  ncclComm_t comm = join(r, NULL);
  fixture f = set_up(r, 8 * 101 * r->count, (weft_coll_options){0});
  uint64_t seed = 0;
  for (weft_type type = 0; type <= WEFT_U64; type++) {
    if (type > WEFT_E5M2 && type < WEFT_F64) continue;
    for (int kind = 0; kind < COLLECTIVE_OPS + WEFT_BARRIER; kind++, seed++) {
      trial t = {101,
                 type,
                 kind < COLLECTIVE_OPS ? kind : (int)(mix(seed) % COLLECTIVE_OPS),
                 .seed = seed,
                 .collective = kind < COLLECTIVE_OPS ? WEFT_ALLREDUCE : kind - COLLECTIVE_OPS,
                 .root = (int)(mix(seed + 1) % r->count),
                 .in_place = mix(seed + 2) % 2,
                 .factor_on_device = type % 2};
      prepare(&f, &t);
      expect_result(__FILE__, __LINE__, call_trial(&f, &t, comm), ncclSuccess, NULL);
      verify(&f, &t);
    }
  }
  tear_down(&f);
  DONE(ncclCommDestroy, comm);
}

Test(collectives, have_every_type_and_operator) { RUN(types_and_operators, 3, .processes = true); }

static void every_collective(rank *r) {
  ncclComm_t comm = join(r, NULL);
  fixture f = set_up(r, 4096, (weft_coll_options){0});
  check_every_collective(&f, comm);
  DONE(ncclAllReduce, NULL, NULL, 0, ncclFloat32, ncclSum, comm, r->stream);
  tear_down(&f);
  DONE(ncclCommDestroy, comm);
}

Test(collectives, run_alone) { RUN(every_collective, 1); }
Test(collectives, run_between_threads) { RUN(every_collective, 4); }
Test(collectives, run_across_domains) { RUN(every_collective, 4, .processes = true, .domains = "0011"); }

static void await_mappings(int wanted) {
  for (int ms = 0; on_cpu() && shared_mappings() != wanted; ms++, sleep_ms(1))
    EXPECT_THAT(ms < 20000, "%d pieces of memory are mapped, not %d", shared_mappings(), wanted);
}

static void on_a_window(rank *r) {
  enum { COUNT = SANITIZED ? 1001 : 300001 };
  ncclComm_t comm = join(r, NULL);
  fixture f = set_up(r, 4L * COUNT, (weft_coll_options){0}), on_window = f;
  DONE(ncclSignal, r->index, 0, 0, 0, comm, r->stream); /* or the window would bring the signals' counts with it */
  int mappings = shared_mappings();
  ncclWindow_t window = NULL;
  void *buffer, *registration = NULL;
  DONE(ncclMemAlloc, &buffer, 2 * f.half);
  if (r->index == 0) DONE(ncclCommRegister, comm, buffer, 2 * f.half, &registration);
  DONE(ncclCommWindowRegister, comm, buffer, 2 * f.half, &window, 1);
  EXPECT(!window == !r->argument);
  on_window.memories[PLAIN] = buffer;
  trial t = {COUNT, WEFT_F32};
  prepare(&on_window, &t);
  expect_result(__FILE__, __LINE__, call_trial(&on_window, &t, comm), ncclSuccess, NULL);
  verify(&on_window, &t);
  meet(r);

  if (r->index == 0) DONE(ncclCommDeregister, comm, registration);
  if (r->index == 0) REFUSED(ncclInvalidArgument, "is not registered", ncclCommDeregister, comm, registration);
  DONE(ncclCommWindowDeregister, comm, window);
  if (window) REFUSED(ncclInvalidArgument, "is not a window", ncclCommWindowDeregister, comm, window);
  DONE(ncclMemFree, buffer);
  if (on_cpu() && r->index == 0) EXPECT_THAT(shared_mappings() == mappings, "the window is still mapped");
  await_mappings(mappings); /* rank 1 unmaps the registration in its own time */
  tear_down(&f);
  DONE(ncclCommDestroy, comm);
}

static void registered(rank *r) {
  enum { COUNT = SANITIZED ? 1001 : 100001 };
  ncclComm_t comm = join(r, NULL);
  int64_t *words, on_host;
  DONE(ncclMemAlloc, (void **)&words, COUNT * sizeof *words);
  OK(weft_memcpy(words, words_from(r, r->index, COUNT), COUNT * sizeof *words, r->stream));
  int mappings = shared_mappings();
  meet(r);
  void *registration, *hint;
  DONE(ncclCommRegister, comm, words, COUNT * sizeof *words, &registration);
  DONE(ncclCommRegister, comm, &on_host, sizeof on_host, &hint);
  await_mappings(mappings + r->count - 1);
  DONE(ncclAllReduce, words, words, COUNT, ncclInt64, ncclMax, comm, r->stream);
  expect_words(r, words, r->count - 1, COUNT);
  meet(r);
  DONE(ncclCommDeregister, comm, registration);
  await_mappings(mappings);
  DONE(ncclCommDestroy, comm);
}

Test(memory, peers_map_what_is_registered_until_it_is_deregistered) { RUN(registered, 3, .processes = true); }

Test(memory, a_window_is_unmapped_when_it_is_freed) { RUN(on_a_window, 2, true, .processes = true); }
Test(memory, a_window_is_null_without_peer_access) {
  RUN(on_a_window, 2, false, .processes = true, .settings = {"WEFT_PEER_ACCESS=0"});
}

static void messages(rank *r) {
  ncclComm_t comm = join(r, NULL);
  exchange_with_all(r, comm, 1);
  exchange_with_all(r, comm, r->argument);
  DONE(ncclCommDestroy, comm);
}

/* That is more than all the slots between two ranks. */
Test(messages, progress_together_at_any_size) {
  RUN(messages, 3, 100000, .bare = true, .processes = true, .settings = {"WEFT_SCRATCH_BYTES=1048576"});
}

/* Ranks 1 and 3, among others, are neither on one rail nor next to each other. */
Test(messages, connect_on_first_use) { RUN(messages, 6, 1000, .bare = true, .processes = true, .domains = "000111"); }

static void uneven(rank *r) {
  ncclComm_t comm = join(r, NULL);
  size_t in_counts[3], in_offsets[3], out_counts[3], out_offsets[3];
  for (size_t peer = 0; peer < 3; peer++) {
    in_counts[peer] = 3 * peer, out_counts[peer] = (size_t)3 * r->index;
    in_offsets[peer] = 10 * peer, out_offsets[peer] = 20 - 10 * peer;
  }
  int64_t *in = words_from(r, 100L * r->index, 30), *out = words_from(r, -100, 30);
  DONE(ncclAllToAllv, in, in_counts, in_offsets, out, out_counts, out_offsets, ncclInt64, comm, r->stream);
  for (int peer = 0; peer < 3; peer++) {
    size_t end = out_offsets[peer] + out_counts[peer];
    expect_words(r, out + out_offsets[peer], 100 * peer + 10 * r->index, out_counts[peer]);
    expect_words(r, out + end, -100 + (int64_t)end, 1);
  }
  DONE(ncclCommDestroy, comm);
}

Test(messages, make_rccls_uneven_all_to_all) { RUN(uneven, 3, .bare = true, .processes = true); }

static void nested(rank *r) {
  ncclComm_t comm = join(r, NULL);
  fixture f = set_up(r, 4096, (weft_coll_options){0});
  DONE(ncclGroupStart);
  DONE(ncclGroupEnd);
  REFUSED(ncclInvalidUsage, "has not begun", ncclGroupEnd);

  trial t = {77, WEFT_BF16, WEFT_PREMULTIPLIED_SUM};
  int64_t *token = words_from(r, r->index, 2);
  prepare(&f, &t);
  DONE(ncclGroupStart);
  DONE(ncclGroupStart);
  if (r->index == 0) DONE(ncclSend, token, 1, ncclInt64, 1, comm, r->stream); /* ahead of the collective on one rank */
  expect_result(__FILE__, __LINE__, call_trial(&f, &t, comm), ncclSuccess, NULL);
  if (r->index == 1) DONE(ncclRecv, token, 1, ncclInt64, 0, comm, r->stream);
  DONE(ncclGroupEnd);
  meet(r);
  expect_words(r, token, r->index, 1);
  DONE(ncclGroupEnd);
  verify(&f, &t);
  expect_words(r, token, 0, 1);
  tear_down(&f);
  DONE(ncclCommDestroy, comm);
}

Test(groups, nest_and_outlive_their_operators) { RUN(nested, 2, .processes = true); }

static void refusals(rank *r) {
  ncclComm_t comm = join(r, NULL);
  weft_stream s = r->stream;
  int64_t *a = words_from(r, 5, 8);
  ncclRedOp_t op;
  REFUSED(ncclInvalidArgument, "type 12", ncclAllReduce, a, a, 1, ncclNumTypes, ncclSum, comm, s);
  REFUSED(ncclInvalidArgument, "operator 5", ncclAllReduce, a, a, 1, ncclInt64, ncclNumOps, comm, s);
  REFUSED(ncclInvalidArgument, "is not a comm", ncclAllReduce, a, a, 1, ncclInt64, ncclSum, NULL, s);
  REFUSED(ncclInvalidArgument, "is NULL", ncclAllReduce, NULL, a, 1, ncclInt64, ncclSum, comm, s);
  REFUSED(ncclInvalidArgument, "the root is 2", ncclBcast, a, 1, ncclInt64, 2, comm, s);
  REFUSED(ncclInvalidArgument, "the peer is -1", ncclSend, a, 1, ncclInt64, -1, comm, s);
  if (r->index) REFUSED(ncclInvalidArgument, "more than any memory", ncclSend, a, SIZE_MAX / 4, ncclInt64, 0, comm, s);
  else REFUSED(ncclInvalidArgument, "is NULL", ncclRecv, NULL, 1, ncclInt64, 1, comm, s);
  REFUSED(ncclInvalidUsage, "device API", ncclDevCommCreate, comm, NULL, NULL);
  REFUSED(ncclInvalidUsage, "device API", ncclDevCommDestroy, comm, NULL);
  DONE(ncclRedOpCreatePreMulSum, &op, &(int64_t){2}, ncclInt64, ncclScalarHostImmediate, comm);
  REFUSED(ncclInvalidArgument, "made for type 4", ncclAllReduce, a, a, 1, ncclInt32, op, comm, s);
  DONE(ncclRedOpDestroy, op, comm);
  REFUSED(ncclInvalidArgument, "has destroyed it", ncclAllReduce, a, a, 1, ncclInt64, op, comm, s);
  REFUSED(ncclInvalidArgument, "built in", ncclRedOpDestroy, ncclAvg, comm);

  DONE(ncclGroupStart); /* a group with a refused call does nothing */
  DONE(ncclAllReduce, a, a, 8, ncclInt64, ncclSum, comm, s);
  REFUSED(ncclInvalidArgument, "the peer is 2", ncclRecv, a, 1, ncclInt64, 2, comm, s);
  REFUSED(ncclInvalidArgument, "the peer is 2", ncclGroupEnd);
  expect_words(r, a, 5, 8);
  EXPECT(sum_over(r, comm, 1) == 2);
  exchange_with_all(r, comm, 1);

  DONE(ncclCommFinalize, comm);
  REFUSED(ncclInvalidUsage, "finalized", ncclAllReduce, a, a, 1, ncclInt64, ncclSum, comm, s);
  DONE(ncclCommDestroy, comm);
  REFUSED(ncclInvalidArgument, "has been destroyed", ncclCommDestroy, comm);
  REFUSED(ncclInvalidArgument, "has been destroyed", ncclCommAbort, comm);
}

Test(calls, are_refused_with_a_reason) { RUN(refusals, 2, .bare = true, .processes = true); }

static float estimate(const rank *r, ncclComm_t comm, int64_t *words, size_t count, int calls) {
  ncclSimInfo_t info = weft_nccl_unset_estimate;
  DONE(ncclGroupStart);
  while (calls--) DONE(ncclAllReduce, words, words, count, ncclInt64, ncclSum, comm, r->stream);
  DONE(ncclGroupSimulateEnd, &info);
  return info.estimatedTime;
}

static void simulated(rank *r) {
  ncclComm_t comm = join(r, NULL);
  int64_t *words = words_from(r, 1, 1 << 16);
  float small = estimate(r, comm, words, 1, 1), large = estimate(r, comm, words, 1 << 16, 1);
  EXPECT(small > 0 && large > small && estimate(r, comm, words, 1, 2) == 2 * small);
  expect_words(r, words, 1, 1 << 16);
  ncclSimInfo_t info = weft_nccl_unset_estimate;
  DONE(ncclGroupStart);
  DONE(ncclSend, words, 1, ncclInt64, 0, comm, r->stream);
  REFUSED(ncclInvalidUsage, "a cost model for sends", ncclGroupSimulateEnd, &info);
  DONE(ncclGroupStart);
  REFUSED(ncclInvalidArgument, "NCCL_SIM_INFO_INITIALIZER", ncclGroupSimulateEnd, &(ncclSimInfo_t){0});
  EXPECT(sum_over(r, comm, 1) == 2);
  DONE(ncclCommDestroy, comm);
}

Test(groups, can_be_simulated) { RUN(simulated, 2, .bare = true, .processes = true); }

/* All on one device, so that this runs with one GPU. */
static void one_thread(rank *r) {
  enum { RANKS = 3, COUNT = 64, CALLS = 40 };
  ncclComm_t comms[RANKS], halves[RANKS];
  ncclWindow_t windows[RANKS];
  rank ranks[RANKS];
  int64_t *buffers[RANKS];
  for (int i = 0; i < RANKS; i++) ranks[i] = (rank){0, 1}, take_place(&ranks[i]);
  ncclUniqueId id = share_id(r);
  if (r->argument) DONE(ncclCommInitAll, comms, RANKS, (int[RANKS]){0});
  DONE(ncclGroupStart);
  for (int i = 0; i < RANKS && !r->argument; i++) DONE(ncclCommInitRank, &comms[i], RANKS, id, i);
  DONE(ncclGroupEnd);

  DONE(ncclGroupStart);
  for (int i = 0; i < RANKS; i++) {
    buffers[i] = words_from(&ranks[i], 1000L * i, 2L * COUNT);
    DONE(ncclCommWindowRegister, comms[i], buffers[i], 16L * COUNT, &windows[i], 1);
    DONE(ncclCommSplit, comms[i], 0, -i, &halves[i], NULL);
  }
  DONE(ncclGroupEnd);

  DONE(ncclGroupStart);
  for (int i = 0; i < RANKS; i++) {
    EXPECT(windows[i]);
    for (int call = 0; call < CALLS; call++)
      DONE(ncclBcast, buffers[i] + call, 1, ncclInt64, 0, halves[i], ranks[i].stream);
    DONE(ncclSend, buffers[i] + CALLS, 1, ncclInt64, (i + 1) % RANKS, comms[i], ranks[i].stream);
    DONE(ncclRecv, buffers[i] + COUNT, 1, ncclInt64, (i + RANKS - 1) % RANKS, comms[i], ranks[i].stream);
  }
  DONE(ncclGroupEnd);
  for (int i = 0; i < RANKS; i++) {
    expect_words(&ranks[i], buffers[i], 1000L * (RANKS - 1), CALLS);
    expect_words(&ranks[i], buffers[i] + COUNT, 1000 * ((i + RANKS - 1) % RANKS) + CALLS, 1);
  }

  DONE(ncclGroupStart);
  for (int i = 0; i < RANKS; i++) DONE(ncclCommFinalize, comms[i]), DONE(ncclCommDestroy, halves[i]);
  DONE(ncclGroupEnd);
  for (int i = 0; i < RANKS; i++) DONE(ncclCommDestroy, comms[i]), weft_stream_destroy(ranks[i].stream);
}

Test(one_thread, serves_several_ranks_in_groups) { RUN(one_thread, 1, false, .bare = true); }
Test(one_thread, makes_them_all_at_once) { RUN(one_thread, 1, true, .bare = true); }

static void destroyed_together(rank *r) {
  ncclComm_t comms[2];
  take_place(r);
  DONE(ncclCommInitAll, comms, 2, (int[]){0, 0});
  DONE(ncclGroupStart);
  for (int i = 0; i < 2; i++) DONE(ncclCommDestroy, comms[i]);
  DONE(ncclGroupEnd);
  EXPECT_THAT(!shared_mappings(), "the comms are still being freed, and the program may now reset the device");
}

Test(one_thread, has_freed_its_comms_when_their_group_ends) { RUN(destroyed_together, 1, .bare = true); }

static void half_launched(rank *r) {
  ncclComm_t comms[2];
  rank ranks[2] = {{0, 1}, {0, 1}};
  (void)r;
  for (int i = 0; i < 2; i++) take_place(&ranks[i]);
  int64_t *words = words_from(ranks, 7, 2);
  DONE(ncclCommInitAll, comms, 2, (int[]){0, 0});
  DONE(ncclGroupStart);
  for (int i = 0; i < 2; i++)
    DONE(ncclAllReduce, i ? NULL : words, words + i, 1, ncclInt64, ncclSum, comms[i], ranks[i].stream);
  EXPECT(NCCL(ncclGroupEnd) != ncclSuccess);
  for (int i = 0; i < 2; i++) EXPECT(await_error(comms[i]) == ncclInvalidUsage);
  HEARD(NCCL(ncclGetLastError, comms[0]), "rank 1 called allreduce, which was refused");
  DONE(ncclCommDestroy, comms[1]); /* on a GPU this waits for the other rank's kernel too, which holds */
  EXPECT(word_at(ranks, words) == UINT64_MAX);
  DONE(ncclCommDestroy, comms[0]);
}

Test(one_thread, fails_a_job_of_which_it_could_launch_only_some_ranks) { RUN(half_launched, 1, .bare = true); }
