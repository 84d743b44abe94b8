#include "tests/collectives/held_rank.h"

#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <weft/lanes.h>
#include <weft/rmsnorm.h>

enum { FAILING = 0, HELD = 1, MOST_STEPS = 160, PAGE = 4096 };

/* How rank 0 fails. Calls can differ only where the others get past the held call. */
typedef enum failure { ABORTS, SUMS_DIFFER, NORMS_DIFFER, FAILURES } failure;

/* A step is the first block's first access of a kind to a page. */
typedef struct holder {
  int hold_at, steps;
  uintptr_t seen[MOST_STEPS];
  atomic_bool holding;
  sem_t release;
} holder;

static void notice(void *context, weft_access access) {
  holder *h = context;
  uintptr_t step = (uintptr_t)access.address / PAGE * PAGE + access.kind;
  if (weft_lane.block) return;
  for (int i = 0; i < h->steps; i++)
    if (h->seen[i] == step) return;
  EXPECT(h->steps < MOST_STEPS);
  h->seen[h->steps] = step;
  if (h->steps++ != h->hold_at) return;
  h->holding = true;
  sem_wait(&h->release);
}

/* A failure is final, so each run has a comm of its own. Its kernels' second of grace passes in 2 ms. */
static fixture set_up_child(rank *child, const held_call *call) {
  weft_options options = {sizeof options, .timeout_ms = WEFT_NO_DEADLINE};
  OK(weft_comm_split(child->comm, 0, child->index, &options, &child->comm));
  upload(child, &weft_comm_watch(child->comm)->ticks_per_ms, &(uint32_t){2000}, sizeof(uint32_t));
  fixture f = set_up(child, call->bytes ?: HELD_BYTES, (weft_coll_options){.scratch_bytes = 1 << 20});
  if (call->load) call->load(&f, call->context);
  memset(f.memories[call->memory], 0x5a, 2 * f.half);
  call->prepare(&f, call->context);
  return f;
}

static void tear_down_child(fixture *f) {
  tear_down(f);
  weft_comm_destroy(f->r->comm);
}

/* Staged sums fill their peers' inboxes without waiting, unless the call before has taken the staging area. */
static void enqueue_later_calls(const fixture *f, const held_call *call, failure how) {
  char *data = memset(f->memories[call->memory == PLAIN ? WINDOW : PLAIN], 0x41, 2 * f->half);
  bool in_domain = weft_comm_topology(f->r->comm)->domains == 1;
  weft_call_options staged = {sizeof staged, in_domain ? "staged" : NULL};
  weft_call_options bulk = {sizeof bulk, in_domain ? "bulk" : NULL};
  size_t count = HELD_BYTES / sizeof(float), odd = f->r->index == FAILING ? count / 2 : count;
  weft_stream stream = f->r->stream;
  weft_rmsnorm norm = {.size = sizeof norm,
                       .in = data + sizeof(uint16_t),
                       .gamma = data + f->half,
                       .norm = data + sizeof(uint16_t),
                       .rows = odd / 128,
                       .width = 128,
                       .type = WEFT_BF16};
  if (how == ABORTS) OK(weft_broadcast(f->coll, data, data, 1, WEFT_F32, FAILING, stream, NULL));
  if (how == SUMS_DIFFER) OK(weft_allreduce(f->coll, data, data, odd, WEFT_F32, WEFT_SUM, stream, &staged));
  if (how == NORMS_DIFFER) OK(weft_allreduce_rmsnorm(f->coll, &norm, stream, &bulk));
  OK(weft_allreduce(f->coll, data, data, count, WEFT_F32, WEFT_SUM, stream, &staged));
}

/* In a graph, since the host refuses calls once it knows of a failure. */
static weft_graph *capture(const fixture *f, const held_call *call, failure how) {
  weft_graph *graph;
  OK(weft_graph_begin(f->r->stream));
  call->enqueue(f, call->context);
  if (call->reuse) call->reuse(f, call->context);
  enqueue_later_calls(f, call, how);
  OK(weft_graph_end(f->r->stream, &graph));
  return graph;
}

/* Waits until this rank can get no further, and returns whether it awaits the held rank's next call. */
static bool await_standstill(const rank *r) {
  weft_slow_wait waits[64];
  int count = 0;
  while (!count && weft_comm_status(r->comm) == WEFT_OK) sleep_ms(1), count = weft_comm_slow_waits(r->comm, waits, 64);
  for (int i = 0; i < count && i < 64; i++)
    if (waits[i].peer == HELD && waits[i].kind == WEFT_WAIT_CALL) return true;
  return false;
}

/* What the call's memory holds before and after a run in which nobody is held. */
typedef struct images {
  char *before, *after;
  int steps;
} images;

