/* The data path's arithmetic on a row of sources in registers, for any type and operator. It branches on both once for
 * the row, and each branch has only its own instructions. */
#pragma once

#include <weft/device/average.h>
#include <weft/device/path_transfer.h>

/* A method is a weft_type that has code of its own, or one of these. Unsigned types also serve the signed ones. */
enum {
  WEFT_AVERAGE_OF_BYTES = WEFT_U64 + 1,
  WEFT_AVERAGE_OF_HALVES, /* of a word: integers of 32 bits, or the halves of one of 64 */
  WEFT_WORD_BY_WORD,      /* anything, with branches for each word */
};

WEFT_INLINE int weft_method_of(weft_reducer r) { return (int)(r.code & 0xff); }

WEFT_INLINE weft_reduction weft_reduction_of(weft_reducer r) {
  weft_reduction how = {(weft_type)(r.code >> 8 & 0xff), (weft_op)(r.code >> 16 & 0xff),
                        (weft_accumulation)(r.code >> 24)};
  return how;
}

/* Whether a type that accumulates in f32 has code of its own. FP8 in software is too long for every operator. */
WEFT_INLINE bool weft_has_method(weft_type type, bool plain_sum) {
  uint32_t types = ~0U << WEFT_F64 | ((1U << WEFT_E4M3) - 1);
#if defined(WEFT_FP8_HARDWARE) || defined(WEFT_ON_CPU)
  types |= 1U << WEFT_USUAL_E4M3 | 1U << WEFT_USUAL_E5M2;
#endif
  return (types | (plain_sum ? 1U << WEFT_USUAL_E4M3 | 1U << WEFT_E4M3B15 : 0)) >> type & 1;
}

/* The methods weigh only sums, and but for f64 divide only by the number of sources. Every call of the data path asks,
 * so this has no branch. */
WEFT_INLINE int weft_method_for(weft_reduction how, weft_weights weights, int count) {
  bool sums = how.op == WEFT_SUM, divides = weights.divisor, weighted = divides | (weights.factors != NULL);
  bool integers = weft_is_integer(how.type), few = (uint32_t)count - 2 < WEFT_MOST_AVERAGED - 1;
  bool by_count = few & (weights.divisor == (integers ? (uint32_t)count : weft_float_bits((float)count)));
  bool in_f32 =
      (how.type == WEFT_F32) | (how.accumulation == WEFT_ACCUMULATE_AUTO) | (how.accumulation == WEFT_ACCUMULATE_F32);
  bool fits = integers ? (!divides) | (by_count & !weights.factors)
                       : (how.type == WEFT_F64) |
                             (in_f32 & weft_has_method(how.type, sums & !weighted) & ((!divides) | by_count));
  int average = how.type <= WEFT_U8 ? WEFT_AVERAGE_OF_BYTES : WEFT_AVERAGE_OF_HALVES, without_sign = (int)how.type | 1;
  int method = !integers ? (int)how.type : divides ? average : without_sign;
  return fits & (sums | ((!weighted) & (how.op <= WEFT_MAX))) ? method : WEFT_WORD_BY_WORD;
}

WEFT_INLINE weft_reducer weft_reducer_for(weft_reduction how, weft_weights weights, int count) {
  int method = weft_method_for(how, weights, count);
  bool averages = method == WEFT_AVERAGE_OF_BYTES || method == WEFT_AVERAGE_OF_HALVES;
  weft_reducer r = {(uint32_t)(method | how.type << 8 | how.op << 16 | how.accumulation << 24), weights.factors,
                    averages ? weft_reciprocal((uint32_t)count) : weights.divisor};
  return r;
}

/* One or two `words` of each source from `first` up to `end`, of `count` in all. Registers have no index, so a loop
 * works on the first source and then moves the others up. */
typedef struct weft_row {
  weft_wide partials[2];
  uint64_t words[WEFT_IN_FLIGHT][2]; /* after the last source, the first has the results */
  int first, end, count;
} weft_row;

/* Sets only the lanes that `type` has, since to clear the others would take as many instructions as the sum. */
WEFT_INLINE void weft_set_partial(weft_wide *partial, weft_wide value, weft_type type) {
  partial->low.lanes[0] = value.low.lanes[0], partial->low.lanes[1] = value.low.lanes[1];
  if (weft_is_fp8(type) || weft_is_16_bit_float(type)) partial->low = value.low;
  if (weft_is_fp8(type)) partial->high = value.high;
}

