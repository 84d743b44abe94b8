/* A channel's put, get and reduce by bulk copies (TMA, cp.async.bulk). One thread drives them, through a stage of
 * shared memory, so a block can fill a link and have its other warps free. Offsets and ranges are as in
 * <weft/device/channel.h>.
 *
 * What a bulk copy cannot take goes the ordinary way, by the whole group: a tail, a misaligned range, a port channel,
 * and everything on a GPU before sm_90. The stage is free again when a call returns. */
#pragma once

#include <weft/device/channel.h>
#include <weft/device/tile.h>

/* Shared memory. 32 KiB keep a block busy. */
typedef struct weft_stage {
  void *memory; /* aligned to 128 bytes */
  uint32_t bytes;
} weft_stage;

/* The stage starts with a barrier for each of its slots. */
enum { WEFT_STAGE_SLOTS = 4, WEFT_STAGE_HEAD = 128 };

/* Moves as much as bulk copies can, and returns how much that is. */
WEFT_INLINE size_t weft_bulk_move(weft_group group, char *to, const char *from, size_t bytes, weft_stage stage,
                                  bool reduces, weft_reduction how) {
  uint32_t slot = stage.bytes < WEFT_STAGE_HEAD ? 0 : (stage.bytes - WEFT_STAGE_HEAD) / WEFT_STAGE_SLOTS / 128 * 128;
  bytes -= bytes % 16;
  if (!slot || !weft_in_bulk(to, from, bytes) || (size_t)stage.memory % 16) return 0;
  weft_fence_async();
  weft_sync(group);
  if (group.index == 0) {
    uint64_t *arrivals = (uint64_t *)stage.memory;
    char *slots = (char *)stage.memory + WEFT_STAGE_HEAD;
    size_t loaded = 0, stored = 0;
    /* One slot is being stored from, and all others are being loaded. */
    WEFT_ROLLED
    for (uint32_t step = 0; stored < bytes; step++) {
      uint32_t in = step % WEFT_STAGE_SLOTS, out = (step + 2) % WEFT_STAGE_SLOTS;
      if (loaded < bytes) {
        uint32_t piece = (uint32_t)weft_slice_bytes(slot, bytes - loaded, 0);
        weft_async_await_reads(true);
        weft_async_load(slots + (size_t)in * slot, from + loaded, piece, &arrivals[in]);
        loaded += piece;
      }
      if (step >= WEFT_STAGE_SLOTS - 2) {
        uint32_t piece = (uint32_t)weft_slice_bytes(slot, bytes - stored, 0);
        weft_async_await(&arrivals[out]);
        weft_async_store(to + stored, slots + (size_t)out * slot, piece, reduces, how);
        stored += piece;
      }
    }
  }
  weft_tile_reuse(group, false);
  return bytes;
}

/* weft_put through `stage`. Follow it with weft_bulk_signal or weft_bulk_flush. */
WEFT_INLINE void weft_bulk_put(weft_group group, const weft_channel *channel, size_t to, size_t from, size_t bytes,
                               weft_stage stage) {
  if (!weft_channel_covers(channel, from, bytes, to, bytes) || !weft_channel_healthy(group, channel)) return;
  size_t done = weft_is_port(channel) ? 0
                                      : weft_bulk_move(group, channel->remote + to, channel->local + from, bytes, stage,
                                                       false, weft_sum_of(WEFT_U8));
  if (done < bytes) weft_put(group, channel, to + done, from + done, bytes - done);
}

/* weft_get through `stage`. The data may be used after weft_bulk_flush. */
WEFT_INLINE void weft_bulk_get(weft_group group, const weft_channel *channel, size_t to, size_t from, size_t bytes,
                               weft_stage stage) {
  if (!weft_channel_covers(channel, to, bytes, from, bytes)) return;
  size_t done = weft_is_port(channel) ? 0
                                      : weft_bulk_move(group, channel->local + to, channel->remote + from, bytes, stage,
                                                       false, weft_sum_of(WEFT_U8));
  if (done < bytes) weft_get(group, channel, to + done, from + done, bytes - done);
}

/* Combines each element atomically with the peer's. Fails the comm unless this is a memory channel with atomics. */
WEFT_INLINE void weft_bulk_reduce(weft_group group, const weft_channel *channel, size_t to, size_t from, size_t bytes,
                                  weft_reduction how, weft_stage stage) {
  if (!weft_channel_covers(channel, from, bytes, to, bytes) ||
      !weft_has_atomics(channel->watch, channel->peer, channel->remote && channel->atomics) ||
      !weft_whole_elements(channel->watch, channel->remote, to, bytes, weft_type_bytes(how.type)) ||
      !weft_channel_healthy(group, channel))
    return;
  char *destination = channel->remote + to, *source = channel->local + from;
  size_t done = weft_hardware_reduces(how) ? weft_bulk_move(group, destination, source, bytes, stage, true, how) : 0;
  weft_tile_by_hand(group, destination + done, source + done, bytes - done, true, how);
}

/* weft_flush, for a group that has made bulk copies too. */
WEFT_INLINE bool weft_bulk_flush(weft_group group, const weft_channel *channel) {
  if (group.index == 0) weft_async_await_writes();
  return weft_flush(group, channel);
}

/* weft_signal, likewise. */
WEFT_INLINE void weft_bulk_signal(weft_group group, const weft_channel *channel) {
  if (group.index == 0) weft_async_await_writes(); /* the thread that signals */
  weft_signal(group, channel);
}
