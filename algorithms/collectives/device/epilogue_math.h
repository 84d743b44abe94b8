/* Arithmetic for an epilogue, whose bits depend on neither the grid, the target nor the compiler's flags. */
#pragma once

#include <weft/collectives/epilogue.h>
#include <weft/device/scale.h>

/* A multiply that the compiler may not fuse or reorder. */
WEFT_INLINE float weft_float_multiply(float a, float b) {
  return weft_bits_float(weft_multiply_f32(weft_float_bits(a), weft_float_bits(b)));
}

/* Within two units in the last place, for an `x` that is not negative. Newton's method is the same on every target,
 * which their own instructions are not. */
WEFT_INLINE float weft_inverse_root(float x) {
  uint32_t bits = weft_float_bits(x), infinity = 0x7f800000;
  bool tiny = bits < 2U << 23;
  x = weft_float_multiply(x, tiny ? 16777216.0F : 1.0F);
  float y = weft_bits_float(0x5f375a86 - (weft_float_bits(x) >> 1)), minus_half = weft_float_multiply(x, -0.5F);
  WEFT_UNROLL
  for (int i = 0; i < 3; i++) {
    float error = weft_float_add(0.5F, weft_float_multiply(weft_float_multiply(minus_half, y), y));
    y = weft_float_add(y, weft_float_multiply(y, error));
  }
  return !bits || bits == infinity ? weft_bits_float(bits ^ infinity) : weft_float_multiply(y, tiny ? 4096.0F : 1.0F);
}

/* A word of shared memory for each warp's worth of a row's units. */
WEFT_INLINE uint32_t *weft_team_partials(const weft_rows *rows) {
  WEFT_SHARED uint32_t partials[2][WEFT_MOST_UNITS / (1024 / WEFT_MOST_WARPS)];
  return partials[rows->team];
}

/* Over the lanes that are a multiple of `least` apart. */
WEFT_INLINE uint32_t weft_lanes_total(uint32_t bits, uint32_t least) {
  WEFT_UNROLL
  for (uint32_t apart = least; apart < weft_warp_size(); apart *= 2)
    bits = weft_add_f32(bits, weft_lanes_swap(weft_warp_size(), bits, apart));
  return bits;
}

/* In an exact kernel even lanes go on with the first units and odd lanes with the second, which halves the swaps. */
WEFT_INLINE void weft_write_partials(const weft_rows *rows, const float *by_unit) {
  uint32_t *partials = weft_team_partials(rows), warp = weft_warp_size(), lane = rows->thread % warp;
  if (rows->exact && warp > 1) {
    uint32_t first = weft_float_bits(by_unit[0]), second = weft_float_bits(by_unit[1]);
    uint32_t pair = weft_add_f32(lane % 2 ? second : first, weft_lanes_swap(warp, lane % 2 ? first : second, 1));
    uint32_t total = weft_lanes_total(pair, 2);
    if (lane < 2) partials[rows->thread / warp * 2 + lane] = total;
    return;
  }
  WEFT_FOR_EACH_HELD(rows, i) {
    bool within = weft_rows_has(rows, i);
    uint32_t total = weft_lanes_total(within ? weft_float_bits(by_unit[i]) : 0, 1);
    if (within && lane == 0) partials[weft_held_unit(rows, i) / warp] = total;
  }
}

/* Gives the whole block the sum of one value for each of the row's units. They are added as a balanced tree over
 * their places in the row, which any shape of block can follow. */
WEFT_INLINE float weft_rows_total(const weft_rows *rows, const float *by_unit) {
  uint32_t *partials = weft_team_partials(rows), warp = weft_warp_size(), lane = rows->thread % warp;
  uint32_t count = (rows->units + warp - 1) / warp, apart = 1;
  weft_write_partials(rows, by_unit);
  weft_team_sync(rows);
  WEFT_ROLLED
  for (; WEFT_RARELY(apart * warp < count); apart *= 2) {
    WEFT_ROLLED
    for (uint32_t i = 2 * apart * rows->thread; i + apart < count; i += 2 * apart * weft_team_threads(rows))
      partials[i] = weft_add_f32(partials[i], partials[i + apart]);
    weft_team_sync(rows);
  }
  uint32_t partial = lane * apart < count ? partials[lane * apart] : 0;
  weft_team_sync(rows);
  /* Minus zero survives only where nothing is padded. */
  return weft_float_add(weft_bits_float(weft_lanes_total(partial, 1)), 0);
}

