/* Each allocation and system call of set-up fails in turn, on one rank. Then either every rank gets an error, or all
 * can do without and the sums are right; and nothing is left behind. AddressSanitizer minds the heap. */
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <weft/elastic.h>
#include <weft/moe.h>
#include <weft/plan.h>
#include <weft/tune.h>

#include "tests/runtime/windows.h"
#include "tests/set_up/failing_calls.h"

typedef enum stage {
  JOINING,
  SPLITTING,
  GROWING,
  SHRINKING,
  WINDOWS,
  CHANNELS,
  COLL,
  TUNING,
  PLAN,
  MOE,
  SUSPENDING,
  STAGES
} stage;

typedef struct made {
  rank *r;
  weft_comm *parent, *comm;
  void *memory;
  weft_window *windows[2];
  weft_coll *coll;
  weft_moe *moe;
} made;

static weft_status make_windows(made *m) {
  WEFT_TRY(weft_window_alloc(m->comm, 4096, &m->windows[0]));
  WEFT_TRY(weft_alloc(4096, &m->memory));
  return weft_window_register(m->comm, m->memory, 4096, &m->windows[1]);
}

/* A resumption that has failed for want of something is made again. */
static weft_status suspend_and_resume(weft_comm *comm) {
  WEFT_TRY(weft_comm_suspend(comm));
  weft_status status = weft_comm_resume(comm);
  return weft_comm_suspended(comm) ? weft_comm_resume(comm) : status;
}

static weft_status make(made *m, stage s) {
  weft_channel channel;
  switch (s) {
    case JOINING: return weft_comm_create(&m->r->options, &m->comm);
    case SPLITTING: m->parent = m->comm, m->comm = NULL; return weft_comm_split(m->parent, 0, 0, NULL, &m->comm);
    case SHRINKING: m->parent = m->comm, m->comm = NULL; return weft_comm_shrink(m->parent, NULL, 0, NULL, &m->comm);
    case GROWING: m->parent = m->comm, m->comm = NULL; return weft_comm_grow(m->parent, &m->r->options, &m->comm);
    case SUSPENDING: return suspend_and_resume(m->comm);
    case TUNING: return weft_tuning_load(m->coll, "tests/tools/saved.tuning");
    case WINDOWS: return make_windows(m);
    case CHANNELS: return weft_channels_create(m->windows[0], 1, &(int){1 - m->r->index}, &channel);
    case COLL: return weft_coll_create(m->comm, &(weft_coll_options){sizeof(weft_coll_options), 1 << 20, 3}, &m->coll);
    case MOE: return weft_moe_create(m->comm, &(weft_moe_options){sizeof(weft_moe_options), 1 << 20, 1, 8}, &m->moe);
    default:
      return weft_plan_load_file(m->coll, "tests/plan/saved.plan",
                                 &(weft_plan_options){sizeof(weft_plan_options), .scratch_bytes = 1 << 16});
  }
}

static weft_status sum(const made *m) {
  int value = m->r->index + 1;
  WEFT_TRY(weft_allreduce(m->coll, &value, &value, 1, WEFT_I32, WEFT_SUM, NULL, NULL));
  EXPECT_THAT(value == 3, "the sum is %d", value);
  return WEFT_OK;
}

static void unmake(made *m) {
  weft_moe_destroy(m->moe);
  weft_coll_destroy(m->coll);
  weft_comm_destroy(m->comm);
  weft_comm_destroy(m->parent);
  OK(weft_free(m->memory));
}

typedef struct outcome {
  weft_status status;
  char failed_call[16], cause[200];
} outcome;

static bool takes_shortage_for_loss(const outcome *o) {
  return o->status == WEFT_PEER_LOST && (strstr(o->cause, strerror(ENOMEM)) || strstr(o->cause, strerror(ENOBUFS)));
}

