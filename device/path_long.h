/* The data path's loops for long transfers of plain memory. A thread takes four of its units together, so what it
 * spends on an operand's address and alignment, or on choosing the arithmetic, is shared among them. */
#pragma once

#include <weft/device/path_arithmetic.h>
#include <weft/device/target_unaligned.h>

enum { WEFT_DEPTH = 4 };

/* The units that a thread takes together. */
typedef struct weft_pass {
  size_t at, step;
  int bytes[WEFT_DEPTH];
} weft_pass;

WEFT_INLINE weft_pass weft_pass_at(size_t at, size_t step, size_t end, int depth) {
  weft_pass pass = {at, step, {0}};
  WEFT_UNROLL
  for (int d = 0; d < WEFT_DEPTH; d++) pass.bytes[d] = d < depth ? weft_bytes_before(end, at + d * step, 16) : 0;
  return pass;
}

/* Loads the pass of `count` sources from `first` on, which are at most `width`. */
WEFT_INLINE void weft_load_pass(weft_pair *units, weft_operands from, int first, int count, int width, weft_pass pass,
                                bool aligned) {
  weft_raw raws[WEFT_IN_FLIGHT];
  const char *sources[2];
  WEFT_UNROLL
  for (int j = 0; j < width; j++) {
    bool present = !j || j < count;
    sources[j] = weft_operand_at(from, first + (present ? j : 0), pass.at);
    WEFT_UNROLL
    for (int d = 0; d < WEFT_DEPTH; d++)
      raws[j * WEFT_DEPTH + d] = weft_load_raw(sources[j], d * pass.step, present ? pass.bytes[d] : 0, 16, aligned);
  }
  WEFT_UNROLL
  for (int k = 0; k < width * WEFT_DEPTH; k++) units[k] = weft_realign(raws[k], sources[k / WEFT_DEPTH], aligned);
}

WEFT_INLINE void weft_store_pass(weft_operands to, const weft_pair *units, weft_pass pass) {
  WEFT_ROLLED
  for (int i = 0; i < to.count; i++)
    if (!weft_operand_skipped(to, i))
      weft_store_several(weft_operand_at(to, i, pass.at), pass.step, units, pass.bytes, weft_operand_streams(to, i));
}

/* Copies this thread's units from `at` on. Returns false if it finds the comm stopped. */
WEFT_INLINE bool weft_copy_long(weft_transfer move, size_t at, size_t step) {
  WEFT_ROLLED
  for (; at < move.bytes; at += WEFT_DEPTH * step) {
    weft_pass pass = weft_pass_at(at, step, move.bytes, WEFT_DEPTH);
    weft_pair units[WEFT_DEPTH];
    weft_load_pass(units, move.from, 0, 1, 1, pass, false);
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

/* A list of plain operands, in few enough words for a call to pass in registers. */
typedef struct weft_list {
  const void *first;
  size_t stride;
  char *own_data;
  WEFT_FIELD(int) count;
  uint32_t form; /* these flags, and above them the own operand */
} weft_list;

enum {
  WEFT_LISTED = 1,
  WEFT_HAS_OWN = 2,
  WEFT_SKIPS_OWN = 4,
  WEFT_STREAMED = 8,
  WEFT_ALIGNED = 16,
  WEFT_OWN_SHIFT = 5
};

WEFT_INLINE weft_list weft_list_of(weft_operands list, bool aligned) {
  weft_list brief = {
      list.first, list.stride, list.own_data, list.count,
      (uint32_t)(list.listed * WEFT_LISTED | list.has_own * WEFT_HAS_OWN | list.skips_own * WEFT_SKIPS_OWN |
                 list.streamed * WEFT_STREAMED | aligned * WEFT_ALIGNED) |
          (uint32_t)list.own << WEFT_OWN_SHIFT};
  return brief;
}

WEFT_INLINE weft_operands weft_operands_of(weft_list brief) {
  weft_operands list = weft_with_own(weft_strided(brief.first, brief.stride, brief.count),
                                     (int)(brief.form >> WEFT_OWN_SHIFT), brief.own_data);
  list.listed = brief.form & WEFT_LISTED;
  list.has_own = brief.form & WEFT_HAS_OWN;
  list.skips_own = brief.form & WEFT_SKIPS_OWN;
  list.streamed = brief.form & WEFT_STREAMED;
  return list;
}

/* Reduces this thread's units from `at` on, two sources at a time, and returns where the first lies that it has not. It
 * stops short if it finds the word at `stop` set, or meets a quotient that the methods leave to others. */
WEFT_OUTLINE size_t weft_reduce_long(weft_list to, weft_list from, weft_reducer reducer, size_t bytes, size_t at,
                                     uint32_t threads, const uint64_t *stop) {
  int depth = weft_is_fp8((weft_type)weft_method_of(reducer)) ? WEFT_DEPTH / 2 : WEFT_DEPTH;
  size_t step = (size_t)threads * 16;
  weft_row row = {{{{0}}}, {{0}}, 0, 0, 0};
  row.count = from.count;
  weft_pair units[2 * WEFT_DEPTH];
  WEFT_ROLLED
  for (; at < bytes; at += depth * step) {
    weft_pass pass = weft_pass_at(at, step, bytes, depth);
    uint32_t stopped = 0;
    row.first = 0;
    WEFT_ROLLED
    do {
      row.end = row.first + 2 < row.count ? row.first + 2 : row.count;
      if (from.form & WEFT_ALIGNED)
        weft_load_pass(units, weft_operands_of(from), row.first, row.end - row.first, 2, pass, true);
      else weft_load_pass(units, weft_operands_of(from), row.first, row.end - row.first, 2, pass, false);
      if (stop) stopped = (uint32_t)weft_load_relaxed(stop);
      WEFT_UNROLL
      for (int k = 0; k < 2 * WEFT_DEPTH; k++) {
        uint64_t *words = &row.words[k / WEFT_DEPTH][k % WEFT_DEPTH * 2];
        words[0] = units[k].low, words[1] = units[k].high;
      }
      if (WEFT_RARELY(!weft_reduce_by_method(reducer, &row, 2, WEFT_MOST_WORDS, WEFT_MOST_WORDS))) return at;
    } while ((row.first += 2) < row.count);
    if (WEFT_RARELY(stopped)) return at;
    WEFT_UNROLL
    for (size_t d = 0; d < WEFT_DEPTH; d++) units[d].low = row.words[0][2 * d], units[d].high = row.words[0][2 * d + 1];
    weft_store_pass(weft_operands_of(to), units, pass);
  }
  return at;
}
