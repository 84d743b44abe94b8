/* Making and destroying a coll: everything that a call must not do. */
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/param.h>
#include <unistd.h>
#include <weft/journal.h>
#include <weft/support.h>
#include <weft/trace.h>
#include <weft/tune.h>

#include "algorithms/collectives/describe.h"
#include "algorithms/collectives/fused/register.h"
#include "algorithms/collectives/fused/rmsnorm.h"
#include "algorithms/collectives/kernels/kernels.h"
#include "algorithms/collectives/launch/group.h"
#include "algorithms/collectives/messages/messenger.h"
#include "algorithms/collectives/rails.h"
#include "algorithms/collectives/select/choice.h"
#include "algorithms/collectives/select/table.h"
#include "algorithms/common/create.h"
#include "algorithms/common/domains.h"
#include "algorithms/common/resident.h"

enum { DEFAULT_SCRATCH = 48 << 20, LEAST_SCRATCH = 1 << 20, MOST_SCRATCH = 1 << 30 };

typedef struct rank_config {
  struct {
    int64_t scratch_bytes, max_blocks, own_scratch, any_order;
  } asked;
  weft_site site;
  uint64_t process;
} rank_config;

static weft_status read_options(const weft_coll_options *options, rank_config *mine) {
  WEFT_REQUIRE(!options->scratch || (options->scratch_bytes && (uintptr_t)options->scratch % WEFT_LINE == 0),
               "scratch of your own needs its scratch_bytes, and an address that is a multiple of %d", WEFT_LINE);
  const char *order = weft_setting("WEFT_ORDER") ?: "rank";
  bool any_order = !strcasecmp(order, "any");
  WEFT_REQUIRE(any_order || !strcasecmp(order, "rank"), "WEFT_ORDER is \"%s\"; set it to rank or any", order);
  int64_t bytes = options->scratch_bytes ? (int64_t)options->scratch_bytes : DEFAULT_SCRATCH,
          blocks = options->max_blocks;
  if (!options->scratch_bytes) WEFT_TRY(weft_setting_number("WEFT_SCRATCH_BYTES", LEAST_SCRATCH, MOST_SCRATCH, &bytes));
  if (!options->max_blocks) WEFT_TRY(weft_setting_number("WEFT_MAX_BLOCKS", 0, MOST_BLOCKS, &blocks));
  WEFT_REQUIRE(bytes >= LEAST_SCRATCH && bytes <= MOST_SCRATCH, "scratch_bytes is %zu; give from 1 MiB to 1 GiB",
               options->scratch_bytes);
  WEFT_REQUIRE(blocks >= 0 && blocks <= MOST_BLOCKS, "max_blocks is %d; give from 1 to %d", options->max_blocks,
               MOST_BLOCKS);
  if (options->any_order) any_order = options->any_order != WEFT_RANK_ORDER;
  *mine = (rank_config){{bytes, blocks, options->scratch != NULL, any_order}};
  return WEFT_OK;
}

static weft_status prepare_locally(weft_comm *comm, const weft_coll_options *options, weft_coll **made,
                                   rank_config *mine) {
  weft_coll *coll = *made = aligned_alloc(_Alignof(weft_coll), sizeof *coll);
  WEFT_ENSURE(coll, "make a coll");
  *coll = (weft_coll){comm};
  WEFT_TRY(read_options(options, mine));
  WEFT_TRY(weft_overrides_read(coll));
  const weft_topology *topology = weft_comm_topology(coll->comm);
  weft_device_info device;
  int places;
  WEFT_TRY(weft_device_describe(weft_comm_device(coll->comm), &device));
  WEFT_TRY(weft_table_load(coll, device.block_threads, &places));
  if (places < topology->ranks_per_device)
    return WEFT_ERROR(WEFT_EXHAUSTED, "%d ranks share a device that holds %d blocks at once; use fewer ranks",
                      topology->ranks_per_device, places);
  mine->site = (weft_site){weft_comm_ranks(coll->comm),
                           *topology,
                           topology->domain_ranks,
                           .warp_size = device.warp_size,
                           .block_threads = device.block_threads,
                           .places = places / topology->ranks_per_device,
                           .any_order = mine->asked.any_order,
                           .plans_named = weft_setting("WEFT_PLANS") != NULL,
                           .resident_blocks = weft_resident_blocks(device.processors, topology->ranks_per_device)};
  mine->process =
      weft_hash((uintptr_t)weft_coll_create, &(pid_t){getpid()}, sizeof(pid_t)); /* PIDs recur in containers */
  memcpy(mine->site.architecture, device.architecture, sizeof device.architecture);
  if (topology->domains == 1) WEFT_TRY(weft_group_load(topology->domain_ranks, device.block_threads));
  return weft_stream_order_start(&coll->order, coll->comm);
}

