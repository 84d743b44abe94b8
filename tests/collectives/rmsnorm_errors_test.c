/* The fused call fails as every collective does: each rank is told why, and none of its outputs looks like a result. */
#include <math.h>
#include <stdlib.h>
#include <weft/task.h>

#include "tests/collectives/norm_fixture.h"

static const struct {
  norm_trial odd;
  const char *words;
} mismatches[] = {
    {{5, 256, WEFT_BF16}, "allreduce_rmsnorm(5 rows of 256 x bf16, sum) by"},
    {{8, 128, WEFT_BF16}, "(8 rows of 128 x bf16"},
    {{0, 256, WEFT_BF16}, "(0 rows of 256"},
    {{4, 256, WEFT_F16}, "(4 rows of 256 x f16"},
};

/* The second replay shows that the failure is final. */
static void run_doomed_norm(const fixture *f, const norm_trial *t) {
  weft_graph *graph;
  OK(weft_graph_begin(f->r->stream));
  OK(start_norm(f, t, f->r->stream));
  OK(weft_graph_end(f->r->stream, &graph));
  meet(f->r);
  for (int replay = 0; replay < 2; replay++) {
    prepare_norm(f, t);
    OK(weft_graph_launch(graph, f->r->stream));
    verify_norm(f, t, NULL);
  }
  weft_graph_destroy(graph);
}

static void mismatch(rank *r) {
  fixture f = set_up_norms(r, 2048, 0);
  norm_trial t = {4, 256, WEFT_BF16}, odd = mismatches[r->argument % 4].odd;
  check_norm(&f, t);
  if (r->index == 2) t = odd;
  t.algorithm = schedules_of(&f)[r->argument / 2];
  t.scale_kind = r->index, t.fnuz = r->index == 1, t.new_residual = r->index ? APART : ON_RESIDUAL;
  run_doomed_norm(&f, &t);
  FAILS(weft_comm_status(r->comm), WEFT_MISMATCH, "allreduce_rmsnorm(4 rows of 256 x bf16, sum) by");
  FAILS(start_norm(&f, &t, r->stream), WEFT_MISMATCH, mismatches[r->argument % 4].words);
  tear_down(&f);
}

Test(rmsnorm_errors, mismatched_calls_are_named) {
  /* In bulk, ranks that disagree on the rows fill inboxes that overlap before they find out. held_rank_test.c
   * shows that no result comes of it. */
  for (long way = 0; way < 8; way++)
    if (way / 2 != WEFT_ROWS_BULK || !FINDS_RACES) RUN(mismatch, 3, way);
  RUN(mismatch, 3, 1, .domains = "001");
  RUN(mismatch, 3, 2, .domains = "011");
}

static void against_a_plain_allreduce(rank *r) {
  fixture f = set_up_norms(r, 2048, 0);
  if (r->index) run_doomed(&f, &(trial){1024, WEFT_BF16});
  else run_doomed_norm(&f, &(norm_trial){4, 256, WEFT_BF16, r->argument ? NULL : "two_shot"});
  FAILS(weft_comm_status(r->comm), WEFT_MISMATCH, "allreduce(1024 x bf16, sum)");
  FAILS(weft_comm_status(r->comm), WEFT_MISMATCH, r->argument ? "256 x bf16, sum) by rails" : "bf16, sum) by two_shot");
  tear_down(&f);
}

Test(rmsnorm_errors, an_allreduce_of_as_many_elements_is_another_call) {
  RUN(against_a_plain_allreduce, 2);
  RUN(against_a_plain_allreduce, 2, true, .domains = "01");
}

/* It comes so late that every wait turns slow, and to the next call, which takes several launches, not at all. */
static void late_then_absent(rank *r) {
  norm_trial t = {3, 2056, WEFT_F16, .scale_kind = WEFT_SCALE_PER_ROW, .norm = ON_INPUT};
  fixture f = set_up_norms(r, 40 * t.width, 1 << 20);
  uint16_t *norm = plain_norm(&f, t);
  t.algorithm = schedules_of(&f)[r->argument];
  prepare_norm(&f, &t);
  meet(r);
  if (r->index == 1) sleep_ms(50);
  OK(start_norm(&f, &t, r->stream));
  verify_norm(&f, &t, norm);
  free(norm);

  t.rows = 40;
  prepare_norm(&f, &t);
  if (r->index != 1) OK(start_norm(&f, &t, r->stream));
  meet(r);
  if (r->index == 1) sleep_ms(20), weft_comm_abort(r->comm);
  else verify_norm(&f, &t, NULL);
  FAILS(await_failure(r->comm), WEFT_ABORTED, "rank 1 aborted");
  tear_down(&f);
}

