/* A table for each memory and collective, with a row for each type, operator and size. */
#include <sys/param.h>
#include <weft/tune.h>

#include "tools/bench/bench.h"

static bench_case first_case(const bench *b, memory_kind memory, int operation) {
  const bench_options *o = b->options;
  return (bench_case){operation,
                      memory,
                      WEFT_U8,
                      WEFT_SUM,
                      o->root,
                      weft_comm_rank(b->comm),
                      weft_comm_ranks(b->comm),
                      .group = o->group,
                      .in_offset = o->offset,
                      .out_offset = o->offset,
                      .eager = o->eager};
}

size_t room_for_tables(const bench *b) {
  bench_case c = first_case(b, PLAIN, WEFT_ALLREDUCE);
  c.type = WEFT_U64; /* whose offsets are the largest */
  for (int i = 0; i < b->options->request_count; i++) c.bytes = MAX(c.bytes, b->options->requests[i].bytes);
  return room_for(&c);
}

static bool has_in_place(const bench *b, const bench_case *c) {
  if (c->operation == WEFT_ALLTOALL && b->subjects->library) return false; /* NCCL's gives no defined result */
  return !b->options->no_in_place && c->operation != SENDRECV && c->operation != WEFT_BARRIER;
}

static outcome run_placement(bench *b, const report *r, const bench_case *c, placement where) {
  begin_work(b, "%s of %zu bytes of %s", operation_name(c->operation), c->bytes, weft_type_name(c->type));
  outcome o = measure(b, b->subjects, *c, where);
  end_work();
  if (!o.measured) report_skip(r, c, weft_last_error());
  return o;
}

static void run_case(bench *b, report *r, bench_case c, const request *asked) {
  c.count = weft_count_of_size(c.operation, c.type, c.ranks, asked->bytes);
  c.bytes = weft_size_of_count(c.operation, c.type, c.ranks, c.count);
  c.options = asked->options;
  if (weft_reduces(c.operation)) c.options.accumulation = b->options->accumulation;
  if (b->options->checks && check_exactness(&c, b->subjects->is_peer) != WEFT_OK)
    return report_skip(r, &c, weft_last_error());
  outcome outcomes[PLACEMENTS] = {run_placement(b, r, &c, OUT_OF_PLACE)};
  if (!outcomes[OUT_OF_PLACE].measured) return;
  if (has_in_place(b, &c)) outcomes[IN_PLACE] = run_placement(b, r, &c, IN_PLACE);
  c.options = subject_choice(b->subjects, &c);
  report_case(r, &c, outcomes);
}

/* `refusal` is why the memory could not be had, or NULL. */
static void run_table(bench *b, memory_kind memory, int operation, const char *refusal) {
  const bench_options *options = b->options;
  bench_case c = first_case(b, memory, operation);
  report r = report_start(b, &c);
  if (refusal) {
    report_skip(&r, &c, refusal);
  } else if (operation == WEFT_BARRIER) {
    run_case(b, &r, c, options->requests);
  } else {
    FOR_EACH_BIT(type, options->types) {
      FOR_EACH_BIT(op, weft_reduces(operation) ? options->ops : 1 << WEFT_SUM) {
        c.type = type;
        c.op = op;
        for (int i = 0; i < options->request_count; i++) run_case(b, &r, c, &options->requests[i]);
      }
    }
  }
  report_end(&r);
}

/* Plain memory comes first, and then the same buffers are registered. */
void run_tables(bench *b) {
  FOR_EACH_BIT(memory, b->options->memories) {
    bool refused = memory != PLAIN && is_refused(b, subject_register(b->subjects, memory));
    FOR_EACH_BIT(operation, b->options->operations) run_table(b, memory, operation, refused ? weft_last_error() : NULL);
  }
}
