/* One of four ranks skips a call, makes the wrong one, is stopped or is killed. `weft status` must name it, and the
 * others' outputs must not pass for results. */
#include <signal.h>

#include "tests/collectives/fixture.h"
#include "tests/tools/onlooker.h"

enum { RANKS = 4, CULPRIT = 2, GOOD_CALLS = 41, COUNT = 256 };

typedef enum mishap { SKIPS, ERRS, IS_STOPPED, IS_KILLED } mishap;

enum { MISHAP = 3, IN_GRAPH = 4, IN_FLIGHT = 8 };

static const trial usual = {COUNT, WEFT_F32, WEFT_SUM, .seed = 1};
static const trial wrong = {COUNT / RANKS, WEFT_F32, .collective = WEFT_ALLGATHER};

/* A launch may already know of the failure that it has caused. */
static void launch(const fixture *f, const trial *t, weft_graph *graph) {
  weft_status status = graph ? weft_graph_launch(graph, f->r->stream) : start(f, t, f->r->stream);
  if (t != &wrong) OK(status);
}

/* A replay is not launched by the host as a call is, and a rank that is hit in flight may have come to any call. */
static const char *account_of(long argument) {
  switch (argument) {
    case SKIPS: return "has not launched call 42 of the collectives, allreduce(256 x f32, sum)";
    case SKIPS | IN_GRAPH: return "has not begun call 42 of the collectives, allreduce(256 x f32, sum)";
    case IS_STOPPED: return "is stopped, by a signal or a debugger; has not launched call 42 of the collectives";
    case IS_STOPPED | IN_GRAPH | IN_FLIGHT: return " of the collectives, allreduce(256 x f32, sum)";
    case IS_KILLED: return "has died or left; has not begun call 42 of the collectives";
    case IS_KILLED | IN_GRAPH | IN_FLIGHT: return "has died or left";
    default: return "differs from the others in call 42 of the collectives, allgather(64 x f32)";
  }
}

static void expect_named(const rank *r, mishap what) {
  LOOK(r, TROUBLE, "\"culprits\": [2]", "--json");
  LOOK(r, TROUBLE, account_of(r->argument));
  SEES(what == ERRS        ? ": failed with WEFT_MISMATCH"
       : what == IS_KILLED ? ": failed with WEFT_PEER_LOST"
                           : ": stuck for");
  expect_culprit(r, CULPRIT);
  if (what == IS_STOPPED) SEES("is stopped, by a signal or a debugger");
  if (what == SKIPS) SEES("waits for rank 2 to start the same collective");
}

static void misbehave(const fixture *f, mishap what, weft_graph *graph) {
  if (what == IS_STOPPED || what == IS_KILLED) suffer(f->r, what == IS_STOPPED ? SIGSTOP : SIGKILL);
  if (what != ERRS) return;
  launch(f, &wrong, graph);
  verify_failed(f, &wrong);
}

/* The ranks count on the board's flag, since the culprit may be unable to meet them. */
static void survive(const fixture *f, mishap what) {
  rank *r = f->r;
  if (r->index == 0) {
    if (what == IS_KILLED) await_exit(r->board->pids[CULPRIT]);
    expect_named(r, what);
    weft_comm_abort(r->comm);
  }
  verify_failed(f, &usual);
  r->board->flag++;
  await_flag(r, RANKS - 1);
  if (r->index == 0 && what == IS_STOPPED) kill(r->board->pids[CULPRIT], SIGCONT);
}

static void go_wrong(rank *r) {
  mishap what = r->argument & MISHAP;
  bool culprit = r->index == CULPRIT, in_flight = r->argument & IN_FLIGHT;
  fixture f = set_up(r, COUNT * sizeof(float), (weft_coll_options){.scratch_bytes = 1 << 20});
  weft_graph *graph = r->argument & IN_GRAPH ? capture_trial(&f, &usual) : NULL;
  weft_graph *other = graph ? capture_trial(&f, &wrong) : NULL;
  prepare(&f, &usual);
  for (int i = 1; i <= GOOD_CALLS; i++) {
    launch(&f, &usual, graph);
    if (i == (in_flight ? GOOD_CALLS / 2 : GOOD_CALLS)) verify(&f, &usual);
  }
  if (culprit && what == ERRS) prepare(&f, &wrong);
  if (!culprit) launch(&f, &usual, graph); /* the output has the last call's sum, which would pass */
  settle_in(r, !culprit && !in_flight);
  if (culprit) misbehave(&f, what, other);
  else survive(&f, what);
  await_flag(r, RANKS - 1);
  OK(weft_stream_synchronize(r->stream));
  if (graph) weft_graph_destroy(graph), weft_graph_destroy(other);
  tear_down(&f);
}

static void try_mishap(long argument, const char *domains) {
  bool kills = (argument & MISHAP) == IS_KILLED;
  if (kills) needs_to_kill();
  RUN(go_wrong, RANKS, argument, .processes = true, .killed = kills << CULPRIT, .domains = domains);
}

#define ON_ONE_DOMAIN_AND_TWO(suite, name, argument)                \
  Test(suite, name##_on_one_domain) { try_mishap(argument, NULL); } \
  Test(suite, name##_on_two_domains) { try_mishap(argument, "0011"); }

ON_ONE_DOMAIN_AND_TWO(eager, a_rank_skips_a_call, SKIPS)
ON_ONE_DOMAIN_AND_TWO(eager, a_rank_makes_the_wrong_call, ERRS)
ON_ONE_DOMAIN_AND_TWO(eager, a_rank_is_stopped, IS_STOPPED)
ON_ONE_DOMAIN_AND_TWO(eager, a_rank_is_killed, IS_KILLED)
ON_ONE_DOMAIN_AND_TWO(replay, a_rank_skips_a_call, SKIPS | IN_GRAPH)
ON_ONE_DOMAIN_AND_TWO(replay, a_rank_makes_the_wrong_call, ERRS | IN_GRAPH)
ON_ONE_DOMAIN_AND_TWO(replay, a_rank_is_stopped_in_flight, IS_STOPPED | IN_GRAPH | IN_FLIGHT)
ON_ONE_DOMAIN_AND_TWO(replay, a_rank_is_killed_in_flight, IS_KILLED | IN_GRAPH | IN_FLIGHT)
