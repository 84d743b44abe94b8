/* The data path's fast loop: whole aligned units, with packets that are not late. It handles no failure. It stops
 * instead, and leaves the rest to the general loop.
 *
 * A small collective takes as long as one warp needs for its instructions, so accesses here are made under a
 * condition rather than behind a branch, and loops over operands are unrolled. */
#pragma once

#include <weft/device/path_arithmetic.h>

/* Tells the compiler that an offset into short sources has 32 bits. */
WEFT_INLINE size_t weft_offset(weft_transfer move, size_t at) { return move.from.is_short ? (uint32_t)at : at; }

/* Whether operand `i` takes part in the unit at `at`. Of slices, only the last may end early on this path. */
WEFT_INLINE bool weft_takes_part(weft_transfer move, int i, size_t at) {
  int last = move.from.count - 1;
  if (!move.pairwise) return i <= last;
  return (i < last || (i == last && at + last * move.bytes < move.total)) && !weft_operand_skipped(move.to, i);
}

/* A list that may end before the unrolled loop does must not be read past its end. */
WEFT_INLINE int weft_clamp(weft_operands list, int i) { return i < list.count ? i : 0; }

/* Polls `width` sources from `first` on, all in each pass, so that many peers cost one round trip.
 * Returns false if they are late. */
WEFT_INLINE bool weft_poll_sources(weft_transfer move, weft_pair *units, int first, int width, size_t at) {
  weft_operands from = move.from;
  weft_pair own = {0, 0};
  if (from.has_own) own = weft_load_plain_if(true, from.own_data + at, 8);
  WEFT_ROLLED
  for (int spins = 0; spins < WEFT_SPINS; spins++) {
    uint32_t strays = 0;
    /* Or their addresses would be kept in registers, of which eight packets leave too few. */
    if (move.pairwise && width > WEFT_IN_FLIGHT / 2) from.stride = weft_opaque(from.stride);
    WEFT_UNROLL
    for (int j = 0; j < width; j++) {
      bool polled = weft_takes_part(move, first + j, at) && !weft_operand_is_own(from, first + j);
      units[j] = weft_load_pair_if(polled, (const weft_pair *)weft_operand_base(from, weft_clamp(from, first + j), at));
      strays |= polled ? weft_packet16_strays(units[j], from.flag) : 0;
    }
    if (!strays) {
      WEFT_UNROLL
      for (int j = 0; j < width; j++)
        units[j].low = weft_operand_is_own(from, first + j) ? own.low : weft_unpack16(units[j]);
      return true;
    }
    weft_pause();
  }
  return false;
}

WEFT_INLINE void weft_load_sources(weft_transfer move, weft_pair *units, int first, int width, size_t at, bool when) {
  WEFT_UNROLL
  for (int j = 0; j < width; j++) {
    const char *source = weft_operand_at(move.from, weft_clamp(move.from, first + j), at);
    units[j] = weft_load_plain_if(when && !move.from.multicast && weft_takes_part(move, first + j, at), source,
                                  weft_unit(move));
    if (when && move.from.multicast) units[j] = weft_multicast_reduce(source, move.how);
  }
}

WEFT_INLINE void weft_store_operand(weft_transfer move, int i, size_t at, weft_pair data, bool when) {
  weft_operands to = move.to;
  when = when && i < to.count && !weft_operand_skipped(to, i);
  char *destination = weft_operand_at(to, weft_clamp(to, i), at);
  if (to.multicast) {
    if (when && to.packets) weft_multicast_packet(destination, data.low, to.flag);
    else if (when && weft_unit(move) == 8) weft_multicast_store_word((uint64_t *)destination, data.low);
    else if (when) weft_multicast_store(destination, data);
    return;
  }
  bool plain = !to.packets || weft_operand_is_own(to, i);
  if (to.streamed && weft_unit(move) == 16) {
    bool streams = weft_operand_streams(to, i);
    weft_stream_if(when && streams, destination, data);
    if (to.has_own) weft_store_plain_if(when && !streams, destination, data, 16);
    return;
  }
  if (to.packets) weft_store_pair_if(when && !plain, (weft_pair *)destination, weft_pack16(data.low, to.flag));
  if (!to.packets || to.has_own) weft_store_plain_if(when && plain, destination, data, weft_unit(move));
}

WEFT_INLINE void weft_store_everywhere(weft_transfer move, size_t at, weft_pair data, bool when) {
  WEFT_UNROLL_8
  for (int i = 0; i < move.to.count; i++) weft_store_operand(move, i, at, data, when);
}

/* Adds a row of `width` sources to a sum, and returns the sum so far, rounded. `high` picks the units' halves. */
WEFT_INLINE uint64_t weft_sum_row(weft_transfer move, weft_wide *sum, const weft_pair *row, bool high, int first,
                                  int width, weft_type type) {
  WEFT_UNROLL
  for (int j = 0; j < width; j++)
    if (first + j < move.from.count)
      *sum = weft_add_wide(*sum, weft_widen(high ? row[j].high : row[j].low, type), !(first + j));
  weft_wide result = *sum;
  uint32_t reciprocal = weft_exact_reciprocal(move.weights.divisor);
  WEFT_UNROLL
  for (int i = 0; i < 4 && move.weights.divisor; i++)
    result.low.lanes[i] = weft_multiply_f32(result.low.lanes[i], reciprocal);
  return weft_narrow(result, type);
}

