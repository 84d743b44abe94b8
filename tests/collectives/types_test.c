/* Allreduce of every type, by every operator, in every accumulation. */
#include <math.h>

#include "tests/collectives/fixture.h"

static const weft_coll_options usual = {0};

static bool allowed(const trial *t) {
  return weft_reduction_check((weft_reduction){t->type, t->op, t->accumulation}) == WEFT_OK;
}

/* Zeros, ones, the ends of each type's range, and for floats infinities and NaNs, among random elements. */
static uint64_t extreme(const trial *t, int owner, size_t index) {
  uint64_t random = mix(index * 16 + owner), top = UINT64_C(1) << (8 * weft_type_bytes(t->type) - 1);
  uint64_t infinity = weft_is_integer(t->type) ? 2 : encode(INFINITY, t->type);
  uint64_t ends[] = {0, 1, top - 1, infinity, infinity - 1};
  return random % 3 ? random_element(mix(random), t->type) : ends[random / 3 % 5] | (random >> 40 & 1 ? top : 0);
}

static void every_combination(rank *r) {
  fixture f = set_up(r, 4096, usual);
  FOR_EACH_ALGORITHM(f)
    for (int i = 0; i < TYPES * OPS * ACCUMULATIONS; i++) {
      trial t = {SANITIZED ? 67 : 403,
                 i % TYPES,
                 i / TYPES % OPS,
                 algorithm,
                 .in = WINDOW,
                 .out = WINDOW,
                 .accumulation = i / TYPES / OPS,
                 .value = extreme};
      if (allowed(&t)) check_trial(&f, t);
    }
  tear_down(&f);
}

Test(types, every_type_operator_and_accumulation_by_every_algorithm) { RUN(every_combination, 3); }

static void fast_sums(rank *r) {
  fixture f = set_up(r, 1 << 15, usual);
  FOR_EACH_ALGORITHM(f) {
    check_trial(&f, (trial){30001, WEFT_E4M3, .algorithm = algorithm, .in = WINDOW, .out = WINDOW, .value = extreme});
    check_trial(&f,
                (trial){30001, WEFT_E4M3B15, .algorithm = algorithm, .in = WINDOW, .out = WINDOW, .value = extreme});
  }
  tear_down(&f);
}

Test(types, fp8_in_each_kernel_that_is_made_for_a_number_of_ranks) {
  for (int ranks = 2; ranks <= 8; ranks *= 2) RUN(fast_sums, ranks);
  RUN(fast_sums, 5);
}

static uint64_t every_pair(const trial *t, int owner, size_t index) { return (void)t, (uint8_t)(index >> 8 * owner); }

static void pairs_of_codes(rank *r) {
  fixture f = set_up(r, 1 << 16, usual);
  FOR_EACH_ALGORITHM(f)
    for (weft_type type = WEFT_E4M3; weft_is_fp8(type); type++)
      for (weft_accumulation way = WEFT_ACCUMULATE_AUTO;
           way <= (SANITIZED ? WEFT_ACCUMULATE_AUTO : WEFT_ACCUMULATE_F16); way++)
        check_trial(&f, (trial){1 << 16, type, .algorithm = algorithm, .in = WINDOW, .out = WINDOW, .accumulation = way,
                                .value = every_pair});
  tear_down(&f);
}

Test(types, every_pair_of_fp8_codes_sums_correctly) { RUN(pairs_of_codes, 2); }

enum { SUMS = 2048 };

static uint64_t moderate(const trial *t, int owner, size_t index) {
  double unit = (double)(mix(index * 8 + owner) >> 11) * 0x1p-52 - 1;
  return encode(unit / 16, t->type);
}

/* How far each of the sums lies from the exact one. Returns the total. */
static double measure_errors(const fixture *f, trial t, double errors[SUMS]) {
  uint16_t sums[SUMS];
  double total = 0;
  check_trial(f, t);
  download(f->r, sums, output_of(f, &t), SUMS * weft_type_bytes(t.type));
  for (size_t i = 0; i < SUMS; i++) {
    double exact = 0;
    for (int r = 0; r < f->r->count; r++) exact += decode(moderate(&t, r, i), t.type);
    total += errors[i] = fabs(decode(element_at(sums, i, t.type), t.type) - exact);
  }
  return total;
}

/* f32 is held to that element by element. Native sums can beat f16's by luck, so those are compared in total. */
static void accuracy(rank *r) {
  fixture f = set_up(r, (size_t)2 * SUMS, usual);
  double native[SUMS], wider[SUMS];
  FOR_EACH_ALGORITHM(f)
    for (weft_type type = WEFT_F16; weft_fits_f32(type); type++) {
      trial t = {SUMS,
                 type,
                 .algorithm = algorithm,
                 .in = WINDOW,
                 .out = WINDOW,
                 .accumulation = WEFT_ACCUMULATE_NATIVE,
                 .value = moderate};
      double native_total = measure_errors(&f, t, native);
      t.accumulation = WEFT_ACCUMULATE_F16;
      if (weft_is_fp8(type)) EXPECT(measure_errors(&f, t, wider) < native_total);
      t.accumulation = WEFT_ACCUMULATE_F32;
      EXPECT(measure_errors(&f, t, wider) < native_total);
      /* The b15 types round twice, and the first rounding can turn a near tie into a tie. */
      double slack = type >= WEFT_E4M3B15 ? 0x1p-11 : 0;
      for (int i = 0; i < SUMS; i++)
        EXPECT_THAT(wider[i] <= native[i] + slack, "sum %d of %s is worse in f32", i, weft_type_name(type));
    }
  tear_down(&f);
}

Test(types, wider_accumulation_is_never_less_accurate_than_native) { RUN(accuracy, 8); }
