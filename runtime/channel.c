/* Channels, with counters from the comm's pool. */
#include <string.h>

#include "runtime/comm.h"

/* What each end of a channel tells the other. */
typedef struct channel_end {
  uint64_t window;
  int64_t counters; /* the index in its pool, or -1 if it could not have any */
} channel_end;

/* Takes zeroed counters for each channel, or none at all. */
static weft_status take_counters(const weft_window *window, int count, channel_end *ends) {
  weft_comm *comm = window->comm;
  WEFT_ON_DEVICE(comm->device);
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

static weft_status join_ends(const weft_window *window, int peer, channel_end mine, channel_end theirs, bool atomics,
                             weft_channel *channel) {
  const weft_comm *comm = window->comm;
  if (theirs.window != window->id)
    return WEFT_ERROR(WEFT_MISMATCH,
                      "ranks %d and %d made their ends of a channel on different windows; make channels "
                      "in the same order on both",
                      comm->rank, peer);
  if (theirs.counters < 0 || theirs.counters >= WEFT_MAX_CHANNELS)
    return WEFT_ERROR(WEFT_EXHAUSTED, "rank %d could not make its end of a channel; its own error says why", peer);
  const weft_span *local = &window->spans[comm->rank], *remote = &window->spans[peer];
  *channel = (weft_channel){.local = local->base,
                            .remote = remote->base,
                            .local_bytes = local->bytes,
                            .remote_bytes = remote->bytes,
                            .counters = &weft_own_control(comm)->counters[mine.counters],
                            .remote_counters = &comm->members[peer].control->counters[theirs.counters],
                            .watch = weft_comm_watch(comm),
                            .peer = peer,
                            .atomics = atomics && comm->members[peer].atomics};
  return WEFT_OK;
}

weft_status weft_channels_create(weft_window *window, int count, const int *peers, weft_channel *channels) {
  WEFT_REQUIRE(window && count >= 0 && (!count || (peers && channels)),
               "weft_channels_create needs a window, a count, and that many peers and channels");
  weft_comm *comm = window->comm;
  int64_t atomics = 1;
  WEFT_TRY(weft_setting_number("WEFT_ATOMICS", 0, 1, &atomics));
  WEFT_TRY(weft_comm_status(comm));
  for (int i = 0; i < count; i++) {
    WEFT_REQUIRE(peers[i] >= 0 && peers[i] < comm->ranks, "there is no rank %d of %d", peers[i], comm->ranks);
    if (!weft_is_neighbour(comm, peers[i]))
      return WEFT_ERROR(WEFT_UNSUPPORTED,
                        "rank %d cannot map the memory of rank %d; make channels within a domain "
                        "(weft_comm_domain)",
                        comm->rank, peers[i]);
  }
  WEFT_SCOPED channel_end *ends = calloc(count + 1, sizeof *ends);
  WEFT_SCOPED weft_channel *made = calloc(count + 1, sizeof *made);
  WEFT_ENSURE(ends && made, "make channels");
  for (int i = 0; i < count; i++) ends[i] = (channel_end){window->id, -1};

  /* Every end is sent before any is awaited, so that no order of peers can deadlock; and all are sent and received
   * even after an error, so that the peers hear of it and nothing is left over for the next call. */
  weft_status status = take_counters(window, count, ends);
  for (int i = 0; i < count; i++)
    WEFT_TRY(weft_message_send(comm->bootstrap, peers[i], WEFT_TAG_CHANNEL, &ends[i], sizeof *ends));
  for (int i = 0; i < count; i++) {
    channel_end theirs;
    WEFT_TRY(weft_message_receive(comm->bootstrap, peers[i], WEFT_TAG_CHANNEL, &theirs, sizeof theirs));
    if (status == WEFT_OK) status = join_ends(window, peers[i], ends[i], theirs, atomics, &made[i]);
  }
  if (status == WEFT_OK && count) memcpy(channels, made, count * sizeof *made);
  return status;
}
