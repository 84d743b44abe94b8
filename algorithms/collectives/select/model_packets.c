/* The rules of the algorithms that send packets. */
#include <sys/param.h>

#include "algorithms/collectives/kernels/kernels.h"
#include "algorithms/collectives/select/model.h"

/* A mover has one packet from each peer under way, so a grid that needs many passes takes `hops` for each of them,
 * however fast the link. */
static double packet_time(const weft_query *query, int hops, size_t bytes_a_hop, double bytes_sent) {
  const weft_site *site = query->site;
  double passes = (double)bytes_a_hop / 8 / (double)weft_usual_blocks(site) / (site->block_threads - site->warp_size);
  double latency = hops * weft_hop_time(site), rate = weft_link_model(site)->packet_rate;
  return latency +
         MAX(passes * latency, weft_transfer_time(site, 2 * bytes_sent, rate, weft_has_root(query->collective)));
}

static size_t one_shot_capacity(const weft_algorithm *self, const weft_query *query) {
  (void)self;
  return query->site->packet_area_bytes / 2 / query->site->topology.domain_ranks / WEFT_LINE * WEFT_LINE;
}

static double one_shot_cost(const weft_algorithm *self, const weft_query *query) {
  (void)self;
  return packet_time(query, 1, query->bytes, (double)query->bytes * (query->site->ranks - 1));
}

/* One store takes the place of one for each peer, but a rank receives its own packets too. */
static double switch_packets_cost(const weft_algorithm *self, const weft_query *query) {
  const weft_site *site = query->site;
  int senders = weft_from_root(self->collective) ? 1 : site->ranks;
  return packet_time(query, 1, query->bytes, (double)query->bytes * senders) -
         weft_link_model(site)->hop_a_rank * (site->ranks - 2);
}

/* A mover for each packet if possible, in small blocks so that many SMs share the work. Otherwise no more
 * than make the passes even. */
static void one_shot_shape(const weft_algorithm *self, const weft_query *query, weft_shape *shape) {
  const weft_site *site = query->site;
  size_t units = MAX(1, howmany(query->bytes, 8)), warp = site->warp_size;
  size_t most = MAX(weft_place_threads(self->max_threads, site->block_threads) / warp, 2) * warp - warp;
  size_t blocks = shape->blocks ? (size_t)shape->blocks : weft_usual_blocks(site);
  size_t movers = roundup(howmany(units, blocks * howmany(units, blocks * most)), warp);
  if (!shape->threads) shape->threads = (int)(warp + MIN(most, MAX(movers, 4 * warp)));
  blocks = MIN(blocks, (size_t)weft_algorithm_block_limit(self, site, shape->threads));
  size_t working = howmany(units, shape->threads - warp), spread = weft_link_model(site)->spread;
  if (!shape->blocks) shape->blocks = (int)MAX(1, MIN(working > 1 ? working * spread : MIN(2, spread), blocks));
}

static void one_shot_divide(const weft_algorithm *self, const weft_query *query, weft_shape shape, weft_task *task) {
  (void)self, (void)query, (void)shape;
  task->slice = weft_slice_of(task->bytes, 1);
}

static size_t two_shot_capacity(const weft_algorithm *self, const weft_query *query) {
  return one_shot_capacity(self, query) / 2 / WEFT_LINE * WEFT_LINE * query->site->ranks;
}

static double two_shot_cost(const weft_algorithm *self, const weft_query *query) {
  (void)self;
  int ranks = query->site->ranks;
  return packet_time(query, 2, query->bytes / ranks, 2.0 * (double)query->bytes * (ranks - 1) / ranks);
}

/* Each of these movers polls every peer twice, and too many of them get in the way of the stores that they wait for.
 * So blocks are half the size unless that would take many passes, and there are no more than make the passes even. */