static images run_freely(rank *r, const held_call *call) {
  rank child = *r;
  holder h = {-1};
  fixture f = set_up_child(&child, call);
  images made = {memcpy(malloc(2 * f.half), f.memories[call->memory], 2 * f.half), malloc(2 * f.half)};
  OK(weft_stream_observe(r->stream, &(weft_observer){notice, &h}));
  call->enqueue(&f, call->context);
  OK(weft_stream_observe(r->stream, NULL));
  call->verify(&f, call->context);
  if (call->reuse) call->reuse(&f, call->context);
  download(r, made.after, f.memories[call->memory], 2 * f.half);
  made.steps = h.steps;
  OK(weft_bootstrap_broadcast(weft_comm_bootstrap(r->comm), &made.steps, sizeof made.steps, HELD));
  tear_down_child(&f);
  return made;
}

static void expect_right_or_nan(const fixture *f, const held_call *call, images known, int step, failure how) {
  static const char ones[] = "\xff\xff\xff\xff\xff\xff\xff\xff";
  const char *got = f->memories[call->memory];
  size_t element = call->element;
  for (size_t at = 0; at < 2 * f->half; at += element) {
    bool changes = memcmp(known.before + at, known.after + at, element) != 0;
    EXPECT_THAT(!memcmp(got + at, known.after + at, element) || (changes && !memcmp(got + at, ones, element)),
                "byte %zu is %s (%s on memory %d, held at step %d, failure %d)", at,
                changes ? "neither right nor NaN" : "lost", call->name, call->memory, step, how);
  }
}

/* Returns whether the failing rank got past the held call. */
static bool run_held(rank *r, const held_call *call, images known, int step, failure how) {
  rank child = *r;
  holder h = {step};
  sem_init(&h.release, 0, 0);
  fixture f = set_up_child(&child, call);
  weft_graph *graph = capture(&f, call, how);
  if (r->index == HELD) OK(weft_stream_observe(r->stream, &(weft_observer){notice, &h}));
  meet(r);
  OK(weft_graph_launch(graph, r->stream));
  while (r->index == HELD && !h.holding && weft_comm_status(child.comm) == WEFT_OK) sleep_ms(1);
  meet(r);
  bool got_past = r->index != HELD && await_standstill(&child);
  meet(r);
  if (r->index == FAILING) weft_comm_abort(child.comm), r->board->flag = got_past;
  if (r->index != HELD) OK(weft_stream_synchronize(r->stream));
  meet(r);
  sem_post(&h.release);
  OK(weft_stream_observe(r->stream, NULL));
  meet(r);
  expect_right_or_nan(&f, call, known, step, how);
  EXPECT(await_failure(child.comm) != WEFT_OK);
  weft_graph_destroy(graph);
  tear_down_child(&f);
  return r->board->flag;
}

void hold_at_each_step(rank *r, held_call call) {
  images known = run_freely(r, &call);
  for (int step = 0; step < known.steps; step++)
    if (run_held(r, &call, known, step, ABORTS)) run_held(r, &call, known, step, SUMS_DIFFER + step % 2);
  free(known.before);
  free(known.after);
}

/* Whole numbers that differ between ranks, so that every element of an output changes. */
static uint64_t distinct_value(const trial *t, int owner, size_t index) {
  uint64_t value = 1 + owner + index % 61 * 8;
  return weft_is_integer(t->type) ? value : encode((double)value, t->type);
}

static void prepare_trial(const fixture *f, const void *t) { prepare(f, t); }
static void enqueue_trial(const fixture *f, const void *t) { OK(start(f, t, f->r->stream)); }
static void verify_trial(const fixture *f, const void *t) { verify(f, t); }

static void reuse_input(const fixture *f, const void *t) {
  OK(weft_memset(f->memories[((const trial *)t)->in], 0x3c, f->half, f->r->stream));
}

/* In place a peer may read the fill, and all ones are a number in an integer type. */
void hold_trial(rank *r, trial t, void (*load)(const fixture *f, const void *trial)) {
  char name[128];
  snprintf(name, sizeof name, "%s%s by %s, root %d%s", weft_collective_name(t.collective), t.uneven ? "v" : "",
           t.algorithm, t.root, t.in_place ? ", in place" : "");
  t.count = 64 * (size_t)(weft_has_parts(t.collective) ? 1 : r->count);
  t.type = t.in_place ? WEFT_I32 : WEFT_F32, t.out = t.in, t.value = distinct_value, t.seed = 2;
  hold_at_each_step(r, (held_call){name, t.in, sizeof(float), &t, load, prepare_trial, enqueue_trial, verify_trial,
                                   t.in_place ? NULL : reuse_input});
}