Test(rmsnorm_errors, a_late_rank_is_waited_for_and_an_abort_poisons_every_row) {
  for (long schedule = 0; schedule < 4; schedule++) RUN(late_then_absent, 3, schedule);
  RUN(late_then_absent, 3, 1, .domains = "011");
}

static void absent(rank *r) {
  norm_trial t = {3, 64, WEFT_F16};
  fixture f = set_up_norms(r, 2048, 0);
  prepare_norm(&f, &t);
  meet(r);
  if (r->index != 2) OK(start_norm(&f, &t, r->stream)), verify_norm(&f, &t, NULL);
  FAILS(await_failure(r->comm), WEFT_TIMEOUT, "for rank 2 to");
  tear_down(&f);
}

Test(rmsnorm_errors, an_absent_rank_is_named) { RUN(absent, 3, .settings = {"WEFT_TIMEOUT_MS=3000"}); }

static void bad_arguments(rank *r) {
  fixture f = set_up_norms(r, 2048, 1 << 20);
  norm_trial t = {4, 256, WEFT_BF16, .scale_kind = WEFT_SCALE_PER_ROW};
  weft_rmsnorm good = call_of(&f, &t), c;
  weft_call_options o;
#define REFUSED(change, words)                                 \
  c = good, o = (weft_call_options){sizeof o}, (void)(change); \
  FAILS(weft_allreduce_rmsnorm(f.coll, &c, r->stream, &o), WEFT_INVALID, words)
  REFUSED(c.size = 0, "sizeof");
  REFUSED(c.type = WEFT_F32, "of f32; give f16 or bf16");
  REFUSED(c.type = (weft_type)99, "no type");
  REFUSED(c.width = 0, "a row has 0 elements");
  REFUSED(c.width = 100, "a multiple of 8");
  REFUSED(c.width = 16392, "up to 16384");
  REFUSED(c.width += (size_t)1 << 32, "up to 16384");
  REFUSED(c.rows = SIZE_MAX / 2, "rows, not");
  REFUSED(c.epsilon = -1, "epsilon is -1");
  REFUSED(c.epsilon = NAN, "epsilon is");
  REFUSED(c.gamma_offset = INFINITY, "gamma_offset is inf");
  REFUSED(c.scale_kind = 3, "3 is not a weft_scale_kind");
  REFUSED(c.scales = NULL, "both or neither");
  REFUSED(c.codes = NULL, "both or neither");
  REFUSED((c.scale_kind = WEFT_SCALE_STATIC, c.power_of_two = true), "leave out power_of_two");
  REFUSED(c.in = NULL, "NULL");
  REFUSED(c.gamma = NULL, "needs a gamma");
  REFUSED(c.residual = (char *)c.residual + 1, "aligned");
  REFUSED(c.scales = (float *)((char *)c.scales + 2), "aligned");
  REFUSED(c.norm = c.sum, "overlaps");
  REFUSED(c.norm = (char *)c.in + 16, "make the call in place");
  REFUSED(c.new_residual = (char *)c.residual - 16, "make the call in place");
  REFUSED(c.codes = (void *)c.in, "overlaps");
  REFUSED(c.gamma = c.norm, "overlaps");
  REFUSED((c.scale_kind = WEFT_SCALE_STATIC, c.scales = c.sum), "overlaps");
  REFUSED(o.algorithm = "staged", "one_shot two_shot bulk unfused");
  REFUSED(o.accumulation = WEFT_ACCUMULATE_NATIVE, "accumulates in f32");
  REFUSED(o.blocks = 5000, "not 5000");
  REFUSED(o.blocks = -1, "blocks is -1");
  REFUSED(o.threads = 33, "threads is 33");
  REFUSED((c.rows = 0, c.width = 16384, o.threads = 2 * warp_size(r)), "a row of 16384 needs");
#undef REFUSED
  c = good, c.rows = 0, c.width = 8192, o = (weft_call_options){sizeof o, "two_shot", 3};
  FAILS(weft_allreduce_rmsnorm(f.coll, &c, r->stream, &o), WEFT_UNSUPPORTED, "raise WEFT_SCRATCH_BYTES");
  FAILS(weft_allreduce_rmsnorm(f.coll, NULL, r->stream, NULL), WEFT_INVALID, "its arguments");
  FAILS(start(&f, &(trial){8, WEFT_F16, .algorithm = "rmsnorm_f16_bulk"}, r->stream), WEFT_UNSUPPORTED,
        "for calls with an epilogue");
  check_norm(&f, t);
  tear_down(&f);
}

Test(rmsnorm_errors, bad_arguments_are_refused_and_harm_nothing) { RUN(bad_arguments, 2); }