/* Moves the first `width` sources up `by` places. */
WEFT_INLINE void weft_move_up(weft_row *row, int width, int words, int by) {
  WEFT_UNROLL
  for (int k = by * words; k < width * words; k++)
    row->words[k / words - by][k % words] = row->words[k / words][k % words];
}

/* The same number in each element. */
WEFT_INLINE weft_wide weft_spread(uint64_t number, weft_type type) {
  uint32_t low = type == WEFT_U8 ? (uint8_t)number * 0x01010101U : (uint32_t)number;
  uint32_t high = weft_type_bytes(type) == 8 ? (uint32_t)(number >> 32) : low;
  weft_wide wide = {{{low, high, low, low}}, {{low, low, low, low}}};
  return wide;
}

/* The number that leaves any other as it is. */
WEFT_INLINE uint64_t weft_neutral(weft_type type, weft_op op) {
  if (weft_is_integer(type)) return op == WEFT_SUM ? 0 : op == WEFT_PRODUCT ? 1 : ~(uint64_t)0;
  if (type == WEFT_F64)
    return weft_join(0, op == WEFT_SUM       ? 0x80000000
                        : op == WEFT_PRODUCT ? 0x3ff00000
                        : op == WEFT_MIN     ? 0x7ff00000
                                             : 0xfff00000);
  return op == WEFT_SUM ? 0x80000000 : op == WEFT_PRODUCT ? 0x3f800000 : op == WEFT_MIN ? 0x7f800000 : 0xff800000;
}

/* weft_fold_wide would do, but compilers take ten times as long to strip it down to this. A sum or product of f64 may
 * be any NaN. */
WEFT_INLINE weft_wide weft_fold_lanes(weft_wide partial, weft_wide next, weft_type type, weft_op op) {
  weft_wide wide = {weft_fold_f32x4(partial.low, next.low, op), weft_fold_f32x4(partial.high, next.high, op)};
  if (weft_fits_f32(type)) return wide;
  uint64_t a = weft_join(partial.low.lanes[0], partial.low.lanes[1]),
           b = weft_join(next.low.lanes[0], next.low.lanes[1]);
  if (type != WEFT_F64) a = weft_fold_unsigned(a, b, weft_type_bytes(type), op);
  else a = op == WEFT_SUM ? weft_add_f64(a, b) : op == WEFT_PRODUCT ? weft_multiply_f64(a, b) : weft_fold_f64(a, b, op);
  wide.low.lanes[0] = (uint32_t)a, wide.low.lanes[1] = (uint32_t)(a >> 32);
  return wide;
}

/* Folds the row's source `j`, with the bits of `flip` inverted, or times a factor. */
WEFT_INLINE void weft_fold_source(weft_row *row, int j, int words, weft_type type, weft_op op, uint64_t flip,
                                  uint64_t factor, bool weighs) {
  WEFT_UNROLL
  for (int w = 0; w < words; w++) {
    weft_wide next = weft_widen(row->words[j][w] ^ flip, type);
    if (weighs) next = weft_fold_lanes(next, weft_spread(factor, type), type, WEFT_PRODUCT);
    weft_set_partial(&row->partials[w], weft_fold_lanes(row->partials[w], next, type, op), type);
  }
}

/* The loop is unrolled where a source takes fewer instructions than a turn of it would. */
WEFT_INLINE void weft_fold_row(weft_row *row, int width, int words, weft_type type, weft_op op, uint64_t flip,
                               const uint64_t *factors, bool weighs) {
  int i = row->first;
  if (weft_type_bytes(type) > 1 && (type != WEFT_F64 || op <= WEFT_PRODUCT)) {
    WEFT_UNROLL
    for (int j = 0; j < width; j++) {
      if (j && i + j >= row->end) return;
      weft_fold_source(row, j, words, type, op, flip, weighs ? factors[i + j] : 0, weighs);
    }
    return;
  }
  WEFT_ROLLED
  do {
    weft_fold_source(row, 0, words, type, op, flip, weighs ? factors[i] : 0, weighs);
    weft_move_up(row, width, words, 1);
  } while (++i < row->end);
}

