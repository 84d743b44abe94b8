/* Channels: move data to and from one peer, and tell it so.
 *
 *   weft_put(block, &peer, to, from, bytes);
 *   weft_signal(block, &peer);                  // the peer's weft_wait returns once the data is there
 *
 * A memory channel does this by loads and stores. On a port channel the group's first thread asks the proxy to.
 * Either way a channel's signals and adds arrive after its earlier transfers.
 *
 * Offsets count bytes from the start of each side's part of the window, and need no alignment. A range outside the
 * window moves nothing and fails the comm. After a failure no put writes, no signal counts, and waits return false. */
#pragma once

#include <weft/device/fifo.h>
#include <weft/device/path.h>
#include <weft/handles.h>

WEFT_INLINE bool weft_channel_covers(const weft_channel *channel, size_t local, size_t local_bytes, size_t remote,
                                     size_t remote_bytes) {
  return weft_within(channel->watch, channel->peer, local, local_bytes, channel->local_bytes) &&
         weft_within(channel->watch, channel->peer, remote, remote_bytes, channel->remote_bytes);
}

/* One answer for the whole group. */
WEFT_INLINE bool weft_channel_healthy(weft_group group, const weft_channel *channel) {
  return weft_all(group, group.index != 0 || weft_healthy(channel->watch, weft_load_relaxed(&channel->watch->stop)));
}

/* Whether a proxy on the host carries the channel's data, rather than the kernel's own loads and stores. */
WEFT_INLINE bool weft_is_port(const weft_channel *channel) { return !channel->remote; }

/* Out of line and on scalars, so that a memory channel pays for ports with one test and no stack. */
WEFT_OUTLINE bool weft_port_push(weft_watch *watch, weft_fifo *fifo, const uint64_t *flushed, int peer, uint32_t port,
                                 uint32_t kind, uint64_t to, uint64_t from, uint64_t bytes, uint32_t value) {
  weft_request request = {to, from, bytes, value, (uint16_t)port, (uint8_t)kind};
  uint64_t ticket;
  WEFT_IF_OBSERVED(weft_lane_report_request(kind, peer, bytes));
  if (!weft_fifo_push_unless(weft_load_relaxed(&watch->stop), fifo, request, &ticket)) return false;
  return !(kind & WEFT_REQUEST_FLUSH) || weft_wait_for(watch, flushed, ticket + 1, WEFT_WAIT_FLUSH, peer, true);
}

/* Hands a request to the proxy, after everything that the group has written. */
WEFT_INLINE bool weft_port_request(weft_group group, const weft_channel *channel, uint32_t kind, uint64_t to,
                                   uint64_t from, uint64_t bytes, uint32_t value) {
  weft_sync(group);
  bool taken = group.index != 0 || weft_port_push(channel->watch, channel->fifo, channel->flushed, channel->peer,
                                                  channel->port, kind, to, from, bytes, value);
  return kind & WEFT_REQUEST_FLUSH ? weft_all(group, taken) : taken;
}

/* Writes to the peer. The source may be changed after weft_flush. */
WEFT_INLINE void weft_put(weft_group group, const weft_channel *channel, size_t to, size_t from, size_t bytes) {
  if (!weft_channel_covers(channel, from, bytes, to, bytes)) return;
  if (weft_is_port(channel)) weft_port_request(group, channel, WEFT_REQUEST_PUT, to, from, bytes, 0);
  else
    weft_copy(group, weft_unless_failed(weft_buffer(channel->remote + to)), weft_buffer(channel->local + from), bytes,
              channel->watch);
}

/* Reads from the peer. The data may be used after weft_flush. */
WEFT_INLINE void weft_get(weft_group group, const weft_channel *channel, size_t to, size_t from, size_t bytes) {
  if (!weft_channel_covers(channel, to, bytes, from, bytes)) return;
  if (weft_is_port(channel)) weft_port_request(group, channel, WEFT_REQUEST_GET, to, from, bytes, 0);
  else weft_copy(group, weft_buffer(channel->local + to), weft_buffer(channel->remote + from), bytes, NULL);
}

