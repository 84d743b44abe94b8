/* A moe's scratch, the channels to its relays and wards, and the tables by which kernels find their way. */
#include <stdlib.h>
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
static int ward_number(const weft_comm *comm, int rank, int relay) {
  int domain = weft_comm_domain(comm, relay), number = 1;
  for (int r = 0; r < rank; r++) number += r != relay && relay_of(comm, r, domain) == relay;
  return number;
}

static int count_tracks(const moe_site *site) { return 2 * site->lanes + 1; }
static int count_links(const moe_site *site) { return site->domains + site->wards - 2; }

size_t weft_moe_window_bytes(const moe_site *site) { return site->flag_bytes + site->wards * site->area_bytes; }

static void lay_out_windows(weft_moe *moe, size_t scratch_bytes) {
  moe_site *site = &moe->site;
  size_t lines = scratch_bytes / MOE_SLOTS / site->lanes / MOE_LINE;
  site->watch = weft_comm_watch(moe->comm);
  site->spans = weft_comm_windows(moe->comm);
  site->rank = weft_comm_rank(moe->comm);
  site->ranks = weft_comm_ranks(moe->comm);
  site->domain = weft_comm_domain(moe->comm, site->rank);
  site->domains = weft_comm_topology(moe->comm)->domains;
  site->wards = ward_number(moe->comm, site->ranks, site->rank);
  site->flag_bytes = moe_round_up(sizeof(uint64_t) * count_tracks(site) * (MOE_SLOTS + 1) * site->ranks, MOE_LINE);
  site->announcement_bytes = MOE_LINE + moe_round_up(moe->max_tokens * sizeof(moe_routes), MOE_LINE);
  site->dispatch_bytes = lines / MOE_SCRATCH_PARTS * MOE_LINE;
  site->combine_bytes = lines * MOE_LINE - site->dispatch_bytes;
  site->area_bytes = MOE_SLOTS * (site->announcement_bytes + site->lanes * lines * MOE_LINE);
}

static void find_sources(weft_moe *moe, tables *host) {
  moe_site *site = &moe->site;
  int wards[WEFT_MOE_MAX_RANKS] = {0}; /* so far, by relay */
  for (int r = 0; r < site->ranks; r++) {
    int domain = weft_comm_domain(moe->comm, r), relay = relay_of(moe->comm, r, site->domain);
    int ward = relay == r ? 0 : ++wards[relay];
    char *window = weft_window_span(moe->window, relay).base;
    host->sources[r] = (moe_source){window + site->flag_bytes + ward * site->area_bytes, domain, relay};
    if (ward && relay == site->rank) host->links[site->domains - 2 + ward] = (moe_link){r, ward};
    if (ward) continue;
    site->member_ranks[site->members] = r;
    site->member_windows[site->members++] = window;
  }
  for (int link = 0; link < site->domains - 1; link++) {
    int relay = relay_of(moe->comm, site->rank, link + (link >= site->domain));
    host->links[link] = (moe_link){relay, ward_number(moe->comm, site->rank, relay)};
  }
}

/* Two ranks may each be the other's relay. Both then make the channels for the lower one's tokens first. */
static weft_status connect_links(const weft_moe *moe, tables *host, int *peers, int *entries, weft_channel *made) {
  const moe_site *site = &moe->site;
  int count = 0, links = count_links(site);
  for (int later = 0; later < 2; later++) {
    for (int entry = 0; entry < count_tracks(site) * links; entry++) {
      int peer = host->links[entry % links].peer;
      bool to_relay = entry % links < site->domains - 1;
      if ((to_relay == (peer < site->rank)) != later) continue;
      peers[count] = peer;
      entries[count++] = entry;
    }
  }
  WEFT_TRY(weft_channels_create(moe->network, count, peers, made));
  for (int i = 0; i < count; i++) host->channels[entries[i]] = made[i];
  return WEFT_OK;
}

static size_t count_channels(const moe_site *site) { return (size_t)count_tracks(site) * count_links(site); }
static size_t tables_bytes(const moe_site *site) {
  return sizeof(tables) + count_channels(site) * sizeof(weft_channel);
}

/* The host's copy is followed by the room that connect_links needs. */
static weft_status allocate_tables(moe_site *site, tables **host) {
  tables *device;
  WEFT_TRY(weft_alloc(tables_bytes(site), (void **)&device));
  site->state = &device->state;
  site->sources = device->sources;
  site->links = device->links;
  site->channels = device->channels;
  *host = calloc(1, tables_bytes(site) + count_channels(site) * (sizeof(weft_channel) + 2 * sizeof(int)));
  WEFT_ENSURE(*host, "make a moe");
  return WEFT_OK;
}

static weft_status fill_tables(weft_moe *moe, tables *host, weft_stream stream) {
  size_t channels = count_channels(&moe->site);
  int *peers = (int *)(host->channels + 2 * channels);
  find_sources(moe, host);
  if (channels) WEFT_TRY(connect_links(moe, host, peers, peers + channels, host->channels + channels));
  return weft_upload(moe->site.state, host, tables_bytes(&moe->site), stream);
}

/* Every kernel advances the epoch, so each counts as a call. Ranks do not make them `together`: a layout is local. */
static weft_status open_journal(weft_moe *moe) {
  weft_journal_options options = {sizeof options, "calls for experts", weft_moe_describe, .deferred = true,
                                  .epoch = &moe->site.state->epoch};
  return weft_journal_open(moe->comm, &options, &moe->site.journal);
}

weft_status weft_moe_site_create(weft_moe *moe, size_t scratch_bytes, weft_stream stream) {
  moe_site *site = &moe->site;
  lay_out_windows(moe, scratch_bytes);
  WEFT_TRY(weft_window_alloc(moe->comm, weft_moe_window_bytes(site), &moe->window));
  site->window = weft_window_local(moe->window);
  if (site->domains > 1) {
    WEFT_TRY(weft_window_alloc_network(moe->comm, weft_moe_window_bytes(site), &moe->network));
    site->network = weft_window_local(moe->network);
  }
  /* The first vote keeps peers from waiting for the channels of a rank that has given up. */
  weft_bootstrap *bootstrap = weft_comm_bootstrap(moe->comm);
  WEFT_SCOPED tables *host = NULL;
  WEFT_TRY(weft_vote(bootstrap, allocate_tables(site, &host)));
  return weft_vote(bootstrap, fill_tables(moe, host, stream) ?: open_journal(moe));
}
