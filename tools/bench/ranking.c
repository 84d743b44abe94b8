/* A ratio is the best peer's time over that of weft, through its C API or its drop-in. Below 1, weft is slower. */
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <weft/support.h>

#include "tools/bench/bench.h"
#include "tools/cli/shared.h"

/* Runs the statement that follows for each subject that is weft. */
#define FOR_EACH_OWN(s, b) \
  for (int s = 0; s < (b)->subject_count && !(b)->subjects[s].is_peer; s++) /* NOLINT(bugprone-macro-parentheses) */

static const char *role_of(const subject *s) { return s->is_peer ? "library" : s->library ? "drop-in" : "weft"; }

/* The time of a wrong result counts for nothing. */
static bool counts(const outcome *o) { return o->measured && !o->wrong; }

/* Or -1. */
static int best_peer(const bench *b, const cell *c) {
  int best = -1;
  for (int s = 0; s < b->subject_count; s++)
    if (b->subjects[s].is_peer && counts(&c->outcomes[s]) &&
        (best < 0 || c->outcomes[s].microseconds < c->outcomes[best].microseconds))
      best = s;
  return best;
}

/* Infinite where there is none, so that such cells come last. */
static double ratio(const bench *b, const cell *c, int own) {
  int peer = best_peer(b, c);
  return peer < 0 || !counts(&c->outcomes[own]) ? INFINITY
                                                : c->outcomes[peer].microseconds / c->outcomes[own].microseconds;
}

static void write_result(const bench *b, const cell *c, int s) {
  const subject *by = &b->subjects[s];
  const outcome *o = &c->outcomes[s];
  fprintf(b->json, "%s{\"role\": \"%s\"", s ? ", " : "", role_of(by));
  write_json_text(b->json, "library", by->name);
  if (by->is_peer) fprintf(b->json, ", \"least_blocks\": %d, \"most_blocks\": %d", by->blocks.least, by->blocks.most);
  if (o->measured) {
    fprintf(b->json, ", \"us\": %.3f, \"calls\": %d, \"blocks\": %d", o->microseconds, o->calls, o->blocks);
    write_json_wrong(b->json, o);
  } else {
    write_json_text(b->json, "skipped", c->refusals[s]);
  }
  if (by->coll && c->algorithm) write_json_text(b->json, "algorithm", c->algorithm);
  if (!by->is_peer && isfinite(ratio(b, c, s))) fprintf(b->json, ", \"ratio\": %.6g", ratio(b, c, s));
  fputc('}', b->json);
}

void ranking_add(const bench *b, const cell *c) {
  if (!b->json) return;
  write_json_case(b, &c->drawn);
  fprintf(b->json, ", \"placement\": \"%s\", \"seed\": %" PRIu64 ", \"cell\": %d, \"results\": [",
          c->where == IN_PLACE ? "in_place" : "out_of_place", b->options->seed, c->number);
  for (int s = 0; s < b->subject_count; s++) write_result(b, c, s);
  fputs("]}\n", b->json);
}

static void print_head(const bench *b, int count) {
  printf("# %d cells of seed %" PRIu64 ": %d ranks, %s. To run one again, add --cell and its number.\n", count,
         b->options->seed, weft_comm_ranks(b->comm), b->device.name);
  for (int s = 1; s < b->subject_count; s++) {
    const subject *by = &b->subjects[s];
    if (by->is_peer) printf("# library %d is %s", s, by->name);
    else printf("# the drop-in is %s", by->name);
    if (by->blocks.least) printf(", from %d to %d blocks", by->blocks.least, by->blocks.most);
    else if (by->blocks.most) printf(", up to %d blocks", by->blocks.most);
    putchar('\n');
  }
  printf("# %4s %-14s %-5s %-7s %9s %9s %7s %5s %5s %6s %6s", "cell", "collective", "type", "op", "size", "count",
         "offsets", "place", "group", "launch", "memory");
  FOR_EACH_OWN(s, b) printf(" | %8s %6s %5s", role_of(&b->subjects[s]), "blocks", "ratio");
  printf(" | %8s %6s %5s | algorithm\n", "library", "blocks", "which");
}

