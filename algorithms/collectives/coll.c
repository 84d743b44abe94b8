/* Making and destroying a coll: everything that a call must not do. */
#include "algorithms/collectives/coll.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <weft/support.h>

#include "algorithms/collectives/descriptor.h"

enum { DEFAULT_SCRATCH = 32 << 20, LEAST_SCRATCH = 1 << 20, MOST_SCRATCH = 1 << 30, MOST_BLOCKS = 1024 };

/* What each rank brings to the table. */
typedef struct offer {
  int64_t scratch_bytes, max_blocks;
  int warp_size, block_threads, places;
} offer;

weft_status weft_algorithm_find(const char *name, int *index) {
  char names[128] = "";
  for (int i = 0; i < ALGORITHMS; i++) {
    if (!strcasecmp(name, weft_algorithms[i].name)) return *index = i, WEFT_OK;
    strncat(names, " ", sizeof names - strlen(names) - 1);
    strncat(names, weft_algorithms[i].name, sizeof names - strlen(names) - 1);
  }
  return WEFT_ERROR(WEFT_INVALID, "there is no algorithm \"%s\"; choose one of:%s", name, names);
}

static weft_status read_options(weft_coll *coll, const weft_coll_options *given, offer *mine) {
  weft_coll_options options;
  WEFT_TRY(weft_options_read(given, &options, sizeof options));
  mine->scratch_bytes = options.scratch_bytes ? (int64_t)options.scratch_bytes : DEFAULT_SCRATCH;
  mine->max_blocks = options.max_blocks;
  if (!options.scratch_bytes)
    WEFT_TRY(weft_setting_number("WEFT_SCRATCH_BYTES", LEAST_SCRATCH, MOST_SCRATCH, &mine->scratch_bytes));
  if (!options.max_blocks) WEFT_TRY(weft_setting_number("WEFT_MAX_BLOCKS", 0, MOST_BLOCKS, &mine->max_blocks));
  WEFT_REQUIRE(mine->scratch_bytes >= LEAST_SCRATCH && mine->scratch_bytes <= MOST_SCRATCH,
               "scratch_bytes is %zu; give from 1 MiB to 1 GiB", options.scratch_bytes);
  WEFT_REQUIRE(mine->max_blocks >= 0 && mine->max_blocks <= MOST_BLOCKS, "max_blocks is %d; give from 1 to %d",
               options.max_blocks, MOST_BLOCKS);
  const char *name = weft_setting("WEFT_ALGORITHM");
  coll->named_algorithm = -1;
  return name ? weft_algorithm_find(name, &coll->named_algorithm) : WEFT_OK;
}

static weft_status prepare_locally(weft_coll *coll, const weft_coll_options *options, offer *mine) {
  WEFT_TRY(read_options(coll, options, mine));
  const weft_topology *topology = weft_comm_topology(coll->comm);
  if (topology->domains > 1)
    return WEFT_ERROR(WEFT_UNSUPPORTED,
                      "the ranks form %d domains, and a coll needs all of them in one: run at most "
                      "%d ranks, on one machine or NVLink fabric",
                      topology->domains, WEFT_MAX_DOMAIN);
  weft_device_info device;
  WEFT_TRY(weft_device_describe(weft_comm_device(coll->comm), &device));
  int fewest = MOST_BLOCKS * WEFT_MAX_DOMAIN;
  for (int i = 0; i < 2 * ALGORITHMS; i++) {
    weft_kernel_info kernel;
    const algorithm_row *row = &weft_algorithms[i / 2];
    WEFT_TRY(weft_kernel_load(weft_algorithm_kernel(row, topology->domain_ranks, i % 2),
                              weft_place_threads(row, device.block_threads), &kernel));
    fewest = MIN(fewest, kernel.resident_blocks);
    coll->can_start_early = kernel.can_start_early;
  }
  if (fewest < topology->ranks_per_device)
    return WEFT_ERROR(WEFT_EXHAUSTED, "%d ranks share a device that holds %d blocks at once; use fewer ranks",
                      topology->ranks_per_device, fewest);
  mine->warp_size = device.warp_size;
  mine->block_threads = device.block_threads;
  mine->places = fewest / topology->ranks_per_device;
  for (int i = 0; i < OPEN_CAPTURES; i++) WEFT_TRY(weft_event_create(&coll->captured[i].event));
  WEFT_TRY(weft_event_create(&coll->eager.event));
  return weft_comm_track(coll->comm, coll->eager.event);
}

