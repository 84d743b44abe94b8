/* `weft bench`: checks and times collectives, weft's or those of any library with NCCL's interface. */
#include "tools/bench/bench.h"

#include <err.h>
#include <string.h>
#include <sys/param.h>
#include <weft/measure.h>
#include <weft/messages.h>
#include <weft/plan.h>
#include <weft/tune.h>

#include "tools/cli/commands.h"
#include "tools/cli/job.h"

typedef struct bench {
  const bench_options *options;
  weft_comm *comm;
  weft_stream stream;
  weft_coll *coll; /* one of these two */
  nccl *library;
  checker *checker;
  char *buffers[2];
  size_t buffer_bytes;
  report report;
  bool any_measured, any_wrong;
} bench;

typedef struct buffers {
  char *in, *out;
} buffers;

static buffers buffers_of(const bench *b, const bench_case *c, placement where) {
  char *whole = b->buffers[1], *part = whole + c->rank * c->count * weft_type_bytes(c->type);
  if (where == OUT_OF_PLACE) return (buffers){b->buffers[0], whole};
  if (weft_in_has_parts(c->operation) == weft_out_has_parts(c->operation)) return (buffers){whole, whole};
  return weft_in_has_parts(c->operation) ? (buffers){whole, part} : (buffers){part, whole};
}

static weft_call call_of(const bench_case *c, buffers at) {
  return (weft_call){c->operation, at.in, at.out, c->count, c->type, c->op, c->root};
}

static weft_status pass_round_ring(const bench *b, const bench_case *c, buffers at) {
  weft_message messages[] = {{(c->rank + 1) % c->ranks, at.in, c->bytes, WEFT_SEND},
                             {(c->rank + c->ranks - 1) % c->ranks, at.out, c->bytes, WEFT_RECEIVE}};
  return weft_sendrecv(b->coll, messages, 2, b->stream, &c->options);
}

static weft_status queue_call(const bench *b, const bench_case *c, buffers at) {
  if (b->library) return nccl_call(b->library, c, at.in, at.out, b->stream);
  if (c->operation == SENDRECV) return pass_round_ring(b, c, at);
  weft_call call = call_of(c, at);
  return weft_coll_call(b->coll, &call, b->stream, &c->options);
}

/* Whether every rank was refused. Any other failure ends the command. */
static bool is_refused(const bench *b, weft_status mine) {
  if (mine != WEFT_INVALID && mine != WEFT_UNSUPPORTED) check(mine);
  weft_status first = weft_bootstrap_agree(weft_comm_bootstrap(b->comm), mine);
  if (mine == WEFT_OK || (first != WEFT_INVALID && first != WEFT_UNSUPPORTED)) check(first);
  return mine != WEFT_OK;
}

static int calls_in_graph(const bench *b, const bench_case *c) {
  if (b->options->calls) return b->options->calls;
  return !strcmp(weft_target(), "cpu") ? 2 : c->bytes <= 1 << 20 ? 100 : 10;
}

/* The first call is eager, since another library may connect in it. A second result is checked after the timing, on
 * new inputs: the graph's, or in place, where each call changes the next one's input, that of one more call. */
static bool measure(const bench *b, bench_case *c, placement where) {
  buffers at = buffers_of(b, c, where);
  fill_buffers(b->checker, c, at.in, at.out);
  if (is_refused(b, queue_call(b, c, at))) return false;
  uint64_t wrong_before = count_wrong(b->checker, c, at.out);

  int calls = calls_in_graph(b, c);
  weft_timing timing;
  fill_buffers(b->checker, c, at.in, at.out);
  check(weft_graph_begin(b->stream));
  for (int i = 0; i < calls; i++) check(queue_call(b, c, at));
  check(weft_time_capture(b->comm, b->stream, WEFT_OK, NULL, &timing));
  if (where == IN_PLACE) {
    fill_buffers(b->checker, c, at.in, at.out);
    check(queue_call(b, c, at));
  }
  uint64_t wrong_after = count_wrong(b->checker, c, at.out);
  c->outcomes[where] = (outcome){true, timing.median / calls, MAX(wrong_before, wrong_after)};
  return true;
}

static bool has_in_place(const bench *b, const bench_case *c) {
  if (c->operation == WEFT_ALLTOALL && b->library) return false; /* NCCL's gives no defined result */
  return !b->options->no_in_place && c->operation != SENDRECV && c->operation != WEFT_BARRIER;
}