/* Divides sums in f32 by the number of sources. */
WEFT_INLINE weft_wide weft_average_floats(weft_wide sums, uint32_t divisor, weft_type type) {
  uint32_t reciprocal = weft_rough_reciprocal(divisor);
  weft_wide quotients = sums;
  bool doubt = false;
  WEFT_UNROLL
  for (int i = 0; i < 8 / (int)weft_type_bytes(type); i++) {
    uint32_t *lane = i < 4 ? &quotients.low.lanes[i] : &quotients.high.lanes[i - 4];
    bool tie = false;
    *lane = weft_divide_by_count(*lane, divisor, reciprocal, &tie);
    doubt |= tie && (type == WEFT_F32 || type == WEFT_BF16); /* to the others, such a number is zero */
  }
  if (WEFT_RARELY(doubt)) quotients = weft_weigh(sums, divisor, true, type);
  return quotients;
}

/* Takes in the row, for a type that has a method. Only if it `weighs` are the reducer's weights looked at. */
WEFT_INLINE void weft_reduce_as(weft_reducer r, weft_row *row, int width, int words, weft_type type, weft_op op,
                                bool weighs) {
  uint64_t flip = weft_is_integer(type) && op >= WEFT_MIN ? weft_order_flip(weft_reduction_of(r)) : 0;
  WEFT_UNROLL
  for (int w = 0; w < words && !row->first; w++)
    weft_set_partial(&row->partials[w], weft_spread(weft_neutral(type, op), type), type);
  if (weighs && r.factors) weft_fold_row(row, width, words, type, WEFT_SUM, 0, r.factors, true);
  else if (op == WEFT_SUM) weft_fold_row(row, width, words, type, WEFT_SUM, 0, NULL, false);
  else if (op == WEFT_PRODUCT) weft_fold_row(row, width, words, type, WEFT_PRODUCT, 0, NULL, false);
  else if (op == WEFT_MIN || weft_is_integer(type)) weft_fold_row(row, width, words, type, WEFT_MIN, flip, NULL, false);
  else weft_fold_row(row, width, words, type, WEFT_MAX, 0, NULL, false);
  if (row->end < row->count) return;

  if (weighs && weft_fits_f32(type) && r.divisor) {
    weft_wide reciprocal = weft_spread(weft_exact_reciprocal(r.divisor), type), *sums = row->partials;
    bool exact = !(row->count & (row->count - 1));
    WEFT_UNROLL
    for (int w = 0; w < words && exact; w++)
      weft_set_partial(&sums[w], weft_fold_lanes(sums[w], reciprocal, type, WEFT_PRODUCT), type);
    WEFT_UNROLL
    for (int w = 0; w < words && !exact; w++)
      weft_set_partial(&sums[w], weft_average_floats(sums[w], (uint32_t)r.divisor, type), type);
  }
  WEFT_UNROLL
  for (int w = 0; w < words; w++) {
    uint64_t word = weft_narrow(row->partials[w], type) ^ flip;
    if (weighs && type == WEFT_F64 && r.divisor) word = weft_divide_f64(word, r.divisor);
    row->words[0][w] = type == WEFT_F64 ? weft_fold_f64(word, word, WEFT_MIN) : word; /* for the one NaN */
  }
}

WEFT_INLINE void weft_end_averages(weft_reducer r, weft_row *row, const weft_pair *sums, int words, uint64_t flip,
                                   size_t size) {
  WEFT_UNROLL
  for (int w = 0; w < words; w++)
    row->words[0][w] = weft_end_average(sums[w], row->count, r.divisor, flip, size) ^ flip;
}

/* The same for an average of integers. */
WEFT_INLINE void weft_average_as(weft_reducer r, weft_row *row, int width, int words, bool of_bytes) {
  weft_type type = weft_reduction_of(r).type;
  uint64_t flip = weft_is_signed_integer(type) ? weft_top_bits(of_bytes ? WEFT_I8 : type) : 0;
  weft_pair sums[2], none = {0, 0};
  WEFT_UNROLL
  for (int w = 0; w < words; w++) sums[w] = row->first ? weft_quad_to_pair(row->partials[w].low) : none;
  WEFT_ROLLED
  for (int i = row->first; i < row->end; i++) {
    WEFT_UNROLL
    for (int w = 0; w < words; w++) sums[w] = weft_add_for_average(sums[w], row->words[0][w] ^ flip, of_bytes);
    weft_move_up(row, width, words, 1);
  }
  WEFT_UNROLL
  for (int w = 0; w < words; w++) row->partials[w].low = weft_pair_to_quad(sums[w]);
  if (row->end < row->count) return;
  if (of_bytes) weft_end_averages(r, row, sums, words, flip, 1);
  else if (weft_type_bytes(type) == 4) weft_end_averages(r, row, sums, words, flip, 4);
  else weft_end_averages(r, row, sums, words, flip, 8);
}

