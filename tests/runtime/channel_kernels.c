#include "tests/runtime/channel_kernels.h"

#include <weft/device/barrier.h>
#include <weft/device/channel.h>

WEFT_INLINE weft_group group_of(team who) {
  return who == THREAD ? weft_thread() : who == WARP ? weft_warp() : who == BLOCK ? weft_block() : weft_grid();
}

WEFT_INLINE bool takes_part(weft_group group) { return weft_thread_index() < group.size; }

WEFT_INLINE void count_if(bool condition, uint64_t *counter) {
  if (condition) weft_add_relaxed(counter, 1);
}

WEFT_KERNEL(act, act_args, a) {
  weft_group group = group_of(a.who);
  if (!takes_part(group)) return;
  bool ok = true;
  switch (a.what) {
    case PUT: weft_put(group, &a.channel, a.to, a.from, a.bytes); break;
    case GET: weft_get(group, &a.channel, a.to, a.from, a.bytes); break;
    case PUT_PACKETS: weft_put_packets(group, &a.channel, a.to, a.from, a.bytes, a.flag); break;
    case TAKE_PACKETS: ok = weft_take_packets(group, &a.channel, a.to, a.from, a.bytes, a.flag); break;
    case PUT_SIGNAL: weft_put_signal(group, &a.channel, a.to, a.from, a.bytes); break;
    case PUT_SIGNAL_FLUSH: ok = weft_put_signal_flush(group, &a.channel, a.to, a.from, a.bytes); break;
    case ADD: weft_atomic_add(group, &a.channel, a.to, (int64_t)a.from); break;
    case FLUSH: ok = weft_flush(group, &a.channel); break;
    case FAIL: weft_fail(a.channel.watch, (weft_fault)a.flag, a.channel.peer, a.to, 0, 0, 0); break;
    case SIGNAL: weft_signal(group, &a.channel); break;
    case WAIT: ok = weft_wait(group, &a.channel); break;
    case POLL: ok = weft_poll(group, &a.channel); break;
  }
  count_if(!ok, &a.found->failed);
}

/* Done to a source as soon as that is allowed, the last word first. */
WEFT_INLINE void poison(weft_group group, const weft_channel *channel, size_t bytes) {
  for (size_t i = group.index; i < bytes / 8; i += group.size) ((uint64_t *)channel->local)[bytes / 8 - 1 - i] = 0;
}

/* Returns once the peer's chunk is here, and this side's may be overwritten. */
WEFT_INLINE bool swap_chunks(weft_group group, const weft_channel *channel, manner how, size_t to, size_t bytes) {
  bool ok = true;
  if (how == BY_GET) {
    weft_signal(group, channel);
    ok = weft_wait(group, channel);
    weft_get(group, channel, to, 0, bytes);
    weft_signal(group, channel); /* must not overtake the get */
  } else if (how == JOINED_WITH_FLUSH) {
    ok = weft_put_signal_flush(group, channel, to, 0, bytes);
  } else if (how == JOINED) {
    weft_put_signal(group, channel, to, 0, bytes);
  } else if (how == RELAXED) {
    weft_put(group, channel, to, 0, bytes);
    weft_publish(group);
    weft_signal_relaxed(group, channel);
  } else {
    weft_put(group, channel, to, 0, bytes);
    weft_signal(group, channel);
  }
  if (how != JOINED_WITH_FLUSH) ok = weft_flush(group, channel) && ok;
  if (ok && how != BY_GET) poison(group, channel, bytes);
  while (how == POLLING && !weft_poll(group, channel)) {
  }
  ok = weft_wait(group, channel) && ok;
  if (ok && how == BY_GET) poison(group, channel, bytes);
  return ok;
}

/* The window holds a chunk to send and one to receive. Threads check words that others moved, the last first. */
WEFT_KERNEL(exchange, exchange_args, a) {
  weft_group group = group_of(a.who);
  if (!takes_part(group)) return;
  uint64_t *out = (uint64_t *)a.channel.local, *in = out + a.large_words;
  bool ok = true;
  for (uint64_t round = 1; round <= a.rounds && ok; round++) {
    uint32_t words = round % 2 ? a.large_words : a.small_words;
    for (uint32_t i = group.index; i < words; i += group.size) out[i] = round << 32 | i;
    weft_sync(group);
    ok = swap_chunks(group, &a.channel, a.how, a.large_words * sizeof *in, words * sizeof *in);
    for (uint32_t i = group.index; i < words && ok; i += group.size)
      count_if(in[words - 1 - i] != (round << 32 | (words - 1 - i)), &a.found->wrong);
    weft_signal(group, &a.channel); /* the chunk may be overwritten */
    ok = ok && weft_wait(group, &a.channel);
  }
  weft_signal_relaxed(group, &a.channel);
  count_if(!ok || !weft_wait_relaxed(group, &a.channel), &a.found->failed);
}

