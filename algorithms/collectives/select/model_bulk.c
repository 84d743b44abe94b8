/* The rules of the algorithms that move raw data within a domain. */
#include <sys/param.h>

#include "algorithms/collectives/kernels/kernels.h"
#include "algorithms/collectives/select/model.h"
#include "algorithms/collectives/state/coll.h"

enum {
  UNITS_IN_FLIGHT = 8,    /* 16-byte loads that a bulk thread has under way */
  LEAST_WARMED = 4 << 20, /* a shorter input is mostly in the cache, where the kernel before has left it */
  MOST_CACHED = 12 << 20,
};

/* The slices that a buffer without parts is cut into: one for each rank that reduces or relays. */
static size_t cuts_of(const weft_algorithm *self, const weft_site *site) {
  if (self->collective == WEFT_BROADCAST) return has_trait(self, BY_SWITCH) ? 1 : MAX(1, site->ranks - 1);
  return weft_has_parts(self->collective) ? 1 : site->ranks;
}

/* A staged reduction takes a little longer than a copy, and a second barrier if its result must travel on. Where ranks
 * share their memory, staging takes of that too. */
static memory_times bulk_times(const weft_query *query, double buffers_sent) {
  const link_model *link = weft_link_model(query->site);
  weft_collective c = query->collective;
  double hop = weft_hop_time(query->site), barrier = link->barrier_hops * hop;
  double data = weft_transfer_time(query->site, buffers_sent * (double)query->bytes, link->bulk_rate,
                                   weft_has_root(c) && weft_has_parts(c));
  double staged = hop +
                  (!weft_reduces(c)    ? 1
                   : weft_has_parts(c) ? 1.15
                                       : 1.75) *
                      barrier +
                  (link->shared ? 1.45 : 1) * data;
  double pulled = 3.7 * hop + data, pushed = pulled + 0.4 * barrier;
  /* Where these can pull, only one rank works. And a call that goes by packets may share a group's launch. */
  if (c == WEFT_BROADCAST || c == WEFT_GATHER) return (memory_times){staged, staged, pushed};
  if (weft_has_parts(c)) return (memory_times){staged, pulled, pulled};
  return (memory_times){staged, pushed + 1.5 * hop, pushed};
}

static double buffers_sent(weft_collective collective, double ranks) {
  return collective == WEFT_BROADCAST ? 1 : weft_has_parts(collective) ? ranks - 1 : 2 * (ranks - 1) / ranks;
}

/* The loops of the rarer reductions take so many hops longer to enter. */
static double arithmetic_delay(const weft_query *query, int hops) {
  return weft_is_bound_by_arithmetic(query) ? hops * weft_hop_time(query->site) : 0;
}

static double bulk_cost(const weft_algorithm *self, const weft_query *query) {
  return weft_time_for_memory(query, bulk_times(query, buffers_sent(self->collective, query->site->ranks))) +
         arithmetic_delay(query, 6);
}

/* A rank's own data goes to the switch and back too. Only windows have multicast addresses. */
static double switch_cost(const weft_algorithm *self, const weft_query *query) {
  double ranks = query->site->ranks;
  memory_times times =
      bulk_times(query, weft_has_parts(self->collective) ? ranks : 1 + weft_reduces(self->collective) / ranks);
  times.registered = times.plain;
  return weft_time_for_memory(query, times);
}

/* With no pipeline to fill it starts sooner than bulk, but its steps do not overlap. */
static memory_times sliced_times(const weft_query *query) {
  const weft_site *site = query->site;
  const link_model *link = weft_link_model(site);
  double start = weft_pull_time(query, 0), barrier = 0.4 * link->barrier_hops * weft_hop_time(site);
  double data = weft_transfer_time(site, buffers_sent(WEFT_ALLREDUCE, site->ranks) * (double)query->bytes,
                                   link->bulk_rate / 1.2, false);
  double staging = link->shared ? 1.45 : 1;
  /* The kernel for any number of ranks has one load a thread in flight while it stages for one peer. */
  if (site->ranks == 2 && weft_is_bound_by_arithmetic(query)) staging *= 4;
  return (memory_times){start + 2 * barrier + staging * data, start + barrier + data, start + barrier + data};
}

