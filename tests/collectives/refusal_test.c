/* A call that is refused on one rank reaches the others, and one that is refused on all harms nothing. */
#include <stdio.h>
#include <string.h>
#include <weft/algorithm.h>
#include <weft/epilogue.h>
#include <weft/messages.h>
#include <weft/rmsnorm.h>

#include "tests/harness/ranks.h"

enum { RANKS = 3, WORDS = 1 << 17, FEW = 8 };

static __thread int launches_left = -1; /* until one fails */

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker gives these names */
weft_status __real_weft_launch(const weft_kernel *kernel, weft_shape shape, const void *args, weft_stream stream);

weft_status __wrap_weft_launch(const weft_kernel *kernel, weft_shape shape, const void *args, weft_stream stream) {
  if (launches_left-- == 0) return WEFT_ERROR(WEFT_GPU, "the queue is broken");
  return __real_weft_launch(kernel, shape, args, stream);
}
/* NOLINTEND(bugprone-reserved-identifier) */

/* A comm of its own, so that one job can see several fail. */
typedef struct stage {
  rank *r;
  weft_comm *comm;
  weft_coll *coll;
  int64_t *in, *out;
} stage;

static stage open_stage(rank *r) {
  stage s = {r};
  OK(weft_comm_split(r->comm, 0, 0, NULL, &s.comm));
  OK(weft_coll_create(s.comm, &(weft_coll_options){sizeof(weft_coll_options), 1 << 20, 2}, &s.coll));
  OK(weft_alloc(sizeof(int64_t) * 2 * WORDS, (void **)&s.in));
  s.out = s.in + WORDS;
  upload(r, s.in, &(int64_t){1}, sizeof *s.in);
  meet(r);
  return s;
}

static void close_stage(const stage *s) {
  OK(weft_stream_synchronize(s->r->stream));
  meet(s->r);
  weft_coll_destroy(s->coll);
  OK(weft_free(s->in));
  weft_comm_destroy(s->comm);
}

static const char *const calls[] = {"allreduce",       "broadcast",         "barrier",  "allgatherv",
                                    "reduce_scatterv", "allreduce_rmsnorm", "alltoallv"};

enum { CALLS = sizeof calls / sizeof *calls };

/* A `bad` call names an algorithm that is not there, which is the last thing to be found. */
static weft_status call(const stage *s, int which, bool bad) {
  weft_call_options o = {sizeof o, bad ? "magic" : NULL};
  weft_stream stream = s->r->stream;
  weft_parts parts = {(size_t[RANKS]){1, 1, 1}};
  weft_rmsnorm norm = {
      .size = sizeof norm, .in = s->in, .gamma = s->in, .norm = s->out, .rows = 1, .width = FEW, .type = WEFT_F16};
  switch (which) {
    case 0: return weft_allreduce(s->coll, s->in, s->out, 1, WEFT_I64, WEFT_SUM, stream, &o);
    case 1: return weft_broadcast(s->coll, s->in, s->out, 1, WEFT_I64, 0, stream, &o);
    case 2: return weft_coll_barrier(s->coll, stream, &o);
    case 3: return weft_allgatherv(s->coll, s->in, s->out, parts, WEFT_I64, stream, &o);
    case 4: return weft_reduce_scatterv(s->coll, s->in, parts, s->out, WEFT_I64, WEFT_SUM, stream, &o);
    case 5: return weft_allreduce_rmsnorm(s->coll, &norm, stream, &o);
    default: return weft_alltoallv(s->coll, s->in, parts, s->out, parts, WEFT_I64, stream, &o);
  }
}

static void expect_health(const stage *s) {
  OK(call(s, 0, false));
  EXPECT(word_at(s->r, s->out) == RANKS);
  OK(call(s, CALLS - 1, false));
  OK(weft_coll_synchronize(s->coll));
}

static void expect_refusal(const stage *s, int refused, const char *name) {
  char words[96];
  snprintf(words, sizeof words, "rank %d called %s, which was refused", refused, name);
  FAILS(await_failure(s->comm), WEFT_MISMATCH, words);
}

static void select_nonsense(void *context, const weft_query *query, weft_call_options *options) {
  (void)context, (void)query;
  options->algorithm = "magic";
}

static void alike(rank *r) {
  stage s = open_stage(r);
  weft_coll_select(s.coll, select_nonsense, NULL);
  for (int which = 0; which < CALLS; which++) {
    /* A binding's refusal is as good as weft's own. */
    if (r->index) FAILS(call(&s, which, true), WEFT_INVALID, "magic");
    else FAILS(weft_coll_refuse(s.coll, calls[which], WEFT_ERROR(WEFT_SYSTEM, "mine"), r->stream), WEFT_SYSTEM, "mine");
  }
  weft_coll_select(s.coll, NULL, NULL);
  if (r->index)
    FAILS(weft_coll_choice(s.coll, &(weft_call){.type = 99}, NULL, &(weft_call_options){0}), WEFT_INVALID, "99");
  expect_health(&s);
  close_stage(&s);
}

Test(on_all_ranks, the_comm_stays_healthy) {
  RUN(alike, RANKS, .settings = {"WEFT_ALGORITHM=barrier=magic"});
  RUN(alike, RANKS, .domains = "011");
}

/* The refused rank goes on to its next call, which must not meet the others' first. */
static void alone(rank *r) {
  for (int which = 0; which < CALLS; which++) {
    stage s = open_stage(r);
    int refused = which % RANKS;
    if (r->index == refused) FAILS(call(&s, which, true), WEFT_INVALID, "magic");
    call(&s, which, false);
    expect_refusal(&s, refused, calls[which]);
    if (which == 0) EXPECT(word_at(r, s.out) != RANKS);
    close_stage(&s);
  }
}

