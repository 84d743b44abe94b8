/* The data path's general loop: any alignment and length, and waits of any duration. It is inlined too, since a list's
 * constants save most of the instructions that its addresses take. */
#pragma once

#include <weft/device/path_fast.h>
#include <weft/device/path_long.h>

/* A switch reduces only whole aligned units, but the rest of a unit is always there to be read. */
WEFT_OUTLINE weft_pair weft_multicast_reduce_part(const char *from, uint32_t bytes, weft_reduction how) {
  weft_pair data = {0, 0};
  WEFT_ROLLED
  for (int start = -(int)((size_t)from % 16); start < (int)bytes; start += 16) {
    weft_pair unit = weft_multicast_reduce(from + start, how);
    WEFT_ROLLED
    for (int i = start < 0 ? 0 : start; i < (int)bytes && i < start + 16; i++) {
      uint64_t byte = (i - start < 8 ? unit.low : unit.high) >> 8 * ((i - start) % 8) & 0xff;
      if (i < 8) data.low |= byte << 8 * i;
      else data.high |= byte << 8 * (i - 8);
    }
  }
  return data;
}

WEFT_OUTLINE void weft_multicast_store_part(char *to, weft_pair data, uint32_t bytes) {
  weft_share share;
  WEFT_ROLLED
  for (int i = 0; weft_share_of(to, data, bytes, i, &share); i++) {
    if (~share.mask) weft_multicast_store_bits(share.word, share.value, share.mask);
    else weft_multicast_store_word(share.word, share.value);
  }
}

/* The bytes that source `i` has of the unit at `at`. */
WEFT_INLINE int weft_source_bytes(weft_transfer move, int i, size_t at, int unit) {
  if (i >= move.from.count || (move.pairwise && weft_operand_skipped(move.to, i))) return 0;
  /* Units of 8 bytes are taken one at a time, so they are known to be short of the end. */
  int bytes = unit == 16 ? weft_bytes_before(move.bytes, at, 16) : move.bytes - at < 8 ? (int)(move.bytes - at) : 8;
  int of_all = move.pairwise ? weft_bytes_before(move.total, i * move.bytes + at, unit) : unit;
  return of_all < bytes ? of_all : bytes;
}

/* A thread goes through the sources of a unit in rows, and then on to its next unit. This is where a row starts. */
typedef struct weft_cursor {
  size_t at;
  int first;
} weft_cursor;

WEFT_INLINE weft_cursor weft_next_row(weft_cursor c, int count, int width, size_t step) {
  weft_cursor same_unit = {c.at, c.first + width}, next_unit = {c.at + step, 0};
  return count > width && same_unit.first < count ? same_unit : next_unit;
}

/* Loads `depth` rows of `width` sources. */
WEFT_INLINE void weft_load_rows(weft_transfer move, weft_pair *units, weft_cursor c, int width, int depth, size_t step,
                                int unit) {
  weft_raw raws[WEFT_IN_FLIGHT];
  const char *sources[WEFT_IN_FLIGHT];
  WEFT_UNROLL
  for (int k = 0; k < depth * width; k++) {
    int i = c.first + k % width;
    sources[k] = weft_operand_at(move.from, weft_clamp(move.from, i), 0);
    raws[k] = weft_load_raw(sources[k], c.at, weft_source_bytes(move, i, c.at, unit), unit, false);
    if (k % width == width - 1) c = weft_next_row(c, move.from.count, width, step);
  }
  WEFT_UNROLL
  for (int k = 0; k < depth * width; k++) units[k] = weft_realign(raws[k], sources[k], false);
}

WEFT_OUTLINE bool weft_await_packet(weft_watch *watch, int peer, const char *packet, uint32_t flag) {
  uint64_t unused;
  return weft_packet16_read(watch, peer, (const weft_packet16 *)packet, flag, &unused);
}

/* What becomes of a unit, unless it is the number of a source that is late. */
enum { WEFT_MOVED = -1, WEFT_STOPPED = -2 };

