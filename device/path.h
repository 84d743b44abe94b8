/* The one data path: read N sources, reduce them in order, write M destinations, each plain or packets.
 * It alone deals with tails and misalignment, and every algorithm is a schedule of calls to it.
 *
 * Data moves in units of 16 bytes, or of 8 where packets take part, and unit u always falls to thread u % size of
 * the group. So a thread may overwrite what it read in an earlier call, and no call here synchronises.
 * Each returns false, in the threads concerned, if the comm failed before a packet could be read or written.
 * `watch` may be NULL where there are no packets. */
#pragma once

#include <weft/device/group.h>
#include <weft/device/path_fast.h>
#include <weft/device/path_general.h>

WEFT_INLINE bool weft_move(weft_group group, weft_transfer move, size_t fast_bytes) {
  size_t unit = weft_unit(move), at = group.index * unit, step = group.size * unit;
  if (weft_operands_aligned(move.to, unit) && weft_operands_aligned(move.from, unit))
    at = weft_move_fast(move, at, step, fast_bytes / unit * unit);
  if (!WEFT_RARELY(at < move.bytes)) return true;
  weft_transfer copy = move; /* so that only this branch puts it in memory */
  return weft_move_general(&copy, at, step);
}

/* Copies one source to every destination. */
WEFT_INLINE bool weft_copy(weft_group group, weft_operands to, weft_operands from, size_t bytes, weft_watch *watch) {
  from.count = 1;
  weft_transfer move = {to, from, bytes, bytes, watch, WEFT_F32, WEFT_SUM, false};
  return weft_move(group, move, bytes);
}

/* Copies source i to destination i. Together they are `total` bytes cut into slices of `slice`, so the last ones
 * may be short or empty. */
WEFT_INLINE bool weft_copy_each(weft_group group, weft_operands to, weft_operands from, size_t slice, size_t total,
                                weft_watch *watch) {
  weft_transfer move = {to, from, slice, total, watch, WEFT_F32, WEFT_SUM, true};
  size_t last = weft_slice_bytes(slice, total, from.count - 1);
  return weft_move(group, move, last && last % weft_unit(move) == 0 ? slice : last);
}

/* Reduces the sources, in their order, into every destination. A single source is copied. */
WEFT_INLINE bool weft_combine(weft_group group, weft_operands to, weft_operands from, size_t bytes, weft_type type,
                              weft_op op, weft_watch *watch) {
  weft_transfer move = {to, from, bytes, bytes, watch, type, op, false};
  return weft_move(group, move, from.count == 1 || (op == WEFT_SUM && type != WEFT_I32) ? bytes : 0);
}
