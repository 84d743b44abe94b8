/* The out-of-line half of the data path: any type, operator, alignment and length, and waits of any duration. */
#pragma once

#include <weft/device/average.h>
#include <weft/device/path_transfer.h>

typedef uint16_t __attribute__((may_alias)) weft_alias16;

/* Up to a unit of plain memory, wherever it lies, shared memory too. What is missing reads as zero. */
WEFT_INLINE weft_pair weft_load_part(const char *from, uint32_t bytes) {
  WEFT_IF_OBSERVED(weft_lane_report(WEFT_ACCESS_LOAD, from, bytes));
  if (bytes == 16 && (size_t)from % 16 == 0) return *(const weft_pair *)from;
  weft_pair data = {0, 0};
  if (bytes == 8 && (size_t)from % 8 == 0) return data.low = *(const weft_alias64 *)from, data;
  uint32_t width = ((size_t)from | bytes) % 2 ? 1 : 2;
  WEFT_ROLLED
  for (uint32_t i = 0; i < bytes; i += width) {
    uint64_t piece = width == 2 ? *(const weft_alias16 *)(from + i) : (uint8_t)from[i];
    if (i < 8) data.low |= piece << 8 * i;
    else data.high |= piece << 8 * (i - 8);
  }
  return data;
}

WEFT_INLINE void weft_store_part(char *to, weft_pair data, uint32_t bytes) {
  WEFT_IF_OBSERVED(weft_lane_report(WEFT_ACCESS_STORE, to, bytes));
  if ((bytes == 8 || bytes == 16) && ((size_t)to & (bytes - 1)) == 0) {
    if (bytes == 16) *(weft_pair *)to = data;
    else *(weft_alias64 *)to = data.low;
    return;
  }
  uint32_t width = ((size_t)to | bytes) % 2 ? 1 : 2;
  WEFT_ROLLED
  for (uint32_t i = 0; i < bytes; i += width) {
    uint64_t piece = (i < 8 ? data.low : data.high) >> 8 * (i % 8);
    if (width == 2) *(weft_alias16 *)(to + i) = (uint16_t)piece;
    else to[i] = (char)piece;
  }
}

