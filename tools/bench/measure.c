/* Checks a case, and times it in a graph or eagerly. */
#include <sys/param.h>
#include <weft/measure.h>

#include "runtime/gpu/gpu.h"
#include "tools/bench/bench.h"
#include "tools/cli/job.h"

/* A case, with all that its calls need. */
typedef struct trial {
  const bench *bench;
  const subject *subject;
  const bench_case *c;
  const buffers *at;
  weft_stream stream;
  int calls;
} trial;

bool is_refused(const bench *b, weft_status mine) {
  if (mine != WEFT_INVALID && mine != WEFT_UNSUPPORTED) check(mine);
  weft_status first = weft_bootstrap_agree(weft_comm_bootstrap(b->comm), mine);
  if (mine == WEFT_OK || (first != WEFT_INVALID && first != WEFT_UNSUPPORTED)) check(first);
  return mine != WEFT_OK;
}

/* Cells are many, so each gets only as many calls as hide the start of a graph. */
static int calls_in_graph(const bench_options *o, const bench_case *c) {
  if (o->calls) return o->calls;
  if (on_cpu()) return 2;
  if (!o->seeded) return MAX((c->bytes <= 1 << 20 ? 100 : 10) / c->group, 2);
  size_t by_bytes = ((size_t)64 << 20) / (c->bytes * c->group);
  return (int)MAX(MIN(by_bytes, (size_t)MAX(48 / c->group, 8)), 2);
}

static int replays(const bench_options *o) { return o->replays ?: on_cpu() ? 1 : o->seeded ? 2 : 4; }

static void queue_calls(const trial *t, int count) {
  for (int i = 0; i < count; i++) {
    check(subject_call(t->subject, t->c, t->at, t->stream));
    if (t->bench->options->blocking) check(weft_stream_synchronize(t->stream));
  }
}

static int captured_blocks(const trial *t) {
  int blocks = 0;
  if (t->bench->options->seeded) check(weft_gpu_captured_blocks(t->stream, &blocks));
  return blocks;
}

static void time_graph(const trial *t, outcome *o) {
  const bench_options *options = t->bench->options;
  weft_timing_options how = {sizeof how, options->seeded ? 3 : 5, replays(options)};
  weft_timing timing;
  check(weft_graph_begin(t->stream));
  queue_calls(t, t->calls);
  o->blocks = captured_blocks(t);
  check(weft_time_capture(t->bench->comm, t->stream, WEFT_OK, &how, &timing));
  o->microseconds = timing.median / t->calls;
}

static weft_status queue_call(void *context, weft_stream stream) {
  return (void)stream, queue_calls(context, 1), WEFT_OK;
}

static void time_eagerly(const trial *t, outcome *o) {
  weft_timing_options how = {sizeof how, .replays = t->calls * replays(t->bench->options)};
  weft_timing timing;
  check(weft_time_eagerly(t->bench->comm, t->stream, queue_call, (void *)t, &how, &timing));
  o->microseconds = timing.median;
}

/* Only a graph shows another library's grid, so one call is captured, and never run. */
static int eager_blocks(const trial *t, placement where) {
  if (!t->bench->options->seeded || !t->stream) return 0;
  if (t->subject->coll && t->c->group == 1 && t->c->operation != SENDRECV)
    return subject_choice(t->subject, t->c).blocks;
  bench_case captured = *t->c;
  captured.eager = false;
  buffers at[captured.group];
  subject_buffers(t->subject, &captured, where, at);
  weft_graph *graph;
  check(weft_graph_begin(t->stream));
  check(subject_call(t->subject, &captured, at, t->stream));
  int blocks = captured_blocks(t);
  check(weft_graph_end(t->stream, &graph));
  weft_graph_destroy(graph);
  return blocks;
}

/* The first call is eager, since another library may connect in it. A second result is checked after the timing, on
 * new inputs: the last timed call's, or in place, where each call changes the next one's input, that of one more. */
outcome measure(bench *b, const subject *s, bench_case c, placement where) {
  uint64_t factor = factor_bits(&c);
  if (c.op == WEFT_PREMULTIPLIED_SUM) c.options.factor = &factor;
  buffers at[c.group];
  subject_buffers(s, &c, where, at);
  /* On the CPU target, another copy of weft can use no stream of this one's. */
  trial t = {b, s, &c, at, on_cpu() && s->library && c.eager ? NULL : b->stream, calls_in_graph(b->options, &c)};
  outcome o = {true, b->options->checks && check_exactness(&c, s->is_peer) == WEFT_OK, .calls = t.calls};

  fill_buffers(b->checker, &c, at);
  if (is_refused(b, subject_call(s, &c, at, t.stream))) return (outcome){0};
  uint64_t wrong_before = o.checked ? count_wrong(b->checker, &c, at) : 0;
  queue_calls(&t, b->options->warm_ups);

  fill_buffers(b->checker, &c, at);
  if (c.eager) time_eagerly(&t, &o);
  else time_graph(&t, &o);
  if (o.checked && where == IN_PLACE) {
    fill_buffers(b->checker, &c, at);
    queue_calls(&t, 1);
  }
  uint64_t wrong_after = o.checked ? count_wrong(b->checker, &c, at) : 0;
  o.wrong = MAX(wrong_before, wrong_after);
  if (c.eager) o.blocks = eager_blocks(&t, where);
  b->any_measured = true;
  b->any_wrong |= o.wrong > 0;
  return o;
}