static void print_outcome(const outcome *o) {
  if (o && o->measured) printf(" | %8.2f", o->microseconds);
  else printf(" | %8s", "N/A");
  if (o && o->blocks) printf(" %6d", o->blocks);
  else printf(" %6s", "N/A");
}

static void print_cell(const bench *b, const cell *c) {
  const bench_case *d = &c->drawn;
  printf("%6d %-14s %-5s %-7.7s %9zu %9zu %4d,%-2d %5s %5d %6s %6s", c->number, operation_name(d->operation),
         weft_type_name(d->type), op_of(d), d->bytes, d->count, d->in_offset, d->out_offset,
         c->where == IN_PLACE ? "in" : "out", d->group, d->eager ? "eager" : "graph", memory_name(d->memory));
  FOR_EACH_OWN(s, b) {
    print_outcome(&c->outcomes[s]);
    if (isfinite(ratio(b, c, s))) printf(" %5.2f", ratio(b, c, s));
    else printf(" %5s", "N/A");
  }
  int peer = best_peer(b, c);
  print_outcome(peer < 0 ? NULL : &c->outcomes[peer]);
  if (peer < 0) printf(" %5s", "N/A");
  else printf(" %5d", peer);
  printf(" | %s\n", c->algorithm ?: "");
}

static void print_troubles(const bench *b, const cell *c) {
  for (int s = 0; s < b->subject_count; s++) {
    const char *name = b->subjects[s].name;
    if (c->refusals[s]) printf("# cell %d was skipped by %s: %s\n", c->number, name, c->refusals[s]);
    if (c->outcomes[s].wrong)
      printf("# cell %d FAILED: %s has %" PRIu64 " wrong elements\n", c->number, name, c->outcomes[s].wrong);
  }
}

typedef struct ranked {
  const cell *cell;
  double worst;
} ranked;

static int worst_first(const void *a, const void *b) {
  const ranked *x = a, *y = b;
  return x->worst != y->worst ? (x->worst < y->worst ? -1 : 1) : x->cell->number - y->cell->number;
}

static void print_ranking(const bench *b, const cell *cells, int count) {
  WEFT_SCOPED ranked *order = allocate(count, sizeof *order);
  for (int i = 0; i < count; i++) {
    order[i] = (ranked){&cells[i], INFINITY};
    FOR_EACH_OWN(s, b) order[i].worst = fmin(order[i].worst, ratio(b, &cells[i], s));
  }
  qsort(order, count, sizeof *order, worst_first);
  print_head(b, count);
  for (int i = 0; i < count; i++) print_cell(b, order[i].cell);
  for (int i = 0; i < count; i++) print_troubles(b, &cells[i]);
}

static void sum_up(const bench *b, const cell *cells, int count, int own) {
  int compared = 0, slower = 0, worst_cell = 0;
  double logs = 0, worst = INFINITY;
  for (const cell *c = cells; c < cells + count; c++) {
    double r = ratio(b, c, own);
    if (!isfinite(r)) continue;
    compared++;
    slower += r < 1;
    logs += log(r);
    if (r < worst) worst = r, worst_cell = c->number;
  }
  if (!compared) return;
  const char *role = role_of(&b->subjects[own]);
  double mean = exp(logs / compared);
  if (b->prints)
    printf("# %s: the geometric mean is %.2f over %d cells, of which %d are below 1; the worst is %.2f, in cell %d\n",
           role, mean, compared, slower, worst, worst_cell);
  if (b->json)
    fprintf(b->json,
            "{\"role\": \"%s\", \"cells\": %d, \"slower\": %d, \"geometric_mean\": %.6g, \"worst\": %.6g, "
            "\"worst_cell\": %d}\n",
            role, compared, slower, mean, worst, worst_cell);
}

void ranking_end(const bench *b, const cell *cells, int count) {
  if (b->prints) print_ranking(b, cells, count);
  FOR_EACH_OWN(s, b) sum_up(b, cells, count, s);
}
