/* Calls that NCCL lets differ between ranks, and groups that are larger than one launch. */
#include "tests/nccl/fixture.h"

static void empty_on_one(rank *r) {
  ncclComm_t comm = join(r, NULL);
  if (r->index == 0) DONE(ncclAllReduce, NULL, NULL, 0, ncclFloat32, ncclSum, comm, r->stream);
  if (r->index == 1) REFUSED(ncclInvalidArgument, "the root is 2", ncclBcast, NULL, 0, ncclInt8, 2, comm, r->stream);
  EXPECT(sum_over(r, comm, 21) == 42);
  DONE(ncclGroupStart);
  if (r->index == 1) DONE(ncclAllGather, NULL, NULL, 0, ncclInt8, comm, r->stream);
  DONE(ncclGroupEnd);
  EXPECT(sum_over(r, comm, 2) == 4);
  DONE(ncclCommDestroy, comm);
}

Test(matching, an_empty_collective_is_dropped) { RUN(empty_on_one, 2, .bare = true, .processes = true); }

static void by_bytes(rank *r) {
  enum { WORDS = 128 };
  ncclComm_t comm = join(r, NULL);
  ncclDataType_t type = r->index ? ncclUint8 : ncclFloat32;
  size_t count = r->index ? 8 * WORDS : 2 * WORDS;
  int64_t *in = words_from(r, 1000L * r->index, 2L * WORDS), *out = words_from(r, -5000, 2L * WORDS);
  DONE(ncclBroadcast, in, out, count, type, 0, comm, r->stream);
  expect_words(r, out, 0, WORDS);
  DONE(ncclAllGather, in, out, count, type, comm, r->stream);
  expect_words(r, out + WORDS, 1000, WORDS);
  DONE(ncclAlltoAll, in, out, count, type, comm, r->stream);
  expect_words(r, out + WORDS, 1000 + WORDS * r->index, WORDS);
  DONE(ncclScatter, in, out, count, type, 1, comm, r->stream);
  expect_words(r, out, 1000 + WORDS * r->index, WORDS);
  DONE(ncclGather, in, out, count, type, 1, comm, r->stream);
  if (r->index) expect_words(r, out, 0, WORDS);
  DONE(ncclCommDestroy, comm);
}

Test(matching, copies_go_by_bytes) { RUN(by_bytes, 2, .bare = true, .processes = true); }

static void negative_colors(rank *r) {
  static const int colors[] = {-2, INT_MAX - 1, -2, INT_MIN};
  static const int64_t sums[] = {5, 2, 5, 8};
  ncclComm_t comm = join(r, NULL), child;
  DONE(ncclCommSplit, comm, colors[r->index], 0, &child, NULL);
  EXPECT(sum_over(r, child, 1 << r->index) == sums[r->index]);
  DONE(ncclCommDestroy, child);
  DONE(ncclCommDestroy, comm);
}

Test(matching, a_color_may_be_negative) { RUN(negative_colors, 4, .bare = true, .processes = true); }

/* Pairs differ, so that ranks cut their groups at different places. */
static long messages_between(const rank *r, int from, int to) { return r->argument + 37L * ((from + 2 * to) % 3); }

/* Every send comes before any receive, so cutting the group in the program's order would hang. */
static void many_messages(rank *r) {
  ncclComm_t comm = join(r, NULL);
  long room = r->argument + 100;
  int64_t *in = words_from(r, (int64_t)r->index << 32, room), *out = words_from(r, -1, room * r->count);
  DONE(ncclGroupStart);
  for (int peer = 0; peer < r->count; peer++)
    for (long i = 0; i < messages_between(r, r->index, peer); i++)
      DONE(ncclSend, in + i, 1, ncclInt64, peer, comm, r->stream);
  for (int peer = 0; peer < r->count; peer++)
    for (long i = 0; i < messages_between(r, peer, r->index); i++)
      DONE(ncclRecv, out + peer * room + i, 1, ncclInt64, peer, comm, r->stream);
  DONE(ncclGroupEnd);
  for (int peer = 0; peer < r->count; peer++)
    expect_words(r, out + peer * room, (int64_t)peer << 32, messages_between(r, peer, r->index));
  DONE(ncclCommDestroy, comm);
}

#define LEAST_SCRATCH .settings = {"WEFT_SCRATCH_BYTES=1048576"}

Test(large_groups, take_more_messages_than_one_launch) {
  RUN(many_messages, 2, SANITIZED ? 513 : 2050, .bare = true, .processes = true);
}
Test(large_groups, take_them_on_one_rank) { RUN(many_messages, 1, 1100, .bare = true); }
Test(large_groups, take_them_across_domains) {
  RUN(many_messages, 3, 100, .bare = true, .processes = true, .domains = "001", LEAST_SCRATCH);
}

/* The second of three launches is refused on both ranks. */
static void refused_midway(rank *r) {
  ncclComm_t comm = join(r, NULL);
  int64_t *words = words_from(r, 7, 600);
  DONE(ncclGroupStart);
  for (int i = 0; i < 600; i++)
    if (r->index) DONE(ncclRecv, i == 300 ? NULL : words + i, 1, ncclInt64, 0, comm, r->stream);
    else DONE(ncclSend, i == 300 ? NULL : words + i, 1, ncclInt64, 1, comm, r->stream);
  REFUSED(ncclInvalidArgument, "its buffer is NULL", ncclGroupEnd);
  exchange_with_all(r, comm, 4);
  DONE(ncclCommDestroy, comm);
}

Test(large_groups, that_are_refused_midway_leave_the_comm_healthy) {
  RUN(refused_midway, 2, .bare = true, .processes = true, LEAST_SCRATCH);
}