static weft_status compare_options(const weft_creation *creation) {
  const rank_config *all = creation->configs;
  int r = weft_creation_odd_rank(creation, sizeof all->asked);
  if (!r) return WEFT_OK;
  return WEFT_ERROR(WEFT_MISMATCH,
                    "rank 0 asks for %ld bytes of %s scratch, a limit of %ld blocks and %s order, rank %d for %ld of "
                    "%s, %ld and %s order; give every rank the same options and settings",
                    all->asked.scratch_bytes, all->asked.own_scratch ? "its own" : "new", all->asked.max_blocks,
                    all->asked.any_order ? "any" : "rank", r, all[r].asked.scratch_bytes,
                    all[r].asked.own_scratch ? "its own" : "new", all[r].asked.max_blocks,
                    all[r].asked.any_order ? "any" : "rank");
}

/* Every rank must come to the same launches, so all take the least that any can do. */
static void agree_on_site(weft_site *site, const rank_config *all, int ranks) {
  *site = all[0].site;
  for (int r = 1; r < ranks; r++) {
    const weft_site *other = &all[r].site;
    site->topology.domain_ranks = MAX(site->topology.domain_ranks, other->topology.domain_ranks);
    site->topology.ranks_per_device = MAX(site->topology.ranks_per_device, other->topology.ranks_per_device);
    site->topology.link = MAX(site->topology.link, other->topology.link);
    site->topology.multicast &= other->topology.multicast;
    site->min_domain_ranks = MIN(site->min_domain_ranks, other->min_domain_ranks);
    site->warp_size = MAX(site->warp_size, other->warp_size);
    site->block_threads = MAX(site->block_threads, other->block_threads);
    site->places = MIN(site->places, other->places);
    site->resident_blocks = MIN(site->resident_blocks, other->resident_blocks);
    site->plans_named |= other->plans_named;
  }
  /* Each stage of each block needs a line for each rank and one more, and those may take a quarter of the scratch. */
  int64_t stageable = all->asked.scratch_bytes / 4 / STAGES / WEFT_LINE / (site->topology.domain_ranks + 1);
  site->max_blocks = (int)MIN(MIN(all->asked.max_blocks ?: MOST_BLOCKS, stageable), site->places);
}

static void take_blocks(weft_coll *coll, const rank_config *all, const rank_config *mine) {
  int threads = 0;
  for (int r = 0; r < coll->site.ranks; r++) threads += all[r].process == mine->process;
  coll->blocks_taken = (double)MIN(coll->site.resident_blocks, coll->site.max_blocks) / threads;
  weft_resident_take(coll->blocks_taken);
}

/* Packets take a quarter of the scratch, messages another, and the staging area most of the rest. */
static void lay_out_scratch(weft_coll *coll, size_t bytes) {
  weft_site *site = &coll->site;
  weft_task *shared = &coll->constants;
  shared->barrier =
      (weft_barrier){.offset = sizeof(weft_scratch_head),
                     .slots = site->max_blocks,
                     .slot_bytes = roundup((site->topology.domain_ranks + 1) * sizeof(uint64_t), WEFT_LINE)};
  shared->packets = roundup(shared->barrier.offset + (size_t)site->max_blocks * shared->barrier.slot_bytes, 4096);
  shared->packet_area_bytes = site->packet_area_bytes = bytes / 8 / WEFT_LINE * WEFT_LINE;
  shared->staging = shared->packets + 2 * site->packet_area_bytes;
  shared->staging_bytes = site->staging_bytes = 6 * site->packet_area_bytes - shared->staging;
  site->network_bytes = site->topology.domains > 1 ? 4 * site->packet_area_bytes : 0;
}

