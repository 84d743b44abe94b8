#include "tests/device/fused_kernels.h"

#include <weft/device/bulk.h>
#include <weft/device/epoch.h>
#include <weft/device/flags.h>
#include <weft/device/scale.h>

WEFT_INLINE void count_if(bool condition, uint64_t *counter) {
  if (condition) weft_add_relaxed(counter, 1);
}

/* Passes values round the group, votes, and takes maxima. Groups that run other numbers of rounds must not meet. */
WEFT_INLINE void exercise(weft_group group, uint32_t rounds, uint64_t *wrong) {
  WEFT_SHARED uint32_t posts[320];
  uint32_t first = weft_thread_index() - group.index, next = (group.index + 1) % group.size;
  WEFT_ROLLED
  for (uint32_t round = 0; round < rounds; round++) {
    posts[first + group.index] = round * 1000 + first + group.index;
    weft_sync(group);
    count_if(posts[first + next] != round * 1000 + first + next, wrong);
    uint32_t odd_one = (round * 7 + first) % group.size;
    count_if(weft_all(group, round % 3 || group.index != odd_one) != (round % 3 != 0), wrong);
    count_if(weft_max(group, group.index == odd_one ? 5000 + first + round : group.index) != 5000 + first + round,
             wrong);
  }
}

WEFT_BOUNDED_KERNEL(warps_side_by_side, 320, group_args, a) {
  weft_group two = weft_warps(0, 2, 1), three = weft_warps(2, 3, 15);
  count_if(weft_is_member(two) == weft_is_member(three), a.wrong);
  if (weft_is_member(two)) exercise(two, 9, a.wrong);
  else exercise(three, 14, a.wrong);
  weft_block_sync();
  exercise(weft_block(), 4, a.wrong);
}

/* Two groups take turns to raise a count. A few lanes of each warp wait for it, and so come late to the barrier. */
WEFT_BOUNDED_KERNEL(warps_after_waits, 320, group_args, a) {
  weft_group two = weft_warps(0, 2, 1), three = weft_warps(2, 3, 15), ours = weft_is_member(two) ? two : three;
  uint64_t *count = a.counts + weft_block_index();
  WEFT_ROLLED
  for (uint32_t turn = weft_is_member(three); turn < GROUP_TURNS; turn += 2) {
    bool waits = weft_warp().index <= turn % 3;
    count_if(!weft_all(ours, !waits || weft_wait_for(a.watch, count, turn, WEFT_WAIT_SIGNAL, 0, true)), a.wrong);
    count_if(weft_load_relaxed(count) != turn, a.wrong);
    weft_sync(ours);
    if (ours.index == 0) weft_add_release(count, 1);
  }
}

WEFT_BOUNDED_KERNEL(lanes_side_by_side, 320, group_args, a) {
  WEFT_ROLLED
  for (uint32_t lanes = 1; lanes <= weft_warp_size(); lanes *= 2) {
    exercise(weft_lanes(lanes), 3 + weft_thread_index() / lanes % 3, a.wrong);
    weft_sync(weft_warp());
  }
}

WEFT_BOUNDED_KERNEL(scale_blocks, 256, scale_args, a) {
  size_t thread = weft_grid().index, first = thread * SCALED_VALUES;
  float values[SCALED_VALUES];
  uint64_t codes;
  for (int i = 0; i < SCALED_VALUES; i++) values[i] = a.values[first + i];
  float most = weft_absolute_max(a.lanes ? weft_lanes(a.lanes) : weft_block(), values, SCALED_VALUES);
  weft_scaling scaling = weft_scaling_for(most, a.type, a.power_of_two);
  weft_quantize(&codes, a.type, values, SCALED_VALUES, scaling);
  a.scales[thread] = a.power_of_two ? weft_scale_from_e8m0(weft_scale_to_e8m0(scaling.scale)) : scaling.scale;
  *(weft_alias64 *)(a.codes + first) = codes;
  weft_dequantize(values, &codes, a.type, SCALED_VALUES, a.scales[thread]);
  for (int i = 0; i < SCALED_VALUES; i++) a.restored[first + i] = values[i];
}

