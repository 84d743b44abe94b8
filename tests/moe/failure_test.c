/* Bad arguments are refused, and what only a kernel can see fails the comm with its reason and poisons the outputs. */
#include <weft/lanes.h>

#include "algorithms/moe/moe.h"
#include "tests/moe/fixture.h"

static const weft_moe_options small = {.scratch_bytes = 256 << 10, .max_blocks = 2, .max_tokens = 512};
static const trial usual = {64, 4, 6, {10}};

/* Every rank queues its kernel before any can fail, so that all have outputs to poison. */
static void run_doomed(run *x, weft_status (*start)(run *), int output) {
  rank *r = x->f->r;
  weft_graph *graph;
  OK(weft_graph_begin(r->stream));
  OK(start(x));
  OK(weft_graph_end(r->stream, &graph));
  meet(r);
  OK(weft_graph_launch(graph, r->stream));
  bool poisoned = is_poisoned(x, output);
  /* A rank that has had all that it needs may end before it hears of the failure. Its next kernel does not. */
  EXPECT(await_failure(r->comm) != WEFT_OK && (poisoned || r->index != 1));
  OK(weft_graph_launch(graph, r->stream));
  EXPECT(is_poisoned(x, output));
  meet(r);
  weft_graph_destroy(graph);
}

static void set_route(run *x, int which, int token, int k, int64_t expert) {
  ((int64_t *)x->arrays[which].host)[token * x->t.routes + k] = expert;
  fill_array(x->f, &x->arrays[which]);
}

static weft_status start_layout(run *x) {
  weft_moe_layout layout = {sizeof layout, .by_rank = (int32_t *)x->arrays[COUNTS].device};
  return weft_moe_lay_out(x->f->moe, &x->batch, x->dispatch.routes, &layout, x->f->r->stream);
}

enum {
  TOO_HIGH,
  TOO_LOW,
  CUT_TO_16_BITS,
  REPEATED,
  IN_A_LAYOUT,
  FEW_ROWS,
  FEW_TOKENS,
  OTHER_EXPERTS,
  OTHER_HIDDEN,
  ALONE_DIRECT,
  NOT_ROUTED,
  DOOMS
};

static const struct {
  weft_status status;
  const char *words;
} dooms[DOOMS] = {
    [TOO_HIGH] = {WEFT_INVALID, "token 7 of rank 1 has the route 6; give an expert from 0 to 5"},
    [TOO_LOW] = {WEFT_INVALID, "has the route -2"},
    [CUT_TO_16_BITS] = {WEFT_INVALID, "has the route 4294967297"},
    [REPEATED] = {WEFT_INVALID, "token 7 of rank 1 names expert 3 twice"},
    [IN_A_LAYOUT] = {WEFT_INVALID, "token 7 of rank 1 has the route 6"},
    [FEW_ROWS] = {WEFT_INVALID, "rows in this batch, but its arrays have 5"},
    [FEW_TOKENS] = {WEFT_INVALID, "sends 10 tokens, but rank 1 expects at most 9"},
    [OTHER_EXPERTS] = {WEFT_MISMATCH, "rank 1 routes by rank to 4 of 12 experts"},
    [OTHER_HIDDEN] = {WEFT_MISMATCH, "rank 1 dispatches bf16 rows of 32"},
    [ALONE_DIRECT] = {WEFT_MISMATCH, "rank 1 dispatches directly bf16 rows of 64"},
    [NOT_ROUTED] = {WEFT_INVALID, "rank 1 gave a handle that is not its batch's"},
};

static void break_arguments(run *x, long doom) {
  static const int64_t routes[] = {[TOO_HIGH] = 6, -2, 0x100000001, 3, 6};
  if (doom == REPEATED) set_route(x, ROUTES, 7, 0, 3);
  if (doom <= IN_A_LAYOUT) set_route(x, ROUTES, 7, 3, routes[doom]);
  if (doom == FEW_TOKENS) x->batch.tokens = x->batch.max_tokens = 9;
  if (doom == OTHER_HIDDEN) x->dispatch.hidden = 32;
  if (doom == NOT_ROUTED) x->dispatch.route = false, x->dispatch.routes = NULL, x->dispatch.counts = NULL;
  if (doom == FEW_ROWS) {
    x->dispatch.rows = 5;
    x->arrays[ROWS].bytes = (size_t)5 * 2 * x->t.hidden;
  }
}

