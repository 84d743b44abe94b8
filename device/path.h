/* The one data path: read N sources, reduce them in order, write M destinations, each plain, packets or multicast.
 * It alone deals with tails and misalignment, and every algorithm is a schedule of calls to it.
 *
 * Data moves in units of 16 bytes, or of 8 where packets take part, and unit u always falls to thread u % size of
 * the group. So a thread may overwrite what it read in an earlier call, and no call here synchronises.
 * Each returns false, in the threads concerned, if the comm failed before a packet could be read or written, or a
 * destination of weft_unless_failed. Without those `watch` may be NULL; a reduction that a switch lacks then traps.
 *
 * Whole aligned units go through the loop of path_fast.h. What that leaves goes through the one of path_general.h, or
 * if it is a long copy through one of path_long.h. With WEFT_128_REGISTERS, the rarer reductions of plain memory have
 * that of path_reducer.h instead. */
#pragma once

#include <weft/device/path_fast.h>
#include <weft/device/path_general.h>
#include <weft/device/path_reducer.h>

WEFT_INLINE bool weft_is_plain(weft_transfer move) {
  return weft_unit(move) == 16 && !move.to.multicast && !move.from.multicast;
}

/* Whether the warp that is at `at` has so many units a thread to move that a long loop waits for fewer loads in turn.
 */
WEFT_INLINE bool weft_is_long(weft_group group, weft_transfer move, size_t at) {
  size_t least = (size_t)group.size * (move.from.count <= WEFT_IN_FLIGHT / 2 ? 16 : 32);
  return weft_is_plain(move) && (at | (16 * weft_warp_size() - 1)) + least < move.bytes;
}

/* How far the fast loop may go, if it knows how to move the first `bytes`. A warp that took some units through each of
 * two loops would take twice as long, so the one that has a ragged unit leaves all of its own. */
WEFT_INLINE size_t weft_fast_end(weft_transfer move, size_t bytes) {
  size_t unit = weft_unit(move), end = bytes % unit ? bytes & -(unit * weft_warp_size()) : bytes;
  return weft_operands_aligned(move.to, unit) && weft_operands_aligned(move.from, unit) ? end : 0;
}

/* Moves what the other loops have left, from `at` on. */
WEFT_INLINE bool weft_finish(weft_group group, weft_transfer move, size_t at, weft_arithmetic arithmetic) {
  if (!WEFT_RARELY(at < move.bytes)) return true;
  size_t step = group.size * weft_unit(move);
  if (weft_unit(move) == 8) return weft_move_general(move, at, step, 8, arithmetic);
  move = weft_afresh(move), at = weft_opaque(at), step = weft_opaque(step);
  if (move.pairwise && weft_is_long(group, move, at))
    return weft_copy_each_long(move, at, step) || weft_give_up(move.watch);
  bool copies = arithmetic == WEFT_ONLY_COPIES || (move.from.single && !weft_is_weighted(move));
  if (copies && !move.pairwise && weft_is_plain(move))
    return weft_copy_long(move, at, step) || weft_give_up(move.watch);
  return weft_move_general(move, at, step, 16, arithmetic);
}

/* Copies one source to every destination. */
WEFT_INLINE bool weft_copy(weft_group group, weft_operands to, weft_operands from, size_t bytes, weft_watch *watch) {
  from.count = 1;
  from.unrolled = true;
  weft_transfer move = {to, from, bytes, bytes, watch, weft_sum_of(WEFT_U8), false, true, {NULL, 0}, {0, NULL, 0}};
  return weft_finish(group, move, weft_move_fast(group, move, weft_fast_end(move, bytes), WEFT_ONLY_COPIES),
                     WEFT_ONLY_COPIES);
}

/* Copies source i to destination i. Together they are `total` bytes cut into slices of `slice`, so the last ones
 * may be short or empty. */
WEFT_INLINE bool weft_copy_each(weft_group group, weft_operands to, weft_operands from, size_t slice, size_t total,
                                weft_watch *watch) {
  weft_transfer move = {to, from, slice, total, watch, weft_sum_of(WEFT_U8), true, true, {NULL, 0}, {0, NULL, 0}};
  size_t last = weft_slice_bytes(slice, total, from.count - 1);
  size_t end = weft_fast_end(move, last && last % weft_unit(move) == 0 ? slice : last);
  return weft_finish(group, move, weft_move_fast(group, move, end, WEFT_ONLY_COPIES), WEFT_ONLY_COPIES);
}

/* weft_combine with weights, which a multicast source cannot have. A kernel that is given `how` at run time is
 * compiled either for any reduction, or for `common` sums alone: those that weft_is_common tells, with no factors,
 * and divided only by a power of two. */
WEFT_INLINE bool weft_combine_as(weft_group group, weft_operands to, weft_operands from, size_t bytes,
                                 weft_reduction how, weft_weights weights, bool common, weft_watch *watch) {
  if (from.multicast && watch && WEFT_RARELY(!weft_multicast_can_reduce(how))) {
    weft_fail(watch, WEFT_FAULT_REDUCTION, watch->rank, how.type, how.op, 0, 0);
    return false;
  }
  weft_transfer move = {to, from, bytes, bytes, watch, how, false, common, weights, {0, NULL, 0}};
  weft_demand(from.multicast ? !weft_is_weighted(move) : !common || !(weights.factors || weights.divisor & 0x7fffff));
  size_t at = group.index * weft_unit(move);
  if (WEFT_128_REGISTERS && weft_is_plain(move)) {
    if (!common)
      return at >= bytes ||
             weft_reduce_plain(weft_list_of(to), weft_list_of(from), weft_reducer_for(how, weights, from.count), bytes,
                               at, (size_t)group.size * 16, to.guarded ? &watch->stop : NULL) ||
             !to.guarded || weft_give_up(watch);
    move.common = true; /* as a constant */
  }
  if (!common && weft_computes(move)) move.reducer = weft_reducer_for(how, weights, from.count);
  if (!from.multicast || !to.packets) at = weft_move_fast(group, move, weft_fast_end(move, bytes), WEFT_REDUCTIONS);
  return weft_finish(group, move, at, WEFT_REDUCTIONS);
}

/* Reduces the sources, in their order, into every destination. A single source is copied. */
WEFT_INLINE bool weft_combine(weft_group group, weft_operands to, weft_operands from, size_t bytes, weft_reduction how,
                              weft_watch *watch) {
  weft_weights none = {NULL, 0};
  return weft_combine_as(group, to, from, bytes, how, none, weft_is_common(how), watch);
}
