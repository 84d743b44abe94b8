/* A plan fails as the built-in algorithms do: every rank is told why, and no output looks like a result. */
#include "tests/plan/plans.h"

TestSuite(failures, .init = open_folder, .fini = close_folder);

static const weft_coll_options small = {.scratch_bytes = 1 << 20};

static const struct {
  const char *name, *domains;
} cases[] = {{"allreduce_packets"},
             {"allreduce_direct"},
             {"small_pieces"},
             {"allreduce_two_nodes", "0011"},
             {"port_puts", "0123"}};

enum { CASES = sizeof cases / sizeof *cases };

static void write_cases(void) {
  write_plans(4, "allreduce_packets allreduce_direct small_pieces allreduce_two_nodes port_puts");
}

/* Across domains, each domain agrees within itself. */
static void mismatch(rank *r) {
  fixture f = set_up(r, 40000, small);
  const char *name = cases[r->argument].name;
  trial t = {1024, WEFT_F32, .algorithm = name, .blocks = 1, .in = WINDOW, .out = WINDOW, .collective = load(&f, name)};
  check_trial(&f, t);
  if (r->index >= 2) t.count = 1000;
  run_doomed(&f, &t);
  FAILS(weft_comm_status(r->comm), WEFT_MISMATCH, "(1000 x f32");
  FAILS(weft_comm_status(r->comm), WEFT_MISMATCH, "(1024 x f32");
  tear_down(&f);
}

Test(failures, mismatched_calls_are_named) {
  write_cases();
  for (long i = 0; i < CASES; i++) RUN(mismatch, 4, i, .domains = cases[i].domains);
}

/* The second domain's kernels use none of the plan's channels. */
static void elsewhere(rank *r) {
  fixture f = set_up(r, 40000, small);
  const char *name = "allreduce_two_nodes";
  trial t = {1024, WEFT_F32, .algorithm = name, .collective = load(&f, name)};
  check_trial(&f, t);
  if (r->index < 2) run_doomed(&f, &t);
  else meet(r), FAILS(weft_allreduce(f.coll, NULL, NULL, 1, WEFT_F32, WEFT_SUM, r->stream, NULL), WEFT_INVALID, "NULL");
  FAILS(await_failure(r->comm), WEFT_MISMATCH, "called allreduce, which was refused");
  tear_down(&f);
}

Test(failures, a_call_that_a_whole_domain_has_had_refused_is_named) {
  write_plans(4, "allreduce_two_nodes");
  RUN(elsewhere, 4, .domains = "0011");
}

static void abandoned(rank *r) {
  fixture f = set_up(r, 40000, small);
  const char *name = cases[r->argument].name;
  trial t = {1024, WEFT_F32, .algorithm = name, .collective = load(&f, name)};
  prepare(&f, &t);
  meet(r);
  if (r->index != 3) OK(start(&f, &t, r->stream));
  weft_slow_wait waits[16];
  for (bool blamed = r->index != 2; !blamed; sleep_ms(1))
    for (int i = 0, count = weft_comm_slow_waits(r->comm, waits, 16); i < count && i < 16; i++)
      blamed |= waits[i].peer == 3;
  meet(r);
  if (r->index == 3) weft_comm_abort(r->comm);
  else verify_failed(&f, &t);
  FAILS(await_failure(r->comm), WEFT_ABORTED, "rank 3");
  tear_down(&f);
}

Test(failures, an_absent_rank_is_waited_for_by_name_and_its_abort_ends_the_call) {
  write_cases();
  for (long i = 0; i < CASES; i++) RUN(abandoned, 4, i, .domains = cases[i].domains);
}
