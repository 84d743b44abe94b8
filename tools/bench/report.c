/* Tables in the columns of nccl-tests, or lines of JSON. */
#include <inttypes.h>
#include <stdio.h>

#include "tools/bench/bench.h"
#include "tools/cli/shared.h"

/* GB/s of the larger buffer. */
static double algorithm_rate(const bench_case *c, const outcome *o) { return (double)c->bytes / o->microseconds / 1e3; }

/* What the busiest link must carry at least, which compares with its rated speed on any number of ranks. */
static double bus_rate(const bench_case *c, const outcome *o) {
  double others = (c->ranks - 1.0) / c->ranks;
  if (c->operation == WEFT_ALLREDUCE) return algorithm_rate(c, o) * 2 * others;
  return algorithm_rate(c, o) * (weft_has_parts(c->operation) ? others : 1);
}

static const char *op_of(const bench_case *c) { return weft_reduces(c->operation) ? weft_op_name(c->op) : "none"; }

static int root_of(const bench_case *c) { return weft_has_root(c->operation) ? c->root : -1; }

/* A sendrecv has no algorithm, and a grid only where one was asked for. */
static bool has_choice(const bench_case *c) { return c->options.algorithm || c->options.blocks || c->options.threads; }

static void start_json(const report *r, const bench_case *c) {
  printf("{\"collective\": \"%s\", \"ranks\": %d, \"memory\": \"%s\", \"bytes\": %zu, \"count\": %zu, ",
         operation_name(c->operation), c->ranks, memory_name(c->memory), c->bytes, c->count);
  printf("\"type\": \"%s\", \"op\": \"%s\", \"root\": %d", weft_type_name(c->type), op_of(c), root_of(c));
  print_json_text("library", r->library);
  print_json_text("device", r->device);
  if (!has_choice(c)) return;
  if (c->options.algorithm) print_json_text("algorithm", c->options.algorithm);
  printf(", \"blocks\": %d, \"threads\": %d", c->options.blocks, c->options.threads);
}

static void print_json(const report *r, const bench_case *c) {
  start_json(r, c);
  for (placement p = 0; p < PLACEMENTS; p++) {
    const outcome *o = &c->outcomes[p];
    if (o->measured)
      printf(", \"%s\": {\"us\": %.3f, \"algbw\": %.6g, \"busbw\": %.6g, \"wrong\": %" PRIu64 "}",
             p == IN_PLACE ? "in_place" : "out_of_place", o->microseconds, algorithm_rate(c, o), bus_rate(c, o),
             o->wrong);
  }
  puts("}");
}

static void print_row(const bench_case *c) {
  printf("%12zu  %12zu  %8s  %6s  %6d", c->bytes, c->count, weft_type_name(c->type), op_of(c), root_of(c));
  for (const outcome *o = c->outcomes; o < c->outcomes + PLACEMENTS; o++) {
    if (!o->measured) printf("  %8s %7s %7s %7s", "N/A", "N/A", "N/A", "N/A");
    else printf("  %8.2f %7.2f %7.2f %7" PRIu64, o->microseconds, algorithm_rate(c, o), bus_rate(c, o), o->wrong);
  }
  if (has_choice(c)) printf("  %s:%d:%d", c->options.algorithm ?: "", c->options.blocks, c->options.threads);
  putchar('\n');
}

void report_start(report *r, const bench_case *c) {
  *r = (report){r->json, r->library, r->device};
  if (c->rank || r->json) return;
  printf("# %s by %s: %d ranks, %s, %s memory\n", operation_name(c->operation), r->library, c->ranks, r->device,
         memory_name(c->memory));
  puts(
      "#                                                              out-of-place                        in-place\n"
      "#       size         count      type   redop    root      time   algbw   busbw  #wrong      time   algbw   busbw"
      "  #wrong\n"
      "#        (B)    (elements)                                (us)  (GB/s)  (GB/s)              (us)  (GB/s)  "
      "(GB/s)");
}

void report_case(report *r, const bench_case *c) {
  for (const outcome *o = c->outcomes; o < c->outcomes + PLACEMENTS; o++) {
    if (!o->measured) continue;
    r->measured++;
    r->wrong += o->wrong;
    r->bus_rates += bus_rate(c, o);
  }
  if (c->rank) return;
  if (r->json) print_json(r, c);
  else print_row(c);
}

void report_skip(const report *r, const bench_case *c, const char *reason) {
  if (c->rank) return;
  if (!r->json)
    return (void)printf("# skipped %zu bytes of %s, %s: %s\n", c->bytes, weft_type_name(c->type), op_of(c), reason);
  start_json(r, c);
  print_json_text("skipped", reason);
  puts("}");
}

void report_end(const report *r, const bench_case *c) {
  if (c->rank || r->json || !r->measured) return;
  printf("# Out of bounds values : %" PRIu64 " %s\n", r->wrong, r->wrong ? "FAILED" : "OK");
  printf("# Avg bus bandwidth    : %g\n#\n", r->bus_rates / r->measured);
}
