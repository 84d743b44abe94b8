/* The table of algorithms, and the model that chooses among them from what all ranks know alike. */
#pragma once

#include <weft/comm.h>

#include "algorithms/collectives/launch.h"

/* The same on every rank of a coll. */
typedef struct resources {
  int ranks;
  weft_link link;
  int warp_size, block_threads;
  int places; /* on this rank's device, so that all ranks' kernels run at once; a block takes one or more */
  int max_blocks;
  size_t packet_area_bytes;
  size_t results_bytes; /* the inboxes have as much for each rank */
} resources;

typedef struct algorithm_row {
  const char *name;
  const weft_kernel *kernels[2][4]; /* by whether they are for the common sums, and for 2, 4, 8 or any ranks */
  int most_threads;
  bool reads_windows; /* may use peers' buffers in place */
  /* The most bytes that one launch can take with this much scratch. */
  size_t (*capacity)(const resources *have);
  /* Microseconds, by the model; NULL for one that is used only when named. */
  double (*cost)(const resources *have, size_t bytes);
  /* Fills in the blocks and threads that are still 0. */
  void (*shape)(const struct algorithm_row *row, const resources *have, size_t bytes, weft_shape *shape);
  /* Sets how a launch divides its bytes. */
  void (*divide)(const resources *have, weft_shape shape, launch *args);
} algorithm_row;

enum { ALGORITHMS = 4 };

extern const algorithm_row weft_algorithms[ALGORITHMS];

const weft_kernel *weft_algorithm_kernel(const algorithm_row *row, int ranks, bool common);

/* The index of the algorithm that the model expects to be fastest. */
int weft_cheapest_algorithm(const resources *have, size_t bytes);

/* The largest block that takes only one place. */
int weft_place_threads(const algorithm_row *row, int block_threads);

/* The most blocks of `threads` that a launch may have. */
int weft_block_limit(const algorithm_row *row, const resources *have, int threads);