/* Completes the group's puts and gets on this side, and holds up no other channel. Returns false, in the whole
 * group, if the comm has failed; a source may then still be read. Loads and stores need only that every thread has
 * made its own. */
WEFT_INLINE bool weft_flush(weft_group group, const weft_channel *channel) {
  if (weft_is_port(channel)) return weft_port_request(group, channel, WEFT_REQUEST_FLUSH, 0, 0, 0, 0);
  return weft_channel_healthy(group, channel);
}

/* The usual case comes first and takes no branch, since every instruction before the add delays the peer. */
WEFT_INLINE void weft_signal_as(weft_group group, const weft_channel *channel, bool release) {
  weft_sync(group); /* a release covers what its thread has seen, so one thread can speak for the group */
  if (group.index != 0) return;
  if (release && channel->atomics) weft_fence_release();
  weft_add_unless(!channel->atomics, channel->remote_arrived, 1); /* after a failure too: see weft_void_signals */
  if (channel->atomics) return;
  if (weft_is_port(channel)) weft_port_request(weft_thread(), channel, WEFT_REQUEST_SIGNAL, 0, 0, 0, 0);
  else weft_notify(channel->watch, channel->remote_arrived, ++channel->counters->sent, false, release);
}

/* Lets one weft_wait of the peer return, after everything that the group has written so far. */
WEFT_INLINE void weft_signal(weft_group group, const weft_channel *channel) { weft_signal_as(group, channel, true); }

/* Publishes nothing by itself. To signal many peers for the price of one fence: weft_publish, then this for each. */
WEFT_INLINE void weft_signal_relaxed(weft_group group, const weft_channel *channel) {
  weft_signal_as(group, channel, false);
}

/* Orders what the group has written before its later relaxed signals. */
WEFT_INLINE void weft_publish(weft_group group) {
  weft_sync(group);
  if (group.index == 0) weft_fence_release();
}

WEFT_INLINE bool weft_put_signal_as(weft_group group, const weft_channel *channel, size_t to, size_t from, size_t bytes,
                                    uint32_t flush) {
  if (!weft_channel_covers(channel, from, bytes, to, bytes)) return false;
  if (weft_is_port(channel))
    return weft_port_request(group, channel, WEFT_REQUEST_PUT | WEFT_REQUEST_SIGNAL | flush, to, from, bytes, 0);
  weft_put(group, channel, to, from, bytes);
  weft_signal(group, channel);
  return !flush || weft_flush(group, channel);
}

/* weft_put and weft_signal, as one request on a port channel. */
WEFT_INLINE void weft_put_signal(weft_group group, const weft_channel *channel, size_t to, size_t from, size_t bytes) {
  weft_put_signal_as(group, channel, to, from, bytes, 0);
}

/* The same, and weft_flush. */
WEFT_INLINE bool weft_put_signal_flush(weft_group group, const weft_channel *channel, size_t to, size_t from,
                                       size_t bytes) {
  return weft_put_signal_as(group, channel, to, from, bytes, WEFT_REQUEST_FLUSH);
}

/* Adds `value`, once for the group, to an aligned 64-bit word of the peer. Whoever acquires the sum sees the group's
 * earlier puts on this channel. Adds are atomic among the channels of one transport. */
WEFT_INLINE void weft_atomic_add(weft_group group, const weft_channel *channel, size_t to, int64_t value) {
  weft_watch *watch = channel->watch;
  if (!weft_within(watch, channel->peer, to, sizeof value, channel->remote_bytes)) return;
  if (weft_is_port(channel)) {
    weft_port_request(group, channel, WEFT_REQUEST_ADD, to, (uint64_t)value, sizeof value, 0);
    return;
  }
  weft_sync(group);
  if (group.index != 0) return;
  uint64_t *word = (uint64_t *)(channel->remote + to);
  if ((size_t)word % sizeof value) weft_fail(watch, WEFT_FAULT_ADDEND, channel->peer, to, 0, 0, 0);
  else if (weft_has_atomics(watch, channel->peer, channel->atomics))
    weft_notify(watch, word, (uint64_t)value, true, true);
}