/* Polls a row of packets together. */
WEFT_INLINE int weft_poll_ragged(weft_transfer move, weft_pair *units, int first, int width, size_t at) {
  weft_operands from = move.from;
  bool has_own = from.has_own && from.own >= first && from.own < first + width;
  weft_raw raw =
      weft_load_raw(from.own_data, has_own ? at : 0, has_own ? weft_source_bytes(move, from.own, at, 8) : 0, 8, false);
  WEFT_ROLLED
  for (int spins = 0;; spins++) {
    uint32_t strays[WEFT_IN_FLIGHT], any = 0;
    WEFT_UNROLL
    for (int j = 0; j < width; j++) {
      bool polled = !weft_operand_is_own(from, first + j) &&
                    (move.pairwise ? weft_source_bytes(move, first + j, at, 8) : first + j < from.count);
      units[j] = weft_load_pair_if(polled, (const weft_pair *)weft_operand_base(from, weft_clamp(from, first + j), at));
      any |= strays[j] = polled ? weft_packet16_strays(units[j], from.flag) : 0;
    }
    if (!any) break;
    if (WEFT_RARELY(spins >= WEFT_SPINS / 8)) {
      int late = first;
      WEFT_UNROLL
      for (int j = width - 1; j >= 0; j--) late = strays[j] ? first + j : late;
      return late;
    }
    weft_pause();
  }
  uint64_t own = weft_realign(raw, from.own_data, false).low;
  WEFT_UNROLL
  for (int j = 0; j < width; j++) units[j].low = weft_operand_is_own(from, first + j) ? own : weft_unpack16(units[j]);
  return WEFT_MOVED;
}

WEFT_INLINE void weft_store_plainly(weft_operands to, int i, size_t at, weft_pair data, int bytes, int unit) {
  char *destination = weft_operand_at(to, i, at);
  if (!to.multicast) weft_store_unaligned(destination, data, bytes, unit, weft_operand_streams(to, i));
  else if (bytes) weft_multicast_store_part(destination, data, bytes);
}

/* Stores to destination `i` if it is packets, which tell nothing of what lay beyond the source's end. */
WEFT_INLINE void weft_store_packet(weft_operands to, int i, size_t at, weft_pair data, int bytes) {
  bool when = bytes && !weft_operand_is_own(to, i) && !weft_operand_skipped(to, i);
  uint64_t word = data.low & ~(uint64_t)0 >> (-8 * bytes & 63);
  char *destination = weft_operand_base(to, weft_clamp(to, i), at);
  if (!to.multicast) weft_store_pair_if(when, (weft_pair *)destination, weft_pack16(word, to.flag));
  else if (when) weft_multicast_packet(destination, word, to.flag);
}

/* Stores each unit of a row to the destination of its source. */
WEFT_INLINE void weft_store_pairwise(weft_transfer move, const weft_pair *row, int first, int width, size_t at,
                                     int unit) {
  bool packets = unit == 8 && move.to.packets;
  WEFT_UNROLL
  for (int j = 0; j < width; j++) {
    int i = first + j, bytes = weft_source_bytes(move, i, at, unit);
    if (packets) weft_store_packet(move.to, i, at, row[j], bytes);
    if (!packets || weft_operand_is_own(move.to, i))
      weft_store_plainly(move.to, weft_clamp(move.to, i), at, row[j], bytes, unit);
  }
}

WEFT_INLINE void weft_store_to_all(weft_transfer move, weft_pair data, size_t at, int unit) {
  weft_operands to = move.to;
  int bytes = weft_source_bytes(move, 0, at, unit);
  if (unit == 8 && to.packets) {
    WEFT_UNROLL_8
    for (int i = 0; i < to.count && to.unrolled; i++) weft_store_packet(to, i, at, data, bytes);
    WEFT_ROLLED
    for (int i = 0; i < to.count && !to.unrolled; i++) weft_store_packet(to, i, at, data, bytes);
    if (to.has_own && !to.skips_own && (uint32_t)to.own < (uint32_t)to.count)
      weft_store_plainly(to, to.own, at, data, bytes, 8);
    return;
  }
  WEFT_ROLLED
  for (int i = 0; i < to.count; i++)
    if (!weft_operand_skipped(to, i)) weft_store_plainly(to, i, at, data, bytes, unit);
}