/* Tells kernels where the domain's scratch is. Scratch that the user gave may hold anything. */
static weft_status start_scratch(weft_coll *coll, size_t bytes_to_clear, weft_stream stream) {
  weft_comm *comm = coll->comm;
  weft_task *shared = &coll->constants;
  weft_scratch_head head = {0};
  int rank = weft_comm_rank(comm);
  shared->rank = weft_index_in_domain(comm, rank);
  shared->ranks = weft_domain_members(comm, weft_comm_domain(comm, rank), head.members);
  for (int i = 0; i < shared->ranks; i++) {
    head.spans[i] = weft_window_span(coll->scratch, head.members[i]);
    shared->scratch[i] = head.spans[i].base;
  }
  shared->head = weft_window_local(coll->scratch);
  shared->multicast = weft_window_multicast(coll->scratch);
  shared->watch = shared->barrier.watch = weft_comm_watch(comm);
  shared->windows = weft_comm_windows(comm);
  shared->barrier.window =
      (weft_view){(char *)shared->head, shared->multicast, shared->head->spans, shared->rank, shared->ranks};
  shared->barrier.members = coll->site.topology.domains > 1 ? shared->head->members : NULL;
  WEFT_TRY(weft_memset(shared->head, 0, bytes_to_clear, stream));
  WEFT_TRY(weft_upload(shared->head, &head, sizeof head, stream));
  weft_journal_options calls = {sizeof calls,     "collectives",    weft_describe_call,
                                .together = true, .deferred = true, .epoch = &shared->head->epoch};
  WEFT_TRY(weft_journal_open(comm, &calls, &coll->journal));
  shared->journal = coll->journal.entries;
  return WEFT_OK;
}

static weft_status make_scratch(weft_coll *coll, void *given, size_t bytes, weft_stream stream) {
  weft_comm *comm = coll->comm;
  weft_bootstrap *bootstrap = weft_comm_bootstrap(comm);
  lay_out_scratch(coll, bytes);
  WEFT_TRY(given ? weft_window_register(comm, given, bytes, &coll->scratch)
                 : weft_window_alloc(comm, bytes, &coll->scratch));
  if (!given) weft_library_keep_window(coll->scratch);
  weft_status status = start_scratch(coll, given ? bytes : 0, stream);
  WEFT_TRY(weft_bootstrap_agree(bootstrap, status == WEFT_OK ? weft_table_fill(coll) : status));
  if (coll->site.network_bytes) {
    WEFT_TRY(weft_window_alloc_network(comm, bytes, &coll->network));
    weft_library_keep_window(coll->network);
    WEFT_TRY(weft_bootstrap_agree(bootstrap, weft_rails_create(coll, stream)));
  }
  WEFT_TRY(weft_rmsnorm_register(coll));
  const weft_site *site = &coll->site;
  window_range in_domain = {coll->scratch, coll->constants.staging + site->staging_bytes, 2 * site->packet_area_bytes};
  window_range across = {coll->network, site->network_bytes, site->network_bytes};
  return weft_messenger_create(comm, site, in_domain, across, &coll->messenger);
}

static weft_status set_up(weft_comm *comm, const weft_coll_options *given, weft_coll **coll) {
  weft_coll_options options = {0};
  rank_config mine = {0};
  WEFT_CREATION(creation, comm, rank_config);
  weft_status prepared = creation.status ?: weft_options_read(given, &options, sizeof options);
  prepared = prepared ?: prepare_locally(comm, &options, coll, &mine);
  WEFT_TRY(weft_creation_gather(&creation, prepared ?: weft_stream_create(&creation.stream), &mine));
  WEFT_TRY(compare_options(&creation));
  agree_on_site(&(*coll)->site, creation.configs, weft_comm_ranks(comm));
  take_blocks(*coll, creation.configs, &mine);
  weft_library_describe_calls(comm, weft_describe_call);
  WEFT_TRY(make_scratch(*coll, options.scratch, (size_t)mine.asked.scratch_bytes, creation.stream));
  return weft_tuning_load(*coll, weft_setting("WEFT_TUNING"));
}

weft_status weft_coll_create(weft_comm *comm, const weft_coll_options *options, weft_coll **made) {
  WEFT_REQUIRE(comm, "weft_coll_create needs a comm");
  if (!made)
    return weft_vote(weft_comm_bootstrap(comm),
                     WEFT_ERROR(WEFT_INVALID, "weft_coll_create needs a place for the coll"));
  WEFT_RANGE(comm, "weft_coll_create");
  weft_coll *coll = NULL;
  weft_status status = set_up(comm, options, &coll);
  if (status == WEFT_OK) *made = coll;
  else weft_coll_destroy(coll);
  return status;
}

void weft_coll_destroy(weft_coll *coll) {
  if (!coll) return;
  weft_stream_order_end(&coll->order);
  weft_journal_close(coll->comm, &coll->journal);
  weft_messenger_destroy(coll->messenger);
  weft_rails_destroy(coll);
  weft_table_destroy(coll);
  weft_epilogues_destroy(coll);
  weft_resident_take(-coll->blocks_taken);
  free(coll->tuning.choices);
  weft_window_destroy(coll->network);
  weft_window_destroy(coll->scratch);
  free(coll);
}
