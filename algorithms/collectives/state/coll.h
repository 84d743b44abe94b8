/* A coll's state on the host. */
#pragma once

#include <weft/algorithm.h>
#include <weft/epilogue.h>
#include <weft/window.h>

#include "algorithms/collectives/kernels/rails.h"
#include "algorithms/collectives/state/tuned.h"
#include "algorithms/common/order.h"

enum { NAME_BYTES = 32, FIRST_OWN_ID = 64, MOST_OWN_ALGORITHMS = 64, MOST_BLOCKS = 1024 };

/* An epilogue has an entry for each schedule, and those have the same ids for all. */
enum { FIRST_EPILOGUE_ID = FIRST_OWN_ID + MOST_OWN_ALGORITHMS, BUILT_IN_EPILOGUES = 2, MOST_OWN_EPILOGUES = 64 };

/* What sets a built-in algorithm apart. */
enum {
  BY_SWITCH = 1,
  IN_ANY_ORDER = 2,
  ACROSS_DOMAINS = 4,
  IN_TWO_HOPS = 8,
  READS_INPUTS = 16,
  WRITES_OUTPUTS = 32,
  BY_PACKETS = 64,
  ROW_WISE = 128
};

typedef struct algorithm_entry {
  weft_algorithm algorithm; /* the context of a built-in one is the coll */
  int traits;
  char name[NAME_BYTES];
  int id;                       /* by which descriptors name it */
  int places;                   /* that its kernels have, if those need more room than their threads tell; or 0 */
  const char *lacking;          /* why this coll can never run it, or NULL */
  struct algorithm_entry *next; /* for the same collective */
} algorithm_entry;

static inline bool has_trait(const weft_algorithm *algorithm, int trait) {
  return ((const algorithm_entry *)algorithm)->traits & trait;
}

/* An algorithm by name, and with it a grid, or zeros. */
typedef struct override {
  char algorithm[NAME_BYTES];
  int blocks, threads;
} override;

struct weft_coll {
  weft_comm *comm;
  weft_site site;
  weft_window *scratch, *network;
  weft_task constants; /* the arguments that every launch shares */
  weft_journal journal;
  rail_map rails; /* its tables are one allocation, which starts with the channels */
  struct messenger *messenger;
  bool can_start_early;
  bool ignores_registrations; /* while the tuner times plain memory, which its graphs would otherwise register */
  double blocks_taken;        /* as weft_resident_take was told */

  algorithm_entry *entries[WEFT_COLLECTIVES];
  int own_algorithms;
  override overrides[WEFT_COLLECTIVES], override_for_all; /* by WEFT_ALGORITHM */
  weft_selector_fn *selector;
  void *selector_context;
  tuning tuning;

  weft_epilogue *epilogues[BUILT_IN_EPILOGUES + MOST_OWN_EPILOGUES];
  int epilogue_count;
  void *sums; /* where the allreduce of an unfused call leaves them for the epilogue */

  weft_stream_order order;
};