/* Moves this thread's units from `at` on, which lie `step` apart, or leaves `at` where a packet is late. */
WEFT_INLINE int weft_move_rows(weft_transfer move, size_t *at, size_t step, int unit, weft_arithmetic arithmetic) {
  bool reduces = arithmetic == WEFT_REDUCTIONS && weft_computes(move),
       deep = unit == 16 && move.common && !move.from.multicast && !move.to.multicast && !move.pairwise;
  int count = move.from.count, slots = WEFT_IN_FLIGHT / 2;
  if (WEFT_128_REGISTERS && arithmetic == WEFT_REDUCTIONS && deep && move.from.unrolled) slots = WEFT_IN_FLIGHT;
  int width = move.from.unrolled && count <= slots ? count : WEFT_IN_FLIGHT / 2;
  int depth = arithmetic == WEFT_REDUCTIONS && deep ? slots / width : 1;
  weft_wide partials[2] = {{{{0}}, {{0}}}, {{{0}}, {{0}}}};
  weft_cursor c = {*at, 0};
  WEFT_ROLLED
  while (c.at < move.bytes) {
    weft_pair units[WEFT_IN_FLIGHT];
    uint32_t stop = unit == 8 && move.to.packets ? (uint32_t)weft_load_cached(&move.watch->stop) : 0;
    if (move.from.multicast) {
      units[0] = weft_multicast_reduce_part(weft_operand_at(move.from, 0, c.at), weft_source_bytes(move, 0, c.at, unit),
                                            move.how);
    } else if (unit == 8 && move.from.packets) {
      int late = weft_poll_ragged(move, units, c.first, width, c.at);
      if (WEFT_RARELY(late >= 0)) return *at = c.at, stop ? WEFT_STOPPED : late;
    } else {
      weft_load_rows(move, units, c, width, depth, step, unit);
    }
    if (move.to.guarded) stop = (uint32_t)weft_load_relaxed(&move.watch->stop);
    if (WEFT_RARELY(stop)) return WEFT_STOPPED;

    WEFT_UNROLL
    for (int k = 0; k < depth * width; k += width) {
      if (reduces) weft_reduce_rows(move, partials, &units[k], c.first, width, 1);
      if (move.pairwise) weft_store_pairwise(move, &units[k], c.first, width, c.at, unit);
      else if (c.first + width >= count) weft_store_to_all(move, units[k], c.at, unit);
      c = weft_next_row(c, move.from.count, width, step);
      if (c.at >= move.bytes) break;
    }
  }
  return WEFT_MOVED;
}

/* Whoever leaves a write out must fail the comm before it can signal. */
WEFT_INLINE bool weft_give_up(weft_watch *watch) { return weft_healthy(watch, weft_load_relaxed(&watch->stop)); }

/* Moves this thread's units from `at` on, which lie `step` apart. Returns false if the comm has failed. A wait cannot
 * use the registers that are kept across it, so a late unit is begun again. */
WEFT_INLINE bool weft_move_general(weft_transfer move, size_t at, size_t step, int unit, weft_arithmetic arithmetic) {
  WEFT_ROLLED
  for (;;) {
    int outcome = weft_move_rows(move, &at, step, unit, arithmetic);
    if (outcome < 0) return outcome == WEFT_MOVED || weft_give_up(move.watch);
    if (!weft_await_packet(move.watch, move.from.peer + outcome, weft_operand_base(move.from, outcome, at),
                           move.from.flag))
      return false;
  }
}
