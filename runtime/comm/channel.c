/* Channels: the two ends take counters from their comms' pools, and agree on a transport. */
#include <string.h>
#include <weft/elastic.h>

#include "runtime/comm/channel.h"
#include "runtime/comm/window.h"
#include "runtime/proxy/registry.h"

enum { NO_COUNTERS = -1, REFUSED = -2 };

/* What each end of a channel tells the other. */
typedef struct channel_end {
  uint64_t window, address, bytes;
  int64_t counters; /* the index in its pool, or why it has none */
  weft_transport wanted;
  weft_transport_set networks;
} channel_end;

static weft_status draft_end(const weft_window *window, int peer, weft_transport wanted, channel_end *end) {
  const weft_comm *comm = window->comm;
  WEFT_REQUIRE(peer >= 0 && peer < comm->ranks, "there is no rank %d of %d", peer, comm->ranks);
  bool mapped = window->spans[peer].base;
  if (!mapped && !weft_is_network(wanted))
    return WEFT_ERROR(WEFT_UNSUPPORTED,
                      "rank %d cannot map the memory of rank %d; use the %s transport only within a domain "
                      "(weft_comm_domain), and on host memory only within a machine",
                      comm->rank, peer, weft_transport_name(wanted));
  if (wanted == WEFT_TRANSPORT_AUTO && mapped) wanted = WEFT_TRANSPORT_MEMORY;
  if (wanted == WEFT_TRANSPORT_AUTO) WEFT_TRY(weft_network_read(&wanted));
  const weft_span *own = &window->spans[comm->rank];
  *end = (channel_end){window->id, (uintptr_t)own->base, own->bytes, NO_COUNTERS, wanted};
  return WEFT_OK;
}

/* Takes zeroed counters for each channel, or none at all. */
static weft_status take_counters(const weft_window *window, int count, channel_end *ends) {
  weft_comm *comm = window->comm;
  WEFT_SCOPED int *indices = calloc(count + 1, sizeof *indices);
  WEFT_ENSURE(indices, "make channels");
  int found = 0;
  for (int i = 0; i < WEFT_MAX_CHANNELS && found < count; i++)
    if (!comm->counter_owners[i]) indices[found++] = i;
  if (found < count)
    return WEFT_ERROR(WEFT_EXHAUSTED,
                      "a rank holds up to %d channels on a comm, and has room for %d more, not %d; "
                      "destroy windows whose channels are not needed",
                      WEFT_MAX_CHANNELS, found, count);
  for (int first = 0, end = 1; first < count; first = end++) {
    while (end < count && indices[end] == indices[end - 1] + 1) end++;
    WEFT_TRY(weft_comm_fill(comm, &weft_own_control(comm)->counters[indices[first]], 0,
                            (end - first) * sizeof(weft_counters)));
  }
  for (int i = 0; i < count; i++) {
    comm->counter_owners[indices[i]] = (uint16_t)(1 + window->id % WEFT_MAX_WINDOWS);
    ends[i].counters = indices[i];
  }
  return WEFT_OK;
}

static weft_status agree(const weft_comm *comm, int peer, channel_end mine, channel_end theirs,
                         weft_transport *agreed) {
  WEFT_REQUIRE(theirs.counters != REFUSED, "rank %d had its end of a channel refused; its own error says why", peer);
  if (theirs.window != mine.window)
    return WEFT_ERROR(WEFT_MISMATCH,
                      "ranks %d and %d made their ends of a channel on different windows; make channels "
                      "in the same order on both",
                      comm->rank, peer);
  if (theirs.counters < 0 || theirs.counters >= WEFT_MAX_CHANNELS)
    return WEFT_ERROR(WEFT_EXHAUSTED, "rank %d could not make its end of a channel; its own error says why", peer);
  weft_transport_set common = mine.networks & theirs.networks;
  *agreed = mine.wanted != WEFT_TRANSPORT_AUTO ? mine.wanted : theirs.wanted;
  if (*agreed == WEFT_TRANSPORT_AUTO) *agreed = weft_network_best(common);
  bool left_open = mine.wanted == WEFT_TRANSPORT_AUTO || theirs.wanted == WEFT_TRANSPORT_AUTO;
  if (mine.wanted == theirs.wanted || (left_open && weft_set_has(common, *agreed))) return WEFT_OK;
  return WEFT_ERROR(WEFT_MISMATCH,
                    "rank %d asked for a channel by %s, but rank %d by %s; give both the same options and WEFT_NETWORK",
                    comm->rank, weft_transport_name(mine.wanted), peer, weft_transport_name(theirs.wanted));
}

weft_status weft_channel_watch(weft_comm *comm, const weft_channel *channel) {
  uint64_t *added_to = channel->remote_arrived, channels = channel->port + 1;
  WEFT_TRY(weft_comm_copy(comm, (void *)&channel->counters->added_to, (void *)&added_to, sizeof added_to));
  if (channels <= comm->watched_channels) return WEFT_OK;
  WEFT_TRY(weft_comm_copy(comm, &weft_comm_watch(comm)->channels, &channels, sizeof channels));
  comm->watched_channels = channels;
  return WEFT_OK;
}

