/* Setting up a rank's rail: its channels to the other domains, and the tables by which kernels find their way. */
#include <stdlib.h>
#include <sys/param.h>
#include <weft/memory.h>
#include <weft/support.h>

#include "algorithms/collectives/coll.h"

/* More domains make smaller slots, which fewer blocks make up for. */
int weft_rail_blocks(const weft_site *site) { return MIN(site->max_blocks, MAX(2, 32 / site->topology.domains)); }

static void sort_by_domain(const weft_comm *comm, int domains, int *order, int *starts) {
  int ranks = weft_comm_ranks(comm);
  for (int r = 0; r < ranks; r++) starts[weft_comm_domain(comm, r)]++;
  for (int d = 1; d <= domains; d++) starts[d] += starts[d - 1];
  for (int r = ranks; r--;) order[--starts[weft_comm_domain(comm, r)]] = r;
}

/* Leaves a gap among `channels` wherever this rank's own domain would be. */
static weft_status connect_rail(const weft_coll *coll, const int *order, const int *starts, int sets,
                                weft_channel *channels) {
  const rail_map *map = &coll->rails;
  int others = map->domains - 1, count = sets * others, *peers = calloc(count, sizeof *peers);
  if (!peers) return WEFT_ERROR(WEFT_EXHAUSTED, "out of host memory for a rail");
  for (int i = 0; i < count; i++)
    peers[i] = order[starts[i % others + (i % others >= map->domain)] + coll->constants.rank];
  weft_status status = weft_channels_create(coll->network, count, peers, channels);
  for (int i = count; i--;) channels[i + i / others + (i % others >= map->domain)] = channels[i];
  free(peers);
  return status;
}

static weft_status make_tables(weft_coll *coll, weft_stream stream) {
  rail_map *map = &coll->rails;
  size_t sets = (size_t)weft_rail_blocks(&coll->site) * HOPS;
  size_t order = sets * map->domains * sizeof(weft_channel), starts = order + map->ranks * sizeof(int);
  size_t next_slots = starts + (map->domains + 1) * sizeof(int), bytes = next_slots + sets * sizeof(uint32_t);
  char *device;
  WEFT_TRY(weft_alloc(bytes, (void **)&device));
  map->channels = (weft_channel *)device;
  map->order = (int *)(device + order);
  map->starts = (int *)(device + starts);
  map->next_slots = (uint32_t *)(device + next_slots);

  char *host = calloc(bytes, 1);
  if (!host) return WEFT_ERROR(WEFT_EXHAUSTED, "out of host memory for a rail");
  sort_by_domain(coll->comm, map->domains, (int *)(host + order), (int *)(host + starts));
  weft_status status = WEFT_OK;
  if (coll->constants.rank < map->rails)
    status = connect_rail(coll, (int *)(host + order), (int *)(host + starts), (int)sets, (weft_channel *)host);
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
                           .rails = site->least_domain_ranks};
  if (coll->rails.slot_bytes <= SLOT_HEADER)
    return WEFT_ERROR(WEFT_EXHAUSTED, "the scratch is too small for %d domains; raise WEFT_SCRATCH_BYTES",
                      site->topology.domains);
  return make_tables(coll, stream);
}

void weft_rails_destroy(weft_coll *coll) { weft_free((void *)coll->rails.channels); }