/* Runs `reduce(type, any_op)` or `average(of_bytes)` with constants, for any method but WEFT_WORD_BY_WORD. A type
 * that has not `any_op` has only the plain sum. */
#define WEFT_BY_METHOD(r, reduce, average)                                                         \
  switch (weft_method_of(r)) {                                                                     \
    case WEFT_F32: reduce(WEFT_F32, true); break;                                                  \
    case WEFT_F16: reduce(WEFT_F16, true); break;                                                  \
    case WEFT_BF16: reduce(WEFT_BF16, true); break;                                                \
    case WEFT_USUAL_E4M3: reduce(WEFT_USUAL_E4M3, weft_has_method(WEFT_USUAL_E4M3, false)); break; \
    case WEFT_USUAL_E5M2:                                                                          \
      if (weft_has_method(WEFT_USUAL_E5M2, false)) reduce(WEFT_USUAL_E5M2, true);                  \
      break;                                                                                       \
    case WEFT_E4M3B15: reduce(WEFT_E4M3B15, false); break;                                         \
    case WEFT_F64: reduce(WEFT_F64, true); break;                                                  \
    case WEFT_U8: reduce(WEFT_U8, true); break;                                                    \
    case WEFT_U32: reduce(WEFT_U32, true); break;                                                  \
    case WEFT_U64: reduce(WEFT_U64, true); break;                                                  \
    case WEFT_AVERAGE_OF_BYTES: average(true); break;                                              \
    default: average(false);                                                                       \
  }

WEFT_INLINE bool weft_divides_integers(weft_reducer r) {
  weft_reduction how = weft_reduction_of(r);
  return r.divisor && weft_is_integer(how.type) && how.op == WEFT_SUM;
}

/* What has no method is reduced in memory. In registers it would take so many that every caller had to spill some. */
typedef struct weft_chore {
  weft_reducer reducer;
  weft_quad partial[2];
  uint64_t words[WEFT_IN_FLIGHT]; /* after the last source, the first has the result */
  int first, end, count;
} weft_chore;

WEFT_INLINE weft_wide weft_partial_of(const weft_chore *c) {
  weft_wide wide = {c->partial[0], c->partial[1]};
  return wide;
}

/* Floats go a quad at a time, so that the conversions of every type are there only once. */
WEFT_OUTLINE void weft_take_floats(weft_chore *c, int i, int quad) {
  weft_reduction how = weft_reduction_of(c->reducer);
  uint64_t word = c->words[i - c->first] >> 32 * quad;
  weft_quad next = how.type == WEFT_F32 ? weft_widen(word, WEFT_F32).low : weft_decode4(word, how.type);
  if (c->reducer.factors) next = weft_fold_f32x4(next, weft_spread(c->reducer.factors[i], WEFT_F32).low, WEFT_PRODUCT);
  c->partial[quad] = i ? weft_fold_quad(c->partial[quad], next, how) : next;
}

WEFT_OUTLINE void weft_round_floats(weft_chore *c, int quad) {
  weft_type type = weft_reduction_of(c->reducer).type;
  weft_wide wide = {c->partial[quad], {{0}}};
  if (c->reducer.divisor) wide = weft_weigh(wide, c->reducer.divisor, true, WEFT_F16);
  uint64_t word = type == WEFT_F32 ? weft_narrow(wide, WEFT_F32) : weft_encode4(wide.low, type);
  c->words[0] = quad ? c->words[0] | word << 32 : word;
}

WEFT_OUTLINE void weft_take_word(weft_chore *c, int i) {
  weft_reducer r = c->reducer;
  weft_reduction how = weft_reduction_of(r);
  uint64_t word = c->words[i - c->first];
  if (weft_divides_integers(r)) {
    weft_wide term = weft_widen_integers(word, r.factors ? r.factors[i] : 1, how.type);
    if (i) term = weft_add_integers(weft_partial_of(c), term, how.type);
    c->partial[0] = term.low, c->partial[1] = term.high;
    return;
  }
  if (r.factors) word = weft_weigh_word(word, r.factors[i], false, how.type);
  c->partial[0] =
      weft_widen(i ? weft_fold_word(weft_narrow(weft_partial_of(c), WEFT_U64), word, how) : word, WEFT_U64).low;
}

