/* Runs trials of a mixture of experts, and compares every byte of their outputs with the reference. */
#pragma once

#include "tests/moe/reference.h"

/* Memory is taken beforehand, since to free any could wait for another thread's kernel. */
typedef struct arena {
  char *base;
  size_t used, bytes;
} arena;

typedef struct fixture {
  rank *r;
  weft_moe *moe;
  weft_window *window;
  arena plain, windowed;
} fixture;

/* An array on the device, and what it should hold. Both have guard bytes after them. */
typedef struct array {
  char *device, *host;
  size_t bytes;
} array;

enum { IN, SCALES, ROUTES, WEIGHTS, KEPT_ROUTES, MADE, BIAS, OTHER_BIAS, HANDLE, FIRST_OUTPUT };
enum { COUNTS = FIRST_OUTPUT, ROWS, ROW_SCALES, ROW_ROUTES, ROW_WEIGHTS, SUMS, SUM_WEIGHTS, ARRAYS };

typedef struct run {
  fixture *f;
  trial t;
  array arrays[ARRAYS];
  weft_moe_batch batch;
  weft_moe_dispatch_args dispatch;
  weft_moe_combine_args combine;
  weft_moe_ticket dispatched, combined;
} run;

/* Collective. Each arena has `bytes`. */
fixture set_up(rank *r, size_t bytes, weft_moe_options options);
void tear_down(fixture *f);

array take_array(arena *from, size_t bytes);
void fill_array(const fixture *f, const array *a);
void check_array(const fixture *f, const array *a, const char *name);

/* Makes the arrays and the arguments, and loads the inputs. */
run *prepare(fixture *f, trial t);

/* Loads the inputs for another seed. */
void reload(run *x, uint64_t seed);

/* These queue a call on the rank's stream; of a split one, only the send. */
weft_status start_dispatch(run *x);
weft_status start_combine(run *x);

/* Both calls, whole. */
void queue_calls(run *x);

/* These wait for the stream. */
void check_dispatch(const run *x);
void check_combine(const run *x);
bool is_poisoned(const run *x, int output);

/* After a failure: each output is right or poisoned, and the inputs but for the combine's rows are as they were. */
void check_right_or_poisoned(const run *x);

/* Gives the memory of all runs back to the arenas; so others must be discarded too. */
void discard(run *x);

/* All of that for one trial. */
void check_trial(fixture *f, trial t);
