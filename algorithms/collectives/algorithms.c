#include "algorithms/collectives/algorithms.h"

#include <sys/param.h>
#include <weft/coll.h>

/* Times in microseconds, rates in bytes a microsecond out of one rank. */
typedef struct link_model {
  double hop, hop_a_rank; /* from a packet's store to its load: the first, plus the second for each rank */
  double barrier_hops;    /* what a barrier, with its fence, costs in hops */
  double packet_rate, bulk_rate;
  bool shared; /* the ranks divide those rates among them */
  int blocks;  /* that fill the link; more would only take processors from other kernels */
  int passes;  /* of a block over its registers in a staged step: enough to outlast the barrier beside them */
} link_model;

/* The first row is fitted to an H100. The others are estimates from the links' rated speeds. */
static const link_model links[] = {
    [WEFT_LINK_LOCAL] = {0.4, 0.13, 5, 1.5e6, 1.9e6, true, 1024, 1},
    [WEFT_LINK_FABRIC] = {1.2, 0.05, 3, 3.0e5, 3.5e5, false, 32, 2},
    [WEFT_LINK_PEER] = {2.5, 0.1, 3, 2.0e4, 2.2e4, false, 16, 2},
    [WEFT_LINK_HOST] = {4.0, 0.2, 3, 1.0e4, 1.2e4, false, 16, 2},
};

enum {
  UNITS_IN_FLIGHT = 8,       /* 16-byte loads that a bulk thread has under way */
  PLENTY_OF_THREADS = 16384, /* a bulk grid that has this many grows by blocks; a smaller one by block size */
};

static double hop_time(const resources *have) {
  return links[have->link].hop + links[have->link].hop_a_rank * have->ranks;
}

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

int weft_place_threads(const algorithm_row *row, int block_threads) {
  return block_threads * row->most_threads / PACKET_THREADS;
}

int weft_block_limit(const algorithm_row *row, const resources *have, int threads) {
  return MIN(have->max_blocks, have->places / howmany(threads, weft_place_threads(row, have->block_threads)));
}

/* No more blocks than leave room for the next kernel to start early. */
static size_t usual_blocks(const resources *have) {
  return MAX(1, MIN(MIN(have->max_blocks, have->places / 2), links[have->link].blocks));
}

/* A mover for each packet if possible, in small blocks so that many processors share the work. */
static void one_shot_shape(const algorithm_row *row, const resources *have, size_t bytes, weft_shape *shape) {
  size_t units = howmany(bytes, 8), warp = have->warp_size, most = weft_place_threads(row, have->block_threads) - warp;
  size_t blocks = shape->blocks ? (size_t)shape->blocks : usual_blocks(have);
  if (!shape->threads) shape->threads = (int)(warp + MIN(most, MAX(roundup(howmany(units, blocks), warp), 4 * warp)));
  blocks = MIN(blocks, (size_t)weft_block_limit(row, have, shape->threads));
  if (!shape->blocks) shape->blocks = (int)MAX(1, MIN(howmany(units, shape->threads - warp), blocks));
}

/* A mover has one packet from each peer under way, so a grid that needs many passes takes `hops` for each of them,
 * however fast the link. */
static double packet_time(const resources *have, int hops, size_t bytes_a_hop, double bytes_sent) {
  double passes = (double)bytes_a_hop / 8 / (double)usual_blocks(have) / (have->block_threads - have->warp_size);
  double latency = hops * hop_time(have);
  return latency + MAX(passes * latency, transfer_time(have, 2 * bytes_sent, links[have->link].packet_rate));
}

static size_t one_shot_capacity(const resources *have) {
  return have->packet_area_bytes / 2 / have->ranks / SLICE_ALIGNMENT * SLICE_ALIGNMENT;
}

static double one_shot_cost(const resources *have, size_t bytes) {
  return packet_time(have, 1, bytes, (double)bytes * (have->ranks - 1));
}

static void one_shot_divide(const resources *have, weft_shape shape, launch *args) {
  (void)have, (void)shape;
  args->slice = roundup(args->bytes, (size_t)SLICE_ALIGNMENT);
}

static size_t two_shot_capacity(const resources *have) {
  return have->packet_area_bytes / 4 / have->ranks / SLICE_ALIGNMENT * SLICE_ALIGNMENT * have->ranks;
}

static double two_shot_cost(const resources *have, size_t bytes) {
  return packet_time(have, 2, bytes / have->ranks, sliced_bytes(have, bytes));
}

/* Each of these movers polls every peer twice, and too many of them get in the way of the stores that they wait for.
 * So blocks are half the size unless that would take many passes, and there are no more than make the passes even. */