static void doomed_dispatch(rank *r) {
  fixture f = set_up(r, 1 << 20, small);
  check_trial(&f, usual);
  trial t = usual;
  t.seed = 1;
  t.direct = r->index == 1 && r->argument == ALONE_DIRECT;
  if (r->index == 1 && r->argument == OTHER_EXPERTS) t.experts = 12;
  run *x = prepare(&f, t);
  if (r->argument == NOT_ROUTED) OK(weft_memset(x->batch.handle, 0, x->arrays[HANDLE].bytes, r->stream));
  if (r->index == 1) break_arguments(x, r->argument);
  if (r->argument == IN_A_LAYOUT) run_doomed(x, start_layout, COUNTS);
  else run_doomed(x, start_dispatch, r->argument == OTHER_HIDDEN ? ROW_WEIGHTS : ROWS);
  FAILS(weft_comm_status(r->comm), dooms[r->argument].status, dooms[r->argument].words);
  FAILS(start_combine(x), dooms[r->argument].status, dooms[r->argument].words);
  discard(x);
  tear_down(&f);
}

Test(bad_routes, are_named_on_every_rank) {
  for (int doom = TOO_HIGH; doom <= IN_A_LAYOUT; doom++) RUN(doomed_dispatch, 3, doom);
  RUN(doomed_dispatch, 3, TOO_HIGH, .domains = "011");
}

Test(overflow, is_an_error_and_writes_nothing_beyond) {
  for (int doom = FEW_ROWS; doom <= FEW_TOKENS; doom++) RUN(doomed_dispatch, 3, doom);
  RUN(doomed_dispatch, 3, FEW_TOKENS, .domains = "010");
}

Test(mismatched_calls, name_the_ranks_and_both_calls) {
  for (int doom = OTHER_EXPERTS; doom <= NOT_ROUTED; doom++) RUN(doomed_dispatch, 3, doom);
  RUN(doomed_dispatch, 3, OTHER_HIDDEN, .domains = "010");
}

enum { NEXT_BATCH, LATER_BATCH, OTHER_ROUTES };

static void doomed_combine(rank *r) {
  fixture f = set_up(r, 1 << 20, small);
  trial t = {64, 4, 6, {10}, true, .masked = true};
  run *runs[] = {prepare(&f, t), prepare(&f, t)};
  for (int i = 0; i < 2; i++) OK(start_dispatch(runs[i]));
  if (r->argument == LATER_BATCH) {
    moe_handle_head head;
    download(r, &head, runs[0]->batch.handle, sizeof head);
    head.number += (uint64_t)1 << 32;
    upload(r, runs[1]->batch.handle, &head, sizeof head);
  }
  bool other_routes = r->argument == OTHER_ROUTES;
  check_dispatch(runs[1]);
  if (r->index == 1 && other_routes) set_route(runs[0], KEPT_ROUTES, 2, 0, 77);
  run_doomed(runs[r->index == 1 && !other_routes], start_combine, SUMS);
  if (other_routes) FAILS(weft_comm_status(r->comm), WEFT_INVALID, "token 2 of rank 1 has the route 77 in a combine");
  else
    FAILS(weft_comm_status(r->comm), WEFT_MISMATCH,
          r->argument == NEXT_BATCH ? "rank 1 combines rows of 64 by a handle of batch 2" : "of batch 4294967297");
  for (int i = 0; i < 2; i++) discard(runs[i]);
  tear_down(&f);
}

Test(mismatched_calls, include_a_combine_of_another_batch_or_with_other_routes) {
  for (int which = NEXT_BATCH; which <= OTHER_ROUTES; which++) RUN(doomed_combine, 3, which);
  RUN(doomed_combine, 3, LATER_BATCH, .domains = "010");
}