static bool pulls_whole(const weft_query *query) {
  return weft_pull_time(query, (double)query->bytes) <= sliced_times(query).registered;
}

static double short_cost(const weft_algorithm *self, const weft_query *query) {
  (void)self;
  memory_times times = sliced_times(query);
  /* Its blocks have half the threads of those that pull_packets reads with. */
  if (pulls_whole(query)) times.registered = times.windows = weft_pull_time(query, 1.25 * (double)query->bytes);
  return weft_time_for_memory(query, times) + arithmetic_delay(query, 4);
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

/* For a direct allreduce or reduce. Each draw takes time, so a warp that would make many gets longer tiles. */
static void cut_into_tiles(const weft_site *site, weft_shape shape, weft_task *task) {
  enum { UNITS = 4, LEAST_TILES = 6, USUAL_TILES = 12, LONGEST = 8 }; /* of a lane; of a warp; in shortest tiles */
  size_t before = MIN(task->rank * task->direct_slice, task->bytes),
         slice = MIN(task->direct_slice, task->bytes - before);
  size_t warps = (size_t)shape.blocks * shape.threads / site->warp_size;
  size_t shortest = (size_t)site->warp_size * UNITS * 16, tile = shortest;
  while (tile < LONGEST * shortest && 2 * tile * USUAL_TILES * warps <= slice) tile *= 2;
  task->tile = slice >= LEAST_TILES * tile * warps ? (uint32_t)tile : 0;
  task->tiles = task->tile ? (uint32_t)howmany(slice, tile) : 1;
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
  /* The loops for the rarer reductions take longer to enter, and so do those for any number of ranks. */
  if (weft_reduces(self->collective) && !weft_is_common_work(query)) least *= ranks > 4 ? 5 : 2;
  else if (weft_reduces(self->collective) && !powerof2(ranks)) least *= 2;
  size_t most_pieces = howmany(task->share / cuts, least);
  size_t wanted = least * (most_pieces <= 3 ? 3 : most_pieces <= 6 ? 2 : 1);
  size_t area = weft_staging_part(site);
  task->results = task->staging + ranks * area;
  size_t room = area / STAGES / blocks / WEFT_LINE * WEFT_LINE;
  task->slice = MIN(weft_slice_of(wanted, 1), room);
  task->pieces = (int)MAX(1, howmany(task->share, cuts * task->slice));
  /* Where only the results are staged, there is room in the cache for more of them. */
  task->pulled_slice = task->bytes <= MOST_CACHED ? room : MIN(weft_slice_of(MAX(wanted, 32 * movers), 1), room);
  task->pulled_pieces = (int)MAX(1, howmany(task->share, cuts * task->pulled_slice));
  task->warms = task->bytes * (weft_in_has_parts(self->collective) ? ranks : 1) >= LEAST_WARMED;
  task->pulls_whole =
      task->bytes * ranks < LEAST_WARMED && self->collective != WEFT_GATHER; /* only a root would work */
  weft_mark_overwritten(task);
  if (!weft_has_parts(self->collective)) cut_into_tiles(site, shape, task);
}

static size_t short_capacity(const weft_algorithm *self, const weft_query *query) {
  (void)self;
  return weft_staging_part(query->site) * query->site->ranks;
}

static void short_divide(const weft_algorithm *self, const weft_query *query, weft_shape shape, weft_task *task) {
  (void)self, (void)shape;
  task->pulls_whole = pulls_whole(query);
  task->slice = weft_slice_of(task->bytes, query->site->ranks);
  task->results = task->staging + query->site->ranks * weft_staging_part(query->site);
  weft_mark_overwritten(task);
}

const weft_algorithm weft_short_bulk_rules = {.max_threads = BULK_THREADS,
                                              .capacity = short_capacity,
                                              .cost = short_cost,
                                              .shape = bulk_shape,
                                              .divide = short_divide};

#define BULK_RULES(...) {.max_threads = BULK_THREADS, .shape = bulk_shape, .divide = bulk_divide, __VA_ARGS__}

const weft_algorithm weft_bulk_rules = BULK_RULES(.cost = bulk_cost);
const weft_algorithm weft_staged_rules = BULK_RULES();
const weft_algorithm weft_switch_rules = BULK_RULES(.cost = switch_cost, .obstacle = switch_obstacle);
