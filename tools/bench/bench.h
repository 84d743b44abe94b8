/* The parts of `weft bench`. */
#pragma once

#include <stdio.h>
#include <string.h>
#include <weft/coll.h>
#include <weft/registration.h>

#include "tools/cli/arguments.h"

/* An operation is a weft_collective, or this: each rank sends to the next and receives from the one before. */
enum { SENDRECV = WEFT_COLLECTIVES };
name_fn operation_name;

typedef enum memory_kind { PLAIN, WINDOW, LOCAL /* a local registration */ } memory_kind;
name_fn memory_name;

enum { MOST_IN_GROUP = 1024, MOST_LIBRARIES = 4, MOST_RANGES = 4, MOST_SUBJECTS = 2 + MOST_LIBRARIES * MOST_RANGES };

/* options.c: the command line. */

/* A size, and what is to serve it. */
typedef struct request {
  size_t bytes;
  weft_call_options options;
} request;

/* The minCTAs and maxCTAs of a library's comm. Zero leaves either to the library. */
typedef struct block_range {
  int least, most;
} block_range;

/* For an option that was left out, and is drawn for each cell. */
enum { DRAWN = -1 };

typedef struct bench_options {
  uint32_t operations, memories, types, ops; /* sets */
  int root, group, offset, eager;            /* each may be DRAWN */
  int calls, replays;                        /* in a graph, and of the graph; 0 for the default */
  int warm_ups, timeout_s;
  bool checks, blocking, no_in_place, json;
  const char *json_file;
  weft_accumulation accumulation;

  const char *drop_in, *libraries[MOST_LIBRARIES];
  block_range ranges[MOST_RANGES];
  int library_count, range_count;

  bool seeded;
  uint64_t seed;
  size_t least_bytes, most_bytes;
  bool scalars; /* whether some cells have one element, whatever the sizes */
  int cell_count, cell_numbers[MOST_SIZES];

  int request_count; /* without a seed */
  request requests[MOST_SIZES];
} bench_options;

void read_bench_options(int argc, char **argv, bench_options *options);

/* What is timed: a group of like calls, each on buffers of its own. */
typedef struct bench_case {
  int operation;
  memory_kind memory;
  weft_type type;
  weft_op op;
  int root, rank, ranks;
  size_t count; /* of a part */
  size_t bytes; /* of a call's larger buffer */
  int group;
  int in_offset, out_offset; /* elements from an aligned address; in place, the second holds for the larger buffer */
  bool eager;
  weft_call_options options;
} bench_case;

typedef enum placement { OUT_OF_PLACE, IN_PLACE, PLACEMENTS } placement;

typedef struct buffers {
  char *in, *out;
} buffers;

static inline bool on_cpu(void) { return !strcmp(weft_target(), "cpu"); }

static inline size_t part_bytes(const bench_case *c) { return c->count * weft_type_bytes(c->type); }

/* Bits that look random, and differ for each `x`. */
static inline uint64_t scramble(uint64_t x) {
  for (int round = 0; round < 3; round++) x = (x ^ x >> 32) * 0x9e3779b97f4a7c15;
  return x ^ x >> 32;
}

/* data.c: inputs whose results are exact in any order of reduction, made and checked on the device. */

typedef struct checker checker;

checker *checker_create(weft_comm *comm, weft_stream stream);
void checker_destroy(checker *k);

/* Refuses a case for which there are no such inputs. */
weft_status check_exactness(const bench_case *c, bool other_library);

/* The bits of this rank's factor in a premultiplied sum. */
uint64_t factor_bits(const bench_case *c);

/* Draws new inputs, alike on all ranks, and poisons the outputs. `at` has the buffers of each call of the group. */
void fill_buffers(checker *k, const bench_case *c, const buffers *at);

/* On all ranks together. */
uint64_t count_wrong(checker *k, const bench_case *c, const buffers *at);

/* nccl.c: a library with NCCL's interface. Whatever it fails to do counts as refused, WEFT_UNSUPPORTED. */

typedef struct nccl nccl;

nccl *nccl_join(const char *path, block_range blocks, weft_bootstrap *ranks);
weft_status nccl_leave(nccl *library, char **memory, int count); /* frees those too */
weft_status nccl_alloc(nccl *library, size_t bytes, void **buffer);
weft_status nccl_register(nccl *library, memory_kind memory, void *buffer, size_t bytes);
weft_status nccl_call(nccl *library, const bench_case *c, const buffers *at, weft_stream stream);

