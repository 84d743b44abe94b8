/* The inlined half of the data path: whole aligned units, copied or summed in f32, with packets that are not
 * late. It handles no failure. It stops instead, and leaves the rest to the general half.
 *
 * A small collective takes as long as one warp needs for its instructions, so accesses here are made under a
 * condition rather than behind a branch, and loops over operands are unrolled. */
#pragma once

#include <weft/device/path_transfer.h>

/* A thread issues this many loads before it uses the first: enough to hide the latency of memory and links. */
enum { WEFT_IN_FLIGHT = 8 };

WEFT_INLINE bool weft_is_fast(weft_transfer move) {
  weft_reduction how = move.how;
  /* An unrolled loop divides only by a power of two, for which it can multiply by the reciprocal. */
  bool divisible = !move.from.unrolled || !(move.weights.divisor & 0x7fffff);
  if (weft_is_weighted(move)) return weft_is_common(how) && move.from.count > 1 && divisible;
  bool usual_fp8 = how.type == WEFT_USUAL_E4M3 || how.type == WEFT_E4M3B15;
  return move.from.count == 1 || weft_is_common(how) ||
         (usual_fp8 && how.op == WEFT_SUM && weft_accumulator(how) == WEFT_F32);
}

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
    bool streams = !to.has_own || i == to.own;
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
  const uint64_t *factors = weft_is_fp8(type) ? NULL : move.weights.factors;
  uint32_t divisor = weft_is_fp8(type) || first + width < move.from.count ? 0 : (uint32_t)move.weights.divisor;
  WEFT_UNROLL
  for (int j = 0; j < width; j++) {
    if (first + j >= move.from.count) continue;
    weft_wide next = weft_widen(high ? row[j].high : row[j].low, type);
    *sum = weft_add_wide(*sum, factors ? weft_weigh(next, factors[first + j], false, type) : next, !(first + j));
  }
  if (divisor) *sum = weft_weigh(*sum, move.from.unrolled ? 0x7f000000 - divisor : divisor, !move.from.unrolled, type);
  return weft_narrow(*sum, type);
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

/* The arithmetic that a transfer may need. The transfer says so too, but nvcc sees a struct's constants only once it
 * has inlined the whole kernel, whereas a constant argument drops dead code at each call. With the sums left in, every
 * copy would take it five times as long to compile. */
typedef enum weft_arithmetic { WEFT_ONLY_COPIES, WEFT_COMMON_SUMS, WEFT_ANY_SUMS } weft_arithmetic;

/* Moves this thread's units short of `end`, and returns where the first lies that it has not moved.
 * A pass loads `width` sources for each of `depth` units. There may be more sources only if the depth is 1. */
WEFT_INLINE size_t weft_move_fast(weft_group group, weft_transfer move, size_t end, weft_arithmetic arithmetic) {
  bool unrolled = move.from.unrolled && move.from.count <= WEFT_IN_FLIGHT;
  int count = move.from.count, width = unrolled ? count : WEFT_IN_FLIGHT / 2;
  int depth = unrolled && weft_unit(move) == 16 ? WEFT_IN_FLIGHT / count : 1;
  size_t at = group.index * weft_unit(move), step = group.size * weft_unit(move);
  WEFT_ROLLED
  while (at < end) {
    weft_wide sum[2] = {weft_widen(0, WEFT_F32), weft_widen(0, WEFT_F32)};
    weft_pair units[WEFT_IN_FLIGHT];
    uint32_t stop = move.to.packets ? (uint32_t)weft_load_cached(&move.watch->stop) : 0;
    WEFT_ROLLED
    for (int first = 0; first < count; first += width) {
      if (move.from.packets && WEFT_RARELY(!weft_poll_sources(move, units, first, width, at))) return at;
      WEFT_UNROLL
      for (int d = 0; d < depth && !move.from.packets; d++)
        weft_load_sources(move, &units[d * width], first, width, at + d * step, at + d * step < end);
      if (move.to.guarded) stop = (uint32_t)weft_load_relaxed(&move.watch->stop);

      if (move.pairwise) {
        WEFT_UNROLL
        for (int k = 0; k < depth * width; k++) {
          int i = first + k % width;
          size_t here = at + k / width * step;
          weft_store_operand(move, i, here, units[k], !stop && here < end && weft_takes_part(move, i, here));
        }
      } else if (arithmetic != WEFT_ONLY_COPIES && count > 1) {
        weft_type type = move.how.type;
        if (type == WEFT_F16) weft_sum_rows(move, sum, units, first, width, depth, WEFT_F16);
        else if (type == WEFT_BF16) weft_sum_rows(move, sum, units, first, width, depth, WEFT_BF16);
        else if (arithmetic == WEFT_COMMON_SUMS || type == WEFT_F32)
          weft_sum_rows(move, sum, units, first, width, depth, WEFT_F32);
        else if (type == WEFT_USUAL_E4M3) weft_sum_rows(move, sum, units, first, width, depth, WEFT_USUAL_E4M3);
        else weft_sum_rows(move, sum, units, first, width, depth, WEFT_E4M3B15);
      }
    }
    WEFT_ROLLED
    for (int i = 0; move.to.rolled && !move.pairwise && i < move.to.count; i++) {
      WEFT_UNROLL
      for (int d = 0; d < depth; d++)
        weft_store_operand(move, i, at + d * step, units[d * width], !stop && at + d * step < end);
    }
    WEFT_UNROLL
    for (int d = 0; d < depth && !move.pairwise && !move.to.rolled; d++)
      weft_store_everywhere(move, at + d * step, units[d * width], !stop && at + d * step < end);
    if (WEFT_RARELY(stop)) return at;
    WEFT_UNROLL
    for (int d = 0; d < depth; d++) at += at < end ? step : 0;
  }
  return at;
}
