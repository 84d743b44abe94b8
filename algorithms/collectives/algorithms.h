/* The table of algorithms, and the model that chooses among them from what all ranks know alike. */
#pragma once

#include <weft/comm.h>

#include "algorithms/collectives/launch.h"

/* The same on every rank of a coll. */
typedef struct resources {
  int ranks;
  weft_link link;
  int warp_size, block_threads;
  int resident_threads; /* what one rank may keep on its device, so that all ranks' kernels run at once */
  int max_blocks;
  bool capped; /* the user set max_blocks */
  size_t packet_area_bytes, staging_bytes;
} resources;

typedef struct algorithm {
  const char *name;
  const weft_kernel *kernels[4]; /* for 2, 4, 8 and any other number of ranks */
  bool reads_windows; /* may use peers' buffers in place */
  /* The most bytes that one launch can take with this much scratch. */
  size_t (*capacity)(const resources *have);
  /* Microseconds, by the model; NULL for one that is used only when named. */
  double (*cost)(const resources *have, size_t bytes);
  /* Fills in the blocks and threads that are still 0. */
  void (*shape)(const resources *have, size_t bytes, weft_shape *shape);
  /* Sets how a launch divides its bytes. */
  void (*divide)(const resources *have, weft_shape shape, launch *args);
} algorithm;

enum { ALGORITHMS = 4 };

extern const algorithm weft_algorithms[ALGORITHMS];

const weft_kernel *weft_algorithm_kernel(const algorithm *row, int ranks);

/* The index of the algorithm that the model expects to be fastest. */
int weft_cheapest_algorithm(const resources *have, size_t bytes);

/* The most blocks of `threads` that a launch may have. */
int weft_block_limit(const resources *have, int threads);