/* Everything but the polling is done first, while the signal is still on its way. */
WEFT_INLINE bool weft_wait_as(weft_group group, const weft_channel *channel, bool acquire) {
  bool arrived = true;
  if (group.index == 0) {
    weft_watch *watch = channel->watch;
    uint64_t stop = weft_load_relaxed(&watch->stop), wanted = channel->counters->awaited + 1;
    uint64_t seen = weft_load_as(channel->arrived, acquire);
    channel->counters->awaited = wanted;
    arrived = weft_healthy(watch, weft_poll_host_abort(watch, stop, wanted)) &&
              weft_wait_on(seen, watch, channel->arrived, wanted, WEFT_WAIT_SIGNAL, channel->peer, acquire);
  }
  return weft_all(group, arrived); /* passes the acquire on to the rest of the group */
}

/* Waits for the peer's next signal. Returns false, in the whole group, if the comm has failed. */
WEFT_INLINE bool weft_wait(weft_group group, const weft_channel *channel) { return weft_wait_as(group, channel, true); }

/* Learns only that the peer has got so far, not what it wrote. */
WEFT_INLINE bool weft_wait_relaxed(weft_group group, const weft_channel *channel) {
  return weft_wait_as(group, channel, false);
}

/* Whether weft_wait would return at once, be it with a signal or with a failure. Takes no signal and has no
 * deadline. */
WEFT_INLINE bool weft_poll(weft_group group, const weft_channel *channel) {
  bool ready = true;
  if (group.index == 0) {
    weft_watch *watch = channel->watch;
    weft_counters *counters = channel->counters;
    ready = weft_reached(WEFT_WAIT_SIGNAL, weft_load_relaxed(channel->arrived), counters->awaited + 1) ||
            weft_load_relaxed(&watch->stop) || weft_load_relaxed(&watch->record->halted);
    if (!ready) weft_pause();
  }
  return weft_all(group, ready);
}

/* The room that `bytes` of data take as packets. */
WEFT_INLINE size_t weft_packet_bytes(size_t bytes) { return (bytes + 7) / 8 * 16; }

WEFT_INLINE bool weft_packets_aligned(const weft_channel *channel, const char *base, size_t offset) {
  bool aligned = (size_t)(base + offset) % sizeof(weft_packet16) == 0;
  if (!aligned) weft_fail(channel->watch, WEFT_FAULT_PACKETS, channel->peer, offset, 0, 0, 0);
  return aligned;
}

/* Writes to the peer as packets, which no signal need follow. They must start on a multiple of 16 bytes. The source
 * may be changed after weft_flush. */
WEFT_INLINE void weft_put_packets(weft_group group, const weft_channel *channel, size_t to, size_t from, size_t bytes,
                                  uint32_t flag) {
  if (!weft_channel_covers(channel, from, bytes, to, weft_packet_bytes(bytes))) return;
  if (weft_is_port(channel)) weft_port_request(group, channel, WEFT_REQUEST_PACKETS, to, from, bytes, flag);
  else if (weft_packets_aligned(channel, channel->remote, to))
    weft_copy(group, weft_as_packets(weft_buffer(channel->remote + to), flag, channel->peer),
              weft_buffer(channel->local + from), bytes, channel->watch);
}

/* Waits for the packets that the peer puts at `from`, and stores their data at `to`, both on this side.
 * Returns false, in the whole group, if the comm fails first. */
WEFT_INLINE bool weft_take_packets(weft_group group, const weft_channel *channel, size_t to, size_t from, size_t bytes,
                                   uint32_t flag) {
  weft_watch *watch = channel->watch;
  bool taken = weft_within(watch, channel->peer, to, bytes, channel->local_bytes) &&
               weft_within(watch, channel->peer, from, weft_packet_bytes(bytes), channel->local_bytes) &&
               weft_packets_aligned(channel, channel->local, from) &&
               weft_copy(group, weft_buffer(channel->local + to),
                         weft_as_packets(weft_buffer(channel->local + from), flag, channel->peer), bytes, watch);
  return weft_all(group, taken);
}
