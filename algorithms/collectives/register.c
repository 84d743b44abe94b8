/* Adding a user's algorithm to a coll's table. */
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <weft/support.h>

#include "algorithms/collectives/kernels/kernels.h"
#include "algorithms/collectives/select/model.h"
#include "algorithms/collectives/select/table.h"
#include "algorithms/collectives/tuning/tuning.h"
#include "algorithms/common/create.h"

/* What ranks compare. */
typedef struct rank_config {
  char name[NAME_BYTES];
  int collective, max_blocks;
} rank_config;

static weft_status check_kernel(const weft_kernel *kernel, size_t extra_bytes) {
  WEFT_REQUIRE(
      !kernel || (extra_bytes <= WEFT_MAX_ARGUMENT_BYTES && kernel->args_bytes <= WEFT_MAX_ARGUMENT_BYTES &&
                  kernel->args_bytes == roundup(sizeof(weft_task) + extra_bytes, _Alignof(weft_task))),
      "the argument of kernel %s has %zu bytes; make it a weft_task and then the %zu extra ones, %d in all at most",
      kernel->name, kernel->args_bytes, extra_bytes, WEFT_MAX_ARGUMENT_BYTES);
  return WEFT_OK;
}

static weft_status check(const weft_coll *coll, const weft_algorithm *a) {
  static const char allowed[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_";
  WEFT_REQUIRE(a->name && *a->name && strlen(a->name) < NAME_BYTES && !a->name[strspn(a->name, allowed)],
               "an algorithm needs a name of up to %d letters, digits and underscores", NAME_BYTES - 1);
  WEFT_REQUIRE(weft_collective_name(a->collective), "%d is not a weft_collective", a->collective);
  WEFT_REQUIRE(!weft_table_find(coll, a->collective, a->name), "%s has an algorithm \"%s\" already; take another name",
               weft_collective_name(a->collective), a->name);
  WEFT_REQUIRE(a->kernel, "algorithm %s needs a kernel", a->name);
  WEFT_TRY(check_kernel(a->kernel, a->extra_bytes));
  WEFT_TRY(check_kernel(a->common_kernel, a->extra_bytes));
  WEFT_TRY(check_kernel(a->uneven_kernel, sizeof(weft_uneven_task) - sizeof(weft_task)));
  int warp = coll->site.warp_size;
  WEFT_REQUIRE(a->max_threads % warp == 0 && a->max_threads > warp && a->max_threads <= PACKET_THREADS,
               "max_threads is %d; give a multiple of %d from %d to %d", a->max_threads, warp, 2 * warp,
               PACKET_THREADS);
  WEFT_REQUIRE(a->max_blocks > 0, "max_blocks is %d; give a positive number, or 0 for the default", a->max_blocks);
  WEFT_REQUIRE(!a->spans_domains || !(a->reads_inputs || a->writes_outputs),
               "an algorithm that spans domains cannot use peers' buffers in place");
  if (coll->own_algorithms == MOST_OWN_ALGORITHMS)
    return WEFT_ERROR(WEFT_EXHAUSTED, "a coll holds up to %d algorithms of your own; make another",
                      MOST_OWN_ALGORITHMS);
  return WEFT_OK;
}

static weft_status load(const weft_coll *coll, weft_algorithm *algorithm, int *places) {
  const weft_site *site = &coll->site;
  weft_kernel_info least = {MOST_BLOCKS * WEFT_MAX_DOMAIN, true}, small = least;
  WEFT_TRY(weft_algorithm_load(algorithm, algorithm->max_threads, &least));
  WEFT_TRY(weft_algorithm_load(algorithm, weft_place_threads(algorithm->max_threads, site->block_threads), &small));
  algorithm->max_blocks = MIN(algorithm->max_blocks, least.resident_blocks / site->topology.ranks_per_device);
  *places = MIN(site->places, small.resident_blocks / site->topology.ranks_per_device);
  if (algorithm->max_blocks) return WEFT_OK;
  return WEFT_ERROR(WEFT_EXHAUSTED, "the device cannot hold a block of %s for each of its ranks; lower max_threads",
                    algorithm->name);
}

static weft_status draft(const weft_coll *coll, const weft_algorithm *given, algorithm_entry **added,
                         rank_config *mine) {
  weft_algorithm algorithm;
  WEFT_REQUIRE(given, "weft_algorithm_register needs an algorithm");
  WEFT_TRY(weft_options_read(given, &algorithm, sizeof algorithm));
  if (!algorithm.max_threads) algorithm.max_threads = PACKET_THREADS;
  if (!algorithm.max_blocks) algorithm.max_blocks = MOST_BLOCKS;
  if (!algorithm.capacity) algorithm.capacity = weft_one_shot_rules.capacity;
  if (!algorithm.shape) algorithm.shape = weft_one_shot_rules.shape;
  if (!algorithm.divide) algorithm.divide = weft_one_shot_rules.divide;
  WEFT_TRY(check(coll, &algorithm));
  int places;
  WEFT_TRY(load(coll, &algorithm, &places));
  WEFT_TRY(weft_entry_create(coll, &algorithm, 0, FIRST_OWN_ID + coll->own_algorithms, added));
  (*added)->places = places;
  *mine = (rank_config){.collective = algorithm.collective, .max_blocks = algorithm.max_blocks};
  memcpy(mine->name, (*added)->name, sizeof mine->name);
  return WEFT_OK;
}

static weft_status compare(const weft_creation *creation, algorithm_entry *added) {
  const rank_config *all = creation->configs;
  int odd = weft_creation_odd_rank(creation, offsetof(rank_config, max_blocks));
  if (odd)
    return WEFT_ERROR(WEFT_MISMATCH,
                      "rank 0 registers %.31s for %s, but rank %d %.31s for %s; register the same on every rank",
                      all->name, weft_collective_name(all->collective), odd, all[odd].name,
                      weft_collective_name(all[odd].collective));
  for (int r = 0; r < weft_comm_ranks(creation->comm); r++)
    added->algorithm.max_blocks = MIN(added->algorithm.max_blocks, all[r].max_blocks);
  return WEFT_OK;
}

weft_status weft_algorithm_register(weft_coll *coll, const weft_algorithm *algorithm) {
  WEFT_REQUIRE(coll, "weft_algorithm_register needs a coll");
  algorithm_entry *added = NULL;
  rank_config mine = {0};
  WEFT_CREATION(creation, coll->comm, rank_config);
  weft_status status = weft_creation_gather(&creation, creation.status ?: draft(coll, algorithm, &added, &mine), &mine);
  if (status == WEFT_OK) status = compare(&creation, added);
  if (status != WEFT_OK) return free(added), status;
  weft_table_append(coll, added);
  coll->own_algorithms++;
  weft_tuning_bind(coll);
  return WEFT_OK;
}
