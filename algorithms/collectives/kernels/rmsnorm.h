/* The argument of the built-in epilogue, as both its kernels and the host see it. */
#pragma once

#include <weft/rmsnorm.h>
#include <weft/task.h>

enum { SUM_OUTPUT, RESIDUAL_OUTPUT, NORM_OUTPUT, CODES_OUTPUT, SCALES_OUTPUT };
enum { SCALED_ELEMENTS = 128 };

typedef struct rmsnorm_extra {
  const void *residual, *gamma;
  const float *static_scale;
  float epsilon, gamma_offset, inverse_width;
  weft_scale_kind scale_kind;
  bool power_of_two, fnuz;
} rmsnorm_extra;

typedef struct rmsnorm_task {
  weft_rows_task rows;
  rmsnorm_extra extra;
} rmsnorm_task;

#define DECLARE_RMSNORM(name)                                                                              \
  WEFT_API const weft_kernel name, name##_one_shot_2, name##_two_shot_4, name##_two_shot_8, name##_bulk_2, \
      name##_bulk_4, name##_bulk_8, name##_unfused

DECLARE_RMSNORM(weft_rmsnorm_f16);
DECLARE_RMSNORM(weft_rmsnorm_bf16);
