#include "tests/harness/model.h"

#include <math.h>
#include <sys/param.h>

/* The narrow floats. */
static const struct format {
  int width, fraction, bias;
  double largest;
  uint32_t nan, infinity; /* what they are encoded as, or 0 if there is none */
} formats[] = {
    [WEFT_F16] = {16, 10, 15, 65504, 0x7fff, 0x7c00},
    [WEFT_BF16] = {16, 7, 127, 0x1.fep127, 0x7fff, 0x7f80},
    [WEFT_E4M3] = {8, 3, 7, 448, 0x7f},
    [WEFT_E5M2] = {8, 2, 15, 57344, 0x7f, 0x7c},
    [WEFT_E4M3_FNUZ] = {8, 3, 8, 240, 0x80},
    [WEFT_E5M2_FNUZ] = {8, 2, 16, 57344, 0x80},
    [WEFT_E4M3B15] = {8, 3, 15, 0.9375, 0x80},
    [WEFT_E4M3B15_FINITE] = {8, 3, 15, 1.875},
};

typedef union wide {
  uint64_t bits;
  float f32;
  double f64;
} wide;

/* ldexp and ilogb, for the small exponents of these formats. The suites spend much of their time here. */
static double scaled(double value, int exponent) { return value * (wide){(uint64_t)(1023 + exponent) << 52}.f64; }
static int exponent_of(double size) { return (int)((wide){.f64 = size}.bits >> 52) - 1023; }

static double value_of_code(uint32_t bits, const struct format *f) {
  uint32_t sign = 1U << (f->width - 1), code = bits & (sign - 1);
  int exponent = (int)code >> f->fraction, fraction = (int)code & ((1 << f->fraction) - 1);
  double value = exponent ? scaled(fraction + (1 << f->fraction), exponent - f->bias - f->fraction)
                          : scaled(fraction, 1 - f->bias - f->fraction);
  if (value > f->largest || (f->nan == sign && bits == sign)) value = code && code == f->infinity ? INFINITY : NAN;
  return bits & sign ? -value : value;
}

enum { FORMATS = sizeof formats / sizeof *formats };
static float values[FORMATS][1 << 16];

__attribute__((constructor)) static void tabulate_values(void) {
  for (int type = 0; type < FORMATS; type++)
    for (uint32_t bits = 0; formats[type].width && bits < 1U << formats[type].width; bits++)
      values[type][bits] = (float)value_of_code(bits, &formats[type]);
}

double decode(uint64_t bits, weft_type type) {
  return type == WEFT_F32 ? (wide){bits}.f32 : type == WEFT_F64 ? (wide){bits}.f64 : values[type][(uint16_t)bits];
}

uint64_t encode(double value, weft_type type) {
  if (type == WEFT_F32) return isnan(value) ? 0x7fffffff : (uint32_t)(wide){.f32 = (float)value}.bits;
  if (type == WEFT_F64) return isnan(value) ? INT64_MAX : (wide){.f64 = value}.bits;
  const struct format *f = &formats[type];
  bool b15 = type == WEFT_E4M3B15 || type == WEFT_E4M3B15_FINITE;
  uint32_t minus = 1U << (f->width - 1), sign = signbit(value) ? minus : 0;
  if (isnan(value) && f->nan) return f->nan;
  if (isinf(value) && f->infinity) return sign | f->infinity;
  double size = f->width == 8 ? fmin(fabs(value), f->largest) : fabs(value);
  int half_step = MAX(exponent_of(size), -14) - 10;
  if (b15) size = scaled(rint(scaled(size, -half_step)), half_step);
  int least = 1 - f->bias, exponent = MAX(exponent_of(size), least);
  /* A significand that rounds up to the next power of two carries into the exponent, as it should. */
  double steps = scaled(size, f->fraction - exponent);
  uint32_t code = ((exponent - least) << f->fraction) + (uint32_t)(b15 ? round(steps) : rint(steps));
  if (f->width == 16 && code > f->infinity) code = f->infinity;
  return code == 0 && f->nan == minus ? 0 : sign | code;
}

static double combine(double a, double b, weft_op op) {
  if (isnan(a) || isnan(b)) return NAN;
  if (op == WEFT_SUM || op == WEFT_PRODUCT) return op == WEFT_SUM ? a + b : a * b;
  bool a_is_less = a < b || (a == b && signbit(a));
  return a_is_less == (op == WEFT_MIN) ? a : b;
}

static double narrowed(double value, weft_type type) { return decode(encode(value, type), type); }

/* The result of an operation, as the type's arithmetic gives it. */
static double computed(double exact, weft_type type) { return narrowed(exact, type == WEFT_F64 ? WEFT_F64 : WEFT_F32); }

