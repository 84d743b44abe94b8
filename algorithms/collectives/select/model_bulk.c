/* The rules of the algorithms that move raw data within a domain. */
#include <sys/param.h>

#include "algorithms/collectives/kernels/kernels.h"
#include "algorithms/collectives/select/model.h"
#include "algorithms/collectives/state/coll.h"

enum { UNITS_IN_FLIGHT = 8 }; /* 16-byte loads that a bulk thread has under way */

/* The slices that a buffer without parts is cut into: one for each rank that reduces or relays. */
static size_t cuts_of(const weft_algorithm *self, const weft_site *site) {
  if (self->collective == WEFT_BROADCAST) return has_trait(self, BY_SWITCH) ? 1 : MAX(1, site->ranks - 1);
  return weft_has_parts(self->collective) ? 1 : site->ranks;
}

/* The host cannot know whether every rank's buffers are in windows, so this lies between direct and staged. A staged
 * reduction takes a little longer than a copy, and a second barrier if its result must travel on. */
static double bulk_time(const weft_query *query, double buffers_sent) {
  const link_model *link = weft_link_model(query->site);
  weft_collective c = query->collective;
  double barriers = !weft_reduces(c) ? 1 : weft_has_parts(c) ? 1.15 : 1.75;
  return (1 + barriers * link->barrier_hops) * weft_hop_time(query->site) +
         weft_transfer_time(query->site, buffers_sent * (double)query->bytes, link->bulk_rate,
                            weft_has_root(c) && weft_has_parts(c));
}

static double bulk_cost(const weft_algorithm *self, const weft_query *query) {
  double ranks = query->site->ranks;
  if (self->collective == WEFT_BROADCAST) return bulk_time(query, 1);
  return bulk_time(query, weft_has_parts(self->collective) ? ranks - 1 : 2 * (ranks - 1) / ranks);
}

/* A rank's own data goes to the switch and back too. */
static double switch_cost(const weft_algorithm *self, const weft_query *query) {
  double ranks = query->site->ranks;
  return bulk_time(query, weft_has_parts(self->collective) ? ranks : 1 + weft_reduces(self->collective) / ranks);
}

static const char *switch_obstacle(const weft_algorithm *self, const weft_query *query) {
  return weft_reduces(self->collective) && !weft_hardware_reduces(query->how) ? "a switch lacks that reduction" : NULL;
}

static void bulk_shape(const weft_algorithm *self, const weft_query *query, weft_shape *shape) {
  const weft_site *site = query->site;
  size_t small = weft_place_threads(self->max_threads, site->block_threads);
  size_t units = weft_slice_of(query->bytes, cuts_of(self, site)) / 16;
  size_t blocks = shape->blocks ? (size_t)shape->blocks : weft_usual_blocks(site);
  /* A long call gains more from twice the threads than from the next one's early start. Gather and scatter have
   * fewer loads under way, so they are long sooner. */
  size_t long_passes = weft_has_root(self->collective) && weft_has_parts(self->collective) ? 2 : 4;
  bool doubled = units * site->ranks >= long_passes * UNITS_IN_FLIGHT * blocks * small &&
                 (int)blocks <= weft_algorithm_block_limit(self, site, 2 * (int)small);
  if (!shape->threads) shape->threads = (int)(doubled ? 2 * small : small);
  blocks = MIN(blocks, (size_t)weft_algorithm_block_limit(self, site, shape->threads));
  if (!shape->blocks) shape->blocks = (int)MAX(1, MIN(howmany(units, (size_t)shape->threads), blocks));
}

/* Small pieces stay in the cache between the steps that write and read them. But each piece adds a barrier, which
 * a short pipeline has nothing to hide behind, so a small share is cut into few pieces or none. */
static void bulk_divide(const weft_algorithm *self, const weft_query *query, weft_shape shape, weft_task *task) {
  const weft_site *site = query->site;
  size_t ranks = site->ranks, cuts = cuts_of(self, site), blocks = shape.blocks,
         movers = shape.threads - site->warp_size;
  task->direct_slice = weft_slice_of(task->bytes, cuts);
  task->share = roundup(howmany(task->bytes, blocks), cuts * WEFT_LINE);
  size_t least = 16 * movers * MAX(1, UNITS_IN_FLIGHT / ranks) * weft_link_model(site)->passes;
  bool stages_once = !weft_reduces(self->collective) && self->collective != WEFT_ALLTOALL; /* not once for each rank */
  bool few_blocks = 4 * shape.blocks <= MIN(site->places / 2, weft_link_model(site)->blocks);
  least *= few_blocks ? 4 : stages_once ? 2 : 1; /* both leave room in the cache */
  size_t most_pieces = howmany(task->share / cuts, least);
  size_t wanted = least * (most_pieces <= 3 ? 3 : most_pieces <= 6 ? 2 : 1);
  /* The staging area has as much for results as for each rank's inboxes. */
  size_t area = site->staging_bytes / (ranks + 1) / WEFT_LINE * WEFT_LINE;
  task->results = task->staging + ranks * area;
  task->slice = MIN(weft_slice_of(wanted, 1), area / STAGES / blocks / WEFT_LINE * WEFT_LINE);
  task->pieces = (int)MAX(1, howmany(task->share, cuts * task->slice));
}

#define BULK_RULES(...) {.max_threads = BULK_THREADS, .shape = bulk_shape, .divide = bulk_divide, __VA_ARGS__}

const weft_algorithm weft_bulk_rules = BULK_RULES(.cost = bulk_cost);
const weft_algorithm weft_staged_rules = BULK_RULES();
const weft_algorithm weft_switch_rules = BULK_RULES(.cost = switch_cost, .obstacle = switch_obstacle);
