/* Set-up that is aborted while a rank is missing. */
#include "tests/nccl/fixture.h"
#include "tests/runtime/windows.h"

enum { BY_AN_ID, AS_THE_HOST_OF_AN_ADDRESS, WITH_NOBODY_AT_AN_ADDRESS, A_SPLIT, A_SHRINK, A_GROW, WAYS };

/* Rank 0 begins something to which rank 1 never comes. */
static ncclComm_t begin_in_vain(long how, ncclComm_t parent, ncclConfig_t *config) {
  ncclComm_t comm = NULL;
  ncclUniqueId id;
  if (how < A_SPLIT) {
    if (how != BY_AN_ID) setenv("NCCL_COMM_ID", free_address(), 1);
    DONE(ncclGetUniqueId, &id);
    unsetenv("NCCL_COMM_ID");
    GIVES(ncclInProgress, ncclCommInitRankConfig, &comm, 2, id, how == WITH_NOBODY_AT_AN_ADDRESS, config);
  }
  if (how == A_SPLIT) GIVES(ncclInProgress, ncclCommSplit, parent, 0, 0, &comm, NULL);
  if (how == A_SHRINK) GIVES(ncclInProgress, ncclCommShrink, parent, NULL, 0, &comm, NULL, 0);
  return comm;
}

static void abandon(rank *r, long how) {
  ncclConfig_t config = weft_nccl_unset_config;
  config.blocking = 0;
  ncclComm_t parent, comm = NULL;
  GIVES(ncclInProgress, ncclCommInitRankConfig, &parent, 2, share_id(r), r->index, &config);
  EXPECT(await_ready(parent) == ncclSuccess);
  meet(r);
  if (how == A_GROW) { /* here both ranks wait for a third */
    if (r->index == 0) DONE(ncclCommGetUniqueId, parent, &(ncclUniqueId){{0}});
    GIVES(ncclInProgress, ncclCommGrow, parent, 3, NULL, -1, &comm, NULL);
  } else if (r->index == 0) {
    comm = begin_in_vain(how, parent, &config);
  }
  sleep_ms(50);
  DONE(ncclCommAbort, comm);
  if (how != A_SPLIT) EXPECT(await_ready(parent) != ncclInProgress);
  if (r->index == 0) DONE(ncclCommAbort, parent);
  meet(r);
  if (r->index) DONE(ncclCommAbort, parent);
}

/* An aborted comm is freed in the background, so each rank looks again until both are back where they were. */
static void await_usage(rank *r, usage before) {
  for (int looks = 0; looks < 100; looks++) {
    usage now = usage_now(r);
    r->board->notes[2 + r->index][0] = (char)!memcmp(&now, &before, sizeof now);
    meet(r);
    if (r->board->notes[2][0] && r->board->notes[3][0]) return;
  }
  expect_usage(r, before);
}

static void aborted(rank *r) {
  DONE(ncclCommDestroy, join(r, NULL));
  usage before = usage_now(r);
  abandon(r, r->argument);
  await_usage(r, before);
}

Test(abort, ends_set_up_and_leaves_nothing) {
  for (int how = 0; how < WAYS; how++) RUN(aborted, 2, how, .bare = true, .processes = true);
}
