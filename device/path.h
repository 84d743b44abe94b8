/* The one data path: read N sources, reduce them in order, write M destinations, each plain, packets or multicast.
 * It alone deals with tails and misalignment, and every algorithm is a schedule of calls to it.
 *
 * Data moves in units of 16 bytes, or of 8 where packets take part, and unit u always falls to thread u % size of
 * the group. So a thread may overwrite what it read in an earlier call, and no call here synchronises.
 * Each returns false, in the threads concerned, if the comm failed before a packet could be read or written, or a
 * destination of weft_unless_failed. Without those `watch` may be NULL; a reduction that a switch lacks then traps. */
#pragma once

#include <weft/device/path_fast.h>
#include <weft/device/path_general.h>

/* How far the fast half may go, if it knows how to move the first `bytes`. */
WEFT_INLINE size_t weft_fast_end(weft_transfer move, size_t bytes) {
  size_t unit = weft_unit(move);
  return weft_operands_aligned(move.to, unit) && weft_operands_aligned(move.from, unit) ? bytes / unit * unit : 0;
}

/* Hands what is left from `at` on to the general half. */
WEFT_INLINE bool weft_finish(weft_group group, weft_transfer move, size_t at) {
  size_t step = group.size * weft_unit(move);
  if (!WEFT_RARELY(at < move.bytes)) return true;
  if (move.to.single && move.from.single && !move.from.multicast && !move.pairwise)
    return weft_copy_general(move.to.first, move.from.first, move.bytes, at, step,
                             move.to.packets * WEFT_TO_PACKETS | move.from.packets * WEFT_FROM_PACKETS |
                                 move.to.multicast * WEFT_TO_MULTICAST | move.to.guarded * WEFT_TO_GUARDED,
                             move.to.flag, move.from.flag, move.from.peer, move.watch);
  weft_rest rest = {move, at, step, -1}; /* so that only this branch puts it in memory */
  WEFT_ROLLED
  while (weft_unit(move) == 16 || weft_await_rest(&rest)) {
    if (move.common && !move.from.multicast ? weft_move_common(&rest) : weft_move_general(&rest)) return true;
    if (weft_was_stopped(move)) break;
  }
  return false;
}

/* Copies one source to every destination. */
WEFT_INLINE bool weft_copy(weft_group group, weft_operands to, weft_operands from, size_t bytes, weft_watch *watch) {
  from.count = 1;
  from.unrolled = true;
  weft_transfer move = {to, from, bytes, bytes, watch, weft_sum_of(WEFT_U8), false, true, {NULL, 0}};
  return weft_finish(group, move, weft_move_fast(group, move, weft_fast_end(move, bytes), WEFT_ONLY_COPIES));
}

/* Copies source i to destination i. Together they are `total` bytes cut into slices of `slice`, so the last ones
 * may be short or empty. */
WEFT_INLINE bool weft_copy_each(weft_group group, weft_operands to, weft_operands from, size_t slice, size_t total,
                                weft_watch *watch) {
  weft_transfer move = {to, from, slice, total, watch, weft_sum_of(WEFT_U8), true, true, {NULL, 0}};
  size_t last = weft_slice_bytes(slice, total, from.count - 1);
  size_t end = weft_fast_end(move, last && last % weft_unit(move) == 0 ? slice : last);
  return weft_finish(group, move, weft_move_fast(group, move, end, WEFT_ONLY_COPIES));
}

/* weft_combine with weights, which a multicast source cannot have. A kernel that is given `how` at run time is
 * compiled either for any reduction, or for `common` sums alone: those that weft_is_common tells, unweighted. */
WEFT_INLINE bool weft_combine_as(weft_group group, weft_operands to, weft_operands from, size_t bytes,
                                 weft_reduction how, weft_weights weights, bool common, weft_watch *watch) {
  if (from.multicast && watch && WEFT_RARELY(!weft_multicast_can_reduce(how))) {
    weft_fail(watch, WEFT_FAULT_REDUCTION, watch->rank, how.type, how.op, 0, 0);
    return false;
  }
  weft_transfer move = {to, from, bytes, bytes, watch, how, false, common, weights};
  weft_demand(!weft_is_weighted(move) || !(common || from.multicast));
  bool fast = from.multicast ? !to.packets : common || weft_is_fast(move);
  size_t end = weft_fast_end(move, fast ? bytes : 0);
  return weft_finish(group, move, weft_move_fast(group, move, end, common ? WEFT_COMMON_SUMS : WEFT_ANY_SUMS));
}

/* Reduces the sources, in their order, into every destination. A single source is copied. */
WEFT_INLINE bool weft_combine(weft_group group, weft_operands to, weft_operands from, size_t bytes, weft_reduction how,
                              weft_watch *watch) {
  weft_weights none = {NULL, 0};
  return weft_combine_as(group, to, from, bytes, how, none, weft_is_common(how), watch);
}