/* The same for `depth` rows, each of which is left with its sum first. */
WEFT_INLINE void weft_sum_rows(weft_transfer move, weft_wide sum[2], weft_pair *units, int first, int width, int depth,
                               weft_type type) {
  WEFT_UNROLL
  for (int row = 0; row < depth * width; row += width) {
    units[row].low = weft_sum_row(move, &sum[0], &units[row], false, first, width, type);
    if (weft_unit(move) == 16) units[row].high = weft_sum_row(move, &sum[1], &units[row], true, first, width, type);
  }
}

/* The same for any reduction. */
WEFT_INLINE void weft_reduce_rows(weft_transfer move, weft_wide sum[2], weft_pair *units, int first, int width,
                                  int depth) {
  if (!move.common) {
    WEFT_UNROLL
    for (int row = 0; row < depth * width; row += width) {
      if (depth > 1) sum[0] = sum[1] = weft_widen(0, WEFT_F32); /* nothing need be kept from the row before */
      units[row].low = weft_reduce_row(move, &sum[0], &units[row], false, first, width);
      if (weft_unit(move) == 16) units[row].high = weft_reduce_row(move, &sum[1], &units[row], true, first, width);
    }
  } else if (move.how.type == WEFT_F16) weft_sum_rows(move, sum, units, first, width, depth, WEFT_F16);
  else if (move.how.type == WEFT_BF16) weft_sum_rows(move, sum, units, first, width, depth, WEFT_BF16);
  else weft_sum_rows(move, sum, units, first, width, depth, WEFT_F32);
}

/* Moves this thread's units short of `end`, and returns where the first lies that it has not moved.
 * A pass loads `width` sources for each of `depth` units. There may be more sources only if the depth is 1. */
WEFT_INLINE size_t weft_move_passes(weft_group group, weft_transfer move, size_t end, int width, int depth,
                                    weft_arithmetic arithmetic) {
  int count = move.from.count;
  size_t at = weft_offset(move, group.index * weft_unit(move)), step = weft_offset(move, group.size * weft_unit(move));
  end = weft_offset(move, end);
  WEFT_ROLLED
  while (at < end) {
    weft_wide sum[2] = {weft_widen(0, WEFT_F32), weft_widen(0, WEFT_F32)};
    weft_pair units[WEFT_IN_FLIGHT];
    uint32_t stop = move.to.packets ? (uint32_t)weft_load_cached(&move.watch->stop) : 0;
    WEFT_ROLLED
    for (int first = 0; !first || (depth == 1 && first < count); first += width) {
      if (move.from.packets && WEFT_RARELY(!weft_poll_sources(move, units, first, width, at))) return at;
      WEFT_UNROLL
      for (int d = 0; d < depth && !move.from.packets; d++)
        weft_load_sources(move, &units[d * width], first, width, weft_offset(move, at + d * step),
                          weft_offset(move, at + d * step) < end);
      if (move.to.guarded) stop = (uint32_t)weft_load_relaxed(&move.watch->stop);

      if (move.pairwise) {
        WEFT_UNROLL
        for (int k = 0; k < depth * width; k++) {
          int i = first + k % width;
          size_t here = weft_offset(move, at + k / width * step);
          weft_store_operand(move, i, here, units[k], !stop && here < end && weft_takes_part(move, i, here));
        }
      } else if (arithmetic == WEFT_REDUCTIONS && weft_computes(move)) {
        weft_reduce_rows(move, sum, units, first, width, depth);
      }
    }
    WEFT_ROLLED
    for (int i = 0; move.to.rolled && !move.pairwise && i < move.to.count; i++) {
      WEFT_UNROLL
      for (int d = 0; d < depth; d++)
        weft_store_operand(move, i, weft_offset(move, at + d * step), units[d * width],
                           !stop && weft_offset(move, at + d * step) < end);
    }
    WEFT_UNROLL
    for (int d = 0; d < depth && !move.pairwise && !move.to.rolled; d++)
      weft_store_everywhere(move, weft_offset(move, at + d * step), units[d * width],
                            !stop && weft_offset(move, at + d * step) < end);
    if (WEFT_RARELY(stop)) return at;
    WEFT_UNROLL
    for (int d = 0; d < depth; d++) at = weft_offset(move, at + (!d || at < end ? step : 0));
  }
  return at;
}

/* The same, in passes that keep as many loads in flight as the number of sources allows. */
WEFT_INLINE size_t weft_move_fast(weft_group group, weft_transfer move, size_t end, weft_arithmetic arithmetic) {
  enum { ALL = WEFT_IN_FLIGHT, HALF = WEFT_IN_FLIGHT / 2 };
  int count = move.from.count, width = HALF, depth = 1;
  if (move.from.unrolled && count <= ALL) {
    int loads = move.from.is_short ? HALF : ALL;
    width = count, depth = weft_unit(move) == 16 && count < loads ? loads / count : 1;
  } else if (WEFT_128_REGISTERS && weft_unit(move) == 16 && !move.from.is_short) {
    move = weft_afresh(move);
    group.index = weft_opaque_int((int)group.index), group.size = weft_opaque_int((int)group.size);
    move.to.rolled |= !move.to.unrolled;
    if (count > HALF) return weft_move_passes(group, move, end, ALL, 1, arithmetic);
    if (arithmetic == WEFT_ONLY_COPIES && count <= 2) return weft_move_passes(group, move, end, 2, ALL / 2, arithmetic);
    depth = 2;
  }
  return weft_move_passes(group, move, end, width, depth, arithmetic);
}