/* Takes a unit into the complements of two largest magnitudes, for there is an instruction for two minima. */
WEFT_INLINE uint32_t weft_fold_magnitudes(uint32_t complements, weft_pair unit) {
  weft_quad pairs = weft_pair_to_quad(unit);
  WEFT_UNROLL
  for (int i = 0; i < 4; i++) complements = weft_min_u16x2(complements, ~(pairs.lanes[i] & 0x7fff7fff));
  return complements;
}

WEFT_INLINE uint32_t weft_larger_magnitude(uint32_t complements) {
  return weft_larger(~complements >> 16, ~complements & 0xffff);
}

/* The largest magnitude in a unit, as the bits of an element. NaN is the largest. */
WEFT_INLINE uint32_t weft_unit_largest(weft_pair unit) {
  return weft_larger_magnitude(weft_fold_magnitudes(~0U, unit));
}

/* Among aligned `lanes` of the warp, all of which takes part. */
WEFT_INLINE uint32_t weft_lanes_largest(uint32_t lanes, uint32_t value) {
#ifdef WEFT_WARP_MAX_HARDWARE
  if (lanes == weft_warp_size()) return weft_warp_max(value);
#endif
  WEFT_UNROLL
  for (uint32_t apart = 1; apart < lanes; apart *= 2)
    value = weft_larger(value, weft_lanes_swap(weft_warp_size(), value, apart));
  return value;
}

/* Gives the whole block the largest magnitude in the row. */
WEFT_INLINE float weft_rows_largest(const weft_rows *rows, const weft_pair *units) {
  WEFT_SHARED uint32_t by_team[2][WEFT_MOST_WARPS];
  uint32_t *by_warp = by_team[rows->team];
  uint32_t warp = weft_warp_size(), complements = ~0U;
  WEFT_FOR_EACH_HELD(rows, i)
    complements = weft_rows_has(rows, i) ? weft_fold_magnitudes(complements, units[i]) : complements;
  uint32_t most = weft_lanes_largest(warp, weft_larger_magnitude(complements));
  if (rows->thread % warp == 0) by_warp[rows->thread / warp] = most;
  weft_team_sync(rows);
  uint32_t warps = weft_team_threads(rows) / warp, i = rows->thread % warp;
  if (i < warps) most = by_warp[i];
  WEFT_ROLLED
  while (warp < WEFT_MOST_WARPS && (i += warp) < warps) most = weft_larger(most, by_warp[i]);
  weft_team_sync(rows);
  return weft_to_float(weft_lanes_largest(warp, most), rows->type);
}

/* The same for the group that each unit is in, of a power of two of `elements` from 8 on. */
WEFT_INLINE void weft_rows_largest_by(const weft_rows *rows, uint32_t elements, const weft_pair *units,
                                      float *largest) {
  uint32_t *partials = weft_team_partials(rows), warp = weft_warp_size(), group = elements / WEFT_UNIT_ELEMENTS;
  WEFT_FOR_EACH_HELD(rows, i) {
    uint32_t unit = weft_held_unit(rows, i);
    uint32_t most =
        weft_lanes_largest(group < warp ? group : warp, weft_rows_has(rows, i) ? weft_unit_largest(units[i]) : 0);
    largest[i] = weft_to_float(most, rows->type);
    if (group > warp && unit % warp == 0 && unit < rows->units) partials[unit / warp] = most;
  }
  if (group <= warp) return;
  weft_team_sync(rows);
  WEFT_FOR_EACH_HELD(rows, i) {
    uint32_t first = weft_held_unit(rows, i) / group * group, most = 0;
    WEFT_ROLLED
    for (uint32_t unit = first; unit < first + group && unit < rows->units; unit += warp)
      most = weft_larger(most, partials[unit / warp]);
    largest[i] = weft_to_float(most, rows->type);
  }
  weft_team_sync(rows);
}
