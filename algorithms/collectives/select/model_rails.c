/* The rules of the algorithms that cross domains. */
#include <sys/param.h>

#include "algorithms/collectives/kernels/kernels.h"
#include "algorithms/collectives/select/model.h"
#include "algorithms/collectives/state/coll.h"

/* Estimates for a proxy and a 200 Gb/s port, in the units of link_model. */
static const double network_hop = 10, network_rate = 2.4e4;

enum {
  LEAST_CELL = 8 << 10, /* that is worth a block or a piece of its own */
  PACKET_BLOCKS = 4,    /* each block sends its own slots, and more of them would keep the proxy busy for longer */
};

/* How many cells a piece has where. They are counted for the largest domain. */
typedef struct layout {
  bool two_hops;
  int in_rows, out_rows;
  size_t cuts, inbox, slot, results;
} layout;

/* How many times an element's bytes it takes on the wire. The 128 bits of an average's sum have no type. */
static int widening_of(const weft_query *query) {
  weft_reduction how = query->how;
  if (how.op == WEFT_AVERAGE && (how.type == WEFT_I64 || how.type == WEFT_U64)) return 2;
  return (int)(weft_type_bytes(query->wire) / weft_type_bytes(how.type));
}

static layout layout_of(const weft_algorithm *self, const weft_query *query) {
  const weft_site *site = query->site;
  weft_collective c = self->collective;
  bool two_hops = has_trait(self, IN_TWO_HOPS);
  int width = site->topology.domain_ranks, rows = two_hops ? site->topology.domains : 1;
  layout l = {two_hops, weft_in_has_parts(c) ? site->ranks : rows, weft_out_has_parts(c) ? site->ranks : rows};
  size_t sources = weft_from_root(c) ? 1 : width, rows_a_domain = weft_in_has_parts(c) ? width : 1;
  l.cuts = (size_t)site->min_domain_ranks * rows;
  l.inbox = sources * l.in_rows;
  l.slot = (weft_reduces(c) ? (size_t)widening_of(query) : sources) * rows_a_domain;
  if (has_trait(self, BY_PACKETS)) l.inbox = MAX(l.inbox, l.out_rows * l.cuts); /* it takes the output's cells too */
  l.results = l.out_rows * rows_a_domain;
  return l;
}

/* The bytes of a cell in each stage that all blocks together have room for. */
static size_t staging_room(const weft_site *site, layout l) {
  return site->staging_bytes / STAGES / (l.inbox + l.results);
}

/* That fits both a slot and the given `room`. */
static size_t largest_cell(const weft_algorithm *self, layout l, size_t room) {
  const weft_coll *coll = self->context;
  return MIN(room, (coll->rails.slot_bytes - SLOT_HEADER) / l.slot) / CELL_GRAIN * CELL_GRAIN;
}

static const char *rails_obstacle(const weft_algorithm *self, const weft_query *query) {
  layout l = layout_of(self, query);
  bool fits = largest_cell(self, l, staging_room(query->site, l) / self->max_blocks);
  return fits ? NULL : "the scratch is too small for so many ranks; raise WEFT_SCRATCH_BYTES";
}

static double network_time(layout l, const weft_query *query) {
  double cells = (double)(l.slot + l.two_hops) * (query->site->topology.domains - 1);
  return (1 + l.two_hops) * network_hop + cells * (double)query->bytes / (double)l.cuts / network_rate;
}

/* Within the domain, a handshake and two barriers. The data's time there is hidden behind the network's. */
static double rails_cost(const weft_algorithm *self, const weft_query *query) {
  double hops = 1 + 2 * weft_link_model(query->site)->barrier_hops;
  return hops * weft_hop_time(query->site) + network_time(layout_of(self, query), query);
}

static void complete_shape(const weft_algorithm *self, const weft_site *site, size_t blocks, weft_shape *shape) {
  if (!shape->threads) shape->threads = weft_place_threads(self->max_threads, site->block_threads);
  int limit = weft_algorithm_block_limit(self, site, shape->threads);
  if (!shape->blocks) shape->blocks = (int)MAX(1, MIN(blocks, (size_t)MIN(limit, site->resident_blocks)));
}

