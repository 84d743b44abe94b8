/* Growing, suspending and resuming. */
#include "tests/nccl/fixture.h"
#include "tests/runtime/windows.h"

enum { ID_PASSED, ID_KEPT, REVOKED_FIRST, WAYS_TO_GROW };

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
  meet(r);
  bool passes = !parent || (r->index == 1 && r->argument == ID_PASSED);
  DONE(ncclCommGrow, parent, r->count, passes ? shared : NULL, parent ? -1 : r->index, &child, NULL);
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
  EXPECT(!child && sum_over(r, comm, 1) == 2);
  DONE(ncclCommGetUniqueId, comm, &(ncclUniqueId){{0}});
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
