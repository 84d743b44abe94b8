/* A coll with buffers, and one call on them checked bit for bit, with its guard bytes and its input. */
#pragma once

#include <weft/coll.h>

#include "tests/harness/model.h"
#include "tests/harness/ranks.h"

enum { GUARD_BYTES = 64 };

/* The last window is one that a shrink cannot revoke, so that peers only read it. */
typedef enum memory { PLAIN, WINDOW, OTHER_WINDOW, READ_ONLY_WINDOW, MEMORIES } memory;

typedef struct fixture {
  rank *r;
  weft_coll *coll;
  size_t half; /* each memory has a half for the input and one for the output */
  char *memories[MEMORIES];
  weft_window *windows[MEMORIES];
  void *factor;
} fixture;

typedef struct trial {
  size_t count;
  weft_type type;
  weft_op op;
  const char *algorithm;
  int blocks, threads;
  memory in, out;
  size_t in_offset, out_offset; /* up to GUARD_BYTES */
  uint64_t seed;
  uint64_t (*value)(const struct trial *t, int owner, size_t index); /* NULL for random ones */
  weft_collective collective;
  int root;
  weft_accumulation accumulation;
  bool in_place;
  bool uneven; /* then `count` is the most that a part has */
  bool f32_wire, factor_on_device;
  const void *extra;
} trial;

/* For buffers of up to `bytes`. */
fixture set_up(rank *r, size_t bytes, weft_coll_options options);
void tear_down(fixture *f);

/* A trial's `value` for integers whose sums do not fit their type. */
uint64_t extreme_value(const trial *t, int owner, size_t index);

/* The elements of that rank's part. */
size_t count_of(const trial *t, int owner);

/* That rank's, for a pre-multiplied sum. */
uint64_t factor_of(const trial *t, int owner);

char *input_of(const fixture *f, const trial *t);
char *output_of(const fixture *f, const trial *t);

/* The three steps of check_trial. */
void prepare(const fixture *f, const trial *t);
weft_status start(const fixture *f, const trial *t, weft_stream stream);
void verify(const fixture *f, const trial *t);

void check_trial(const fixture *f, trial t);
weft_graph *capture_trial(const fixture *f, const trial *t);

/* The output must be NaN, or all ones, but for the input that a call in place leaves as it is. */
void verify_failed(const fixture *f, const trial *t);

/* Runs a call that is to fail, and verifies that it has. */
void run_doomed(const fixture *f, const trial *t);

/* Goes round the coll's algorithms. */
const char *nth_algorithm(const fixture *f, weft_collective collective, uint64_t n);

/* The statement that follows sees each name as `algorithm`, and its number as `algorithm_index`. */
#define FOR_EACH_ALGORITHM_OF(f, collective)                                                                   \
  for (int algorithm_index = 0; weft_algorithm_name((f).coll, collective, algorithm_index); algorithm_index++) \
    for (const char *algorithm = nth_algorithm(&(f), collective, algorithm_index); algorithm; algorithm = NULL)

#define FOR_EACH_ALGORITHM(f) FOR_EACH_ALGORITHM_OF(f, WEFT_ALLREDUCE)

/* The statement that follows sees each as `collective`. */
#define FOR_EACH_COLLECTIVE() for (weft_collective collective = 0; collective < WEFT_COLLECTIVES; collective++)
