/* The data path's loop for reductions of plain memory other than the common sums, in kernels that have 128 registers.
 * It is one function for all of a kernel's calls. A pass loads eight units, and while they travel it branches to a
 * short loop that has only the instructions of its type and operator. */
#pragma once

#include <weft/device/path_arithmetic.h>
#include <weft/device/path_long.h>

/* A list of plain operands, in few enough words for a call to pass in registers. */
typedef struct weft_list {
  const void *first;
  size_t stride;
  char *own_data;
  WEFT_FIELD(int) count;
  uint32_t form; /* these flags, and above them the own operand */
} weft_list;

enum { WEFT_LISTED = 1, WEFT_HAS_OWN = 2, WEFT_SKIPS_OWN = 4, WEFT_STREAMED = 8, WEFT_OWN_SHIFT = 4 };

WEFT_INLINE weft_list weft_list_of(weft_operands list) {
  weft_list brief = {list.first, list.stride, list.own_data, list.count,
                     (uint32_t)(list.listed * WEFT_LISTED | list.has_own * WEFT_HAS_OWN |
                                list.skips_own * WEFT_SKIPS_OWN | list.streamed * WEFT_STREAMED) |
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

/* Where a pass loads from. It has 1 << `shift` slots for each of its units, which take the sources from some first one
 * on. */
typedef struct weft_slots {
  const char *starts[WEFT_IN_FLIGHT]; /* for a pass at offset 0 */
  uint32_t present;                   /* a bit for each slot that has a source */
  uint32_t skews;                     /* not 0 if one of those is misaligned */
  int shift;
} weft_slots;

WEFT_INLINE weft_slots weft_slots_for(weft_list from, int first, int shift, size_t step) {
  weft_slots slots = {{NULL}, 0, 0, shift};
  WEFT_UNROLL
  for (int k = 0; k < WEFT_IN_FLIGHT; k++) {
    int i = first + (k & ((1 << shift) - 1));
    slots.starts[k] = weft_operand_at(weft_operands_of(from), i < from.count ? i : 0, 0) + (k >> shift) * step;
    slots.present |= (uint32_t)(i < from.count) << k;
    slots.skews |= (uint32_t)(size_t)slots.starts[k] % 16;
  }
  slots.present = (uint32_t)weft_opaque_int((int)slots.present); /* or each pass would work it out again */
  return slots;
}

WEFT_INLINE void weft_load_slots(weft_row *row, const weft_slots *slots, weft_pass pass, bool aligned) {
  weft_raw raws[WEFT_IN_FLIGHT];
  uint32_t units = aligned ? (pass.sizes >> 4) * 0x01010101U >> 24 : 0; /* each has all of its bytes, or none */
  uint32_t whole = slots->present & ((1U << (units << slots->shift)) - 1);
  WEFT_UNROLL
  for (int k = 0; k < WEFT_IN_FLIGHT; k++) {
    int bytes =
        aligned ? (whole & 1 << k ? 16 : 0) : (int)(slots->present >> k & 1) * weft_size_in(pass, k >> slots->shift);
    raws[k] = weft_load_raw(slots->starts[k], pass.at, bytes, 16, aligned);
  }
  WEFT_UNROLL
  for (int k = 0; k < WEFT_IN_FLIGHT; k++) {
    weft_pair unit = weft_realign(raws[k], slots->starts[k], aligned);
    row->words[k][0] = unit.low, row->words[k][1] = unit.high;
  }
}

/* Takes in the row's first two sources, of which the first is number `first`. The others move up, and the latest result
 * follows them. */
WEFT_INLINE void weft_reduce_two(weft_reducer r, weft_row *row, int first, weft_type type, weft_op op, bool weighs) {
  row->first = first, row->end = first + 2 < row->count ? first + 2 : row->count;
  bool present = first < row->count;
  if (present && op == WEFT_AVERAGE) weft_average_as(r, row, 2, 2, type == WEFT_U8);
  else if (present) weft_reduce_as(r, row, 2, 2, type, op, weighs);
  uint64_t low = row->words[0][0], high = row->words[0][1];
  weft_move_up(row, WEFT_IN_FLIGHT, 2, 2);
  if (present) row->words[WEFT_IN_FLIGHT - 2][0] = low, row->words[WEFT_IN_FLIGHT - 2][1] = high;
}

/* The row has `width` sources from `first` on for each of the pass's units. A unit's result ends where the last two of
 * them were. The loop is unrolled where the arithmetic takes fewer instructions than moving up would. */
WEFT_INLINE void weft_reduce_pass_as(weft_reducer r, weft_row *row, int first, int width, weft_type type, weft_op op,
                                     bool weighs) {
  if (weft_type_bytes(type) >= 4 && type != WEFT_F64 && op != WEFT_AVERAGE && !weighs) {
    WEFT_UNROLL
    for (int k = 0; k < WEFT_IN_FLIGHT; k += 2) weft_reduce_two(r, row, first + (k & (width - 1)), type, op, false);
    return;
  }
  WEFT_ROLLED
  for (int k = 0; k < WEFT_IN_FLIGHT; k += 2) weft_reduce_two(r, row, first + (k & (width - 1)), type, op, weighs);
}

WEFT_INLINE void weft_reduce_pass(weft_reducer r, weft_row *row, int first, int width, weft_type type, bool any_op) {
  weft_op op = any_op ? weft_reduction_of(r).op : WEFT_SUM;
  bool weighs = any_op && (r.factors || weft_type_bytes(type) == 1 || !weft_is_integer(type));
  if (weighs && op == WEFT_SUM) weft_reduce_pass_as(r, row, first, width, type, WEFT_SUM, true);
  else if (op == WEFT_SUM) weft_reduce_pass_as(r, row, first, width, type, WEFT_SUM, false);
  else if (op == WEFT_PRODUCT) weft_reduce_pass_as(r, row, first, width, type, WEFT_PRODUCT, false);
  else if (op == WEFT_MIN || weft_is_integer(type)) weft_reduce_pass_as(r, row, first, width, type, WEFT_MIN, false);
  else weft_reduce_pass_as(r, row, first, width, type, WEFT_MAX, false);
}

WEFT_INLINE void weft_reduce_slots(weft_reducer r, weft_row *row, int first, int width) {
  /* Or what every method derives from these would be worked out ahead of the caller's loop, and spilled. */
  r.code = (uint32_t)weft_opaque_int((int)r.code), r.divisor = weft_opaque(r.divisor);
  row->count = weft_opaque_int(row->count);
#define WEFT_REDUCE(type, any_op) weft_reduce_pass(r, row, first, width, type, any_op)
#define WEFT_AVERAGE_ROW(of_bytes) \
  weft_reduce_pass_as(r, row, first, width, (of_bytes) ? WEFT_U8 : WEFT_U32, WEFT_AVERAGE, false)
  WEFT_BY_METHOD(r, WEFT_REDUCE, WEFT_AVERAGE_ROW)
#undef WEFT_REDUCE
#undef WEFT_AVERAGE_ROW
}

/* weft_reduce_plain for what has no method. */
WEFT_OUTLINE bool weft_reduce_by_chores(weft_list to, weft_list from, weft_reducer r, size_t bytes, size_t at,
                                        size_t step, const uint64_t *stop) {
  int count = from.count;
  weft_chore halves[2] = {{r, {{{0}}}, {0}, 0, 0, count}, {r, {{{0}}}, {0}, 0, 0, count}};
  weft_row row;
  WEFT_ROLLED
  for (; at < bytes; at += step) {
    weft_pass pass = weft_pass_at(at, step, bytes, 1);
    WEFT_ROLLED
    for (int first = 0; first < count; first += WEFT_IN_FLIGHT) {
      weft_slots slots = weft_slots_for(from, first, 3, step);
      weft_load_slots(&row, &slots, pass, false);
      WEFT_UNROLL
      for (int k = 0; k < 2 * WEFT_IN_FLIGHT; k++) halves[k % 2].words[k / 2] = row.words[k / 2][k % 2];
      WEFT_ROLLED
      for (weft_chore *c = halves; c < halves + 2; c++) {
        c->first = first, c->end = first + WEFT_IN_FLIGHT < count ? first + WEFT_IN_FLIGHT : count;
        weft_do_chore(c);
      }
    }
    if (stop && weft_load_relaxed(stop)) return false;
    weft_pair results[WEFT_DEPTH] = {{halves[0].words[0], halves[1].words[0]}};
    weft_store_pass(weft_operands_of(to), results, pass);
  }
  return true;
}

/* Reduces this thread's units from `at` on, which lie `step` apart. Returns false if it finds the word at `stop` set.
 */
WEFT_OUTLINE bool weft_reduce_plain(weft_list to, weft_list from, weft_reducer r, size_t bytes, size_t at, size_t step,
                                    const uint64_t *stop) {
  bool computes = from.count > 1 || r.factors || r.divisor;
  if (computes && weft_method_of(r) == WEFT_WORD_BY_WORD)
    return weft_reduce_by_chores(to, from, r, bytes, at, step, stop);
  int count = from.count, shift = count <= 2 ? 1 : count <= 4 ? 2 : 3, depth = WEFT_IN_FLIGHT >> shift;
  weft_row row = {{{{{0}}, {{0}}}}, {{0}}, 0, 0, count};
  /* Slots last for all passes, unless there are more sources than slots. */
  WEFT_ROLLED
  for (int first = 0; at < bytes; first = first + WEFT_IN_FLIGHT < row.count ? first + WEFT_IN_FLIGHT : 0) {
    weft_slots slots = weft_slots_for(from, first, shift, step);
    WEFT_ROLLED
    do {
      weft_pass pass = weft_pass_at(at, step, bytes, depth);
      if (slots.skews | (pass.sizes & 0x0f0f0f0f)) weft_load_slots(&row, &slots, pass, false);
      else weft_load_slots(&row, &slots, pass, true);
      uint32_t stopped = stop ? (uint32_t)weft_load_relaxed(stop) : 0;
      if (computes) weft_reduce_slots(r, &row, first, 1 << shift);
      if (WEFT_RARELY(stopped)) return false;
      if (first + WEFT_IN_FLIGHT < row.count) break;
      weft_pair results[WEFT_DEPTH];
      WEFT_UNROLL
      for (int k = 0; k < WEFT_IN_FLIGHT; k += 2)
        results[k / 2].low = row.words[k][0], results[k / 2].high = row.words[k][1];
      if (shift == 2) results[0] = results[1], results[1] = results[3];
      if (shift == 3) results[0] = results[3];
      weft_store_pass(weft_operands_of(to), results, pass);
      at += depth * step;
    } while (at < bytes && !first);
  }
  return true;
}