/* Every rank must come to the same launches, so all take the least that any can do. */
static weft_status settle_resources(weft_coll *coll, const offer *mine) {
  offer all[WEFT_MAX_DOMAIN];
  WEFT_TRY(weft_bootstrap_allgather(weft_comm_bootstrap(coll->comm), mine, all, sizeof *mine));
  resources *have = &coll->have;
  *have = (resources){.ranks = weft_comm_ranks(coll->comm),
                      .link = weft_comm_topology(coll->comm)->link,
                      .warp_size = mine->warp_size,
                      .block_threads = mine->block_threads,
                      .places = mine->places};
  for (int r = 0; r < have->ranks; r++) {
    if (all[r].scratch_bytes != all[0].scratch_bytes || all[r].max_blocks != all[0].max_blocks)
      return WEFT_ERROR(WEFT_MISMATCH,
                        "rank 0 asks for %ld bytes of scratch and a limit of %ld blocks, rank %d for "
                        "%ld and %ld; give every rank the same options and settings",
                        all[0].scratch_bytes, all[0].max_blocks, r, all[r].scratch_bytes, all[r].max_blocks);
    have->warp_size = MAX(have->warp_size, all[r].warp_size);
    have->block_threads = MAX(have->block_threads, all[r].block_threads);
    have->places = MIN(have->places, all[r].places);
  }
  /* Each stage of each block needs a line for each rank and one more, and those may take up to half of the scratch. */
  int64_t stageable = mine->scratch_bytes / 2 / STAGES / SLICE_ALIGNMENT / (have->ranks + 1);
  have->max_blocks = (int)MIN(MIN(mine->max_blocks ? mine->max_blocks : MOST_BLOCKS, stageable), have->places);
  return WEFT_OK;
}

static weft_status lay_out_scratch(weft_coll *coll, size_t bytes) {
  weft_comm *comm = coll->comm;
  resources *have = &coll->have;
  launch *shared = &coll->constants;
  WEFT_TRY(weft_window_alloc(comm, bytes, &coll->scratch));
  WEFT_TRY(weft_barrier_place(coll->scratch, sizeof(scratch_head), have->max_blocks, &shared->barrier));
  have->packet_area_bytes = bytes / 8 / SLICE_ALIGNMENT * SLICE_ALIGNMENT;
  shared->packet_area_bytes = have->packet_area_bytes;
  shared->packets = roundup(sizeof(scratch_head) + weft_barrier_bytes(comm, have->max_blocks), 4096);
  shared->inboxes = shared->packets + 2 * have->packet_area_bytes;
  have->results_bytes = (bytes - shared->inboxes) / (have->ranks + 1) / SLICE_ALIGNMENT * SLICE_ALIGNMENT;
  shared->results = shared->inboxes + have->ranks * have->results_bytes;

  shared->rank = weft_comm_rank(comm);
  shared->ranks = have->ranks;
  shared->head = weft_window_local(coll->scratch);
  shared->watch = weft_comm_watch(comm);
  shared->windows = weft_comm_windows(comm);
  for (int r = 0; r < have->ranks; r++) shared->scratch[r] = weft_window_span(coll->scratch, r).base;
  return WEFT_OK;
}

static weft_status set_up(weft_comm *comm, weft_coll *coll, const weft_coll_options *options) {
  offer mine = {0};
  weft_device_scope scope;
  weft_status status = coll ? weft_device_enter(weft_comm_device(comm), &scope)
                            : WEFT_ERROR(WEFT_EXHAUSTED, "out of host memory for a coll");
  if (status == WEFT_OK) {
    coll->comm = comm;
    status = prepare_locally(coll, options, &mine);
    weft_device_leave(&scope);
  }
  WEFT_TRY(weft_bootstrap_agree(weft_comm_bootstrap(comm), status));
  WEFT_TRY(status);
  WEFT_TRY(settle_resources(coll, &mine));
  weft_comm_describe_calls(comm, weft_describe_call);
  return lay_out_scratch(coll, (size_t)mine.scratch_bytes);
}

weft_status weft_coll_create(weft_comm *comm, const weft_coll_options *options, weft_coll **made) {
  WEFT_REQUIRE(comm && made, "weft_coll_create needs a comm and a place for the coll");
  weft_coll *coll = calloc(1, sizeof *coll);
  weft_status status = set_up(comm, coll, options);
  if (status == WEFT_OK) *made = coll;
  else weft_coll_destroy(coll);
  return status;
}

void weft_coll_destroy(weft_coll *coll) {
  if (!coll) return;
  if (coll->comm) weft_comm_untrack(coll->comm, coll->eager.event);
  weft_device_scope scope;
  if (coll->comm && weft_device_enter(weft_comm_device(coll->comm), &scope) == WEFT_OK) {
    if (coll->eager.call) weft_event_synchronize(coll->eager.event);
    weft_event_destroy(coll->eager.event);
    for (int i = 0; i < OPEN_CAPTURES; i++) weft_event_destroy(coll->captured[i].event);
    weft_device_leave(&scope);
  }
  weft_window_destroy(coll->scratch);
  free(coll);
}
