/* The epilogue of weft_allreduce_rmsnorm. Each step replaces the row with its own result, rounded as in memory. */
#include "algorithms/collectives/kernels/rmsnorm.h"

#include <weft/collectives/epilogue_math.h>

WEFT_INLINE void normalise(const weft_rows *rows, const rmsnorm_extra *a, weft_pair *row, const weft_pair *gamma) {
  float squares[WEFT_HELD];
  WEFT_FOR_EACH_HELD(rows, i) {
    weft_floats x = weft_unit_to_floats(row[i], rows->type);
    squares[i] = weft_float_multiply(x.of[0], x.of[0]);
    WEFT_UNROLL
    for (int j = 1; j < WEFT_UNIT_ELEMENTS; j++)
      squares[i] = weft_float_add(squares[i], weft_float_multiply(x.of[j], x.of[j]));
  }
  float mean_square = weft_float_multiply(weft_rows_total(rows, squares), a->inverse_width);
  float factor = weft_inverse_root(weft_float_add(mean_square, a->epsilon));
  WEFT_FOR_EACH_HELD(rows, i) {
    weft_floats x = weft_unit_to_floats(row[i], rows->type), weights = weft_unit_to_floats(gamma[i], rows->type);
    WEFT_UNROLL
    for (int j = 0; j < WEFT_UNIT_ELEMENTS; j++)
      x.of[j] =
          weft_float_multiply(weft_float_multiply(x.of[j], factor), weft_float_add(weights.of[j], a->gamma_offset));
    row[i] = weft_floats_to_unit(x, rows->type);
  }
}

/* For the e4m3 that this GPU has no instruction for. */
WEFT_OUTLINE uint64_t encode_unusual(weft_pair unit, bool f16, float inverse) {
  weft_scaling scaling = {0, inverse};
  uint64_t codes = 0;
  WEFT_ROLLED
  for (int i = 0; i < WEFT_UNIT_ELEMENTS; i++) {
    uint16_t bits = (uint16_t)((i < 4 ? unit.low : unit.high) >> 16 * (i % 4));
    float x = f16 ? weft_to_float(bits, WEFT_F16) : weft_to_float(bits, WEFT_BF16);
    uint8_t code;
    weft_quantize(&code, WEFT_USUAL_E4M3 == WEFT_E4M3 ? WEFT_E4M3_FNUZ : WEFT_E4M3, &x, 1, scaling);
    codes |= (uint64_t)code << 8 * i;
  }
  return codes;
}

/* Writes the scale for a `largest` magnitude, in the thread that `writes`, and returns its inverse. */
WEFT_INLINE float set_scale(const weft_rows *rows, const rmsnorm_task *a, float largest, bool writes, uint32_t index) {
  weft_type type = a->extra.fnuz ? WEFT_E4M3_FNUZ : WEFT_E4M3;
  weft_scaling scaling = WEFT_RARELY(a->extra.power_of_two || type != WEFT_USUAL_E4M3)
                             ? weft_scaling_for(largest, type, a->extra.power_of_two)
                             : weft_scaling_for(largest, WEFT_USUAL_E4M3, false);
  if (writes) ((float *)weft_rows_output(rows, a->rows.outputs[SCALES_OUTPUT]))[index] = scaling.scale;
  return scaling.inverse;
}

WEFT_INLINE void quantise(const weft_rows *rows, const rmsnorm_task *a, weft_pair *row, float static_scale) {
  enum { GROUP = SCALED_ELEMENTS / WEFT_UNIT_ELEMENTS };
  float inverses[WEFT_HELD] = {0};
  if (a->extra.scale_kind == WEFT_SCALE_PER_128) {
    weft_rows_largest_by(rows, SCALED_ELEMENTS, row, inverses);
    WEFT_FOR_EACH_HELD(rows, i) {
      uint32_t unit = weft_held_unit(rows, i);
      inverses[i] = set_scale(rows, a, inverses[i], unit % GROUP == 0 && weft_rows_has(rows, i), unit / GROUP);
    }
  } else {
    float inverse = a->extra.scale_kind == WEFT_SCALE_PER_ROW
                        ? set_scale(rows, a, weft_rows_largest(rows, row), rows->thread == 0, 0)
                        : weft_bits_float(weft_divide_f32(weft_float_bits(1), weft_float_bits(static_scale)));
    WEFT_FOR_EACH_HELD(rows, i) inverses[i] = inverse;
  }
  weft_row_output codes = a->rows.outputs[CODES_OUTPUT];
  if (WEFT_RARELY(codes.type != WEFT_USUAL_E4M3)) {
    WEFT_FOR_EACH_HELD(rows, i) row[i].low = encode_unusual(row[i], rows->type == WEFT_F16, inverses[i]);
  } else {
    WEFT_FOR_EACH_HELD(rows, i) {
      weft_scaling scaling = {0, inverses[i]};
      weft_floats x = weft_unit_to_floats(row[i], rows->type);
      weft_quantize(&row[i].low, WEFT_USUAL_E4M3, x.of, WEFT_UNIT_ELEMENTS, scaling);
    }
  }
  weft_rows_store_as(rows, codes, row, WEFT_UNIT_ELEMENTS);
}