/* The window holds data to send, data received, and two packet areas that take turns. The data looks like the flags
 * before and after. */
WEFT_KERNEL(packet_exchange, exchange_args, a) {
  weft_group block = weft_block();
  size_t bytes = a.large_words * sizeof(uint64_t);
  uint64_t *out = (uint64_t *)a.channel.local, *in = out + a.large_words;
  bool ok = true;
  for (uint32_t flag = 1; flag <= a.rounds && ok; flag++) {
    uint64_t data = (uint64_t)(flag + 2) << 32 | (flag - 2);
    size_t area = 2 * bytes + flag % 2 * weft_packet_bytes(bytes);
    for (uint32_t i = block.index; i < a.large_words; i += block.size) out[i] = data + i;
    weft_sync(block);
    weft_put_packets(block, &a.channel, area, 0, bytes, flag);
    ok = weft_take_packets(block, &a.channel, bytes, area, bytes, flag) && weft_flush(block, &a.channel);
    for (uint32_t i = block.index; i < a.large_words && ok; i += block.size)
      count_if(in[i] != data + i, &a.found->wrong);
  }
  count_if(!ok, &a.found->failed);
}

/* The window holds a count that the peer lowers by adds, then a chunk to send and one to receive. */
WEFT_KERNEL(add_as_flag, exchange_args, a) {
  weft_group self = weft_thread();
  if (!takes_part(self)) return;
  size_t bytes = a.large_words * sizeof(uint64_t);
  uint64_t *count = (uint64_t *)a.channel.local, *out = count + 1, *in = out + a.large_words;
  bool ok = true;
  for (uint64_t round = 1; round <= a.rounds && ok; round++) {
    out[a.large_words - 1] = round;
    weft_put(self, &a.channel, 8 + bytes, 8, bytes);
    weft_atomic_add(self, &a.channel, 0, -1);
    while (weft_load_acquire(count) != -round && !weft_load_relaxed(&a.channel.watch->record->halted)) weft_pause();
    count_if(in[a.large_words - 1] != round, &a.found->wrong);
    weft_signal(self, &a.channel);
    ok = weft_flush(self, &a.channel) && weft_wait(self, &a.channel);
  }
  count_if(!ok, &a.found->failed);
}

/* From `base` on, the window holds a word for each thread to send, and as many to receive for each round. */
WEFT_KERNEL(crowd, crowd_args, a) {
  weft_group grid = weft_grid(), self = weft_thread();
  size_t from = a.base + (size_t)grid.index * 8;
  bool ok = true;
  for (uint64_t round = 1; round <= a.rounds && ok; round++) {
    *(uint64_t *)(a.channel.local + from) = round << 32 | grid.index;
    weft_put(self, &a.channel, from + round * grid.size * 8, from, 8);
    weft_atomic_add(self, &a.channel, 0, a.addend * grid.index);
    ok = weft_flush(self, &a.channel);
  }
  count_if(!ok, &a.found->failed);
}

/* The server ends the game with a ball that is not 0. */
WEFT_KERNEL(overtaking, overtaking_args, a) {
  weft_group self = weft_thread();
  if (!takes_part(self)) return;
  bool ok = true;
  if (weft_block_index() == 1) {
    for (uint32_t i = 0; i < a.repeats; i++) weft_put(self, &a.slow, 0, 0, a.bytes);
    weft_store_release(&a.progress[0], 1);
    ok = weft_flush(self, &a.slow);
    weft_store_release(&a.progress[0], 2);
  }
  uint64_t *ball = (uint64_t *)a.quick.local;
  for (bool over = weft_block_index() == 1; ok && !over;) {
    if (!a.serves) {
      ok = weft_wait(self, &a.quick);
      over = ball[1];
      weft_signal(self, &a.quick);
      continue;
    }
    uint64_t stage = weft_load_acquire(&a.progress[0]);
    ball[0] = over = stage == 2;
    ok = weft_put_signal_flush(self, &a.quick, 8, 0, 8) && weft_wait(self, &a.quick);
    count_if(stage == 1 && weft_load_acquire(&a.progress[0]) == 1, &a.progress[1]);
  }
  count_if(!ok, &a.found->failed);
}

