/* The data path's loops for long copies of plain memory. A thread takes four of its units together, so what it spends
 * on an operand's address and alignment is shared among them. */
#pragma once

#include <weft/device/path_transfer.h>
#include <weft/device/target_unaligned.h>

enum { WEFT_DEPTH = 4 };

/* The units that a thread takes together. */
typedef struct weft_pass {
  size_t at, step;
  uint32_t sizes; /* each byte has the bytes of a unit */
} weft_pass;

WEFT_INLINE weft_pass weft_pass_at(size_t at, size_t step, size_t end, int depth) {
  weft_pass pass = {at, step, 0x10101010U >> 8 * (WEFT_DEPTH - depth)};
  if (at + (depth - 1) * step + 16 <= end) return pass;
  pass.sizes = 0;
  WEFT_ROLLED
  for (int d = 0; at < end; d++, at += step) pass.sizes |= (uint32_t)weft_bytes_before(end, at, 16) << 8 * d;
  return pass;
}

WEFT_INLINE int weft_size_in(weft_pass pass, int unit) { return (int)(pass.sizes >> 8 * unit & 0xff); }

WEFT_INLINE void weft_store_pass(weft_operands to, const weft_pair *units, weft_pass pass) {
  WEFT_ROLLED
  for (int i = 0; i < to.count; i++)
    if (!weft_operand_skipped(to, i))
      weft_store_several(weft_operand_at(to, i, pass.at), pass.step, units, pass.sizes, weft_operand_streams(to, i));
}

/* Copies this thread's units from `at` on. Returns false if it finds the comm stopped. */
WEFT_INLINE bool weft_copy_long(weft_transfer move, size_t at, size_t step) {
  WEFT_ROLLED
  for (; at < move.bytes; at += WEFT_DEPTH * step) {
    weft_pass pass = weft_pass_at(at, step, move.bytes, WEFT_DEPTH);
    weft_pair units[WEFT_DEPTH];
    const char *source = weft_operand_at(move.from, 0, at);
    weft_raw raws[WEFT_DEPTH];
    WEFT_UNROLL
    for (int d = 0; d < WEFT_DEPTH; d++) raws[d] = weft_load_raw(source, d * step, weft_size_in(pass, d), 16, false);
    WEFT_UNROLL
    for (int d = 0; d < WEFT_DEPTH; d++) units[d] = weft_realign(raws[d], source, false);
    if (move.to.guarded && WEFT_RARELY(weft_load_relaxed(&move.watch->stop))) return false;
    weft_store_pass(move.to, units, pass);
  }
  return true;
}

/* The same for a pairwise copy, slice by slice. */
WEFT_INLINE bool weft_copy_each_long(weft_transfer move, size_t at, size_t step) {
  WEFT_ROLLED
  for (int i = 0; i < move.from.count; i++) {
    weft_transfer one = move;
    one.from = weft_buffer(weft_operand_at(move.from, i, 0));
    one.to = weft_buffer(weft_operand_at(move.to, i, 0));
    one.to.streamed = weft_operand_streams(move.to, i), one.to.guarded = move.to.guarded;
    one.bytes = weft_operand_skipped(move.to, i) ? 0 : weft_slice_bytes(move.bytes, move.total, i);
    if (!weft_copy_long(one, at, step)) return false;
  }
  return true;
}
