/* Conversions and register arithmetic against the model, on the device and on the host. */
#include <stdlib.h>
#include <string.h>
#include <weft/device/convert.h>

#include "tests/device/convert_kernels.h"
#include "tests/harness/model.h"
#include "tests/harness/ranks.h"

enum { CODES = 1 << 16, BUFFER_BYTES = 4 * CODES };

static uint64_t expected(uint64_t bits, weft_type to, weft_type from) {
  if (to == WEFT_F32 && from == WEFT_BF16) return bits << 16; /* a shift, so NaN keeps its payload */
  return encode(decode(bits, from), to);
}

/* Every code of a narrow type. For f32, whose every value the sweep tries, the values of bf16 with random low bits. */
static uint64_t input(size_t index, weft_type type) {
  uint64_t shuffled = index * 40503 % CODES; /* so that neighbours in a vector are unlike */
  return type == WEFT_F32    ? shuffled << 16 | (index % 2 ? mix(index) % CODES : 0)
         : weft_is_fp8(type) ? (shuffled + index / 256) % 256
                             : shuffled;
}

static void check_conversion(rank *r, char *device, weft_type to, weft_type from) {
  size_t count = weft_is_fp8(from) ? 16 * 256 : CODES, bytes = count * weft_type_bytes(to);
  char *in = malloc(BUFFER_BYTES), *wanted = malloc(bytes), *got = malloc(bytes);
  for (size_t i = 0; i < count; i++) {
    set_element(in, i, from, input(i, from));
    set_element(wanted, i, to, expected(input(i, from), to, from));
  }
  upload(r, device, in, BUFFER_BYTES);
  for (int width = 1; width <= 16; width *= SANITIZED ? 16 : 2) {
    for (int on_host = 0; on_host < 2; on_host++) {
      memset(got, 0xa5, bytes);
      upload(r, device + BUFFER_BYTES, got, bytes);
      if (on_host) convert_on_host((convert_args){got, in, count, to, from, width});
      else
        OK(weft_launch(&convert_on_device, (weft_shape){2, on_cpu() ? 2 : 256},
                       &(convert_args){device + BUFFER_BYTES, device, count, to, from, width}, r->stream));
      if (!on_host) download(r, got, device + BUFFER_BYTES, bytes);
      for (size_t i = 0; i < count; i++)
        EXPECT_THAT(element_at(got, i, to) == element_at(wanted, i, to),
                    "%s %#lx became %s %#lx, not %#lx (by %d, on the %s)", weft_type_name(from), input(i, from),
                    weft_type_name(to), element_at(got, i, to), element_at(wanted, i, to), width,
                    on_host ? "host" : "device");
    }
  }
  free(in), free(wanted), free(got);
}

static void every_code(rank *r) {
  void *device;
  OK(weft_alloc((size_t)2 * BUFFER_BYTES, &device));
  for (weft_type from = WEFT_F32; weft_fits_f32(from); from++)
    for (weft_type to = WEFT_F32; weft_fits_f32(to); to++)
      if (to != from && !(weft_is_fp8(to) && weft_is_fp8(from))) check_conversion(r, device, to, from);
  OK(weft_free(device));
}

Test(convert, every_8_and_16_bit_code_at_every_width_on_device_and_host) { RUN(every_code, 1); }

/* Among the f32 of one sign, those that the model gives one code lie side by side, so bisection finds them. */
static uint32_t list_runs(run *runs, weft_type to) {
  uint32_t count = 0;
  for (uint64_t first = 0; first <= UINT32_MAX; first = runs[count++].last + UINT64_C(1)) {
    uint64_t code = expected(first, to, WEFT_F32), last = first, beyond = (first | INT32_MAX) + 1;
    while (last + 1 < beyond) {
      uint64_t middle = (last + beyond) / 2;
      *(expected(middle, to, WEFT_F32) == code ? &last : &beyond) = middle;
    }
    runs[count] = (run){(uint32_t)first, (uint32_t)last, (uint32_t)code};
  }
  return count;
}

