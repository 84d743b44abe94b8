/* A moe's scratch, the channels to its relays and relayed ranks, and the tables by which kernels find their way. */
#include <stdlib.h>
#include <weft/elastic.h>
#include <weft/memory.h>

#include "algorithms/common/create.h"
#include "algorithms/common/domains.h"
#include "algorithms/moe/moe.h"

/* All that a kernel reads or keeps in device memory of this rank's own. */
typedef struct tables {
  moe_state state;
  moe_source sources[WEFT_MOE_MAX_RANKS];
  moe_link links[2 * WEFT_MOE_MAX_RANKS];
  weft_channel channels[];
} tables;

/* A rank's relay has the same index in its domain, so the two are on one rail; a smaller domain wraps around. */
static int relay_of(const weft_comm *comm, int rank, int domain) {
  int members[WEFT_MAX_DOMAIN], count = weft_domain_members(comm, domain, members);
  return members[weft_index_in_domain(comm, rank) % count];
}

/* Which of its relay's areas a rank of another domain has. */
static int area_number(const weft_comm *comm, int rank, int relay) {
  int domain = weft_comm_domain(comm, relay), number = 1;
  for (int r = 0; r < rank; r++) number += r != relay && relay_of(comm, r, domain) == relay;
  return number;
}

static int count_queues(const moe_constants *constants) { return 2 * constants->block_lanes + 1; }
static int count_links(const moe_constants *constants) { return constants->domains + constants->relayed_ranks - 2; }

size_t weft_moe_window_bytes(const moe_constants *constants) {
  return constants->flag_bytes + constants->relayed_ranks * constants->area_bytes;
}

static void lay_out_windows(weft_moe *moe, size_t scratch_bytes) {
  moe_constants *constants = &moe->constants;
  size_t lines = scratch_bytes / MOE_SLOTS / constants->block_lanes / MOE_LINE;
  constants->watch = weft_comm_watch(moe->comm);
  constants->spans = weft_comm_windows(moe->comm);
  constants->rank = weft_comm_rank(moe->comm);
  constants->ranks = weft_comm_ranks(moe->comm);
  constants->domain = weft_comm_domain(moe->comm, constants->rank);
  constants->domains = weft_comm_topology(moe->comm)->domains;
  constants->relayed_ranks = area_number(moe->comm, constants->ranks, constants->rank);
  constants->flag_bytes =
      moe_round_up(sizeof(uint64_t) * count_queues(constants) * MOE_QUEUE_WORDS * constants->ranks, MOE_LINE);
  constants->announcement_bytes = MOE_LINE + moe_round_up(moe->max_tokens * sizeof(moe_routes), MOE_LINE);
  constants->dispatch_bytes = lines / MOE_SCRATCH_PARTS * MOE_LINE;
  constants->combine_bytes = lines * MOE_LINE - constants->dispatch_bytes;
  constants->exposure_bytes = constants->domains == 1 ? sizeof(uint64_t) * MOE_ROUND_TOKENS * WEFT_MOE_MAX_ROUTES : 0;
  size_t block_lane_bytes = lines * MOE_LINE + constants->exposure_bytes;
  constants->area_bytes = MOE_SLOTS * (constants->announcement_bytes + constants->block_lanes * block_lane_bytes);
}

static void find_sources(weft_moe *moe, tables *host) {
  moe_constants *constants = &moe->constants;
  int relayed_ranks[WEFT_MOE_MAX_RANKS] = {0}; /* so far, by relay */
  for (int r = 0; r < constants->ranks; r++) {
    int domain = weft_comm_domain(moe->comm, r), relay = relay_of(moe->comm, r, constants->domain);
    int relayed = relay == r ? 0 : ++relayed_ranks[relay];
    char *window = weft_window_span(moe->window, relay).base;
    host->sources[r] = (moe_source){window + constants->flag_bytes + relayed * constants->area_bytes, domain, relay};
    if (relayed && relay == constants->rank) host->links[constants->domains - 2 + relayed] = (moe_link){r, relayed};
    if (relayed) continue;
    constants->member_ranks[constants->members] = r;
    constants->member_windows[constants->members++] = window;
  }
  for (int link = 0; link < constants->domains - 1; link++) {
    int relay = relay_of(moe->comm, constants->rank, link + (link >= constants->domain));
    host->links[link] = (moe_link){relay, area_number(moe->comm, constants->rank, relay)};
  }
}