static double accumulate(double result, double next, weft_reduction how) {
  result = computed(combine(result, next, how.op), how.type);
  if (how.accumulation == WEFT_ACCUMULATE_F16 && how.type != WEFT_F16 && isfinite(result))
    result = fmax(-65504, fmin(result, 65504));
  if (how.accumulation == WEFT_ACCUMULATE_F16) return narrowed(result, WEFT_F16);
  return how.accumulation == WEFT_ACCUMULATE_NATIVE ? narrowed(result, how.type) : result;
}

static uint64_t reduce_floats(const uint64_t *operands, int count, weft_reduction how) {
  double result = decode(operands[0], how.type);
  for (int i = 1; i < count; i++) result = accumulate(result, decode(operands[i], how.type), how);
  return encode(result, how.type);
}

static __int128 integer(uint64_t bits, weft_type type) {
  if (type == WEFT_I8) return (int8_t)bits;
  if (type == WEFT_I32) return (int32_t)bits;
  if (type == WEFT_I64) return (int64_t)bits;
  return bits;
}

static uint64_t cut(uint64_t bits, weft_type type) { return bits & UINT64_MAX >> (64 - 8 * weft_type_bytes(type)); }

uint64_t reduce_in_order(const uint64_t *operands, int count, weft_reduction how) {
  if (count > 1 && !weft_is_integer(how.type)) return reduce_floats(operands, count, how);
  uint64_t whole = operands[0];
  for (int i = 1; i < count; i++) {
    if (how.op == WEFT_SUM) whole += operands[i];
    if (how.op == WEFT_PRODUCT) whole *= operands[i];
    if (how.op == WEFT_MIN && integer(operands[i], how.type) < integer(whole, how.type)) whole = operands[i];
    if (how.op == WEFT_MAX && integer(operands[i], how.type) > integer(whole, how.type)) whole = operands[i];
  }
  return cut(whole, how.type);
}

uint64_t weigh_integers(const uint64_t *operands, const uint64_t *factors, int count, uint64_t divisor,
                        weft_type type) {
  unsigned __int128 sum = 0;
  for (int i = 0; i < count; i++)
    sum += (unsigned __int128)integer(operands[i], type) * (factors ? integer(factors[i], type) : 1);
  return cut(weft_is_signed_integer(type) ? (uint64_t)((__int128)sum / divisor) : (uint64_t)(sum / divisor), type);
}

uint64_t reduce_over_ranks(const uint64_t *operands, const uint64_t *factors, const int *domains, int ranks,
                           weft_reduction how, bool f32_wire) {
  int last = 0;
  for (int r = 0; r < ranks; r++) last = domains[r] > last ? domains[r] : last;
  weft_op op = how.op;
  if (op == WEFT_AVERAGE && ranks == 1) return operands[0];
  if (op <= WEFT_MAX && (!last || weft_is_integer(how.type))) return reduce_in_order(operands, ranks, how);
  if (weft_is_integer(how.type))
    return op == WEFT_AVERAGE ? weigh_integers(operands, NULL, ranks, ranks, how.type)
                              : weigh_integers(operands, factors, ranks, 1, how.type);

  how.op = op > WEFT_MAX ? WEFT_SUM : op;
  f32_wire |= op == WEFT_AVERAGE && how.type == WEFT_F16;
  weft_type wire = f32_wire && how.type != WEFT_F64 ? WEFT_F32 : weft_is_fp8(how.type) ? WEFT_BF16 : how.type;
  double total = 0;
  for (int domain = 0; domain <= last; domain++) {
    double partial = 0;
    for (int r = 0, taken = 0; r < ranks; r++) {
      if (domains[r] != domain) continue;
      double next = decode(operands[r], how.type);
      if (op == WEFT_PREMULTIPLIED_SUM) next = computed(next * decode(factors[r], how.type), how.type);
      partial = taken++ ? accumulate(partial, next, how) : next;
    }
    if (last) partial = narrowed(partial, wire);
    total = domain ? accumulate(total, partial, how) : partial;
  }
  return encode(op == WEFT_AVERAGE ? computed(total / ranks, how.type) : total, how.type);
}

uint64_t random_element(uint64_t random, weft_type type) {
  uint64_t bits = (uint32_t)random, exponent = random >> 32 & 15;
  if (type == WEFT_F32) return (bits & 0x807fffff) | (120 + exponent) << 23;
  if (type == WEFT_BF16) return (bits & 0x807f) | (112 + 2 * exponent) << 7;
  if (type == WEFT_F16) return (bits & 0x83ff) | (exponent + exponent / 2) << 10;
  if (type == WEFT_F64) return (random & 0x800fffffffffffff) | (1016 + exponent) << 52;
  if (weft_is_fp8(type)) return (bits & 0x80) | (1 + (bits >> 8) % 0x77);
  return cut(random, type);
}

uint64_t extreme_integer(uint64_t random, size_t index, weft_type type) {
  uint64_t largest = cut(UINT64_MAX, type) >> weft_is_signed_integer(type), least = largest + 1;
  uint64_t kinds[] = {largest, least, largest - random % 3, least + random % 3, least - random % 2, random, random};
  return cut(kinds[index % 7], type);
}