static weft_status join_ends(const weft_window *window, int peer, channel_end mine, channel_end theirs, bool atomics,
                             weft_channel *channel) {
  const weft_comm *comm = window->comm;
  weft_transport transport;
  WEFT_TRY(agree(comm, peer, mine, theirs, &transport));
  weft_counters *counters = &weft_own_control(comm)->counters[mine.counters];
  *channel = (weft_channel){.local = window->spans[comm->rank].base,
                            .local_bytes = mine.bytes,
                            .remote_bytes = theirs.bytes,
                            .counters = counters,
                            .arrived = &counters->arrived,
                            .watch = weft_comm_watch(comm),
                            .peer = peer,
                            .transport = transport,
                            .port = (uint32_t)mine.counters};
  if (transport != WEFT_TRANSPORT_MEMORY) return WEFT_OK;
  channel->remote = window->spans[peer].base;
  channel->remote_arrived = &comm->members[peer].control->counters[theirs.counters].arrived;
  channel->atomics = atomics && weft_window_has_atomics(window, peer);
  return channel->atomics ? weft_channel_watch(window->comm, channel) : WEFT_OK;
}

/* A rank that cannot send its ends would leave its peers waiting, so it fails the job. */
static weft_status out_of_memory(const weft_comm *comm) {
  weft_set_last_error("rank %d is out of host memory for its channels", comm->rank);
  return weft_not_ok(weft_mesh_fail(comm->bootstrap->mesh, WEFT_EXHAUSTED));
}

static weft_status meet_peers(weft_window *window, int count, const int *peers, channel_end *ends, bool atomics,
                              weft_channel *made) {
  weft_comm *comm = window->comm;
  WEFT_ON_DEVICE(comm->device);
  WEFT_SCOPED weft_port_agreement *agreements = calloc(count + 1, sizeof *agreements);
  if (!agreements) return out_of_memory(comm);
  for (int i = 0; i < count; i++) WEFT_TRY(weft_ports_find_networks(comm, ends[i].wanted, &ends[i].networks));

  /* Every end is sent before any is awaited, so that no order of peers can deadlock; and all are sent and received
   * even after an error, so that the peers hear of it and nothing is left over for the next call. */
  weft_status status = take_counters(window, count, ends);
  int ports = 0;
  for (int i = 0; i < count; i++)
    WEFT_TRY(weft_message_send(comm->bootstrap, peers[i], WEFT_TAG_CHANNEL, &ends[i], sizeof *ends));
  for (int i = 0; i < count; i++) {
    channel_end theirs;
    WEFT_TRY(weft_message_receive(comm->bootstrap, peers[i], WEFT_TAG_CHANNEL, &theirs, sizeof theirs));
    if (status == WEFT_OK) status = join_ends(window, peers[i], ends[i], theirs, atomics, &made[i]);
    if (status == WEFT_OK && !made[i].remote)
      agreements[ports++] = (weft_port_agreement){&made[i], (uint32_t)theirs.counters, theirs.address};
  }
  return status == WEFT_OK ? weft_ports_connect(window, ports, agreements) : status;
}

/* Those of the peers that exist must hear of a refusal, and their ends must not be left for the next call. */
static weft_status refuse(const weft_comm *comm, int count, const int *peers, weft_status status) {
  char cause[WEFT_MESSAGE_BYTES];
  snprintf(cause, sizeof cause, "%s", weft_last_error());
  channel_end end = {.counters = REFUSED};
  for (int i = 0; i < count; i++) weft_message_send(comm->bootstrap, peers[i], WEFT_TAG_CHANNEL, &end, sizeof end);
  for (int i = 0; i < count; i++) weft_message_receive(comm->bootstrap, peers[i], WEFT_TAG_CHANNEL, &end, sizeof end);
  return WEFT_ERROR(status, "%s", cause);
}

static weft_status draft_ends(const weft_window *window, int count, const int *peers, const weft_channel_options *given,
                              channel_end *ends, int64_t *atomics) {
  weft_channel_options options;
  WEFT_TRY(weft_options_read(given, &options, sizeof options));
  WEFT_REQUIRE((unsigned)options.transport < WEFT_TRANSPORTS, "there is no transport %d", options.transport);
  WEFT_TRY(weft_setting_number("WEFT_ATOMICS", 0, 1, atomics));
  for (int i = 0; i < count; i++) WEFT_TRY(draft_end(window, peers[i], options.transport, &ends[i]));
  return WEFT_OK;
}

weft_status weft_channels_create_with(weft_window *window, int count, const int *peers,
                                      const weft_channel_options *given, weft_channel *channels) {
  WEFT_REQUIRE(window && count >= 0 && (!count || (peers && channels)),
               "weft_channels_create needs a window, a count, and that many peers and channels");
  weft_comm *comm = window->comm;
  WEFT_RANGE(comm, "weft_channels_create");
  WEFT_TRY(weft_library_usable(comm));
  WEFT_SCOPED channel_end *ends = calloc(count + 1, sizeof *ends);
  WEFT_SCOPED weft_channel *made = calloc(count + 1, sizeof *made);
  if (!ends || !made) return out_of_memory(comm);
  int64_t atomics = 1;
  weft_status status = draft_ends(window, count, peers, given, ends, &atomics);
  if (status != WEFT_OK) return refuse(comm, count, peers, status);
  bool any_port = false;
  for (int i = 0; i < count; i++) any_port |= ends[i].wanted != WEFT_TRANSPORT_MEMORY;
  status = meet_peers(window, count, peers, ends, atomics, made);
  if (status == WEFT_OK && count) memcpy(channels, made, count * sizeof *made);
  if (status == WEFT_OK || !any_port) return status;
  /* Ports take several exchanges, in which other peers would wait for this rank. */
  weft_set_last_error("rank %d cannot make its port channels: %s", comm->rank, weft_last_error());
  return weft_mesh_fail(comm->bootstrap->mesh, status);
}

weft_status weft_channels_create(weft_window *window, int count, const int *peers, weft_channel *channels) {
  return weft_channels_create_with(window, count, peers, NULL, channels);
}