/* Each block leaves every rank a note, and counts it on one flag. It then counts itself on its rank's flag. */
WEFT_BOUNDED_KERNEL(flag_round, 256, flag_args, a) {
  weft_group block = weft_block();
  const weft_view *window = &a.flags.window;
  uint32_t ranks = window->ranks, blocks = weft_grid_blocks(), writers = ranks * blocks;
  uint64_t epoch = weft_epoch_next(a.epoch);
  size_t notes = a.notes + epoch % 2 * writers * sizeof epoch;
  for (uint32_t peer = 0; peer < ranks; peer++) {
    uint64_t *theirs = (uint64_t *)weft_pointer(window, (int)peer, notes);
    if (block.index == block.size - 1) theirs[window->rank * blocks + weft_block_index()] = epoch;
    weft_flag_add(block, &a.flags, (int)peer, ranks, -2);
    weft_flag_add(block, &a.flags, (int)peer, ranks, 3);
  }
  count_if(!weft_flag_wait(block, &a.flags, ranks, epoch * writers, 0), a.wrong);
  for (uint32_t i = block.index; i < writers; i += block.size)
    count_if(((uint64_t *)(window->local + notes))[i] != epoch, a.wrong);
  /* No rank may add for the next round while another still waits in this one. */
  for (uint32_t peer = 0; peer < ranks; peer++) weft_flag_add(block, &a.flags, (int)peer, window->rank, 1);
  for (uint32_t peer = 0; peer < ranks; peer++)
    count_if(!weft_flag_wait(block, &a.flags, peer, epoch * blocks, (int)peer), a.wrong);
}

WEFT_BOUNDED_KERNEL(call_flag, 256, flag_call, a) {
  weft_group block = weft_block();
  if (a.what == SET) weft_flag_set(block, &a.flags, a.rank, a.index, (uint64_t)a.value);
  if (a.what == ADD) weft_flag_add(block, &a.flags, a.rank, a.index, a.value);
  if (a.what == WAIT) count_if(!weft_flag_wait(block, &a.flags, a.index, (uint64_t)a.value, a.rank), a.failed);
  while (a.what == WAIT_UNTIL_FAILURE && weft_flag_wait(block, &a.flags, a.index, (uint64_t)a.value, a.rank)) continue;
}

WEFT_INLINE void copy_bytes(weft_group group, char *to, const char *from, size_t bytes) {
  for (size_t i = group.index; i < bytes; i += group.size) to[i] = from[i];
}

/* Two tiles take turns, and the group fills or empties one by hand while the other is under way. */
WEFT_INLINE void move_tiles(weft_group group, const bulk_args *a, char *memory) {
  enum { TILE = 2048 };
  WEFT_SHARED weft_arrival arrival;
  WEFT_ROLLED
  for (size_t at = 0, bytes, turn = 0; at < a->bytes; at += bytes, turn++) {
    char *tile = memory + turn % 2 * TILE;
    bytes = weft_slice_bytes(turn % 5 == 2 || turn % 5 == 3 ? TILE - 8 : TILE, a->bytes - at, 0); /* some are ragged */
    if (a->move == TILE_GET) {
      weft_tile_get(group, tile, a->peer.remote + a->from + at, bytes, &arrival);
      weft_tile_await(group, &arrival);
      copy_bytes(group, a->peer.local + a->to + at, tile, bytes);
      continue;
    }
    weft_tile_reuse(group, true);
    copy_bytes(group, tile, a->peer.local + a->from + at, bytes);
    if (a->move == TILE_PUT) weft_tile_put(group, a->peer.remote + a->to + at, tile, bytes);
    else weft_tile_reduce(group, a->peer.remote + a->to + at, tile, bytes, a->how);
  }
  weft_tile_complete(group);
}

WEFT_BOUNDED_KERNEL(move_in_bulk, 256, bulk_args, a) {
  WEFT_SHARED __attribute__((aligned(128))) char memory[STAGE_BYTES];
  weft_stage stage = {memory, a.stage_bytes};
  weft_group group = a.by_warp ? weft_warp() : weft_block();
  if (weft_thread_index() >= group.size) return;
  if (a.move == PUT) weft_bulk_put(group, &a.peer, a.to, a.from, a.bytes, stage);
  else if (a.move == GET) weft_bulk_get(group, &a.peer, a.to, a.from, a.bytes, stage);
  else if (a.move == REDUCE) weft_bulk_reduce(group, &a.peer, a.to, a.from, a.bytes, a.how, stage);
  else move_tiles(group, &a, memory);
  for (uint32_t i = group.index; i < STAGE_BYTES; i += group.size) memory[i] = 0; /* the stage is free again */
  if (a.move == GET && weft_bulk_flush(group, &a.peer)) copy_bytes(group, a.seen, a.peer.local + a.to, a.bytes);
  if (a.careless || a.move >= TILE_PUT) weft_signal(group, &a.peer);
  else weft_bulk_signal(group, &a.peer);
  if (!weft_wait(group, &a.peer)) return;
  if (a.move != GET) copy_bytes(group, a.seen, a.peer.local + a.to, a.bytes);
  weft_signal(group, &a.peer); /* neither kernel ends, which would complete its copies, before both have looked */
  weft_wait(group, &a.peer);
}
