#include "algorithms/collectives/select/model.h"

#include <sys/param.h>

#include "algorithms/collectives/kernels/kernels.h"

/* The first row is fitted to an H100. The others are estimates from the links' rated speeds. */
static const link_model links[] = {
    [WEFT_LINK_LOCAL] = {0.4, 0.13, 6, 1.15e6, 1.9e6, true, 1024, 8, 1},
    [WEFT_LINK_FABRIC] = {1.2, 0.05, 3, 3.0e5, 3.5e5, false, 32, 1, 2},
    [WEFT_LINK_PEER] = {2.5, 0.1, 3, 2.0e4, 2.2e4, false, 16, 1, 2},
    [WEFT_LINK_HOST] = {4.0, 0.2, 3, 1.0e4, 1.2e4, false, 16, 1, 2},
};

const link_model *weft_link_model(const weft_site *site) { return &links[site->topology.link]; }

double weft_hop_time(const weft_site *site) {
  return weft_link_model(site)->hop + weft_link_model(site)->hop_a_rank * site->topology.domain_ranks;
}

double weft_transfer_time(const weft_site *site, double bytes, double rate, bool rooted) {
  return bytes * (weft_link_model(site)->shared && !rooted ? site->topology.domain_ranks : 1) / rate;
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
