#include "tests/device/convert_kernels.h"

#include <weft/device/group.h>
#include <weft/device/path.h>
#include <weft/device/reduce.h>

/* Through variables, as registers would hold them. */
#define CONVERT(TO, FROM, WIDTH)                                                                            \
  if (a.to == (TO) && a.from == (FROM) && a.width == (WIDTH)) {                                             \
    weft_pair in[4], out[4];                                                                                \
    __builtin_memcpy(in, (const char *)a.in + at * weft_type_bytes(FROM), (WIDTH) * weft_type_bytes(FROM)); \
    weft_convert(out, TO, in, FROM, WIDTH);                                                                 \
    __builtin_memcpy((char *)a.out + at * weft_type_bytes(TO), out, (WIDTH) * weft_type_bytes(TO));         \
    return;                                                                                                 \
  }

#define WIDTHS(TO, FROM) \
  CONVERT(TO, FROM, 1) CONVERT(TO, FROM, 2) CONVERT(TO, FROM, 4) CONVERT(TO, FROM, 8) CONVERT(TO, FROM, 16)
#define BOTH_WAYS(A, B) WIDTHS(A, B) WIDTHS(B, A)
#define FP8(TYPE) BOTH_WAYS(TYPE, WEFT_F32) BOTH_WAYS(TYPE, WEFT_F16) BOTH_WAYS(TYPE, WEFT_BF16)

WEFT_ANYWHERE void convert_some(convert_args a, size_t at){
    // clang-format off
  FP8(WEFT_E4M3) FP8(WEFT_E5M2) FP8(WEFT_E4M3_FNUZ) FP8(WEFT_E5M2_FNUZ) FP8(WEFT_E4M3B15) FP8(WEFT_E4M3B15_FINITE)
  BOTH_WAYS(WEFT_F16, WEFT_F32) BOTH_WAYS(WEFT_BF16, WEFT_F32) BOTH_WAYS(WEFT_F16, WEFT_BF16)
    // clang-format on
}

WEFT_BOUNDED_KERNEL(convert_on_device, 256, convert_args, a) {
  weft_group grid = weft_grid();
  WEFT_ROLLED
  for (size_t at = grid.index * (size_t)a.width; at < a.count; at += grid.size * (size_t)a.width) convert_some(a, at);
}

void convert_on_host(convert_args args) {
  for (size_t at = 0; at < args.count; at += args.width) convert_some(args, at);
}

/* Each input goes in alone, and in each of the four places of a packed conversion. */
WEFT_INLINE bool converts_to(uint32_t single, uint32_t code, weft_type to) {
  bool right = weft_from_float(weft_bits_float(single), to) == code;
  size_t bits = 8 * weft_type_bytes(to);
  WEFT_UNROLL
  for (int place = 0; place < 4; place++) {
    uint32_t four[4] = {0};
    uint64_t codes = 0;
    four[place] = single;
    weft_convert(&codes, to, four, WEFT_F32, 4);
    right = right && codes == (uint64_t)code << bits * place % 64;
  }
  return right;
}

WEFT_BOUNDED_KERNEL(sweep_f32, 256, sweep_args, a) {
  weft_group grid = weft_grid();
  uint64_t tried = 0, wrong = 0;
  for (const run *r = a.runs; r < a.runs + a.count; r++) {
    uint64_t length = (uint64_t)r->last - r->first + 1,
             skipped = length > 2 * (uint64_t)a.reach ? length - 2 * (uint64_t)a.reach : 0;
    for (uint64_t i = grid.index; i < length - skipped; i += grid.size, tried++)
      wrong += !converts_to((uint32_t)(r->first + i + (i < a.reach ? 0 : skipped)), r->code, a.to);
  }
  weft_add_relaxed(&a.tally[0], tried);
  weft_add_relaxed(&a.tally[1], wrong);
}

WEFT_BOUNDED_KERNEL(reduce_registers, 256, reduce_args, a) {
  weft_pair *mine = (weft_pair *)a.vectors + (size_t)OPERANDS * weft_grid().index,
            operands[OPERANDS] = {mine[0], mine[1], mine[2]};
#define REDUCE(number, type, op, accumulation)          \
  if (a.reduction == (number)) {                        \
    weft_reduction how = {type, op, accumulation};      \
    *mine = weft_reduce_pairs(operands, OPERANDS, how); \
  }
  FOR_EACH_REDUCTION(REDUCE)
}

WEFT_BOUNDED_KERNEL(weigh_sources, 256, weigh_args, a) {
  weft_combine_as(weft_block(), weft_buffer(a.out), weft_strided(a.in, a.bytes, a.count), a.bytes, weft_sum_of(a.type),
                  a.weights, false, NULL);
}
