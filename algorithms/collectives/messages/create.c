/* Making a messenger: its rings, its kernels and its first connections. */
#include "algorithms/collectives/messages/messenger.h"

#include <stdlib.h>
#include <sys/param.h>
#include <weft/elastic.h>
#include <weft/memory.h>
#include <weft/support.h>

#include "algorithms/collectives/select/model.h"
#include "algorithms/common/domains.h"

enum {
  LEAST_SLOT_BITS = 2, /* a slot each for filling, announcing, emptying and crediting */
  LEAST_SLOT = 4 * WEFT_LINE,
  LOCAL_SLOT = 40 << 10,  /* about what a block copies during a fence; up to twice this */
  MOST_PACKETS = 8 << 10, /* bytes of a slot */
  NETWORK_SLOT = 128 << 10,
  NETWORK_SLOT_BITS = 4,
  SCRATCH_A_MESSAGE = 2048,
  LEAST_MESSAGES = 256,
  MOST_MESSAGES = 16384,
  DEFAULT_NETWORK_PEERS = 128,
  MOST_NETWORK_PEERS = 8192,
};

/* As many slots of `usual` bytes as fit in `room`, within bounds. They then grow to fill it, or shrink to fit. */
static ring_shape ring_in(size_t room, size_t usual, size_t most_slots) {
  uint32_t bits = LEAST_SLOT_BITS;
  while ((size_t)2 << bits <= MIN(room / usual, most_slots)) bits++;
  uint32_t slot_bytes = (uint32_t)(MIN(room >> bits, 2 * usual) / WEFT_LINE * WEFT_LINE);
  return (ring_shape){bits, slot_bytes, slot_bytes - sizeof(slot_head)};
}

/* A rank keeps a ring for each of the domain's other ranks, in their order. */
static weft_status lay_out_domain(messenger *m, const window_range *scratch) {
  int rank = weft_comm_rank(m->comm), own = weft_index_in_domain(m->comm, rank), members[WEFT_MAX_DOMAIN];
  int peers = weft_domain_members(m->comm, weft_comm_domain(m->comm, rank), members) - 1;
  m->most_messages = (int)MIN(MAX(scratch->bytes / SCRATCH_A_MESSAGE, LEAST_MESSAGES), MOST_MESSAGES);
  size_t rings = roundup(sizeof(messages_head) + 2 * sizeof(work_entry) * m->most_messages, WEFT_LINE);
  size_t room = scratch->bytes > rings ? (scratch->bytes - rings) / MAX(peers, 1) : 0;
  ring_shape shape = ring_in(room, LOCAL_SLOT, MIN(4 * m->usual_blocks, 1024));
  if (shape.slot_bytes < LEAST_SLOT)
    return WEFT_ERROR(WEFT_EXHAUSTED, "%zu bytes are too few for the messages of %d ranks; raise WEFT_SCRATCH_BYTES",
                      scratch->bytes, peers + 1);
  shape.raw_bytes -= MIN(shape.slot_bytes / 4 / WEFT_LINE * WEFT_LINE, MOST_PACKETS);

  char *start = (char *)weft_window_local(scratch->window) + scratch->offset;
  m->constants = (group_launch){(messages_head *)start, weft_comm_watch(m->comm), start + rings, .local = shape};
  for (int ring = 0; ring < peers; ring++) {
    int r = members[ring + (ring >= own)];
    char *theirs = weft_window_span(scratch->window, r).base + scratch->offset + rings;
    m->links[r] = (peer_link){(uintptr_t)theirs + ring_offset(shape, own - (r < rank)), ring, .connected = true};
  }
  m->links[rank].connected = true;
  return WEFT_OK;
}

/* The pool is divided alike on every rank, so that a pair's slots are of one size. */
static weft_status lay_out_network(messenger *m) {
  const window_range *network = &m->network_pool;
  int domains = weft_comm_topology(m->comm)->domains;
  int64_t wanted = DEFAULT_NETWORK_PEERS;
  WEFT_TRY(weft_setting_number("WEFT_NETWORK_PEERS", 0, MOST_NETWORK_PEERS, &wanted));
  if (domains == 1) return WEFT_OK;
  m->most_network_peers = MIN(MAX((int)wanted, domains + 1), weft_comm_ranks(m->comm) - m->site.min_domain_ranks);
  m->constants.network = ring_in(network->bytes / m->most_network_peers / 2, NETWORK_SLOT, 1 << NETWORK_SLOT_BITS);
  if (m->constants.network.slot_bytes < LEAST_SLOT)
    return WEFT_ERROR(WEFT_EXHAUSTED,
                      "%zu bytes are too few for messages to %d ranks of other domains; raise WEFT_SCRATCH_BYTES, or "
                      "lower WEFT_NETWORK_PEERS",
                      network->bytes, m->most_network_peers);
  m->constants.network_rings = (char *)weft_window_local(network->window) + network->offset;
  return weft_library_alloc(m->comm, 2 * sizeof(network_end) * m->most_network_peers,
                            (void **)&m->constants.network_ends);
}

