#include "algorithms/collectives/select/model.h"

#include <sys/param.h>

#include "algorithms/collectives/kernels/kernels.h"

/* The first row is fitted to an H100. The others are estimates from the links' rated speeds. */
static const link_model links[] = {
    [WEFT_LINK_LOCAL] = {0.4, 0.13, 6, 1.15e6, 1.9e6, 3.6e6, true, 1024, 8, 1},
    [WEFT_LINK_FABRIC] = {1.2, 0.05, 3, 3.0e5, 3.5e5, 3.3e5, false, 32, 1, 2},
    [WEFT_LINK_PEER] = {2.5, 0.1, 3, 2.0e4, 2.2e4, 1.5e4, false, 16, 1, 2},
    [WEFT_LINK_HOST] = {4.0, 0.2, 3, 1.0e4, 1.2e4, 1.0e4, false, 16, 1, 2},
};

const link_model *weft_link_model(const weft_site *site) { return &links[site->topology.link]; }

double weft_hop_time(const weft_site *site) {
  return weft_link_model(site)->hop + weft_link_model(site)->hop_a_rank * site->topology.domain_ranks;
}

double weft_transfer_time(const weft_site *site, double bytes, double rate, bool rooted) {
  return bytes * (weft_link_model(site)->shared && !rooted ? site->topology.domain_ranks : 1) / rate;
}

bool weft_is_common_work(const weft_query *query) {
  weft_reduction how = query->how;
  if (how.op == WEFT_AVERAGE && powerof2(query->site->ranks)) how.op = WEFT_SUM;
  return weft_is_common(how);
}

bool weft_is_bound_by_arithmetic(const weft_query *query) {
  return weft_reduces(query->collective) && !weft_is_common_work(query) && weft_link_model(query->site)->shared;
}

/* Where ranks share their memory, a rank's own input takes as long as another's, and so does writing as much. */
double weft_pull_time(const weft_query *query, double bytes) {
  const weft_site *site = query->site;
  const link_model *link = weft_link_model(site);
  double inputs = !link->shared ? site->ranks - 1 : weft_has_parts(query->collective) ? 2 * site->ranks : site->ranks;
  return 2.2 * weft_hop_time(site) + weft_transfer_time(site, inputs * bytes, link->read_rate, false);
}

double weft_time_for_memory(const weft_query *query, memory_times times) {
  if (query->memory == WEFT_MEMORY_PLAIN || query->uneven || query->site->topology.link == WEFT_LINK_HOST)
    return times.plain;
  if (query->memory == WEFT_MEMORY_UNKNOWN) return (times.plain + 2 * times.registered + times.windows) / 4;
  return query->memory == WEFT_MEMORY_REGISTERED ? times.registered : times.windows;
}

int weft_place_threads(int max_threads, int block_threads) {
  return MAX(1, block_threads * max_threads / PACKET_THREADS);
}

int weft_algorithm_block_limit(const weft_algorithm *algorithm, const weft_site *site, int threads) {
  int places_each = howmany(threads, weft_place_threads(algorithm->max_threads, site->block_threads));
  return MIN(MIN(site->max_blocks, algorithm->max_blocks), site->places / places_each);
}

size_t weft_usual_blocks(const weft_site *site) {
  return MAX(1,
             MIN(MIN(site->max_blocks, site->places / 2), MIN(site->resident_blocks, weft_link_model(site)->blocks)));
}

size_t weft_slice_of(size_t bytes, size_t cuts) { return roundup(howmany(bytes, cuts), (size_t)WEFT_LINE); }

size_t weft_staging_part(const weft_site *site) {
  return site->staging_bytes / (site->ranks + 1) / WEFT_LINE * WEFT_LINE;
}

void weft_mark_overwritten(weft_task *task) {
  if (task->collective == WEFT_ALLREDUCE && task->call.in > WEFT_NOT_NEEDED && task->in == task->out)
    task->call.in |= WEFT_OVERWRITTEN;
}
