/* Arithmetic for an epilogue, whose bits depend on neither the grid, the target nor the compiler's flags. */
#pragma once

#include <weft/collectives/epilogue.h>
#include <weft/device/scale.h>

/* The elements of a unit, as f32. */
typedef struct weft_floats {
  float of[WEFT_UNIT_ELEMENTS];
} weft_floats;

/* Widens the eight elements of a 16-byte vector. */
WEFT_INLINE weft_floats weft_unit_to_floats(weft_pair unit, weft_type type) {
  weft_floats values;
  weft_convert(values.of, WEFT_F32, &unit, type, WEFT_UNIT_ELEMENTS);
  return values;
}

/* Rounds eight floats to `type`, and packs them. */
WEFT_INLINE weft_pair weft_floats_to_unit(weft_floats values, weft_type type) {
  weft_pair unit = {0, 0};
  weft_convert(&unit, type, values.of, WEFT_F32, WEFT_UNIT_ELEMENTS);
  return unit;
}

/* An add that the compiler may not fuse or reorder. */
WEFT_INLINE float weft_float_add(float a, float b) {
  return weft_bits_float(weft_add_f32(weft_float_bits(a), weft_float_bits(b)));
}

/* A multiply, likewise. */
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
WEFT_INLINE uint32_t *weft_row_partials(void) {
  WEFT_SHARED uint32_t partials[WEFT_MOST_UNITS / (1024 / WEFT_MOST_WARPS)];
  return partials;
}

WEFT_INLINE uint32_t weft_warp_total(uint32_t bits) {
  WEFT_UNROLL
  for (uint32_t apart = 1; apart < weft_warp_size(); apart *= 2)
    bits = weft_add_f32(bits, weft_lanes_swap(weft_warp_size(), bits, apart));
  return bits;
}

/* Gives the whole block the sum of one value for each of the row's units. They are added as a balanced tree over
 * their places in the row, which any shape of block can follow. */
WEFT_INLINE float weft_rows_total(const weft_rows *rows, const float *by_unit) {
  uint32_t *partials = weft_row_partials(), warp = weft_warp_size(), lane = rows->thread % warp;
  uint32_t count = (rows->units + warp - 1) / warp, apart = 1;
  WEFT_FOR_EACH_HELD(rows, i) {
    bool within = weft_rows_has(rows, i);
    uint32_t total = weft_warp_total(within ? weft_float_bits(by_unit[i]) : 0);
    if (within && lane == 0) partials[weft_held_unit(rows, i) / warp] = total;
  }
  weft_block_sync();
  WEFT_ROLLED
  for (; apart * warp < count; apart *= 2) {
    WEFT_ROLLED
    for (uint32_t i = 2 * apart * weft_thread_index(); i + apart < count; i += 2 * apart * weft_block_threads())
      partials[i] = weft_add_f32(partials[i], partials[i + apart]);
    weft_block_sync();
  }
  uint32_t partial = lane * apart < count ? partials[lane * apart] : 0;
  weft_block_sync();
  /* Minus zero survives only where nothing is padded. */
  return weft_float_add(weft_bits_float(weft_warp_total(partial)), 0);
}

/* The largest magnitude in a unit, as the bits of an element. NaN is the largest. */
WEFT_INLINE uint32_t weft_unit_largest(weft_pair unit) {
  weft_quad pairs = weft_pair_to_quad(unit);
  uint32_t least = ~0U; /* of the complements, for there is an instruction for two minima */
  WEFT_UNROLL
  for (int i = 0; i < 4; i++) least = weft_min_u16x2(least, ~(pairs.lanes[i] & 0x7fff7fff));
  return weft_larger(~least >> 16, ~least & 0xffff);
}

/* Among aligned `lanes` of the warp, all of which takes part. */
WEFT_INLINE uint32_t weft_lanes_largest(uint32_t lanes, uint32_t value) {
  WEFT_UNROLL
  for (uint32_t apart = 1; apart < lanes; apart *= 2)
    value = weft_larger(value, weft_lanes_swap(weft_warp_size(), value, apart));
  return value;
}

/* Gives the whole block the largest magnitude in the row. */
WEFT_INLINE float weft_rows_largest(const weft_rows *rows, const weft_pair *units) {
  WEFT_SHARED uint32_t by_warp[WEFT_MOST_WARPS];
  uint32_t warp = weft_warp_size(), most = 0;
  WEFT_FOR_EACH_HELD(rows, i) most = weft_larger(most, weft_rows_has(rows, i) ? weft_unit_largest(units[i]) : 0);
  most = weft_lanes_largest(warp, most);
  if (rows->thread % warp == 0) by_warp[rows->thread / warp] = most;
  weft_block_sync();
  WEFT_ROLLED
  for (uint32_t i = rows->thread % warp; i < rows->task->threads / warp; i += warp)
    most = weft_larger(most, by_warp[i]);
  weft_block_sync();
  return weft_to_float(weft_lanes_largest(warp, most), rows->type);
}

/* The same for the group that each unit is in, of a power of two of `elements` from 8 on. */
WEFT_INLINE void weft_rows_largest_by(const weft_rows *rows, uint32_t elements, const weft_pair *units,
                                      float *largest) {
  uint32_t *partials = weft_row_partials(), warp = weft_warp_size(), group = elements / WEFT_UNIT_ELEMENTS;
  WEFT_FOR_EACH_HELD(rows, i) {
    uint32_t unit = weft_held_unit(rows, i);
    uint32_t most =
        weft_lanes_largest(group < warp ? group : warp, weft_rows_has(rows, i) ? weft_unit_largest(units[i]) : 0);
    largest[i] = weft_to_float(most, rows->type);
    if (group > warp && unit % warp == 0 && unit < rows->units) partials[unit / warp] = most;
  }
  if (group <= warp) return;
  weft_block_sync();
  WEFT_FOR_EACH_HELD(rows, i) {
    uint32_t first = weft_held_unit(rows, i) / group * group, most = 0;
    WEFT_ROLLED
    for (uint32_t unit = first; unit < first + group && unit < rows->units; unit += warp)
      most = weft_larger(most, partials[unit / warp]);
    largest[i] = weft_to_float(most, rows->type);
  }
  weft_block_sync();
}
