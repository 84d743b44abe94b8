/* A call that is refused on some ranks is an error on all, and one that is refused on all leaves the moe sound. */
#include "tests/moe/fixture.h"

static const weft_moe_options small = {.scratch_bytes = 256 << 10, .max_blocks = 2, .max_tokens = 64};

enum { DISPATCH, DIRECT, BY_HANDLE, ONLY_SENDS, THIRD_SEND, ROUTE, COMBINE, COMBINE_SENDS, IN_A_GRAPH, CASES };

static bool combines(long which) { return which == COMBINE || which == COMBINE_SENDS; }

/* Makes the calls that come before the case's own. */
static run *lead_up(fixture *f, long which) {
  bool split = which == ONLY_SENDS || which == THIRD_SEND || which == COMBINE_SENDS;
  trial t = {64, 4, 6, {10}, split, .routed_apart = which == ROUTE, .split = split, .direct = which == DIRECT};
  run *x = prepare(f, t);
  if (which == BY_HANDLE || combines(which)) queue_calls(x);
  if (which == BY_HANDLE) x->dispatch.route = false, x->dispatch.routes = NULL, x->dispatch.counts = NULL;
  OK(weft_moe_synchronize(f->moe));
  meet(f->r);
  return x;
}

static weft_status make_call(run *x, long which) {
  WEFT_TRY(combines(which) ? start_combine(x) : start_dispatch(x));
  return x->t.split ? weft_moe_receive(x->f->moe, combines(which) ? x->combined : x->dispatched, x->f->r->stream)
                    : WEFT_OK;
}

static void refuse_call(const run *valid, long which) {
  run x = *valid;
  x.batch.tokens = 11;
  FAILS(make_call(&x, which), WEFT_INVALID, "11 tokens, but max_tokens is 10");
}

/* The other ranks have received the first of two sends, and so may make a third. */
static void send_thrice(run *x, run **earlier) {
  rank *r = x->f->r;
  for (int i = 0; i < 2; i++) OK(start_dispatch(earlier[i] = prepare(x->f, x->t)));
  if (r->index == 1) FAILS(start_dispatch(x), WEFT_EXHAUSTED, "have sent and not received");
  else if (weft_moe_receive(x->f->moe, earlier[0]->dispatched, r->stream) == WEFT_OK) make_call(x, THIRD_SEND);
}

/* Rank 1 goes on to its next call, which must not be taken for the one that its peers are making. */
static void refused_on_one(rank *r) {
  fixture f = set_up(r, 1 << 20, small);
  long which = r->argument;
  run *x = lead_up(&f, which), *earlier[2] = {NULL};
  weft_graph *graph = NULL;
  if (which == IN_A_GRAPH && r->index != 1) {
    OK(weft_graph_begin(r->stream));
    OK(start_dispatch(x));
    OK(weft_graph_end(r->stream, &graph));
  }
  meet(r);
  if (which == THIRD_SEND) send_thrice(x, earlier);
  else if (r->index == 1) refuse_call(x, which);
  if (graph) OK(weft_graph_launch(graph, r->stream));
  else if (which != THIRD_SEND) make_call(x, which);
  OK(weft_stream_synchronize(r->stream));
  FAILS(await_failure(r->comm), WEFT_MISMATCH,
        combines(which) ? "rank 1 had its combine refused" : "rank 1 had its dispatch refused");
  if (graph) EXPECT(is_poisoned(x, ROWS));
  meet(r);
  if (graph) weft_graph_destroy(graph);
  for (int i = 0; i < 2 && earlier[i]; i++) discard(earlier[i]);
  discard(x);
  tear_down(&f);
}

Test(a_refusal, on_one_rank_is_named_on_all) {
  for (int which = 0; which < CASES; which++) {
    RUN(refused_on_one, 3, which);
    RUN(refused_on_one, 3, which, .domains = which % 2 ? "001" : "010");
  }
}

enum { WHOLE, REFUSED, HOOKS, ONLY_ROUTES, MEETINGS };

/* Rank 1 dispatches while the others combine. */
static void meets_a_combine(rank *r) {
  static const char *const words[MEETINGS] = {"rank 1 dispatches bf16", "rank 1 had its dispatch refused",
                                              "rank 1 dispatches bf16", "rank 1 routes by rank"};
  fixture f = set_up(r, 1 << 20, small);
  run *x = lead_up(&f, r->argument == HOOKS ? COMBINE_SENDS : COMBINE);
  if (r->index != 1) make_call(x, COMBINE);
  else if (r->argument == REFUSED) refuse_call(x, DISPATCH);
  else if (r->argument == ONLY_ROUTES) OK(weft_moe_route(f.moe, &x->batch, x->dispatch.routes, NULL, r->stream));
  else make_call(x, DISPATCH);
  FAILS(await_failure(r->comm), WEFT_MISMATCH, words[r->argument]);
  FAILS(weft_moe_synchronize(f.moe), WEFT_MISMATCH, "combines rows of 64");
  discard(x);
  tear_down(&f);
}

