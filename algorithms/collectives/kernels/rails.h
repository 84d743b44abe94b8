/* The argument of the kernels that run collectives across domains.
 *
 * A rail is one rank of each domain, and there are as many rails as the smallest domain has ranks. A piece of a
 * buffer has rows: one for each rank if the buffer has parts, one for each domain if the call takes two hops, or else
 * just one. Each row is cut into a cell for each rail, and only rail k carries the cells k across the network. */
#pragma once

#include <weft/gpu.h>
#include <weft/task.h>

enum {
  HOPS = 2,
  RING_SLOTS = 5,   /* for each hop, block and domain */
  SLOT_KINDS = 3,   /* where the first hop arrives, where the second does, and where the first waits to be sent */
  SLOT_HEADER = 16, /* the first two words of the sender's descriptor */
  CELL_GRAIN = 16,
};

/* In a domain of more `ranks` than there are `rails`, each block takes the next ranks, so that all their links work. */
WEFT_ANYWHERE int rank_on_rail(int rail, int block, int rails, int ranks) { return (block * rails + rail) % ranks; }

/* At least `rails` if the rank is on none in that block. */
WEFT_ANYWHERE int rail_of_rank(int rank, int block, int rails, int ranks) {
  return (rank + ranks - block * rails % ranks) % ranks;
}

/* These pointers are into device memory. */
typedef struct rail_map {
  const int *order;             /* the comm's ranks, domain by domain */
  const int *starts;            /* where each domain's are in that order, and their number */
  const weft_channel *channels; /* along this rank's rails, by block, hop and domain */
  uint32_t *next_slots;         /* by block and hop */
  char *slots;                  /* the start of the network window */
  size_t slot_bytes;
  int ranks, domain, domains, rails;
} rail_map;

typedef struct rails_task {
  weft_task task; /* its slice is a cell's bytes */
  rail_map map;
  bool two_hops;
  int root_domain;
  int in_rows, out_rows;
  int inbox_cells, result_cells; /* in each stage */
  weft_type wire;
  int widening; /* the bytes on the wire for each of the call's */
} rails_task;

WEFT_API const weft_kernel weft_rails, weft_rails_packets;