/* The other moe has the same shape, on the same ranks in reverse; and it may have been destroyed. */
static void foreign_handle(rank *r) {
  bool by_expert = r->argument % 2, destroyed = r->argument / 2;
  fixture f = set_up(r, 1 << 20, small);
  run *x = prepare(&f, (trial){64, 4, 6, {10}, by_expert});
  OK(start_dispatch(x));
  OK(weft_moe_synchronize(f.moe));
  meet(r);
  weft_moe *first = f.moe;
  weft_comm *whole = r->comm;
  weft_moe_options options = small;
  options.size = sizeof options;
  if (destroyed) weft_moe_destroy(first);
  else OK(weft_comm_split(whole, 0, -r->index, NULL, &r->comm));
  OK(weft_moe_create(r->comm, &options, &f.moe));
  run_doomed(x, start_combine, SUMS);
  FAILS(weft_comm_status(r->comm), WEFT_INVALID, "gave a handle that is not its batch's");
  discard(x);
  tear_down(&f);
  if (destroyed) return;
  weft_moe_destroy(first);
  weft_comm_destroy(r->comm);
  r->comm = whole;
}

Test(handles, of_another_moe_are_an_error) {
  for (int which = 0; which < 4; which++) RUN(foreign_handle, 2, which);
}

static void expect_no_put(void *context, weft_access access) {
  (void)context;
  EXPECT(access.kind != WEFT_ACCESS_PORT_PUT);
}

/* Rank 0 is a domain of its own, so rows that rank 1 sent could reach it before the news. */
static void few_rows_by_handle(rank *r) {
  fixture f = set_up(r, 1 << 20, small);
  run *x = prepare(&f, usual);
  OK(start_dispatch(x));
  OK(weft_moe_synchronize(f.moe));
  x->dispatch.route = false, x->dispatch.routes = NULL, x->dispatch.counts = NULL;
  static const weft_observer observer = {expect_no_put};
  if (r->index == 1) break_arguments(x, FEW_ROWS);
  if (r->index == 1 && on_cpu()) OK(weft_stream_observe(r->stream, &observer));
  meet(r);
  if (r->index == 1) await_flag(r, 1);
  weft_status started = start_dispatch(x);
  r->board->flag = 1;
  FAILS(started ?: weft_moe_synchronize(f.moe), WEFT_INVALID, dooms[FEW_ROWS].words);
  if (r->index == 0) EXPECT(is_poisoned(x, ROWS));
  discard(x);
  tear_down(&f);
}

Test(overflow, that_a_handle_shows_lets_no_peer_end_its_call) { RUN(few_rows_by_handle, 2, .domains = "01"); }

static void absent_rank(rank *r) {
  r->options.timeout_ms = 1000;
  meet(r);
  OK(weft_comm_create(&r->options, &r->comm));
  OK(weft_stream_create(&r->stream));
  fixture f = set_up(r, 1 << 20, small);
  run *x = prepare(&f, usual);
  meet(r);
  if (r->index != 2) {
    OK(start_dispatch(x));
    EXPECT(is_poisoned(x, ROWS) && is_poisoned(x, COUNTS));
  }
  FAILS(await_failure(r->comm), WEFT_TIMEOUT, "for rank 2 to");
  discard(x);
  tear_down(&f);
}

Test(a_slow_rank, that_never_comes_is_named) {
  RUN(absent_rank, 3, .bare = true);
  RUN(absent_rank, 3, .bare = true, .domains = "001");
}

/* Makes one change to a valid call, which must then be refused. */
#define REFUSED(start, change, status, words) \
  do {                                        \
    run x = *valid;                           \
    change;                                   \
    FAILS(start(&x), status, words);          \
  } while (0)

