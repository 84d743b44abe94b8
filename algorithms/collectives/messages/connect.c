/* Connecting ranks of different domains: each gives the other two rings from its pool, and they make two channels. */
#include <stdio.h>
#include <stdlib.h>
#include <weft/elastic.h>
#include <weft/support.h>

#include "algorithms/collectives/messages/messenger.h"
#include "algorithms/common/create.h"

enum { CONNECT_TAG = 0x77656674 };

/* Where a rank will receive a peer's pieces. */
typedef struct ring_info {
  uint64_t offset;                /* or REFUSED, if its call was */
  uint32_t slot_bits, slot_bytes; /* both 0 if it has no room */
} ring_info;

#define REFUSED UINT64_MAX

static bool is_rank(const messenger *m, int peer) { return peer >= 0 && peer < weft_comm_ranks(m->comm); }

static int compare_ranks(const void *a, const void *b) { return *(const int *)a - *(const int *)b; }

/* Lists the peers that are not connected, each once. */
static int list_unconnected(const messenger *m, int count, const int *peers, int *unconnected) {
  int found = 0, kept = 0;
  for (int i = 0; i < count; i++)
    if (is_rank(m, peers[i]) && !m->links[peers[i]].connected) unconnected[found++] = peers[i];
  qsort(unconnected, found, sizeof *unconnected, compare_ranks);
  for (int i = 0; i < found; i++)
    if (!kept || unconnected[i] != unconnected[kept - 1]) unconnected[kept++] = unconnected[i];
  return kept;
}

static weft_status check_ring_info(const messenger *m, int peer, ring_info theirs) {
  ring_shape shape = m->constants.network;
  int rank = weft_comm_rank(m->comm);
  const window_range *pool = &m->network_pool;
  if (theirs.offset == REFUSED)
    return WEFT_ERROR(WEFT_MISMATCH,
                      "rank %d called connect, which was refused, so rank %d is not connected to it; look at that "
                      "rank's output",
                      peer, rank);
  if (!theirs.slot_bytes)
    return WEFT_ERROR(WEFT_EXHAUSTED, "rank %d has no room to connect to rank %d; raise WEFT_NETWORK_PEERS", peer,
                      rank);
  if (theirs.slot_bits == shape.slot_bits && theirs.slot_bytes == shape.slot_bytes &&
      theirs.offset - pool->offset <= pool->bytes - ring_offset(shape, 1))
    return WEFT_OK;
  return WEFT_ERROR(WEFT_MISMATCH,
                    "ranks %d and %d divide their memory for messages differently; give every rank the "
                    "same WEFT_NETWORK_PEERS",
                    rank, peer);
}

/* A pair's rings are the first that no other peer has. They stay with this one for now. */
static uint16_t claim_rings(messenger *m, int peer) {
  int place = 0;
  while (m->rings_taken[place]) place++;
  m->rings_taken[place] = true;
  return m->links[peer].ring = (uint16_t)(2 * place);
}

/* Leaves in `peers` those with whom both sides have room. A rank sends to all before it awaits any, and a rank
 * without room says so, as does one whose call is `refused`, so that no peer is left waiting. */
static weft_status exchange_rings(messenger *m, bool refused, int *count, int *peers) {
  weft_bootstrap *bootstrap = weft_comm_bootstrap(m->comm);
  ring_shape shape = m->constants.network;
  int asked = *count;
  bool room = !refused && m->network_peers + asked <= m->most_network_peers;
  *count = 0;
  for (int i = 0; i < asked; i++) {
    ring_info mine = {refused ? REFUSED : 0};
    if (room)
      mine = (ring_info){m->network_pool.offset + ring_offset(shape, claim_rings(m, peers[i]) + RECEIVING),
                         shape.slot_bits, shape.slot_bytes};
    WEFT_TRY(weft_bootstrap_send(bootstrap, peers[i], CONNECT_TAG, &mine, sizeof mine));
  }
  weft_status status = WEFT_OK;
  for (int i = 0; i < asked; i++) {
    ring_info theirs;
    peer_link *to = &m->links[peers[i]];
    WEFT_TRY(weft_bootstrap_receive(bootstrap, peers[i], CONNECT_TAG, &theirs, sizeof theirs));
    if (!room) continue;
    weft_status accepted = check_ring_info(m, peers[i], theirs);
    to->remote = theirs.offset;
    if (accepted == WEFT_OK) peers[(*count)++] = peers[i];
    else status = accepted, m->rings_taken[to->ring / 2] = false;
  }
  m->network_peers += *count;
  if (room || refused) return status;
  return WEFT_ERROR(WEFT_EXHAUSTED,
                    "rank %d has room for %d ranks of other domains, is connected to %d, and cannot add %d; raise "
                    "WEFT_NETWORK_PEERS",
                    weft_comm_rank(m->comm), m->most_network_peers, m->network_peers, asked);
}

/* The first of a pair's channels carries what the lower rank sends. */
static weft_status upload_ends(messenger *m, int count, const weft_channel *channels, weft_stream stream) {
  for (const weft_channel *pair = channels; pair < channels + 2 * count; pair += 2) {
    peer_link *to = &m->links[pair->peer];
    bool higher = weft_comm_rank(m->comm) > pair->peer;
    network_end ends[2] = {[SENDING] = {pair[higher]}, [RECEIVING] = {pair[!higher]}};
    WEFT_TRY(weft_upload(m->constants.network_ends + to->ring, ends, sizeof ends, stream));
    to->connected = to->network = true;
  }
  return WEFT_OK;
}

/* `peers` has room for twice `count`. */
static weft_status make_channels(messenger *m, int count, int *peers, weft_channel *channels) {
  for (int i = 2 * count - 1; i > 0; i--) peers[i] = peers[i / 2];
  WEFT_TRY(weft_channels_create(m->network_pool.window, 2 * count, peers, channels));
  WEFT_ON_DEVICE(weft_comm_device(m->comm));
  weft_stream stream;
  WEFT_TRY(weft_stream_create(&stream));
  weft_status status = upload_ends(m, count, channels, stream);
  weft_stream_destroy(stream);
  return status;
}

weft_status weft_messenger_connect(messenger *m, int count, const int *peers) {
  WEFT_REQUIRE(count >= 0 && (peers || !count), "weft_connect needs a count and that many peers");
  const int *wrong = NULL;
  for (int i = count; i--;)
    if (!is_rank(m, peers[i])) wrong = &peers[i];
  WEFT_TRY(weft_library_usable(m->comm));
  WEFT_SCOPED int *unconnected = malloc((2 * (size_t)count + 1) * sizeof *unconnected);
  WEFT_SCOPED weft_channel *channels = malloc((2 * (size_t)count + 1) * sizeof *channels);
  if (!unconnected || !channels) return weft_abort_for_memory(m->comm, "connect");
  count = list_unconnected(m, count, peers, unconnected);
  weft_status status = count ? exchange_rings(m, wrong, &count, unconnected) : WEFT_OK;
  WEFT_REQUIRE(!wrong, "there is no rank %d of %d to connect to", *wrong, weft_comm_ranks(m->comm));
  /* Peers that have accepted go on to their channels, whatever has become of the others. */
  char cause[256];
  snprintf(cause, sizeof cause, "%s", weft_last_error());
  if (count) WEFT_TRY(make_channels(m, count, unconnected, channels));
  return status == WEFT_OK ? WEFT_OK : WEFT_ERROR(status, "%s", cause);
}
