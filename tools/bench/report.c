/* Tables in the columns of nccl-tests, or lines of JSON. */
#include <inttypes.h>
#include <stdio.h>

#include "runtime/base/support.h"
#include "tools/bench/bench.h"

static double call_time(const bench_case *c, const outcome *o) { return o->microseconds / c->group; }

/* GB/s of the larger buffer. */
static double algorithm_rate(const bench_case *c, const outcome *o) { return (double)c->bytes / call_time(c, o) / 1e3; }

/* What the busiest link must carry at least, which compares with its rated speed on any number of ranks. */
static double bus_rate(const bench_case *c, const outcome *o) {
  double others = (c->ranks - 1.0) / c->ranks;
  if (c->operation == WEFT_ALLREDUCE) return algorithm_rate(c, o) * 2 * others;
  return algorithm_rate(c, o) * (weft_has_parts(c->operation) ? others : 1);
}

const char *op_of(const bench_case *c) { return weft_reduces(c->operation) ? weft_op_name(c->op) : "none"; }

static int root_of(const bench_case *c) { return weft_has_root(c->operation) ? c->root : -1; }

/* A sendrecv and a group have an algorithm and a grid only where one was asked for. */
static bool has_choice(const bench_case *c) { return c->options.algorithm || c->options.blocks || c->options.threads; }

void write_json_text(FILE *json, const char *key, const char *text) {
  fprintf(json, ", \"%s\": ", key);
  weft_json_text(json, text);
}

void write_json_case(const bench *b, const bench_case *c) {
  fprintf(b->json, "{\"collective\": \"%s\", \"ranks\": %d, \"memory\": \"%s\", \"bytes\": %zu, \"count\": %zu, ",
          operation_name(c->operation), c->ranks, memory_name(c->memory), c->bytes, c->count);
  fprintf(b->json, "\"type\": \"%s\", \"op\": \"%s\", \"root\": %d, ", weft_type_name(c->type), op_of(c), root_of(c));
  fprintf(b->json, "\"in_offset\": %d, \"out_offset\": %d, \"group\": %d, \"eager\": %s", c->in_offset, c->out_offset,
          c->group, c->eager ? "true" : "false");
  write_json_text(b->json, "device", b->device.name);
}

void write_json_wrong(FILE *json, const outcome *o) {
  if (o->checked) fprintf(json, ", \"wrong\": %" PRIu64, o->wrong);
  else fputs(", \"wrong\": null", json);
}

static void start_json(const bench *b, const bench_case *c) {
  write_json_case(b, c);
  write_json_text(b->json, "library", b->subjects->name);
  if (!has_choice(c)) return;
  if (c->options.algorithm) write_json_text(b->json, "algorithm", c->options.algorithm);
  fprintf(b->json, ", \"blocks\": %d, \"threads\": %d", c->options.blocks, c->options.threads);
}

static void write_json(const bench *b, const bench_case *c, const outcome *outcomes) {
  start_json(b, c);
  for (placement p = 0; p < PLACEMENTS; p++) {
    const outcome *o = &outcomes[p];
    if (!o->measured) continue;
    fprintf(b->json, ", \"%s\": {\"us\": %.3f, \"algbw\": %.6g, \"busbw\": %.6g",
            p == IN_PLACE ? "in_place" : "out_of_place", call_time(c, o), algorithm_rate(c, o), bus_rate(c, o));
    write_json_wrong(b->json, o);
    fputc('}', b->json);
  }
  fputs("}\n", b->json);
}

static void print_row(const bench_case *c, const outcome *outcomes) {
  printf("%12zu  %12zu  %8s  %6s  %6d", c->bytes, c->count, weft_type_name(c->type), op_of(c), root_of(c));
  for (const outcome *o = outcomes; o < outcomes + PLACEMENTS; o++) {
    if (!o->measured) printf("  %8s %7s %7s", "N/A", "N/A", "N/A");
    else printf("  %8.2f %7.2f %7.2f", call_time(c, o), algorithm_rate(c, o), bus_rate(c, o));
    if (o->checked) printf(" %7" PRIu64, o->wrong);
    else printf(" %7s", "N/A");
  }
  if (has_choice(c)) printf("  %s:%d:%d", c->options.algorithm ?: "", c->options.blocks, c->options.threads);
  putchar('\n');
}

report report_start(const bench *b, const bench_case *c) {
  if (!b->prints) return (report){b};
  printf("# %s by %s: %d ranks, %s, %s memory\n", operation_name(c->operation), b->subjects->name, c->ranks,
         b->device.name, memory_name(c->memory));
  puts(
      "#                                                              out-of-place                        in-place\n"
      "#       size         count      type   redop    root      time   algbw   busbw  #wrong      time   algbw   busbw"
      "  #wrong\n"
      "#        (B)    (elements)                                (us)  (GB/s)  (GB/s)              (us)  (GB/s)  "
      "(GB/s)");
  return (report){b};
}

void report_case(report *r, const bench_case *c, const outcome outcomes[PLACEMENTS]) {
  for (const outcome *o = outcomes; o < outcomes + PLACEMENTS; o++) {
    if (!o->measured) continue;
    r->measured++;
    r->wrong += o->wrong;
    r->bus_rates += bus_rate(c, o);
  }
  if (r->bench->json) write_json(r->bench, c, outcomes);
  if (r->bench->prints) print_row(c, outcomes);
}

void report_skip(const report *r, const bench_case *c, const char *reason) {
  const bench *b = r->bench;
  if (b->prints) printf("# skipped %zu bytes of %s, %s: %s\n", c->bytes, weft_type_name(c->type), op_of(c), reason);
  if (!b->json) return;
  start_json(b, c);
  write_json_text(b->json, "skipped", reason);
  fputs("}\n", b->json);
}

void report_end(const report *r) {
  if (!r->bench->prints || !r->measured) return;
  if (r->bench->options->checks)
    printf("# Out of bounds values : %" PRIu64 " %s\n", r->wrong, r->wrong ? "FAILED" : "OK");
  printf("# Avg bus bandwidth    : %g\n#\n", r->bus_rates / r->measured);
}
