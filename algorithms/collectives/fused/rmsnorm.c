/* weft_allreduce_rmsnorm, as an epilogue that every coll has. */
#include "algorithms/collectives/fused/rmsnorm.h"

#include "algorithms/collectives/fused/call.h"
#include "algorithms/collectives/kernels/rmsnorm.h"
#include "algorithms/collectives/launch/calls.h"
#include "algorithms/collectives/launch/refusal.h"

#include <math.h>
#include <sys/param.h>
#include <weft/support.h>

/* The kernel for every call, its own arguments, and the exact kernels that there are for n ranks. */
#define KERNELS(name, n)                  \
  &(name), sizeof(rmsnorm_extra), {       \
    (n) == 2 ? &name##_one_shot_2 : NULL, \
        (n) == 4   ? &name##_two_shot_4   \
        : (n) == 8 ? &name##_two_shot_8   \
                   : NULL,                \
        (n) == 2   ? &name##_bulk_2       \
        : (n) == 4 ? &name##_bulk_4       \
        : (n) == 8 ? &name##_bulk_8       \
                   : NULL,                \
        &name##_unfused                   \
  }

weft_status weft_rmsnorm_register(weft_coll *coll) {
  int ranks = coll->site.ranks;
  weft_epilogue_options built_ins[BUILT_IN_EPILOGUES] = {
      {sizeof *built_ins, "rmsnorm_f16", WEFT_F16, KERNELS(weft_rmsnorm_f16, ranks)},
      {sizeof *built_ins, "rmsnorm_bf16", WEFT_BF16, KERNELS(weft_rmsnorm_bf16, ranks)}};
  weft_epilogue *unused;
  for (int i = 0; i < BUILT_IN_EPILOGUES; i++) WEFT_TRY(weft_epilogue_register(coll, &built_ins[i], &unused));
  return WEFT_OK;
}

static weft_status check_values(const weft_rmsnorm *c) {
  WEFT_REQUIRE(weft_is_16_bit_float(c->type), "the rows are of %s; give f16 or bf16",
               weft_type_name(c->type) ?: "no type");
  WEFT_REQUIRE(c->epsilon >= 0 && isfinite(c->epsilon), "epsilon is %g; give a finite number from 0 on", c->epsilon);
  WEFT_REQUIRE(isfinite(c->gamma_offset), "gamma_offset is %g; give a finite number", c->gamma_offset);
  WEFT_REQUIRE((unsigned)c->scale_kind <= WEFT_SCALE_PER_128, "%d is not a weft_scale_kind", c->scale_kind);
  WEFT_REQUIRE(!c->codes == !c->scales || !c->rows, "codes and scales go together; give both or neither");
  WEFT_REQUIRE(!c->power_of_two || c->scale_kind != WEFT_SCALE_STATIC,
               "a static scale is used as it is; leave out power_of_two");
  return WEFT_OK;
}

static weft_status check_input(const weft_rows_call *call, const void *input, size_t bytes, weft_type type,
                               size_t row_bytes) {
  WEFT_TRY(weft_check_buffer(input, 0, type));
  return weft_check_apart(call, input, bytes, row_bytes);
}

static weft_status call_rmsnorm(weft_coll *coll, const weft_rmsnorm *call, weft_stream stream,
                                const weft_call_options *options) {
  WEFT_REQUIRE(coll && call, "weft_allreduce_rmsnorm needs a coll and its arguments");
  weft_rmsnorm c;
  WEFT_TRY(weft_options_read(call, &c, sizeof c));
  WEFT_TRY(check_values(&c));
  WEFT_REQUIRE(c.gamma, "weft_allreduce_rmsnorm needs a gamma");

  bool fixed = c.scale_kind == WEFT_SCALE_STATIC;
  uint32_t width = (uint32_t)c.width, scales = c.scale_kind == WEFT_SCALE_PER_128 ? howmany(width, SCALED_ELEMENTS) : 1;
  rmsnorm_extra extra = {c.residual,          c.gamma,      fixed ? c.scales : NULL, c.epsilon, c.gamma_offset,
                         1.0F / (float)width, c.scale_kind, c.power_of_two,          c.fnuz};
  weft_rows_call rows = {sizeof rows,
                         c.in,
                         c.rows,
                         c.width,
                         &extra,
                         .outputs = {[SUM_OUTPUT] = {c.sum, 2 * width, c.type},
                                     [RESIDUAL_OUTPUT] = {c.new_residual, 2 * width, c.type},
                                     [NORM_OUTPUT] = {c.norm, 2 * width, c.type},
                                     [CODES_OUTPUT] = {c.codes, width, c.fnuz ? WEFT_E4M3_FNUZ : WEFT_E4M3},
                                     [SCALES_OUTPUT] = {fixed ? NULL : c.scales, 4 * scales, WEFT_F32}}};
  const void *buffers[] = {c.in, c.residual, c.gamma, c.sum, c.new_residual, c.norm, c.codes};
  rows.aligned = true;
  for (size_t i = 0; i < sizeof buffers / sizeof *buffers; i++) rows.aligned &= (uintptr_t)buffers[i] % 16 == 0;
  const weft_epilogue *epilogue = coll->epilogues[c.type == WEFT_BF16];
  WEFT_TRY(weft_rows_check(epilogue, &rows));
  WEFT_TRY(check_input(&rows, c.residual, 2 * c.rows * width, c.type, 2 * c.width));
  WEFT_TRY(check_input(&rows, c.gamma, 2 * c.width, c.type, 0));
  WEFT_TRY(check_input(&rows, extra.static_scale, sizeof(float), WEFT_F32, 0));
  return weft_rows_launch(epilogue, &rows, stream, options);
}

weft_status weft_allreduce_rmsnorm(weft_coll *coll, const weft_rmsnorm *call, weft_stream stream,
                                   const weft_call_options *options) {
  return weft_refuse_if_error(coll, "allreduce_rmsnorm", call_rmsnorm(coll, call, stream, options), stream);
}