/* A switch reduces only whole aligned units, but the rest of a unit is always there to be read. */
WEFT_INLINE weft_pair weft_multicast_reduce_part(const char *from, uint32_t bytes, weft_reduction how) {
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

WEFT_INLINE void weft_multicast_store_part(char *to, weft_pair data, uint32_t bytes) {
  weft_share share;
  WEFT_ROLLED
  for (int i = 0; weft_share_of(to, data, bytes, i, &share); i++) {
    if (~share.mask) weft_multicast_store_bits(share.word, share.value, share.mask);
    else weft_multicast_store_word(share.word, share.value);
  }
}

/* Returns false if the operand is a packet that has not arrived. */
WEFT_INLINE bool weft_read_operand(const weft_transfer *move, int i, size_t at, uint32_t bytes, bool common,
                                   weft_pair *data) {
  const char *source = weft_operand_at(move->from, i, at);
  if (!weft_operand_is_packets(move->from, i)) {
    *data = move->from.multicast && !common ? weft_multicast_reduce_part(source, bytes, move->how)
                                            : weft_load_part(source, bytes);
    return true;
  }
  weft_packet16 packet = weft_load_pair_if(true, (const weft_packet16 *)source);
  data->low = weft_unpack16(packet);
  data->high = 0;
  return !weft_packet16_strays(packet, move->from.flag);
}

WEFT_INLINE void weft_write_operand(const weft_transfer *move, int i, size_t at, uint32_t bytes, weft_pair data) {
  if (weft_operand_skipped(move->to, i)) return;
  char *destination = weft_operand_at(move->to, i, at);
  if (move->to.multicast && move->to.packets) weft_multicast_packet(destination, data.low, move->to.flag);
  else if (move->to.multicast) weft_multicast_store_part(destination, data, bytes);
  else if (weft_operand_is_packets(move->to, i))
    weft_packet16_write((weft_packet16 *)destination, data.low, move->to.flag);
  else weft_store_part(destination, data, bytes);
}

#define WEFT_BY_COMMON_TYPE(call, value, type) \
  ((type) == WEFT_F16 ? call(value, WEFT_F16) : (type) == WEFT_BF16 ? call(value, WEFT_BF16) : call(value, WEFT_F32))

/* Moves the unit at `at`. Returns -1, or the source at which it stopped: the first that has not arrived, or one after
 * which weft_unless_failed found a failure. */
WEFT_INLINE int weft_try_unit(const weft_transfer *move, size_t at, bool common) {
  weft_wide partial[2]; /* indexed at run time, so that the arithmetic is there once and takes few registers */
  int words =
      move->pairwise || (move->from.count == 1 && (common || !weft_is_weighted(*move))) ? 0 : (int)weft_unit(*move) / 8;
  weft_pair data = {0, 0};
  weft_type type = move->how.type;
  uint32_t bytes = 0, unit = (uint32_t)weft_unit(*move);
  bool averages_integers = !common && move->weights.divisor && weft_is_integer(type) && move->how.op == WEFT_SUM;
  WEFT_ROLLED
  for (int i = 0; i < move->from.count; i++) {
    size_t length = move->pairwise ? weft_slice_bytes(move->bytes, move->total, i) : move->bytes;
    if (at >= length || (move->pairwise && weft_operand_skipped(move->to, i))) continue;
    bytes = length - at < unit ? (uint32_t)(length - at) : unit;
    if (!weft_read_operand(move, i, at, bytes, common, &data)) return i;
    bool writes_next = move->pairwise || i == move->from.count - 1;
    if (move->to.guarded && writes_next && weft_load_relaxed(&move->watch->stop)) return i;
    if (move->pairwise) weft_write_operand(move, i, at, bytes, data);
    WEFT_ROLLED
    for (int w = 0; w < words; w++) {
      uint64_t word = w ? data.high : data.low;
      if (averages_integers) {
        weft_wide term = weft_widen_integers(word, move->weights.factors ? move->weights.factors[i] : 1, type);
        partial[w] = i ? weft_add_integers(partial[w], term, type) : term;
        continue;
      }
      weft_wide next = common ? WEFT_BY_COMMON_TYPE(weft_widen, word, type) : weft_widen(word, type);
      if (!common && move->weights.factors) next = weft_weigh(next, move->weights.factors[i], false, type);
      partial[w] = common || !i ? weft_add_wide(partial[w], next, !i) : weft_fold_wide(partial[w], next, move->how);
    }
  }
  if (move->pairwise) return -1;
  WEFT_ROLLED
  for (int w = words; w--;) {
    data.high = data.low;
    if (averages_integers)
      partial[w] = weft_widen(weft_divide_integers(partial[w], move->weights.divisor, type), WEFT_U64);
    else if (!common && move->weights.divisor) partial[w] = weft_weigh(partial[w], move->weights.divisor, true, type);
    data.low = common ? WEFT_BY_COMMON_TYPE(weft_narrow, partial[w], type) : weft_narrow(partial[w], type);
  }
  WEFT_ROLLED
  for (int i = 0; i < move->to.count; i++) weft_write_operand(move, i, at, bytes, data);
  return -1;
}

#undef WEFT_BY_COMMON_TYPE

/* What is left of a transfer for one thread: the units at `at`, `at` + `step`, and so on to the end. */
typedef struct weft_rest {
  weft_transfer move;
  size_t at, step;
  int late; /* the source that is to be waited for, or -1 */
} weft_rest;

/* Returns whether it has reached the end. No partial result is kept across a wait. */
WEFT_INLINE bool weft_move_on(weft_rest *rest, bool common) {
  WEFT_ROLLED
  while (rest->at < rest->move.bytes && (rest->late = weft_try_unit(&rest->move, rest->at, common)) < 0)
    rest->at += rest->step;
  return rest->late < 0;
}

/* Follows a move that has stopped short. Whoever leaves a write out must fail the comm before it can signal. */
WEFT_INLINE bool weft_was_stopped(weft_transfer move) {
  return move.to.guarded && !weft_healthy(move.watch, weft_load_relaxed(&move.watch->stop));
}

/* Returns false if the comm has failed, and so no packet is to be written or waited for. */
WEFT_INLINE bool weft_may_move_on(const weft_rest *rest) {
  const weft_transfer *move = &rest->move;
  uint64_t unused;
  if (rest->late < 0) return !move->to.packets || weft_healthy(move->watch, weft_load_cached(&move->watch->stop));
  const weft_packet16 *packet = (const weft_packet16 *)weft_operand_at(move->from, rest->late, rest->at);
  return weft_packet16_read(move->watch, move->from.peer + rest->late, packet, move->from.flag, &unused);
}

/* Every register that a routine takes, with those it calls, is one that its callers cannot keep anything in. So moving
 * and waiting are called in turns, and the transfer stays in memory. Copies and common sums have a routine of their
 * own, since a kernel's launch takes longer the more code it has, even if that never runs. */
WEFT_OUTLINE bool weft_move_general(weft_rest *rest) { return weft_move_on(rest, false); }
WEFT_OUTLINE bool weft_move_common(weft_rest *rest) { return weft_move_on(rest, true); }
WEFT_OUTLINE bool weft_await_rest(const weft_rest *rest) { return weft_may_move_on(rest); }

/* Both for a copy from one buffer to one other, which fits in registers and brings no arithmetic along. */
enum { WEFT_TO_PACKETS = 1, WEFT_FROM_PACKETS = 2, WEFT_TO_MULTICAST = 4, WEFT_TO_GUARDED = 8 };

WEFT_OUTLINE bool weft_copy_general(const void *to, const void *from, size_t bytes, size_t at, size_t step, int forms,
                                    uint32_t to_flag, uint32_t from_flag, int peer, weft_watch *watch) {
  weft_transfer move = {weft_as_packets(weft_buffer(to), to_flag, peer),
                        weft_as_packets(weft_buffer(from), from_flag, peer),
                        bytes,
                        bytes,
                        watch,
                        weft_sum_of(WEFT_U8),
                        false,
                        true,
                        {NULL, 0}};
  move.to.packets = forms & WEFT_TO_PACKETS;
  move.from.packets = forms & WEFT_FROM_PACKETS;
  move.to.multicast = forms & WEFT_TO_MULTICAST;
  move.to.guarded = forms & WEFT_TO_GUARDED;
  weft_rest rest = {move, at, step, -1};
  WEFT_ROLLED
  while (weft_may_move_on(&rest)) {
    if (weft_move_on(&rest, true)) return true;
    if (weft_was_stopped(move)) break;
  }
  return false;
}