static void two_shot_shape(const weft_algorithm *self, const weft_query *query, weft_shape *shape) {
  const weft_site *site = query->site;
  size_t units = MAX(1, weft_slice_of(query->bytes, site->ranks) / 8), warp = site->warp_size;
  size_t most = weft_place_threads(self->max_threads, site->block_threads);
  size_t blocks = shape->blocks ? (size_t)shape->blocks : weft_usual_blocks(site);
  if (!shape->threads) shape->threads = (int)(units <= 4 * blocks * (most / 2) ? most / 2 + warp : most);
  blocks = MAX(1, MIN(blocks, (size_t)weft_algorithm_block_limit(self, site, shape->threads)));
  size_t needed = howmany(units, shape->threads - warp);
  if (!shape->blocks) shape->blocks = (int)howmany(needed, howmany(needed, blocks));
}

static void two_shot_divide(const weft_algorithm *self, const weft_query *query, weft_shape shape, weft_task *task) {
  (void)self, (void)shape;
  task->slice = weft_slice_of(task->bytes, query->site->ranks);
}

/* What pull_packets sends when it cannot pull. */
static const weft_algorithm *fallback_of(const weft_query *query) {
  return weft_falls_back_on_two_shots(query) ? &weft_two_shot_rules : &weft_one_shot_rules;
}

static size_t pull_capacity(const weft_algorithm *self, const weft_query *query) {
  return fallback_of(query)->capacity(self, query);
}

/* An allreduce's rank reads its slice, and sends the sums as packets. */
static double pull_and_send_time(const weft_query *query) {
  const weft_site *site = query->site;
  double slice = (double)query->bytes / site->ranks;
  return weft_pull_time(query, slice) - 0.1 * weft_hop_time(site) +
         weft_transfer_time(site, 2 * slice * (site->ranks - 1), weft_link_model(site)->packet_rate, false);
}

static bool pulls_whole(const weft_query *query) {
  return query->collective != WEFT_ALLREDUCE ||
         weft_pull_time(query, (double)query->bytes) <= pull_and_send_time(query);
}

/* Its packets take a little longer than those of a kernel that has nothing else. */
static double pull_cost(const weft_algorithm *self, const weft_query *query) {
  double pulled = pulls_whole(query) ? weft_pull_time(query, (double)query->bytes) : pull_and_send_time(query);
  double time =
      weft_time_for_memory(query, (memory_times){1.1 * fallback_of(query)->cost(self, query), pulled, pulled});
  return weft_is_bound_by_arithmetic(query) ? 2 * time : time; /* its kernels have no room for the faster loop */
}

/* Reads are bound by the SMs that make them, so all take part. A thread reads twice as much at once as it sends. */
static void pull_shape(const weft_algorithm *self, const weft_query *query, weft_shape *shape) {
  weft_shape sending = *shape;
  weft_query halved = *query;
  fallback_of(query)->shape(self, query, &sending);
  halved.bytes /= pulls_whole(query) ? 2 : query->site->ranks;
  one_shot_shape(self, &halved, shape);
  if (sending.threads > shape->threads) shape->threads = sending.threads;
}

static void pull_divide(const weft_algorithm *self, const weft_query *query, weft_shape shape, weft_task *task) {
  fallback_of(query)->divide(self, query, shape, task);
  task->pulls_whole = pulls_whole(query);
  task->direct_slice = weft_slice_of(task->bytes, query->site->ranks);
  weft_mark_overwritten(task);
}

const weft_algorithm weft_pull_packets_rules = {.max_threads = PACKET_THREADS,
                                                .capacity = pull_capacity,
                                                .cost = pull_cost,
                                                .shape = pull_shape,
                                                .divide = pull_divide};

const weft_algorithm weft_one_shot_rules = {.max_threads = PACKET_THREADS,
                                            .capacity = one_shot_capacity,
                                            .cost = one_shot_cost,
                                            .shape = one_shot_shape,
                                            .divide = one_shot_divide};

const weft_algorithm weft_switch_packets_rules = {.max_threads = PACKET_THREADS,
                                                  .capacity = one_shot_capacity,
                                                  .cost = switch_packets_cost,
                                                  .shape = one_shot_shape,
                                                  .divide = one_shot_divide};

const weft_algorithm weft_two_shot_rules = {.max_threads = PACKET_THREADS,
                                            .capacity = two_shot_capacity,
                                            .cost = two_shot_cost,
                                            .shape = two_shot_shape,
                                            .divide = two_shot_divide};
