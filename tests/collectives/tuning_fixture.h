/* What the tests of tuning tables and of the tuner share. */
#pragma once

#include <weft/algorithm.h>
#include <weft/tune.h>

#include "tests/harness/ranks.h"

typedef struct tuned_coll {
  rank *r;
  weft_coll *coll;
  int warp;
  char topology[160]; /* its line in a table */
  char folder[200];   /* the same on all ranks */
  char path[256];     /* a file in that, which is not there yet */
} tuned_coll;

tuned_coll open_coll(rank *r);

/* Fails if anything but `path` has been left in the folder. */
void close_coll(tuned_coll *t);

/* Collective. Rank 0 writes the file. */
void write_table(const tuned_coll *t, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Valid until this thread's next call. */
const char *table_text(const tuned_coll *t);

/* For a sum of bytes. */
weft_call_options choice_at(const tuned_coll *t, weft_collective collective, size_t size);

/* The same for an allreduce. */
weft_call_options choice_for(const tuned_coll *t, size_t size, weft_memory_kind memory, bool captured);

bool same_choice(weft_call_options a, weft_call_options b);

/* Blocks or threads of 0 stand for any. */
bool chooses(const tuned_coll *t, size_t allreduce_size, const char *algorithm, int blocks, int threads);

/* Registers an allreduce named "Mine", which serves every type but f64. */
void register_mine(const tuned_coll *t);