/* Two ranks may each be the other's relay. Both then make the channels for the lower one's tokens first. */
static weft_status connect_links(const weft_moe *moe, tables *host, int *peers, int *entries, weft_channel *made) {
  const moe_constants *constants = &moe->constants;
  int count = 0, links = count_links(constants);
  for (int later = 0; later < 2; later++) {
    for (int entry = 0; entry < count_queues(constants) * links; entry++) {
      int peer = host->links[entry % links].peer;
      bool to_relay = entry % links < constants->domains - 1;
      if ((to_relay == (peer < constants->rank)) != later) continue;
      peers[count] = peer;
      entries[count++] = entry;
    }
  }
  WEFT_TRY(weft_channels_create(moe->network, count, peers, made));
  for (int i = 0; i < count; i++) host->channels[entries[i]] = made[i];
  return WEFT_OK;
}

static size_t count_channels(const moe_constants *constants) {
  return (size_t)count_queues(constants) * count_links(constants);
}
static size_t tables_bytes(const moe_constants *constants) {
  return sizeof(tables) + count_channels(constants) * sizeof(weft_channel);
}

/* The host's copy is followed by the room that connect_links needs. */
static weft_status allocate_tables(weft_comm *comm, moe_constants *constants, tables **host) {
  tables *device;
  WEFT_TRY(weft_library_alloc(comm, tables_bytes(constants), (void **)&device));
  constants->state = &device->state;
  constants->sources = device->sources;
  constants->links = device->links;
  constants->channels = device->channels;
  *host = calloc(1, tables_bytes(constants) + count_channels(constants) * (sizeof(weft_channel) + 2 * sizeof(int)));
  WEFT_ENSURE(*host, "make a moe");
  return WEFT_OK;
}

static weft_status fill_tables(weft_moe *moe, tables *host, weft_stream stream) {
  size_t channels = count_channels(&moe->constants);
  int *peers = (int *)(host->channels + 2 * channels);
  find_sources(moe, host);
  if (channels) WEFT_TRY(connect_links(moe, host, peers, peers + channels, host->channels + channels));
  return weft_upload(moe->constants.state, host, tables_bytes(&moe->constants), stream);
}

/* Every kernel advances the epoch, so each counts as a call. Ranks do not make them `together`: a layout is local. */
static weft_status open_journal(weft_moe *moe) {
  weft_journal_options options = {sizeof options,
                                  "calls for experts",
                                  weft_moe_describe,
                                  .deferred = true,
                                  .epoch = &moe->constants.state->epoch,
                                  .compare = weft_moe_compare};
  return weft_journal_open(moe->comm, &options, &moe->constants.journal);
}

weft_status weft_moe_buffers_create(weft_moe *moe, size_t scratch_bytes, weft_stream stream) {
  moe_constants *constants = &moe->constants;
  lay_out_windows(moe, scratch_bytes);
  WEFT_TRY(weft_window_alloc(moe->comm, weft_moe_window_bytes(constants), &moe->window));
  weft_library_keep_window(moe->window);
  constants->window = weft_window_local(moe->window);
  if (constants->domains > 1) {
    WEFT_TRY(weft_window_alloc_network(moe->comm, weft_moe_window_bytes(constants), &moe->network));
    weft_library_keep_window(moe->network);
    constants->network = weft_window_local(moe->network);
  }
  /* The first vote keeps peers from waiting for the channels of a rank that has given up. */
  weft_bootstrap *bootstrap = weft_comm_bootstrap(moe->comm);
  WEFT_SCOPED tables *host = NULL;
  WEFT_TRY(weft_vote(bootstrap, allocate_tables(moe->comm, constants, &host)));
  return weft_vote(bootstrap, fill_tables(moe, host, stream) ?: open_journal(moe));
}