/* If it `looks_ahead`, the next row travels during the last step, which needs the fewest registers. */
WEFT_INLINE void take_rows(const rmsnorm_task *a, weft_rows rows, bool looks_ahead) {
  const weft_row_output *outputs = a->rows.outputs;
  weft_row_ahead ahead;
  if (looks_ahead) weft_rows_load_ahead(&rows, a->extra.residual, &ahead);
  while (weft_rows_next(&rows)) {
    weft_pair row[WEFT_HELD], residual[WEFT_HELD], gamma[WEFT_HELD];
    if (looks_ahead) weft_rows_sum_ahead(&rows, row, a->extra.residual, residual, &ahead);
    else weft_rows_sum_and_load(&rows, row, a->extra.residual, residual);
    weft_rows_load_at(&rows, a->extra.gamma, 0, gamma);
    float static_scale = a->extra.static_scale ? *a->extra.static_scale : 0;
    weft_rows_store(&rows, outputs[SUM_OUTPUT], row);
    if (a->extra.residual) {
      WEFT_FOR_EACH_HELD(&rows, i) row[i] = weft_add_units(row[i], residual[i], rows.type);
    }
    weft_rows_store(&rows, outputs[RESIDUAL_OUTPUT], row);
    normalise(&rows, &a->extra, row, gamma);
    weft_rows_store(&rows, outputs[NORM_OUTPUT], row);
    if (looks_ahead) weft_rows_load_ahead(&rows, a->extra.residual, &ahead);
    if (outputs[CODES_OUTPUT].data) quantise(&rows, a, row, static_scale);
  }
  weft_rows_leave(&rows);
}

WEFT_INLINE weft_rows in_teams_if_bulk(weft_rows rows, weft_row_schedule schedule) {
  return schedule == WEFT_ROWS_BULK ? weft_rows_form_teams(rows) : rows;
}

/* Rows that are pulled get a loop of their own, which has no call that waits, and so has registers to look ahead. */
WEFT_INLINE void take_exact_rows(const rmsnorm_task *a, weft_type type, weft_row_schedule schedule, int ranks) {
  weft_rows rows = weft_rows_begin(&a->rows, type, schedule, ranks ? ranks : a->rows.task.ranks, true);
  if (rows.pulls) take_rows(a, in_teams_if_bulk(rows, schedule), true);
  else take_rows(a, in_teams_if_bulk(weft_rows_share(rows), schedule), schedule == WEFT_ROWS_BULK);
}

#define EXACT(name, type, schedule, ranks) \
  WEFT_KERNEL(name, rmsnorm_task, a) { take_exact_rows(&a, type, schedule, ranks); }

/* One kernel serves every call. A schedule has exact ones for the numbers of ranks at which it is hot. */
#define DEFINE_RMSNORM(name, type)                                                             \
  WEFT_KERNEL(name, rmsnorm_task, a) { take_rows(&a, weft_rows_enter(&a.rows, type), false); } \
  EXACT(name##_one_shot_2, type, WEFT_ROWS_ONE_SHOT, 2)                                        \
  EXACT(name##_two_shot_4, type, WEFT_ROWS_TWO_SHOT, 4)                                        \
  EXACT(name##_two_shot_8, type, WEFT_ROWS_TWO_SHOT, 8)                                        \
  EXACT(name##_bulk_2, type, WEFT_ROWS_BULK, 2)                                                \
  EXACT(name##_bulk_4, type, WEFT_ROWS_BULK, 4)                                                \
  EXACT(name##_bulk_8, type, WEFT_ROWS_BULK, 8)                                                \
  EXACT(name##_unfused, type, WEFT_ROWS_UNFUSED, 0)

DEFINE_RMSNORM(weft_rmsnorm_f16, WEFT_F16)
DEFINE_RMSNORM(weft_rmsnorm_bf16, WEFT_BF16)