Test(on_one_rank, every_rank_is_told_of_the_call) {
  RUN(alone, RANKS);
  RUN(alone, RANKS, .domains = "011");
}

static void unlike(rank *r) {
  stage s = open_stage(r);
  FAILS(call(&s, r->index == 1, true), WEFT_INVALID, "magic");
  expect_refusal(&s, 1, "broadcast");
  close_stage(&s);
}

Test(on_all_ranks, different_calls_are_a_mismatch) { RUN(unlike, RANKS); }

/* Rank 0 replays its refusal. The others are refused eagerly, and the second time are not. */
static void replayed(rank *r) {
  stage s = open_stage(r);
  weft_graph *graph = NULL;
  if (r->index == 0) {
    OK(weft_graph_begin(r->stream));
    FAILS(call(&s, 0, true), WEFT_INVALID, "magic");
    OK(weft_graph_end(r->stream, &graph));
  }
  meet(r);
  for (int round = 0; round < 2; round++) {
    if (graph) OK(weft_graph_launch(graph, r->stream));
    else call(&s, 0, round == 0);
    OK(weft_stream_synchronize(r->stream));
    if (round == 0) expect_health(&s), meet(r);
  }
  expect_refusal(&s, 0, "allreduce");
  if (graph) weft_graph_destroy(graph);
  close_stage(&s);
}

Test(on_one_rank, a_graph_replays_the_refusal) { RUN(replayed, RANKS); }

static weft_status message(const stage *s, int peer, weft_direction direction, size_t words, bool bad) {
  weft_message m = {peer, bad ? NULL : direction == WEFT_SEND ? s->in : s->out, words * sizeof *s->in, direction};
  return weft_sendrecv(s->coll, &m, 1, s->r->stream, NULL);
}

/* Rank 0 sends to rank 1. The message is far longer than their ring. */
static void one_end(rank *r) {
  for (int turn = 0; turn < 4; turn++) {
    stage s = open_stage(r);
    int refused = turn % 2;
    bool lost = turn >= 2;
    weft_direction direction = r->index ? WEFT_RECEIVE : WEFT_SEND;
    if (r->index == refused)
      FAILS(message(&s, lost ? RANKS : !r->index, direction, WORDS, !lost), WEFT_INVALID, "message 0");
    if (r->index < 2) message(&s, !r->index, direction, WORDS, false);
    expect_refusal(&s, refused, lost ? "sendrecv" : refused ? "receive" : "send");
    EXPECT(word_at(r, s.out) != 1);
    close_stage(&s);
  }
}

Test(messages, a_refused_end_reaches_the_other) {
  RUN(one_end, RANKS);
  RUN(one_end, RANKS, .domains = "011");
}

/* A group that is too long is refused at once on one rank, and message by message on the other. */
static void both_ends(rank *r) {
  enum { MANY = 300 };
  stage s = open_stage(r);
  WEFT_SCOPED weft_message *many = calloc(MANY, sizeof *many);
  for (int i = 0; i < MANY; i++) many[i] = (weft_message){1};
  if (r->index == 0) FAILS(weft_sendrecv(s.coll, many, MANY, r->stream, NULL), WEFT_EXHAUSTED, "holds up to 256");
  for (int i = 0; i < MANY && r->index == 1; i++) FAILS(message(&s, 0, WEFT_RECEIVE, 1, true), WEFT_INVALID, "NULL");
  FAILS(message(&s, -1, r->index ? WEFT_RECEIVE : WEFT_SEND, 1, false), WEFT_INVALID, "names rank -1");
  expect_health(&s);

  meet(r);
  if (r->index == 0) FAILS(message(&s, -1, WEFT_SEND, 1, false), WEFT_INVALID, "names rank -1");
  call(&s, 0, false);
  expect_refusal(&s, 0, "sendrecv");
  close_stage(&s);
}

Test(messages, refused_ends_match_however_they_are_grouped) {
  RUN(both_ends, RANKS);
  RUN(both_ends, RANKS, .domains = "011");
}

static void broken(rank *r) {
  for (int refused = 0; refused < 2; refused++) {
    stage s = open_stage(r);
    weft_call_options o = {sizeof o, "one_shot"}; /* which takes many launches */
    launches_left = r->index == 1 ? !refused : -1;
    weft_allreduce(s.coll, r->index == 1 && refused ? NULL : s.in, s.out, WORDS, WEFT_I64, WEFT_SUM, r->stream, &o);
    if (refused) FAILS(await_failure(s.comm), WEFT_INVALID, "rank 1 had its allreduce refused (a buffer is NULL");
    else FAILS(await_failure(s.comm), WEFT_GPU, "rank 1 could not launch a call: the queue is broken");
    close_stage(&s);
  }
}

Test(launches, one_that_fails_fails_the_comm) { RUN(broken, RANKS); }

static void set_up_calls(rank *r) {
  stage s = open_stage(r);
  weft_coll *coll;
  weft_epilogue *epilogue;
  FAILS(weft_coll_create(s.comm, NULL, r->index == 1 ? NULL : &coll), WEFT_INVALID, "rank 1: weft_coll_create needs");
  FAILS(weft_epilogue_register(s.coll, NULL, r->index ? &epilogue : NULL), WEFT_INVALID,
        "rank 0: weft_epilogue_register");
  expect_health(&s);
  close_stage(&s);
}

Test(set_up, a_refusal_on_one_rank_is_returned_on_all) { RUN(set_up_calls, RANKS); }
