/* Rank 1 is held in a kernel, as a preempted GPU would be, while rank 0 aborts and takes its buffers back. */
#include <limits.h>
#include <weft/lanes.h>

#include "tests/moe/fixture.h"

static const weft_moe_options small = {.scratch_bytes = 32 << 10, .max_blocks = 2, .max_tokens = 16};

/* The board's flag goes up by these for each comm. */
enum { HELD = 1, LET_GO };

enum { MOST_STEPS = 256, PAGE = 4096 };

typedef struct hold {
  rank *r;
  int flag;          /* the board's, at the start */
  int step;          /* the first to be held. A step is the first block's first access of a kind to a page */
  const array *only; /* unless NULL, only loads of this count */
  atomic_int steps;
  uintptr_t seen[MOST_STEPS];
  weft_observer observer;
} hold;

static void say_held(hold *h) {
  int flag = h->flag;
  atomic_compare_exchange_strong(&h->r->board->flag, &flag, flag + HELD);
}

static void count_step(hold *h, weft_access access) {
  uintptr_t step = (uintptr_t)access.address / PAGE * PAGE + access.kind;
  for (int i = 0; i < h->steps; i++)
    if (h->seen[i] == step) return;
  EXPECT(h->steps < MOST_STEPS);
  h->seen[h->steps++] = step;
}

static void notice(void *context, weft_access access) {
  hold *h = context;
  if (h->only && (uintptr_t)access.address - (uintptr_t)h->only->device >= h->only->bytes) return;
  if (!weft_lane.block) count_step(h, access);
  if (h->step && h->steps <= h->step) return;
  say_held(h);
  await_flag(h->r, h->flag + LET_GO);
}

static void begin_hold(rank *r, hold *h) {
  h->r = r, h->flag = r->board->flag, h->observer = (weft_observer){notice, h};
  if (r->index == 1) OK(weft_stream_observe(r->stream, &h->observer));
  meet(r);
}

static void end_hold(rank *r, hold *h) {
  OK(weft_stream_synchronize(r->stream));
  if (r->index == 0) r->board->flag = h->flag + LET_GO;
  if (r->index == 1) OK(weft_stream_observe(r->stream, NULL));
  meet(r);
}

/* The wait lets rank 0 run as far ahead as it can. */
static void abort_once_held(rank *r, const hold *h) {
  await_flag(r, h->flag + HELD);
  sleep_ms(10);
  weft_comm_abort(r->comm);
}

static void clear(const run *x, int which) {
  OK(weft_memset(x->arrays[which].device, 0, x->arrays[which].bytes, x->f->r->stream));
}

/* Three batches are queued, on a comm of their own. Returns how many steps rank 1 has made. Its kernels' second of
 * grace passes in 2 ms. */
static int hold_at(rank *whole, trial t, int step) {
  rank r = *whole;
  weft_options options = {sizeof options, .timeout_ms = WEFT_NO_DEADLINE};
  OK(weft_comm_split(whole->comm, 0, r.index, &options, &r.comm));
  upload(&r, &weft_comm_watch(r.comm)->ticks_per_ms, &(uint32_t){2000}, sizeof(uint32_t));
  fixture f = set_up(&r, 1 << 20, small);
  run *runs[3];
  for (int i = 0; i < 3; i++, t.seed++) runs[i] = prepare(&f, t);
  hold h = {.step = step};
  begin_hold(&r, &h);
  for (int i = 0; i < 3; i++) queue_calls(runs[i]), clear(runs[i], MADE);
  meet(&r);
  if (r.index == 0 && step < INT_MAX) abort_once_held(&r, &h);
  end_hold(&r, &h);
  for (int i = 0; i < 3; i++) check_right_or_poisoned(runs[i]);
  for (int i = 0; i < 3; i++) discard(runs[i]);
  tear_down(&f);
  weft_comm_destroy(r.comm);
  whole->meetings = r.meetings;
  return h.steps;
}

static void each_step(rank *r) {
  static const trial trials[] = {{64, 3, 6, {14}, .lenders = 1}, {16, 2, 6, {6}, true, .split = true, .lenders = 4}};
  int *steps = (int *)r->board->notes[1], counted = hold_at(r, trials[r->argument], INT_MAX);
  if (r->index == 1) *steps = counted;
  meet(r);
  for (int step = 0; step < *steps; step += SANITIZED ? 16 : 1) hold_at(r, trials[r->argument], step);
}

Test(a_held_rank, gets_what_is_right_or_nan_at_each_step) {
  for (int which = 0; which < 2; which++) {
    RUN(each_step, 3, which);
    RUN(each_step, 3, which, .domains = "001");
  }
}

/* Rank 0's send has exposed its rows, and its receive is never launched. */
static void rows_taken_back(rank *r) {
  fixture f = set_up(r, 1 << 20, small);
  run *x = prepare(&f, (trial){16, 2, 4, {6}, true, .split = true, .lenders = 1});
  OK(start_dispatch(x));
  OK(weft_moe_receive(f.moe, x->dispatched, r->stream));
  OK(start_combine(x));
  hold h = {0};
  OK(weft_stream_synchronize(r->stream));
  begin_hold(r, &h);
  if (r->index == 1) OK(weft_moe_receive(f.moe, x->combined, r->stream));
  meet(r);
  if (r->index == 0) {
    abort_once_held(r, &h);
    FAILS(weft_moe_receive(f.moe, x->combined, r->stream), WEFT_ABORTED, "abort");
    clear(x, MADE);
  }
  end_hold(r, &h);
  if (r->index == 1) EXPECT(is_poisoned(x, SUMS));
  discard(x);
  tear_down(&f);
}

/* Rank 1 has been shown rank 0's rows, and is held as it loads the first token for them. */
static void output_taken_back(rank *r) {
  fixture f = set_up(r, 1 << 20, small);
  run *x = prepare(&f, (trial){64, 2, 4, {6}, .direct = true});
  hold h = {.only = &x->arrays[IN]};
  begin_hold(r, &h);
  OK(start_dispatch(x));
  meet(r);
  if (r->index == 0) abort_once_held(r, &h);
  end_hold(r, &h);
  EXPECT(is_poisoned(x, ROWS));
  discard(x);
  tear_down(&f);
}

Test(a_held_rank, does_not_use_rows_that_a_failed_peer_has_taken_back) {
  RUN(rows_taken_back, 2);
  RUN(output_taken_back, 2);
}
