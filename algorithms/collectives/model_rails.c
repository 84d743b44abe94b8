/* The rules of the algorithms that cross domains. */
#include <sys/param.h>

#include "algorithms/collectives/coll.h"
#include "algorithms/collectives/kernels/kernels.h"
#include "algorithms/collectives/model.h"

/* Estimates for a proxy and a 200 Gb/s port, in the units of link_model. */
static const double network_hop = 10, network_rate = 2.4e4;

enum { LEAST_CELL = 8 << 10 }; /* that is worth a block or a piece of its own */

/* How many cells a piece has where. They are counted for the largest domain. */
typedef struct layout {
  bool two_hops;
  int in_rows, out_rows;
  size_t cuts, inbox, slot, results;
} layout;

static layout layout_of(const weft_algorithm *self, const weft_query *query) {
  const weft_site *site = query->site;
  weft_collective c = self->collective;
  bool two_hops = has_trait(self, IN_TWO_HOPS);
  int width = site->topology.domain_ranks, rows = two_hops ? site->topology.domains : 1;
  layout l = {two_hops, weft_in_has_parts(c) ? site->ranks : rows, weft_out_has_parts(c) ? site->ranks : rows};
  size_t sources = weft_from_root(c) ? 1 : width, rows_a_domain = weft_in_has_parts(c) ? width : 1;
  l.cuts = (size_t)site->least_domain_ranks * rows;
  l.inbox = sources * l.in_rows;
  l.slot =
      (weft_reduces(c) ? weft_type_bytes(query->wire) / weft_type_bytes(query->how.type) : sources) * rows_a_domain;
  l.results = l.out_rows * rows_a_domain;
  return l;
}

static size_t largest_cell(const weft_algorithm *self, layout l, int blocks) {
  const weft_coll *coll = self->context;
  size_t staged = coll->site.staging_bytes / STAGES / blocks / (l.inbox + l.results);
  return MIN(staged, (coll->rails.slot_bytes - SLOT_HEADER) / l.slot) / CELL_GRAIN * CELL_GRAIN;
}

static const char *rails_obstacle(const weft_algorithm *self, const weft_query *query) {
  bool fits = largest_cell(self, layout_of(self, query), self->max_blocks);
  return fits ? NULL : "the scratch is too small for so many ranks; raise WEFT_SCRATCH_BYTES";
}

static double rails_cost(const weft_algorithm *self, const weft_query *query) {
  layout l = layout_of(self, query);
  double cells = (double)(l.slot + l.two_hops) * (query->site->topology.domains - 1);
  return (1 + l.two_hops) * network_hop + cells * (double)query->bytes / (double)l.cuts / network_rate;
}

static void rails_shape(const weft_algorithm *self, const weft_query *query, weft_shape *shape) {
  layout l = layout_of(self, query);
  int small = weft_place_threads(self->most_threads, query->site->block_threads);
  size_t wanted = howmany(query->bytes * l.slot, l.cuts * LEAST_CELL);
  if (!shape->threads) shape->threads = small;
  int limit = weft_algorithm_block_limit(self, query->site, shape->threads);
  if (!shape->blocks) shape->blocks = (int)MAX(1, MIN(wanted, (size_t)limit));
}

static void rails_divide(const weft_algorithm *self, const weft_query *query, weft_shape shape, weft_task *task) {
  const weft_coll *coll = self->context;
  layout l = layout_of(self, query);
  task->share = roundup(howmany(task->bytes, (size_t)shape.blocks), l.cuts * CELL_GRAIN);
  /* Enough pieces to keep the phases side by side, unless they would be too small. */
  size_t wanted = MAX(task->share / l.cuts / STAGES, LEAST_CELL / l.slot);
  task->slice = MIN(roundup(wanted + 1, (size_t)CELL_GRAIN), largest_cell(self, l, shape.blocks));
  task->pieces = (int)MAX(1, howmany(task->share, l.cuts * task->slice));
  task->results = task->staging + task->slice * STAGES * shape.blocks * l.inbox;
  rails_task *args = (rails_task *)task;
  args->map = coll->rails;
  args->two_hops = l.two_hops;
  args->root_domain = weft_comm_domain(coll->comm, task->root);
  args->in_rows = l.in_rows, args->out_rows = l.out_rows;
  args->inbox_cells = (int)l.inbox, args->result_cells = (int)l.results;
  args->wire = query->wire;
}

const weft_algorithm weft_rails_rules = {.most_threads = BULK_THREADS,
                                         .obstacle = rails_obstacle,
                                         .cost = rails_cost,
                                         .shape = rails_shape,
                                         .divide = rails_divide};
