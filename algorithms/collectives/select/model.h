/* The built-in algorithms' side of their entries: what they cost by the model, and how they shape and divide a
 * launch. */
#pragma once

#include <weft/algorithm.h>

/* Times in microseconds, rates in bytes a microsecond out of one rank. */
typedef struct link_model {
  double hop, hop_a_rank; /* from a packet's store to its load: the first, plus the second for each rank */
  double barrier_hops;    /* what a barrier, with its fence, costs in hops */
  double packet_rate, bulk_rate, read_rate;
  bool shared; /* the ranks divide those rates among them */
  int blocks;  /* that fill the link; more would only take SMs from other kernels */
  int spread;  /* a small packet call has this many blocks for each that works, which measures up to a tenth faster */
  int passes;  /* of a block over its registers in a staged step: enough to outlast the barrier beside them */
} link_model;

const link_model *weft_link_model(const weft_site *site);

double weft_hop_time(const weft_site *site);

/* For `bytes` on each rank's link; or, if `rooted`, on the root's alone. */
double weft_transfer_time(const weft_site *site, double bytes, double rate, bool rooted);

/* Whether a built-in algorithm's small kernel serves. It also divides by a power of two, which takes only a product. */
bool weft_is_common_work(const weft_query *query);

/* Whether the call is one of the rarer reductions, and no link is slower than their arithmetic. */
bool weft_is_bound_by_arithmetic(const weft_query *query);

/* What a call takes on each kind of memory. */
typedef struct memory_times {
  double plain, registered, windows;
} memory_times;

/* For reading `bytes` of each rank's input, with the handshake before and the barrier after. */
double weft_pull_time(const weft_query *query, double bytes);

/* The time on the memory that the caller says it has. If it says nothing, the host cannot know, since ranks may differ.
 * Graphs then count for more than eager calls, whose launches hide some of their time, and their inputs are registered.
 */
double weft_time_for_memory(const weft_query *query, memory_times times);

/* The largest block that takes only one place. */
int weft_place_threads(int max_threads, int block_threads);

/* No more blocks than leave room for the next kernel to start early. */
size_t weft_usual_blocks(const weft_site *site);

/* One of `cuts` slices of whole lines. */
size_t weft_slice_of(size_t bytes, size_t cuts);

/* The staging area has as much for results as for each rank's inboxes, which come first. */
size_t weft_staging_part(const weft_site *site);

/* Tells peers if an allreduce is in place. */
void weft_mark_overwritten(weft_task *task);

/* Whether pull_packets sends what two_shot does, when it cannot pull. Otherwise it sends what one_shot does. */
static inline bool weft_falls_back_on_two_shots(const weft_query *query) {
  return query->collective == WEFT_ALLREDUCE && query->site->ranks != 2;
}

/* Across domains: the blocks that have channels and slots. */
int weft_rail_blocks(const weft_site *site);

/* Each has only the functions and the threads of its entries. */
extern const weft_algorithm weft_one_shot_rules, weft_two_shot_rules, weft_pull_packets_rules, weft_short_bulk_rules,
    weft_switch_packets_rules, weft_bulk_rules, weft_staged_rules, weft_switch_rules, weft_rails_rules,
    weft_rails_packets_rules;