static weft_status load_kernels(messenger *m) {
  const weft_kernel *kernels[] = {&weft_brief_short_group, &weft_brief_group, &weft_usual_group, &weft_long_group,
                                  &weft_store_list};
  for (size_t i = 0; i < sizeof kernels / sizeof *kernels; i++) {
    weft_kernel_info info;
    WEFT_TRY(weft_kernel_load(kernels[i], m->place_threads, &info));
    m->can_start_early = info.can_start_early;
    m->site.places = MIN(m->site.places, MAX(1, info.resident_blocks / weft_comm_topology(m->comm)->ranks_per_device));
  }
  return WEFT_OK;
}

/* Lists this rank's rail and the ranks next to it. `sizes` has a zero for each domain. */
static int list_neighbours(const weft_comm *comm, int *sizes, int *peers) {
  int rank = weft_comm_rank(comm), own = weft_index_in_domain(comm, rank), count = 0;
  for (int r = 0; r < weft_comm_ranks(comm); r++)
    if (sizes[weft_comm_domain(comm, r)]++ == own || r == (rank + 1) % weft_comm_ranks(comm) ||
        rank == (r + 1) % weft_comm_ranks(comm))
      peers[count++] = r;
  return count;
}

static weft_status prepare_locally(messenger *m, window_range scratch) {
  WEFT_ENSURE(m && (m->links = calloc(m->site.ranks, sizeof *m->links)), "prepare for messages");
  WEFT_TRY(lay_out_domain(m, &scratch));
  WEFT_TRY(weft_messenger_open_journal(m));
  m->work = malloc(2 * sizeof *m->work * m->most_messages);
  m->order = malloc(sizeof *m->order * m->most_messages);
  m->extents = malloc(sizeof *m->extents * m->most_messages);
  m->parts = malloc(sizeof *m->parts * weft_comm_ranks(m->comm));
  m->exchange = malloc(2 * sizeof *m->exchange * weft_comm_ranks(m->comm));
  m->rings_taken = calloc(weft_comm_ranks(m->comm), sizeof *m->rings_taken);
  m->exchange_tags = calloc(weft_comm_ranks(m->comm), 2);
  m->refused = calloc(weft_comm_ranks(m->comm), sizeof *m->refused);
  WEFT_ENSURE(
      m->work && m->order && m->extents && m->parts && m->exchange && m->rings_taken && m->exchange_tags && m->refused,
      "prepare for messages");
  WEFT_TRY(lay_out_network(m));
  return load_kernels(m);
}

static weft_status set_up(weft_comm *comm, messenger *m, window_range scratch) {
  weft_bootstrap *bootstrap = weft_comm_bootstrap(comm);
  int ranks = weft_comm_ranks(comm);
  WEFT_SCOPED int *sizes = calloc(2 * (size_t)ranks, sizeof *sizes); /* and then the peers */
  WEFT_TRY(
      weft_vote(bootstrap, sizes ? prepare_locally(m, scratch) : weft_not_ok(weft_system_error("list the ranks"))));
  if (weft_comm_topology(comm)->domains == 1) return WEFT_OK;
  return weft_vote(bootstrap, weft_messenger_connect(m, list_neighbours(comm, sizes, sizes + ranks), sizes + ranks));
}

weft_status weft_messenger_create(weft_comm *comm, const weft_site *site, window_range scratch, window_range network,
                                  messenger **made) {
  messenger *m = malloc(sizeof *m);
  if (m)
    *m = (messenger){comm, *site, network, (int)weft_usual_blocks(site),
                     weft_place_threads(GROUP_THREADS, site->block_threads)};
  weft_status status = set_up(comm, m, scratch);
  if (status == WEFT_OK) *made = m;
  else weft_messenger_destroy(m);
  return status;
}

void weft_messenger_destroy(messenger *m) {
  if (!m) return;
  weft_journal_close(m->comm, &m->journal);
  weft_free(m->constants.network_ends);
  free(m->links);
  free(m->rings_taken);
  free(m->work);
  free(m->order);
  free(m->extents);
  free(m->parts);
  free(m->exchange);
  free(m->exchange_tags);
  free(m->refused);
  free(m);
}