/* subject.c: what serves the calls, which is weft's C API or a library with some setting. */

typedef struct subject {
  const char *name;
  bool is_peer;
  block_range blocks;
  weft_coll *coll; /* one of these two */
  nccl *library;
  /* Two for graphs, and two for eager calls, which must not gain by what a graph has registered. */
  char *buffers[4];
  weft_registration *registrations[4];
  int buffer_count;
  size_t buffer_bytes;
  weft_graph *holder; /* or NULL */
} subject;

/* What each of a subject's buffers must hold for the case. */
size_t room_for(const bench_case *c);

/* Makes the comm and the buffers of a subject whose first three fields are set. */
void subject_open(subject *s, weft_comm *comm, bool is_library, size_t room, bool for_eager_calls);

/* weft registers a graph's buffers in the background, for as long as the graph lasts. A program keeps its graphs, but a
 * case's is gone in milliseconds. So this makes one that holds the buffers until the subject is closed, and never runs.
 */
void subject_hold_buffers(subject *s, weft_stream stream);

/* The drop-in cannot say when its registrations are in effect, so this waits for far longer than they take. */
void await_registrations(void);

void subject_close(subject *s);
weft_status subject_register(subject *s, memory_kind memory);
void subject_buffers(const subject *s, const bench_case *c, placement where, buffers *at);
weft_status subject_call(const subject *s, const bench_case *c, const buffers *at, weft_stream stream);

/* The algorithm and grid of a single collective through the C API. Otherwise, the case's own options. */
weft_call_options subject_choice(const subject *s, const bench_case *c);

/* command.c: a run. */

typedef struct bench {
  const bench_options *options;
  weft_comm *comm;
  weft_device_info device;
  weft_stream stream;
  checker *checker;
  subject subjects[MOST_SUBJECTS]; /* the peers come last */
  int subject_count;
  bool prints; /* whether this rank prints tables */
  FILE *json;  /* where it writes JSON, or NULL */
  bool any_measured, any_wrong;
} bench;

/* measure.c: checks and times a case. */

typedef struct outcome {
  bool measured, checked;
  double microseconds; /* of the whole group */
  uint64_t wrong;      /* elements, on all ranks together */
  int calls;           /* groups in a graph */
  int blocks;          /* of the largest kernel, where cells are drawn; 0 if that is not known */
} outcome;

/* Whether every rank was refused. Any other failure ends the command. */
bool is_refused(const bench *b, weft_status mine);

/* If the case is refused it is not `measured`, and the last error says why. */
outcome measure(bench *b, const subject *s, bench_case c, placement where);

/* deadline.c: names the work that the command dies in, and ends the command if that work takes too long. */

void begin_work(const bench *b, const char *format, ...) __attribute__((format(printf, 2, 3)));
void end_work(void);

/* tables.c: every size that was asked for, with one subject. */

size_t room_for_tables(const bench *b);
void run_tables(bench *b);

/* report.c: the tables. */

typedef struct report {
  const bench *bench;
  int measured; /* placements of cases, and the totals for the table's last lines */
  uint64_t wrong;
  double bus_rates;
} report;

report report_start(const bench *b, const bench_case *c);
void report_case(report *r, const bench_case *c, const outcome outcomes[PLACEMENTS]);
void report_skip(const report *r, const bench_case *c, const char *reason);
void report_end(const report *r);

/* The operator's name, or "none". */
const char *op_of(const bench_case *c);

/* The first opens a JSON object, and the others add members. */
void write_json_case(const bench *b, const bench_case *c);
void write_json_text(FILE *json, const char *key, const char *text);
void write_json_wrong(FILE *json, const outcome *o);

/* draw.c: cells. A cell is a case that is drawn from a seed and its number, and measured with every subject. */

typedef struct cell {
  int number;
  bench_case drawn;
  placement where;
  const char *algorithm; /* of the C API, or NULL */
  outcome outcomes[MOST_SUBJECTS];
  char *refusals[MOST_SUBJECTS];
} cell;

cell draw_cell(const bench *b, int number);

/* cells.c: runs them. */

size_t room_for_cells(const bench *b);
void run_cells(bench *b);

/* ranking.c: the cells, by their ratios. */

/* Writes a cell's JSON, as soon as it has been measured. */
void ranking_add(const bench *b, const cell *c);

/* Prints the cells with the worst first, and sums them up. */
void ranking_end(const bench *b, const cell *cells, int count);