static void rails_shape(const weft_algorithm *self, const weft_query *query, weft_shape *shape) {
  layout l = layout_of(self, query);
  complete_shape(self, query->site, howmany(query->bytes * l.slot, l.cuts * LEAST_CELL), shape);
}

static void rails_divide(const weft_algorithm *self, const weft_query *query, weft_shape shape, weft_task *task) {
  const weft_coll *coll = self->context;
  layout l = layout_of(self, query);
  task->share = roundup(howmany(task->bytes, (size_t)shape.blocks), l.cuts * CELL_GRAIN);
  /* Enough pieces to keep the phases side by side, unless they would be too small. */
  size_t wanted = MAX(task->share / l.cuts / STAGES, LEAST_CELL / l.slot);
  task->slice = has_trait(self, BY_PACKETS) ? MAX(CELL_GRAIN, task->share / l.cuts)
                                            : MIN(roundup(wanted + 1, (size_t)CELL_GRAIN),
                                                  largest_cell(self, l, staging_room(query->site, l) / shape.blocks));
  task->pieces = (int)MAX(1, howmany(task->share, l.cuts * task->slice));
  task->results = task->staging + task->slice * STAGES * shape.blocks * l.inbox;
  rails_task *args = (rails_task *)task;
  args->map = coll->rails;
  args->two_hops = l.two_hops;
  args->root_domain = weft_comm_domain(coll->comm, task->root);
  args->in_rows = l.in_rows, args->out_rows = l.out_rows;
  args->inbox_cells = (int)l.inbox, args->result_cells = (int)l.results;
  args->wire = query->wire, args->widening = widening_of(query);
}

/* What one block could take, less what rounding adds when the most blocks share it. */
static size_t packets_capacity(const weft_algorithm *self, const weft_query *query) {
  layout l = layout_of(self, query);
  size_t room = MIN(staging_room(query->site, l), query->site->packet_area_bytes / 2 / (2 * l.inbox + 1));
  return l.cuts * largest_cell(self, l, room - MIN(room, (size_t)CELL_GRAIN * self->max_blocks));
}

/* Of one block's movers over an inbox of packets. */
static size_t packet_passes(const weft_algorithm *self, const weft_query *query) {
  layout l = layout_of(self, query);
  size_t threads = weft_place_threads(self->max_threads, query->site->block_threads);
  return howmany(l.inbox * howmany(query->bytes, 8 * l.cuts), MAX(1, threads - query->site->warp_size));
}

static double packets_cost(const weft_algorithm *self, const weft_query *query) {
  size_t passes = howmany(packet_passes(self, query), (size_t)MIN(PACKET_BLOCKS, self->max_blocks));
  return 2 * (double)MAX(1, passes) * weft_hop_time(query->site) + network_time(layout_of(self, query), query);
}

static void packets_shape(const weft_algorithm *self, const weft_query *query, weft_shape *shape) {
  complete_shape(self, query->site, MIN(PACKET_BLOCKS, howmany(packet_passes(self, query), 2)), shape);
}

const weft_algorithm weft_rails_rules = {.max_threads = BULK_THREADS,
                                         .obstacle = rails_obstacle,
                                         .cost = rails_cost,
                                         .shape = rails_shape,
                                         .divide = rails_divide};

const weft_algorithm weft_rails_packets_rules = {.max_threads = BULK_THREADS,
                                                 .capacity = packets_capacity,
                                                 .cost = packets_cost,
                                                 .shape = packets_shape,
                                                 .divide = rails_divide};

/* More domains make smaller slots, which fewer blocks make up for. Wide domains need fewer still, if an all-to-all is
 * to have a cell for each pair of ranks. */
int weft_rail_blocks(const weft_site *site) {
  size_t width = site->topology.domain_ranks, domains = site->topology.domains;
  size_t slot = SLOT_HEADER + CELL_GRAIN * width * width, stage = CELL_GRAIN * width * site->ranks * 2;
  size_t fitting =
      MIN(site->network_bytes / RING_SLOTS / SLOT_KINDS / domains / slot, site->staging_bytes / STAGES / stage);
  return (int)MIN(MIN((size_t)site->max_blocks, MAX(2, 32 / domains)), fitting ?: SIZE_MAX);
}