static void two_shot_shape(const algorithm_row *row, const resources *have, size_t bytes, weft_shape *shape) {
  size_t units = MAX(1, slice_of(have, bytes) / 8), warp = have->warp_size;
  size_t most = weft_place_threads(row, have->block_threads),
         blocks = shape->blocks ? (size_t)shape->blocks : usual_blocks(have);
  if (!shape->threads) shape->threads = (int)(units <= 4 * blocks * (most / 2) ? most / 2 + warp : most);
  blocks = MAX(1, MIN(blocks, (size_t)weft_block_limit(row, have, shape->threads)));
  size_t needed = howmany(units, shape->threads - warp);
  if (!shape->blocks) shape->blocks = (int)howmany(needed, howmany(needed, blocks));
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
  return (1 + 1.5 * link->barrier_hops) * hop_time(have) +
         transfer_time(have, sliced_bytes(have, bytes), link->bulk_rate);
}

static void bulk_shape(const algorithm_row *row, const resources *have, size_t bytes, weft_shape *shape) {
  size_t small = weft_place_threads(row, have->block_threads), units = slice_of(have, bytes) / 16;
  size_t blocks = shape->blocks ? (size_t)shape->blocks : usual_blocks(have);
  /* A long call gains more from twice the threads than from the next one's early start. */
  bool doubled = units * have->ranks > (size_t)4 * UNITS_IN_FLIGHT * blocks * small &&
                 (int)blocks <= weft_block_limit(row, have, 2 * (int)small);
  if (doubled && blocks * small >= PLENTY_OF_THREADS && !shape->blocks) blocks *= 2;
  else if (doubled) small *= 2;
  if (!shape->threads) shape->threads = (int)small;
  blocks = MIN(blocks, (size_t)weft_block_limit(row, have, shape->threads));
  if (!shape->blocks) shape->blocks = (int)MAX(1, MIN(howmany(units, (size_t)shape->threads), blocks));
}

/* Small pieces stay in the cache between the steps that write and read them. But each piece adds a barrier, which
 * a short pipeline has nothing to hide behind, so a small share is cut into few pieces or none. */
static void bulk_divide(const resources *have, weft_shape shape, launch *args) {
  size_t ranks = have->ranks, blocks = shape.blocks, movers = shape.threads - have->warp_size;
  args->direct_slice = slice_of(have, args->bytes);
  args->share = roundup(howmany(args->bytes, blocks), ranks * SLICE_ALIGNMENT);
  size_t least = 16 * movers * MAX(1, UNITS_IN_FLIGHT / ranks) * links[have->link].passes;
  size_t most_pieces = howmany(args->share / ranks, least), wanted = least * (most_pieces <= 3   ? 3
                                                                              : most_pieces <= 6 ? 2
                                                                                                 : 1);
  size_t room = have->results_bytes / STAGES / blocks / SLICE_ALIGNMENT * SLICE_ALIGNMENT;
  args->slice = MIN(roundup(wanted, (size_t)SLICE_ALIGNMENT), room);
  args->pieces = (int)MAX(1, howmany(args->share, ranks * args->slice));
}

#define BY_RANKS(name) {&name##_2, &name##_4, &name##_8, &name##_any}
#define FAMILY(name) {BY_RANKS(name), BY_RANKS(name##_common)}

const algorithm_row weft_algorithms[ALGORITHMS] = {
    {"one_shot", FAMILY(weft_allreduce_one_shot), PACKET_THREADS, false, one_shot_capacity, one_shot_cost,
     one_shot_shape, one_shot_divide},
    {"two_shot", FAMILY(weft_allreduce_two_shot), PACKET_THREADS, false, two_shot_capacity, two_shot_cost,
     two_shot_shape, two_shot_divide},
    {"bulk", FAMILY(weft_allreduce_bulk), BULK_THREADS, true, bulk_capacity, bulk_cost, bulk_shape, bulk_divide},
    {"staged", FAMILY(weft_allreduce_bulk), BULK_THREADS, false, bulk_capacity, NULL, bulk_shape, bulk_divide},
};

const weft_kernel *weft_algorithm_kernel(const algorithm_row *row, int ranks, bool common) {
  return row->kernels[common][ranks == 2 ? 0 : ranks == 4 ? 1 : ranks == 8 ? 2 : 3];
}

const char *weft_algorithm_name(int index) {
  return index >= 0 && index < ALGORITHMS ? weft_algorithms[index].name : NULL;
}

int weft_cheapest_algorithm(const resources *have, size_t bytes) {
  int best = 0;
  double least = 0;
  for (int i = 0; i < ALGORITHMS; i++) {
    const algorithm_row *row = &weft_algorithms[i];
    if (!row->cost) continue;
    size_t capacity = row->capacity(have), launches = MAX(1, howmany(bytes, capacity));
    double cost = (double)launches * row->cost(have, MIN(bytes, capacity));
    if (i == 0 || cost < least) best = i, least = cost;
  }
  return best;
}