static void every_f32(rank *r) {
  run *runs = malloc(CODES * sizeof *runs);
  void *device;
  OK(weft_alloc(16 + CODES * sizeof *runs, &device));
  for (weft_type to = SANITIZED ? WEFT_E4M3 : WEFT_F16; weft_fits_f32(to); to++) {
    uint64_t tally[2] = {0};
    sweep_args args = {(run *)((char *)device + 16), device, list_runs(runs, to),
                       !on_cpu()                       ? UINT32_MAX
                       : weft_is_fp8(to) && !SANITIZED ? 1000
                                                       : 2,
                       to};
    upload(r, device, tally, sizeof tally);
    upload(r, (void *)args.runs, runs, args.count * sizeof *runs);
    OK(weft_launch(&sweep_f32, on_cpu() ? (weft_shape){2, 2} : (weft_shape){256, 256}, &args, r->stream));
    download(r, tally, device, sizeof tally);
    EXPECT_THAT(!tally[1], "%lu f32 became the wrong %s", tally[1], weft_type_name(to));
    EXPECT(on_cpu() ? tally[0] > 3 * (uint64_t)args.count : tally[0] == UINT64_C(1) << 32);
  }
  OK(weft_free(device));
  free(runs);
}

Test(convert, every_f32_on_a_gpu_and_those_near_each_rounding_edge_on_the_cpu) { RUN(every_f32, 1); }

Test(convert, gives_the_values_of_the_table_of_types) {
  static const struct {
    weft_type type;
    float largest, least;
    uint32_t top, infinity, nan, minus_zero, tie;
  } table[] = {{WEFT_E4M3, 448, 0x1p-9F, 0x7e, 0x7e, 0x7f, 0x80, 2},
               {WEFT_E5M2, 57344, 0x1p-16F, 0x7b, 0x7c, 0x7f, 0x80, 2},
               {WEFT_E4M3_FNUZ, 240, 0x1p-10F, 0x7f, 0x7f, 0x80, 0, 2},
               {WEFT_E5M2_FNUZ, 57344, 0x1p-17F, 0x7f, 0x7f, 0x80, 0, 2},
               {WEFT_E4M3B15, 0.9375F, 0x1p-17F, 0x77, 0x77, 0x80, 0, 3},
               {WEFT_E4M3B15_FINITE, 1.875F, 0x1p-17F, 0x7f, 0x7f, 0x7f, 0x80, 3}};
  for (size_t i = 0; i < sizeof table / sizeof *table; i++) {
    weft_type type = table[i].type;
    cr_expect(weft_to_float(table[i].top, type) == table[i].largest && weft_to_float(1, type) == table[i].least);
    cr_expect_eq(weft_from_float(-1e30F, type), table[i].top | 0x80);
    cr_expect_eq(weft_from_float(__builtin_inff(), type), table[i].infinity);
    cr_expect_eq(weft_from_float(__builtin_nanf(""), type), table[i].nan);
    cr_expect_eq(weft_from_float(-1e-30F, type), table[i].minus_zero);
    cr_expect_eq(weft_from_float(2.5F * table[i].least, type), table[i].tie);
  }
}

Test(convert, takes_any_count_and_writes_no_further) {
  float values[7] = {1, -2, 3, -4, 5, -6, 7}, back[8] = {0};
  for (size_t count = 0; count <= 7; count++) {
    uint8_t codes[8] = {0};
    weft_convert(codes, WEFT_E4M3, values, WEFT_F32, count);
    weft_convert(back, WEFT_F32, codes, WEFT_E4M3, count);
    for (size_t i = 0; i < 8; i++) cr_expect(i < count ? back[i] == values[i] : !codes[i] && back[i] == 0);
  }
}