/* Each thread has packets of both sizes. Their data looks like the flags before and after. */
WEFT_KERNEL(packet_ping_pong, packet_args, a) {
  weft_watch *watch = a.channel.watch;
  uint32_t thread = weft_thread_index(), small = 0;
  weft_packet16 *mine = (weft_packet16 *)a.channel.local + 2 * (size_t)thread;
  weft_packet16 *theirs = (weft_packet16 *)a.channel.remote + 2 * (size_t)thread;
  uint64_t large = 0;
  bool ok = true;
  for (uint32_t flag = 1; flag <= a.rounds && ok; flag++) {
    uint64_t data = (uint64_t)(flag + 1) << 32 | (flag - 1 + thread);
    weft_packet16_write(theirs, data, flag);
    ok = weft_packet16_read(watch, a.channel.peer, mine, flag, &large);
    weft_packet8_write(&theirs[1].low, flag + 1, flag);
    ok = ok && weft_packet8_read(watch, a.channel.peer, &mine[1].low, flag, &small);
    count_if(ok && (large != data || small != flag + 1), &a.found->wrong);
  }
  count_if(!ok, &a.found->failed);
}

/* Before each barrier the group's last thread writes to every rank, and after it the first one reads. */
WEFT_KERNEL(barrier_rounds, barrier_args, a) {
  weft_group group = group_of(a.who);
  if (!takes_part(group)) return;
  const weft_view *window = &a.barrier.window;
  uint32_t slot = a.first_slot + weft_block_index();
  size_t row = a.board + sizeof(uint64_t) * weft_block_index() * window->ranks;
  bool ok = true;
  for (uint64_t round = 1; round <= a.rounds && ok; round++) {
    for (int r = 0; r < window->ranks && group.index == group.size - 1; r++)
      ((uint64_t *)weft_pointer(window, r, row))[window->rank] = round;
    weft_barrier_arrive(group, &a.barrier, slot);
    ok = weft_barrier_wait(group, &a.barrier, slot);
    for (int r = 0; r < window->ranks && group.index == 0 && ok; r++)
      count_if(((uint64_t *)(window->local + row))[r] != round, &a.found->wrong);
    ok = ok && weft_barrier_sync(group, &a.barrier, slot);
  }
  count_if(!ok, &a.found->failed);
}

WEFT_KERNEL(grid_rounds, grid_args, a) {
  weft_group grid = weft_grid();
  bool ok = true;
  for (uint64_t round = 1; round <= a.rounds && ok; round++) {
    a.words[grid.index] = round;
    ok = weft_grid_sync(a.state, a.watch);
    count_if(a.words[grid.size - 1 - grid.index] != round, &a.found->wrong);
    ok = ok && weft_grid_sync(a.state, a.watch);
  }
  count_if(!ok, &a.found->failed);
}

/* Each thread in turn is the one to vote no. */
WEFT_KERNEL(group_votes, grid_args, a) {
  uint32_t thread = weft_thread_index();
  for (uint32_t dissenter = 0; dissenter <= weft_block_threads(); dissenter++) {
    bool vote = thread != dissenter, in_my_warp = thread / weft_warp_size() == dissenter / weft_warp_size();
    count_if(weft_all(weft_thread(), vote) != vote, &a.found->wrong);
    count_if(weft_all(weft_warp(), vote) == in_my_warp, &a.found->wrong);
    count_if(weft_all(weft_block(), vote) != (dissenter == weft_block_threads()), &a.found->wrong);
  }
}

/* Every block of launch number `rounds` must read that epoch, however late it starts. */
WEFT_KERNEL(epoch_stamps, grid_args, a) {
  count_if(weft_epoch_read(a.state) != a.rounds, &a.found->wrong);
  weft_sync(weft_block());
  if (weft_thread_index() == 0) weft_epoch_advance(a.state);
}