/* A rank that has an error gives up at once, as a program would. */
static void attempt(rank *r, stage swept, int victim, int passing) {
  made m = {r};
  outcome mine = {WEFT_OK};
  for (stage s = 0; s < STAGES && mine.status == WEFT_OK; s++) {
    if ((s == SPLITTING || s == GROWING || s == SHRINKING || s > COLL) && s != swept) continue;
    if (s == swept && r->index == victim) fail_call_after(passing);
    mine.status = make(&m, s);
    if (s == swept) snprintf(mine.failed_call, sizeof mine.failed_call, "%s", stop_failing() ?: "");
  }
  /* A failed heartbeat shows a moment later, perhaps when only one rank has its sum. A send waits for that moment. */
  if (mine.status == WEFT_OK && r->index == victim)
    mine.status = weft_bootstrap_send(weft_comm_bootstrap(m.comm), !victim, 0, NULL, 0);
  if (mine.status == WEFT_OK) mine.status = sum(&m);
  if (mine.status != WEFT_OK) snprintf(mine.cause, sizeof mine.cause, "%s", weft_last_error());
  unmake(&m);
  meet(r);
  memcpy(r->board->notes[r->index], &mine, sizeof mine);
  meet(r);
}

static void sweep(rank *r) {
  stage swept = r->argument % STAGES;
  int victim = (int)r->argument / STAGES, errors = 0;
  /* A rank that fails before it has met the others cannot tell them. */
  r->options.timeout_ms = swept <= SHRINKING ? 250 : 20000;
  outcome *own = (outcome *)r->board->notes[victim], *peers = (outcome *)r->board->notes[!victim];
  attempt(r, swept, -1, 0); /* starts the threads that the process keeps */
  usage before = usage_now(r);
  for (int passing = 0; !passing || *own->failed_call; passing++) {
    attempt(r, swept, victim, passing);
    bool waited_in_vain = swept > SHRINKING && (own->status == WEFT_TIMEOUT || peers->status == WEFT_TIMEOUT);
    EXPECT_THAT(!own->status == !peers->status && !waited_in_vain && !takes_shortage_for_loss(own),
                "in stage %d, call %d (%s) failed on rank %d, which says \"%s\"; its peer says \"%s\"", swept, passing,
                own->failed_call, victim, own->cause, peers->cause);
    errors += own->status != WEFT_OK;
  }
  EXPECT(errors > 2);
  expect_usage(r, before);
}

static void sweep_both_ranks(stage swept, const char *domains) {
  for (long victim = 0; victim < 2; victim++)
    RUN(sweep, 2, victim * STAGES + swept, .processes = true, .bare = true, .domains = domains);
}

Test(a_call_that_fails, in_joining) { sweep_both_ranks(JOINING, NULL); }
Test(a_call_that_fails, in_a_split) { sweep_both_ranks(SPLITTING, NULL); }
Test(a_call_that_fails, in_a_shrink) { sweep_both_ranks(SHRINKING, NULL); }
Test(a_call_that_fails, in_growing) { RUN(sweep, 2, STAGES + GROWING, .processes = true, .bare = true); }
Test(a_call_that_fails, in_a_suspension) { sweep_both_ranks(SUSPENDING, NULL); }
Test(a_call_that_fails, in_making_windows) { sweep_both_ranks(WINDOWS, NULL); }
Test(a_call_that_fails, in_making_a_memory_channel) { sweep_both_ranks(CHANNELS, NULL); }
Test(a_call_that_fails, in_making_a_port_channel) { sweep_both_ranks(CHANNELS, "01"); }
Test(a_call_that_fails, in_making_a_coll) { sweep_both_ranks(COLL, NULL); }
Test(a_call_that_fails, in_making_a_coll_across_domains) { sweep_both_ranks(COLL, "01"); }
Test(a_call_that_fails, in_loading_a_tuning_table) { sweep_both_ranks(TUNING, NULL); }
Test(a_call_that_fails, in_loading_a_plan) { sweep_both_ranks(PLAN, NULL); }
Test(a_call_that_fails, in_making_a_moe_across_domains) { sweep_both_ranks(MOE, "01"); }