static void registers(rank *r) {
#define LIST(number, type, op, accumulation) {type, op, accumulation},
  static const weft_reduction reductions[REDUCTIONS] = {FOR_EACH_REDUCTION(LIST)};
  enum { THREADS = 64 };
  static weft_pair before[THREADS][OPERANDS], after[THREADS][OPERANDS];
  reduce_args args;
  OK(weft_alloc(sizeof before, &args.vectors));
  for (args.reduction = 0; args.reduction < REDUCTIONS; args.reduction++) {
    weft_reduction how = reductions[args.reduction];
    size_t element = weft_type_bytes(how.type);
    for (size_t i = 0; i < sizeof before / element; i++)
      set_element(before, i, how.type, random_element(mix(i), how.type));
    upload(r, args.vectors, before, sizeof before);
    OK(weft_launch(&reduce_registers, (weft_shape){1, THREADS}, &args, r->stream));
    download(r, after, args.vectors, sizeof after);
    for (size_t i = 0; i < THREADS * (16 / element); i++) {
      uint64_t operands[OPERANDS];
      for (int o = 0; o < OPERANDS; o++) operands[o] = element_at(&before[i % THREADS][o], i / THREADS, how.type);
      EXPECT_THAT(element_at(after[i % THREADS], i / THREADS, how.type) == reduce_in_order(operands, OPERANDS, how),
                  "the %s of %s is wrong", weft_op_name(how.op), weft_type_name(how.type));
    }
  }
  OK(weft_free(args.vectors));
}

Test(reduce, registers_with_a_constant_reduction) { RUN(registers, 1); }

enum { ELEMENTS = 21, MOST_SOURCES = 1000 };

/* With factors, the divisor is their sum. */
static void check_average(rank *r, uint64_t *device, weft_type type, int count, bool weighted) {
  static uint64_t in[MOST_SOURCES * ELEMENTS], operands[ELEMENTS][MOST_SOURCES], factors[MOST_SOURCES];
  size_t width = weft_type_bytes(type);
  uint64_t got[ELEMENTS], divisor = 0, seed = count;
  for (int s = 0; s < count; s++) {
    factors[s] = weighted ? 1 + draw(&seed, width == 8 ? INT64_MAX / count : 100) : 1;
    if (weighted && !s && weft_is_signed_integer(type)) factors[s] = -1;
    divisor += factors[s];
    factors[s] &= UINT64_MAX >> (64 - 8 * width);
    for (int i = 0; i < ELEMENTS; i++)
      set_element(in, s * ELEMENTS + i, type, operands[i][s] = extreme_integer(mix(++seed), i, type));
  }
  weigh_args args = {
      device, device + ELEMENTS + count, count, ELEMENTS * width, type, {weighted ? device + ELEMENTS : NULL, divisor}};
  upload(r, device + ELEMENTS, factors, count * sizeof *factors);
  upload(r, (void *)args.in, in, count * args.bytes);
  OK(weft_launch(&weigh_sources, (weft_shape){1, 2}, &args, r->stream));
  download(r, got, device, args.bytes);
  for (int i = 0; i < ELEMENTS; i++)
    EXPECT_THAT(element_at(got, i, type) == weigh_integers(operands[i], factors, count, divisor, type),
                "average %d of %d %s is %#lx", i, count, weft_type_name(type), element_at(got, i, type));
  EXPECT(element_at(got, 0, type) == operands[0][0] && element_at(got, 1, type) == operands[1][0]);
}

static void averages(rank *r) {
  uint64_t *device;
  OK(weft_alloc(sizeof *device * (MOST_SOURCES + 1) * (ELEMENTS + 1), (void **)&device));
  for (weft_type type = WEFT_I8; type <= WEFT_U64; type++) {
    for (int count = 1; count <= MOST_SOURCES; count += 1 + count / 2) check_average(r, device, type, count, false);
    for (int count = 3; count <= MOST_SOURCES; count *= 3) check_average(r, device, type, count, true);
  }
  OK(weft_free(device));
}

Test(reduce, a_sum_of_integers_does_not_wrap_before_it_is_divided) { RUN(averages, 1); }
