/* The parts of `weft bench`. */
#pragma once

#include <weft/coll.h>

#include "tools/cli/arguments.h"

/* An operation is a weft_collective, or this: each rank sends to the next and receives from the one before. */
enum { SENDRECV = WEFT_COLLECTIVES };
name_fn operation_name;

typedef enum memory_kind { PLAIN, WINDOW } memory_kind;
name_fn memory_name;

/* A size, and what is to serve it. */
typedef struct request {
  size_t bytes;
  weft_call_options options;
} request;

/* What the command line asks for. */
typedef struct bench_options {
  uint32_t operations, memories, types, ops; /* sets */
  int root;
  int calls; /* in a graph, or 0 to go by the size */
  bool no_in_place, json;
  const char *library;
  int request_count;
  request requests[MOST_SIZES];
} bench_options;

void read_bench_options(int argc, char **argv, bench_options *options);

typedef enum placement { OUT_OF_PLACE, IN_PLACE, PLACEMENTS } placement;

typedef struct outcome {
  bool measured;
  double microseconds;
  uint64_t wrong; /* elements, on all ranks together */
} outcome;

/* One line of the results. */
typedef struct bench_case {
  int operation;
  memory_kind memory;
  weft_type type;
  weft_op op;
  int root, rank, ranks;
  size_t count; /* of a part */
  size_t bytes; /* of the larger buffer */
  weft_call_options options;
  outcome outcomes[PLACEMENTS];
} bench_case;

/* data.c: inputs whose results are exact in any order of reduction, made and checked on the device. */

typedef struct checker checker;

checker *checker_create(weft_comm *comm, weft_stream stream);
void checker_destroy(checker *k);

/* Refuses a case for which there are no such inputs. */
weft_status check_exactness(const bench_case *c, bool other_library);

/* The bits of this rank's factor in a premultiplied sum. */
uint64_t factor_bits(const bench_case *c);

/* Draws new inputs, alike on all ranks, and poisons the output. */
void fill_buffers(checker *k, const bench_case *c, char *in, char *out);

/* On all ranks together. */
uint64_t count_wrong(checker *k, const bench_case *c, const char *out);

/* nccl.c: a library with NCCL's interface. Whatever it fails to do counts as refused, WEFT_UNSUPPORTED. */

typedef struct nccl nccl;

nccl *nccl_join(const char *path, weft_bootstrap *ranks);
weft_status nccl_leave(nccl *library, char **buffers, int count); /* frees those too */
weft_status nccl_alloc(nccl *library, size_t bytes, void **buffer);
weft_status nccl_register(nccl *library, void *buffer, size_t bytes);
weft_status nccl_call(nccl *library, const bench_case *c, const void *in, void *out, weft_stream stream);

/* report.c: the output, which is rank 0's to print. */

typedef struct report {
  bool json;
  const char *library, *device;
  int measured; /* in the current table: placements of cases, and the totals for its last lines */
  uint64_t wrong;
  double bus_rates;
} report;

void report_start(report *r, const bench_case *c);
void report_case(report *r, const bench_case *c);
void report_skip(const report *r, const bench_case *c, const char *reason);
void report_end(const report *r, const bench_case *c);
