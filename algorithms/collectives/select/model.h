/* The built-in algorithms' side of their entries: what they cost by the model, and how they shape and divide a
 * launch. */
#pragma once

#include <weft/algorithm.h>

/* Times in microseconds, rates in bytes a microsecond out of one rank. */
typedef struct link_model {
  double hop, hop_a_rank; /* from a packet's store to its load: the first, plus the second for each rank */
  double barrier_hops;    /* what a barrier, with its fence, costs in hops */
  double packet_rate, bulk_rate;
  bool shared; /* the ranks divide those rates among them */
  int blocks;  /* that fill the link; more would only take SMs from other kernels */
  int spread;  /* a small packet call has this many blocks for each that works, which measures up to a tenth faster */
  int passes;  /* of a block over its registers in a staged step: enough to outlast the barrier beside them */
} link_model;

const link_model *weft_link_model(const weft_site *site);

double weft_hop_time(const weft_site *site);

/* For `bytes` on each rank's link; or, if `rooted`, on the root's alone. */
double weft_transfer_time(const weft_site *site, double bytes, double rate, bool rooted);

/* The largest block that takes only one place. */
int weft_place_threads(int max_threads, int block_threads);

/* No more blocks than leave room for the next kernel to start early. */
size_t weft_usual_blocks(const weft_site *site);

/* One of `cuts` slices of whole lines. */
size_t weft_slice_of(size_t bytes, size_t cuts);

/* Across domains: the blocks that have channels and slots. */
int weft_rail_blocks(const weft_site *site);

/* Each has only the functions and the threads of its entries. */
extern const weft_algorithm weft_one_shot_rules, weft_two_shot_rules, weft_switch_packets_rules, weft_bulk_rules,
    weft_staged_rules, weft_switch_rules, weft_rails_rules, weft_rails_packets_rules;