/* Rank 1 cannot receive its dispatch until rank 0 relays it, which waits for rank 1's combine first. */
static void hooks_across_domains(rank *r) {
  fixture f = set_up(r, 1 << 20, small);
  run *x = lead_up(&f, COMBINE_SENDS), *y = prepare(&f, x->t);
  OK(start_dispatch(y));
  if (r->index == 1) OK(weft_moe_receive(f.moe, y->dispatched, r->stream));
  make_call(x, COMBINE);
  FAILS(await_failure(r->comm), WEFT_MISMATCH, "rank 1 dispatches bf16");
  FAILS(weft_moe_synchronize(f.moe), WEFT_MISMATCH, "combines rows of 64");
  discard(x), discard(y);
  tear_down(&f);
}

Test(a_dispatch, that_meets_a_combine_is_named_on_all) {
  for (int how = 0; how < MEETINGS; how++) RUN(meets_a_combine, 3, how, .domains = how % 2 ? NULL : "001");
  RUN(hooks_across_domains, 3, .domains = "001");
}

/* Rank 0 awaits a dispatch of rank 1, which awaits a combine of rank 2. Only their hooks and layouts differ. */
static void hooks_apart(rank *r) {
  fixture f = set_up(r, 1 << 20, small);
  run *x = lead_up(&f, COMBINE_SENDS), *y = prepare(&f, x->t);
  weft_moe_layout layout = {sizeof layout};
  if (r->index == 0) OK(weft_moe_lay_out(f.moe, &y->batch, y->dispatch.routes, &layout, r->stream));
  if (r->index == 2) sleep_ms(1300);
  OK(start_combine(x));
  if (r->index) OK(weft_moe_receive(f.moe, x->combined, r->stream));
  OK(start_dispatch(y));
  OK(weft_moe_receive(f.moe, y->dispatched, r->stream));
  OK(weft_moe_receive(f.moe, x->combined, r->stream));
  check_combine(x), check_dispatch(y);
  OK(weft_comm_status(r->comm));
  discard(x), discard(y);
  tear_down(&f);
}

Test(a_dispatch, may_wait_while_a_peer_receives_an_earlier_combine) { RUN(hooks_apart, 3); }

static void refused_on_all(rank *r) {
  fixture f = set_up(r, 1 << 20, small);
  for (int which = 0; which < IN_A_GRAPH; which++) {
    run *x = lead_up(&f, which);
    for (int i = 0; i <= which % 3; i++) refuse_call(x, which);
    OK(make_call(x, which));
    check_dispatch(x);
    if (combines(which)) check_combine(x);
    discard(x);
  }
  FAILS(weft_moe_refuse(f.moe, "layout", WEFT_INVALID, r->stream), WEFT_INVALID, "give dispatch or combine");
  FAILS(weft_moe_refuse(f.moe, "combine", WEFT_ERROR(WEFT_EXHAUSTED, "no room"), r->stream), WEFT_EXHAUSTED, "no room");
  check_trial(&f, (trial){64, 4, 6, {10}});
  tear_down(&f);
}

Test(a_refusal, on_all_ranks_leaves_the_comm_healthy) {
  RUN(refused_on_all, 3);
  RUN(refused_on_all, 3, .domains = "001");
}

/* Both moes have one send, so a count alone would not tell their tickets apart. Rank 0's peer needs it to receive. */
static void foreign_ticket(rank *r) {
  fixture f = set_up(r, 1 << 20, small), other = set_up(r, 1 << 20, small);
  trial t = {64, 4, 6, {10}, true, .split = true};
  run *x = prepare(&f, t), *y = prepare(&other, t);
  OK(start_dispatch(x));
  OK(start_dispatch(y));
  if (r->index == 0) FAILS(weft_moe_receive(f.moe, y->dispatched, r->stream), WEFT_INVALID, "has given no ticket");
  else OK(weft_moe_receive(f.moe, x->dispatched, r->stream));
  OK(weft_moe_receive(other.moe, y->dispatched, r->stream));
  check_dispatch(x), check_dispatch(y);
  discard(x), discard(y);
  tear_down(&f), tear_down(&other);
}

Test(a_refusal, of_another_moes_ticket_keeps_no_peer_waiting) { RUN(foreign_ticket, 3, .domains = "010"); }
