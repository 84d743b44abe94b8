/* Setting up a rank's rails: its channels to the other domains, and the tables by which kernels find their way. */
#include "algorithms/collectives/rails.h"

#include <stdlib.h>
#include <sys/param.h>
#include <weft/elastic.h>
#include <weft/memory.h>
#include <weft/support.h>

#include "algorithms/collectives/kernels/kernels.h"
#include "algorithms/collectives/select/model.h"
#include "algorithms/common/create.h"
#include "algorithms/common/domains.h"

/* The rank that entry `i` of the table of channels leads to; or -1 if it stays empty. */
static int peer_along_rail(const weft_coll *coll, const int *order, const int *starts, int i) {
  const rail_map *map = &coll->rails;
  int domain = i % map->domains, block = i / map->domains / HOPS;
  int rail = rail_of_rank(coll->constants.rank, block, map->rails, coll->constants.ranks);
  if (rail >= map->rails || domain == map->domain) return -1;
  return order[starts[domain] + rank_on_rail(rail, block, map->rails, starts[domain + 1] - starts[domain])];
}

static weft_status connect_rails(const weft_coll *coll, const int *order, const int *starts, int entries, int *peers,
                                 weft_channel *channels) {
  int count = 0;
  for (int i = 0; i < entries; i++) {
    int peer = peer_along_rail(coll, order, starts, i);
    if (peer >= 0) peers[count++] = peer;
  }
  weft_status status = count ? weft_channels_create(coll->network, count, peers, channels) : WEFT_OK;
  for (int i = entries; i--;)
    if (peer_along_rail(coll, order, starts, i) >= 0) channels[i] = channels[--count];
  return status;
}

/* Where each table starts in their one allocation, which begins with the channels. */
typedef struct table_offsets {
  size_t order, starts, next_slots, end;
} table_offsets;

/* The host's copy is followed by room for a list of peers. */
static weft_status allocate_tables(weft_coll *coll, table_offsets at, size_t entries, char **host) {
  rail_map *map = &coll->rails;
  char *device;
  WEFT_TRY(weft_kernel_load(&weft_poison_if_failed, coll->site.block_threads, NULL));
  WEFT_ENSURE(*host = calloc(at.end + entries * sizeof(int), 1), "connect the rails");
  WEFT_TRY(weft_library_alloc(coll->comm, at.end, (void **)&device));
  map->channels = (weft_channel *)device;
  map->order = (int *)(device + at.order);
  map->starts = (int *)(device + at.starts);
  map->next_slots = (uint32_t *)(device + at.next_slots);
  return WEFT_OK;
}

/* Ranks vote before they connect, since one that went no further would leave its peers waiting. */
static weft_status make_tables(weft_coll *coll, weft_stream stream) {
  const rail_map *map = &coll->rails;
  size_t rings = (size_t)weft_rail_blocks(&coll->site) * HOPS, entries = rings * map->domains;
  table_offsets at = {entries * sizeof(weft_channel)};
  at.starts = at.order + map->ranks * sizeof(int);
  at.next_slots = at.starts + (map->domains + 1) * sizeof(int);
  at.end = at.next_slots + rings * sizeof(uint32_t);
  WEFT_SCOPED char *host = NULL;
  WEFT_TRY(weft_vote(weft_comm_bootstrap(coll->comm), allocate_tables(coll, at, entries, &host)));

  int *order = (int *)(host + at.order), *starts = (int *)(host + at.starts);
  weft_sort_by_domain(coll->comm, order, starts);
  WEFT_TRY(connect_rails(coll, order, starts, (int)entries, (int *)(host + at.end), (weft_channel *)host));
  return weft_upload((void *)map->channels, host, at.end, stream);
}

weft_status weft_rails_create(weft_coll *coll, weft_stream stream) {
  const weft_site *site = &coll->site;
  size_t slots = (size_t)weft_rail_blocks(site) * RING_SLOTS * SLOT_KINDS * site->topology.domains;
  coll->rails = (rail_map){.slots = weft_window_local(coll->network),
                           .slot_bytes = site->network_bytes / slots / CELL_GRAIN * CELL_GRAIN,
                           .ranks = site->ranks,
                           .domain = weft_comm_domain(coll->comm, weft_comm_rank(coll->comm)),
                           .domains = site->topology.domains,
                           .rails = site->min_domain_ranks};
  if (coll->rails.slot_bytes <= SLOT_HEADER)
    return WEFT_ERROR(WEFT_EXHAUSTED, "the scratch is too small for %d domains; raise WEFT_SCRATCH_BYTES",
                      site->topology.domains);
  return make_tables(coll, stream);
}

void weft_rails_destroy(weft_coll *coll) { weft_free((void *)coll->rails.channels); }
