#include "algorithms/collectives/algorithms.h"

#include <stdlib.h>
#include <sys/param.h>
#include <weft/coll.h>

/* Times in microseconds, rates in bytes a microsecond out of one rank. */
typedef struct link_model {
  double hop;     /* from a packet's store to its load */
  double barrier; /* a fence and a hop */
  double packet_rate, bulk_rate;
  bool shared; /* the ranks divide those rates among them */
} link_model;

/* The first row is fitted to an H100. The others are estimates from the links' rated speeds. */
static const link_model links[] = {
    [WEFT_LINK_LOCAL] = {0.7, 2.0, 1.5e6, 1.5e6, true},
    [WEFT_LINK_FABRIC] = {1.5, 4.0, 3.0e5, 3.5e5, false},
    [WEFT_LINK_PEER] = {2.5, 6.0, 2.0e4, 2.2e4, false},
    [WEFT_LINK_HOST] = {4.0, 9.0, 1.0e4, 1.2e4, false},
};

static double transfer_time(const resources *have, double bytes, double rate) {
  return bytes * (links[have->link].shared ? have->ranks : 1) / rate;
}

/* What a rank sends when each reduces one slice: the other slices out, and its result to the others. */
static double sliced_bytes(const resources *have, size_t bytes) {
  return 2.0 * (double)bytes * (have->ranks - 1) / have->ranks;
}

static size_t slice_of(const resources *have, size_t bytes) {
  return roundup(howmany(bytes, (size_t)have->ranks), (size_t)SLICE_ALIGNMENT);
}

int weft_block_limit(const resources *have, int threads) {
  return MIN(have->max_blocks, have->resident_threads / MAX(threads, have->block_threads));
}

/* The limit that leaves room for the next kernel to start early. */
static size_t early_block_limit(const resources *have, int threads) {
  return MAX(1, MIN(have->max_blocks, have->resident_threads / 2 / MAX(threads, have->block_threads)));
}

/* A thread for each packet if possible, in small blocks so that many processors share the work. */
static void shape_for_packets(const resources *have, size_t bytes, weft_shape *shape) {
  size_t units = howmany(bytes, 8), warp = have->warp_size, most = have->block_threads;
  if (!shape->threads) {
    size_t blocks = shape->blocks ? (size_t)shape->blocks : early_block_limit(have, 0);
    size_t threads = roundup(howmany(units, blocks), warp);
    shape->threads = (int)MIN(most, MAX(threads, MAX(most / 4, warp)));
  }
  if (!shape->blocks)
    shape->blocks = (int)MAX(1, MIN(howmany(units, (size_t)shape->threads), early_block_limit(have, shape->threads)));
}

static size_t one_shot_capacity(const resources *have) {
  return have->packet_area_bytes / 2 / have->ranks / SLICE_ALIGNMENT * SLICE_ALIGNMENT;
}

static double one_shot_cost(const resources *have, size_t bytes) {
  const link_model *link = &links[have->link];
  return link->hop + transfer_time(have, 2.0 * (double)bytes * (have->ranks - 1), link->packet_rate);
}

static void one_shot_divide(const resources *have, weft_shape shape, launch *args) {
  (void)have, (void)shape;
  args->slice = roundup(args->bytes, (size_t)SLICE_ALIGNMENT);
}

static size_t two_shot_capacity(const resources *have) {
  return have->packet_area_bytes / 4 / have->ranks / SLICE_ALIGNMENT * SLICE_ALIGNMENT * have->ranks;
}

static double two_shot_cost(const resources *have, size_t bytes) {
  const link_model *link = &links[have->link];
  return 2 * link->hop + transfer_time(have, 2 * sliced_bytes(have, bytes), link->packet_rate);
}

static void two_shot_shape(const resources *have, size_t bytes, weft_shape *shape) {
  shape_for_packets(have, slice_of(have, bytes), shape);
}

static void two_shot_divide(const resources *have, weft_shape shape, launch *args) {
  (void)shape;
  args->slice = slice_of(have, args->bytes);
}

static size_t bulk_capacity(const resources *have) {
  (void)have;
  return (size_t)1 << 36; /* keeps a block's count of pieces within an int */
}

/* The host cannot know whether every rank's buffers are in windows, so this lies between direct and staged. */
static double bulk_cost(const resources *have, size_t bytes) {
  const link_model *link = &links[have->link];
  return link->hop + 1.5 * link->barrier + transfer_time(have, sliced_bytes(have, bytes), link->bulk_rate);
}

static void bulk_shape(const resources *have, size_t bytes, weft_shape *shape) {
  if (!shape->threads) shape->threads = have->block_threads;
  size_t wanted = howmany(slice_of(have, bytes), (size_t)16 * shape->threads);
  if (!shape->blocks) shape->blocks = (int)MAX(1, MIN(wanted, early_block_limit(have, shape->threads)));
}

static void bulk_divide(const resources *have, weft_shape shape, launch *args) {
  size_t ranks = have->ranks, blocks = shape.blocks, staging = have->staging_bytes;
  if (getenv("STAGE")) staging = MIN(staging, (size_t)atoi(getenv("STAGE")) * (1 << 20) / ranks);
  size_t room = staging / 2 / blocks / ranks, pass = (size_t)16 * shape.threads;
  args->share = roundup(howmany(args->bytes, blocks), ranks * SLICE_ALIGNMENT);
  args->slice = room >= pass ? room / pass * pass : room / SLICE_ALIGNMENT * SLICE_ALIGNMENT;
}

#define FAMILY(name) {&name##_2, &name##_4, &name##_8, &name##_any}

const algorithm weft_algorithms[ALGORITHMS] = {
    {"one_shot", FAMILY(weft_allreduce_one_shot), false, one_shot_capacity, one_shot_cost, shape_for_packets, one_shot_divide},
    {"two_shot", FAMILY(weft_allreduce_two_shot), false, two_shot_capacity, two_shot_cost, two_shot_shape, two_shot_divide},
    {"bulk", FAMILY(weft_allreduce_bulk), true, bulk_capacity, bulk_cost, bulk_shape, bulk_divide},
    {"staged", FAMILY(weft_allreduce_bulk), false, bulk_capacity, NULL, bulk_shape, bulk_divide},
};

const weft_kernel *weft_algorithm_kernel(const algorithm *row, int ranks) {
  return row->kernels[ranks == 2 ? 0 : ranks == 4 ? 1 : ranks == 8 ? 2 : 3];
}

const char *weft_algorithm_name(int index) {
  return index >= 0 && index < ALGORITHMS ? weft_algorithms[index].name : NULL;
}

int weft_cheapest_algorithm(const resources *have, size_t bytes) {
  int best = 0;
  double least = 0;
  for (int i = 0; i < ALGORITHMS; i++) {
    const algorithm *row = &weft_algorithms[i];
    if (!row->cost) continue;
    size_t capacity = row->capacity(have), launches = MAX(1, howmany(bytes, capacity));
    double cost = (double)launches * row->cost(have, MIN(bytes, capacity));
    if (i == 0 || cost < least) best = i, least = cost;
  }
  return best;
}