static void run_case(bench *b, bench_case c, const request *asked) {
  c.count = weft_count_of_size(c.operation, c.type, c.ranks, asked->bytes);
  c.bytes = weft_size_of_count(c.operation, c.type, c.ranks, c.count);
  uint64_t factor = factor_bits(&c);
  c.options = asked->options;
  if (c.op == WEFT_PREMULTIPLIED_SUM) c.options.factor = &factor;
  if (!weft_reduces(c.operation)) c.options.accumulation = WEFT_ACCUMULATE_AUTO;
  if (check_exactness(&c, b->library) != WEFT_OK || !measure(b, &c, OUT_OF_PLACE))
    return report_skip(&b->report, &c, weft_last_error());
  if (has_in_place(b, &c) && !measure(b, &c, IN_PLACE)) report_skip(&b->report, &c, weft_last_error());

  weft_call call = call_of(&c, (buffers){0});
  if (b->coll && c.operation != SENDRECV) check(weft_coll_choice(b->coll, &call, &c.options, &c.options));
  report_case(&b->report, &c);
  b->any_measured = true;
  b->any_wrong |= b->report.wrong > 0;
}

/* `refusal` is why the memory could not be had, or NULL. */
static void run_table(bench *b, memory_kind memory, int operation, const char *refusal) {
  const bench_options *options = b->options;
  bench_case c = {
      operation, memory, WEFT_U8, WEFT_SUM, options->root, weft_comm_rank(b->comm), weft_comm_ranks(b->comm)};
  report_start(&b->report, &c);
  if (refusal) {
    report_skip(&b->report, &c, refusal);
  } else if (operation == WEFT_BARRIER) {
    run_case(b, c, options->requests);
  } else {
    FOR_EACH_BIT(type, options->types) {
      FOR_EACH_BIT(op, weft_reduces(operation) ? options->ops : 1 << WEFT_SUM) {
        c.type = type;
        c.op = op;
        for (int i = 0; i < options->request_count; i++) run_case(b, c, &options->requests[i]);
      }
    }
  }
  report_end(&b->report, &c);
}

static void allocate_buffers(bench *b) {
  size_t largest = 0;
  for (int i = 0; i < b->options->request_count; i++) largest = MAX(largest, b->options->requests[i].bytes);
  b->buffer_bytes = roundup(largest + 1, (size_t)2 << 20);
  for (void **buffer = (void **)b->buffers; buffer < (void **)b->buffers + 2; buffer++)
    check(b->library ? nccl_alloc(b->library, b->buffer_bytes, buffer) : weft_alloc(b->buffer_bytes, buffer));
}

static weft_status register_buffers(const bench *b) {
  weft_window *window; /* the comm destroys it */
  for (int i = 0; i < 2; i++)
    WEFT_TRY(b->library ? nccl_register(b->library, b->buffers[i], b->buffer_bytes)
                        : weft_window_register(b->comm, b->buffers[i], b->buffer_bytes, &window));
  return WEFT_OK;
}

/* Plain memory comes first, and then the same buffers are registered. */
static void run_tables(bench *b) {
  FOR_EACH_BIT(memory, b->options->memories) {
    bool refused = memory == WINDOW && is_refused(b, register_buffers(b));
    FOR_EACH_BIT(operation, b->options->operations) run_table(b, memory, operation, refused ? weft_last_error() : NULL);
  }
}

int bench_command(int argc, char **argv) {
  static bench_options options;
  read_bench_options(argc, argv, &options);
  setlinebuf(stdout); /* what has been measured survives a later case that hangs */
  bench b = {&options, join()};
  if (options.root >= weft_comm_ranks(b.comm))
    errx(USAGE_ERROR, "-r is %d, but the last rank is %d", options.root, weft_comm_ranks(b.comm) - 1);
  weft_device_info device;
  check(weft_device_describe(weft_comm_device(b.comm), &device));
  b.report = (report){options.json, options.library ? options.library : "weft", device.name};
  check(weft_stream_create(&b.stream));
  b.checker = checker_create(b.comm, b.stream);
  if (options.library) b.library = nccl_join(options.library, weft_comm_bootstrap(b.comm));
  else check(weft_coll_create(b.comm, NULL, &b.coll));
  if (b.coll) check(weft_plan_load_setting(b.coll));
  allocate_buffers(&b);

  run_tables(&b);
  if (weft_comm_rank(b.comm) == 0 && (b.any_wrong || !b.any_measured))
    warnx(b.any_wrong ? "some results are wrong" : "every case was skipped");

  check(weft_bootstrap_barrier(weft_comm_bootstrap(b.comm)));
  if (b.library) check(nccl_leave(b.library, b.buffers, 2));
  checker_destroy(b.checker);
  weft_coll_destroy(b.coll);
  weft_comm_destroy(b.comm);
  weft_stream_destroy(b.stream);
  for (int i = 0; i < 2 && !b.library; i++) check(weft_free(b.buffers[i]));
  return b.any_wrong || !b.any_measured;
}