WEFT_OUTLINE void weft_round_word(weft_chore *c) {
  weft_reducer r = c->reducer;
  weft_type type = weft_reduction_of(r).type;
  uint64_t word = weft_narrow(weft_partial_of(c), WEFT_U64);
  if (weft_divides_integers(r)) word = weft_divide_integers(weft_partial_of(c), r.divisor, type);
  else if (r.divisor) word = weft_weigh_word(word, r.divisor, true, type);
  c->words[0] = word;
}

WEFT_INLINE void weft_do_chore(weft_chore *c) {
  weft_reduction how = weft_reduction_of(c->reducer);
  int quads = weft_is_fp8(how.type) ? 2 : weft_fits_f32(how.type);
  weft_demand(how.op <= WEFT_MAX);
  WEFT_ROLLED
  for (int i = c->first; i < c->end; i++) {
    if (!quads) weft_take_word(c, i);
    WEFT_ROLLED
    for (int quad = 0; quad < quads; quad++) weft_take_floats(c, i, quad);
  }
  if (c->end < c->count) return;
  if (!quads) weft_round_word(c);
  WEFT_ROLLED
  for (int quad = 0; quad < quads; quad++) weft_round_floats(c, quad);
}

/* Takes in one word of each source from `first` up to `end`, which are at most eight. Returns the partial result, or
 * after the last of `count` the result in its first two lanes. Each argument is small, so that it stays in registers.
 */
WEFT_OUTLINE weft_wide weft_reduce_eight(weft_reducer r, weft_wide partial, weft_pair a, weft_pair b, weft_pair c,
                                         weft_pair d, int first, int end, int count) {
  if (WEFT_RARELY(weft_method_of(r) == WEFT_WORD_BY_WORD)) {
    weft_chore chore = {
        r,    {partial.low, partial.high}, {a.low, a.high, b.low, b.high, c.low, c.high, d.low, d.high}, first, end,
        count};
    weft_do_chore(&chore);
    return end < count ? weft_partial_of(&chore) : weft_widen(chore.words[0], WEFT_U64);
  }
  weft_row row = {
      {partial}, {{a.low}, {a.high}, {b.low}, {b.high}, {c.low}, {c.high}, {d.low}, {d.high}}, first, end, count};
#define WEFT_REDUCE(type, any_op) \
  weft_reduce_as(r, &row, WEFT_IN_FLIGHT, 1, type, (any_op) ? weft_reduction_of(r).op : WEFT_SUM, any_op)
#define WEFT_AVERAGE_ROW(of_bytes) weft_average_as(r, &row, WEFT_IN_FLIGHT, 1, of_bytes)
  WEFT_BY_METHOD(r, WEFT_REDUCE, WEFT_AVERAGE_ROW)
#undef WEFT_REDUCE
#undef WEFT_AVERAGE_ROW
  partial = row.partials[0];
  if (end < count) return partial;
  uint64_t word = row.words[0][0];
  partial.low.lanes[0] = (uint32_t)word, partial.low.lanes[1] = (uint32_t)(word >> 32);
  return partial;
}

/* The same for the low or the `high` words of `width` units. Returns the result, if they are the last. */
WEFT_INLINE uint64_t weft_reduce_row(weft_transfer move, weft_wide *partial, const weft_pair *units, bool high,
                                     int first, int width) {
  int count = move.from.count;
  uint64_t w[WEFT_IN_FLIGHT];
  WEFT_UNROLL
  for (int j = 0; j < WEFT_IN_FLIGHT; j++) w[j] = j >= width ? 0 : high ? units[j].high : units[j].low;
  weft_pair a = {w[0], w[1]}, b = {w[2], w[3]}, c = {w[4], w[5]}, d = {w[6], w[7]};
  *partial = weft_reduce_eight(move.reducer, *partial, a, b, c, d, first, first + width < count ? first + width : count,
                               count);
  return weft_narrow(*partial, WEFT_U64);
}
