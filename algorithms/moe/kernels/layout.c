/* Counts where a rank's own tokens go. Each block counts some in shared memory, and the last to finish reports all. */
#include "algorithms/moe/kernels/routes.h"

/* The tallies are of experts, then of ranks, and then of domains. */
WEFT_INLINE bool count_token(const moe_task *a, size_t token, uint64_t *histogram) {
  const moe_batch *batch = &a->batch;
  const int64_t *given = a->layout.routes + token * batch->route_count;
  bool *in_rank = a->layout.in_rank;
  moe_routes routes;
  if (!read_routes(a, a->layout.routes, token, &routes)) return false;
  for (int rank = 0; in_rank && rank < a->constants.ranks; rank++) in_rank[token * a->constants.ranks + rank] = false;
  WEFT_ROLLED
  for (uint32_t k = 0; k < batch->route_count; k++) {
    if (given[k] < 0) continue;
    uint32_t rank = (uint32_t)given[k] / batch->local_experts;
    int domain = domain_of(a, given[k]);
    bool new_rank = true, new_domain = true;
    WEFT_ROLLED
    for (uint32_t j = 0; j < k; j++) {
      new_rank &= (uint32_t)given[j] - rank * batch->local_experts >= batch->local_experts;
      new_domain = new_domain && domain_of(a, given[j]) != domain;
    }
    weft_fetch_add(&histogram[given[k]], 1);
    if (new_rank) weft_fetch_add(&histogram[batch->experts + rank], 1);
    if (new_domain) weft_fetch_add(&histogram[batch->experts + a->constants.ranks + domain], 1);
    if (in_rank) in_rank[token * a->constants.ranks + rank] = true;
  }
  return true;
}

WEFT_INLINE void report_counts(int32_t *counts, uint64_t *histogram, uint32_t count) {
  FOR_EACH_OF_BLOCK(i, count) {
    uint64_t total = weft_exchange(&histogram[i], 0);
    if (counts) counts[i] = (int32_t)total;
  }
}

WEFT_INLINE bool lay_out(const moe_task *a) {
  moe_state *state = a->constants.state;
  WEFT_SHARED uint64_t histogram[sizeof state->histogram / sizeof(uint64_t)];
  uint32_t experts = a->batch.experts, count = experts + a->constants.ranks + a->constants.domains;
  FOR_EACH_OF_BLOCK(i, count) histogram[i] = 0;
  if (!enter(a)) return false;
  bool good = true, last = false;
  weft_group grid = weft_grid();
  for (size_t token = grid.index; token < a->batch.own_tokens; token += grid.size)
    good &= count_token(a, token, histogram);
  if (!weft_block_all(good)) return false;
  FOR_EACH_OF_BLOCK(i, count)
    if (histogram[i]) weft_fetch_add(&state->histogram[i], histogram[i]);
  weft_publish(weft_block());
  if (weft_thread_index() == 0) {
    last = weft_fetch_add(&state->counted_blocks, 1) == weft_grid_blocks() - 1;
    weft_fence(); /* acquires the other blocks' tallies */
  }
  if (weft_block_all(!last)) return true;
  report_counts(NULL, &state->counted_blocks, 1);
  report_counts(a->layout.by_expert, state->histogram, experts);
  report_counts(a->layout.by_rank, state->histogram + experts, a->constants.ranks);
  report_counts(a->layout.by_domain, state->histogram + experts + a->constants.ranks, a->constants.domains);
  weft_publish(weft_block()); /* `leave` counts on a fence after the outputs */
  return true;
}

WEFT_BOUNDED_KERNEL(weft_moe_layout_kernel, MOE_MOST_THREADS, moe_task, task) { leave(&task, lay_out(&task)); }
