/* Tuning: measuring which algorithm and grid is fastest for each collective and size, and the tables that keep that.
 * A call's size is the bytes of its larger buffer. */
#pragma once

#include <weft/coll.h>

/* Collective. Replaces the coll's table with the section of this file that fits its topology, as WEFT_TUNING does when
 * a coll is made; NULL leaves it with none. If any rank fails, or the ranks' tables differ, all fail and keep
 * theirs. */
WEFT_API weft_status weft_tuning_load(weft_coll *coll, const char *path);

typedef struct weft_trial {
  const char *algorithm;
  int blocks, threads;
  double microseconds; /* a call */
} weft_trial;

/* What the tuner has found for one collective and size. It is the same on every rank. */
typedef struct weft_tuned {
  int done, total; /* of such cases, counting this one */
  weft_collective collective;
  size_t bytes;
  int tried;          /* algorithms and grids */
  weft_trial untuned; /* the choice with no table */
  weft_trial fastest;
  weft_trial kept; /* within noise of the fastest; the untuned choice, if that is */
} weft_tuned;

/* It must not use the coll. */
typedef void weft_tuned_fn(void *context, const weft_tuned *tuned);

#define WEFT_TUNE_LEAST_BYTES ((size_t)1 << 10)
#define WEFT_TUNE_MOST_BYTES ((size_t)128 << 20)

/* The same on every rank, but for those from `extra` to `context`. Zero means the default. */
typedef struct weft_tune_options {
  size_t size;          /* sizeof(weft_tune_options) */
  uint32_t collectives; /* 1 << c for each; default all */
  int size_count;
  const size_t *sizes; /* ascending; default the powers of two from 1 KiB to 128 MiB */
  weft_type type;      /* to sum or move, by default f32; the table then serves every type */
  bool windows;        /* time buffers that lie in windows, not plain memory, but for calls with any hint or none */
  bool exhaustive;     /* time also what looks hopeless */
  const void *extra;   /* as in weft_call_options; without it, algorithms that need it are passed over */
  const char *path;    /* where rank 0 saves the result, beside what the file holds of other topologies and sizes */
  weft_tuned_fn *progress;
  void *context;
  weft_memory_kind memory; /* time such memory, and make entries only for the calls that say they have it */
  bool captured; /* make entries only for captured calls; with no kind of memory, time inputs that graphs register */
  bool eager;    /* time eager calls, and make entries only for those */
} weft_tune_options;

/* Collective. Times the coll's algorithms and grids on two buffers of the largest size, and puts the
 * choices into its table. By default it times graphs on memory that stays unregistered, and the entries are for all
 * calls. Its graphs must have ended. `options` may be NULL. A file that could not be saved to is refused before
 * anything is timed. */
WEFT_API weft_status weft_coll_tune(weft_coll *coll, const weft_tune_options *options);

/* The size of a call. */
static inline size_t weft_size_of_count(weft_collective collective, weft_type type, int ranks, size_t count) {
  size_t parts = weft_has_parts(collective) ? (size_t)ranks : 1;
  return collective == WEFT_BARRIER ? 0 : count * weft_type_bytes(type) * parts;
}

/* The count of a call of up to that size. As in nccl-tests, parts of 16 bytes or more stay aligned to 16. */
static inline size_t weft_count_of_size(weft_collective collective, weft_type type, int ranks, size_t bytes) {
  size_t parts = weft_size_of_count(collective, WEFT_U8, ranks, 1), part = parts ? bytes / parts : 0;
  return (parts > 1 && part > 16 ? part / 16 * 16 : part) / weft_type_bytes(type);
}