static void refusals(rank *r) {
  fixture f = set_up(r, 1 << 20, small);
  run *valid = prepare(&f, usual);
  REFUSED(start_dispatch, x.dispatch.hidden = 60, WEFT_INVALID, "a multiple of 8");
  REFUSED(start_dispatch, x.dispatch.format = 9, WEFT_INVALID, "no format 9");
  REFUSED(start_dispatch, x.dispatch.format = WEFT_MOE_E4M3, WEFT_INVALID, "`scales` is NULL");
  REFUSED(start_dispatch, x.dispatch.input = (char *)x.dispatch.input + 2, WEFT_INVALID, "a multiple of 16");
  REFUSED(start_dispatch, x.dispatch.direct = true, WEFT_INVALID, "lies in no window");
  REFUSED(start_dispatch, x.dispatch.route = false, WEFT_INVALID, "set `route`");
  REFUSED(start_dispatch, x.dispatch.hidden = 8192, WEFT_EXHAUSTED, "make it with 594432 bytes");
  REFUSED(start_dispatch, (x.dispatch.ticket = &x.dispatched, x.batch.max_tokens = 129), WEFT_EXHAUSTED,
          "takes 128 tokens");
  REFUSED(start_dispatch, x.batch.routes = 17, WEFT_INVALID, "from 1 to 16");
  REFUSED(start_dispatch, x.batch.experts = 7, WEFT_INVALID, "multiple of the 2 ranks");
  REFUSED(start_dispatch, x.batch.experts = 4096, WEFT_INVALID, "at most 2048");
  REFUSED(start_dispatch, x.batch.tokens = 11, WEFT_INVALID, "11 tokens, but max_tokens is 10");
  REFUSED(start_dispatch, x.batch.max_tokens = 513, WEFT_INVALID, "the moe's 512");
  REFUSED(start_dispatch, x.batch.handle = NULL, WEFT_INVALID, "needs a handle");
  REFUSED(start_dispatch, x.batch.by_expert = true, WEFT_INVALID, "give the weights to the combine");
  REFUSED(start_dispatch, x.dispatch.input = x.dispatch.output, WEFT_INVALID, "an output overlaps `input`");
  REFUSED(start_dispatch, x.dispatch.weights = x.dispatch.out_weights, WEFT_INVALID, "an output overlaps `weights`");
  REFUSED(start_combine, x.combine.biases[1] = (char *)x.combine.output + 16, WEFT_INVALID, "overlaps `biases`");
  REFUSED(start_combine, x.combine.weights = x.dispatch.weights, WEFT_INVALID, "by expert");
  REFUSED(start_combine, x.combine.output = (char *)x.combine.input + 16, WEFT_INVALID, "overlaps");
  FAILS(weft_moe_receive(f.moe, 2, r->stream), WEFT_INVALID, "no ticket 2");
  OK(weft_stream_synchronize(
      r->stream)); /* freeing waits for the device, on which the refused calls await the peer's */
  discard(valid);
  weft_moe *other;
  weft_moe_options options = {sizeof options, .max_tokens = 8 + r->index};
  FAILS(weft_moe_create(r->comm, &options, &other), WEFT_MISMATCH, "give every rank the same options");
  options.max_blocks = -r->index;
  FAILS(weft_moe_create(r->comm, &options, &other), WEFT_INVALID, "max_blocks is -1");
  weft_comm *child;
  OK(weft_comm_split(r->comm, 0, 0, NULL, &child));
  options = (weft_moe_options){sizeof options, .in_turn_with = f.moe};
  FAILS(weft_moe_create(child, &options, &other), WEFT_INVALID, "a moe of another comm");
  weft_comm_destroy(child);
  check_trial(&f, usual);
  tear_down(&f);
}

Test(bad_arguments, are_refused_and_leave_the_moe_sound) { RUN(refusals, 2); }

static void set_limit(rank *r) {
  size_t bytes;
  weft_moe_batch batch = {sizeof batch, .max_tokens = 40000, .routes = 1, .experts = 1};
  for (int option = 0; option <= 39999; option += 39999) {
    fixture f = set_up(r, 4096, (weft_moe_options){.scratch_bytes = 1 << 20, .max_tokens = option});
    if (option) FAILS(weft_moe_handle_bytes(f.moe, &batch, &bytes), WEFT_INVALID, "the moe's 39999");
    else OK(weft_moe_handle_bytes(f.moe, &batch, &bytes));
    tear_down(&f);
  }
}

Test(max_tokens, has_a_setting_that_the_option_overrides) {
  RUN(set_limit, 1, .settings = {"WEFT_MOE_MAX_TOKENS=40000"});
}

static void hinted(rank *r) {
  weft_moe_options options = {.scratch_bytes = weft_moe_scratch_hint(61, 264, 16), .max_blocks = 128};
  fixture f = set_up(r, 8 << 20, options);
  check_trial(&f, (trial){264, 16, 18, {61}, true, .split = true});
  tear_down(&f);
}

Test(scratch_too_small, is_not_what_the_hint_gives) { RUN(hinted, 2); }
