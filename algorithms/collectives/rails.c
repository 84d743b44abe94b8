/* Setting up a rank's rails: its channels to the other domains, and the tables by which kernels find their way. */
#include "algorithms/collectives/rails.h"

#include <stdlib.h>
#include <sys/param.h>
#include <weft/memory.h>
#include <weft/support.h>

#include "algorithms/collectives/kernels/kernels.h"
#include "algorithms/collectives/select/model.h"

static void sort_by_domain(const weft_comm *comm, int domains, int *order, int *starts) {
  int ranks = weft_comm_ranks(comm);
  for (int r = 0; r < ranks; r++) starts[weft_comm_domain(comm, r)]++;
  for (int d = 1; d <= domains; d++) starts[d] += starts[d - 1];
  for (int r = ranks; r--;) order[--starts[weft_comm_domain(comm, r)]] = r;
}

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

/* Ranks vote before they connect, since one that went no further would leave its peers waiting. */
static weft_status make_tables(weft_coll *coll, weft_status so_far, weft_stream stream) {
  rail_map *map = &coll->rails;
  size_t sets = (size_t)weft_rail_blocks(&coll->site) * HOPS, entries = sets * map->domains;
  size_t order = entries * sizeof(weft_channel), starts = order + map->ranks * sizeof(int);
  size_t next_slots = starts + (map->domains + 1) * sizeof(int), bytes = next_slots + sets * sizeof(uint32_t);
  char *host = calloc(bytes + entries * sizeof(int), 1); /* the tables, and then room for a list of peers */
  weft_status status = host ? so_far : WEFT_ERROR(WEFT_EXHAUSTED, "out of host memory for a rail");
  if (status == WEFT_OK) status = weft_alloc(bytes, (void **)&map->channels);
  status = weft_bootstrap_agree(weft_comm_bootstrap(coll->comm), status) ?: status;
  if (status != WEFT_OK) return free(host), status;

  char *device = (char *)map->channels;
  map->order = (int *)(device + order);
  map->starts = (int *)(device + starts);
  map->next_slots = (uint32_t *)(device + next_slots);
  sort_by_domain(coll->comm, map->domains, (int *)(host + order), (int *)(host + starts));
  status = connect_rails(coll, (int *)(host + order), (int *)(host + starts), (int)entries, (int *)(host + bytes),
                         (weft_channel *)host);
  if (status == WEFT_OK) status = weft_memcpy(device, host, bytes, stream);
  if (status == WEFT_OK) status = weft_stream_synchronize(stream);
  free(host);
  return status;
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
  return make_tables(coll, weft_kernel_load(&weft_spoil_if_failed, site->block_threads, NULL), stream);
}

void weft_rails_destroy(weft_coll *coll) { weft_free((void *)coll->rails.channels); }
