#include "tests/harness/model.h"

#include <math.h>
#include <stdbool.h>
#include <string.h>

uint32_t element_at(const void *buffer, size_t index, weft_type type) {
  return weft_type_bytes(type) == 2 ? ((const uint16_t *)buffer)[index] : ((const uint32_t *)buffer)[index];
}

void set_element(void *buffer, size_t index, weft_type type, uint32_t bits) {
  if (weft_type_bytes(type) == 2) ((uint16_t *)buffer)[index] = (uint16_t)bits;
  else ((uint32_t *)buffer)[index] = bits;
}

static int fraction_bits(weft_type type) { return type == WEFT_F16 ? 10 : 7; }
static int bias(weft_type type) { return type == WEFT_F16 ? 15 : 127; }

float decode(uint32_t bits, weft_type type) {
  float value;
  if (type == WEFT_F32) return memcpy(&value, &bits, sizeof value), value;
  int width = fraction_bits(type), exponent = (int)(bits & 0x7fff) >> width, fraction = (int)bits % (1 << width);
  if (exponent == 2 * bias(type) + 1) value = fraction ? NAN : INFINITY;
  else if (exponent == 0) value = ldexpf((float)fraction, 1 - bias(type) - width);
  else value = ldexpf((float)(fraction + (1 << width)), exponent - bias(type) - width);
  return bits & 0x8000 ? -value : value;
}

uint32_t encode(float value, weft_type type) {
  uint32_t bits;
  if (isnan(value)) return type == WEFT_F32 ? 0x7fffffff : 0x7fff;
  if (type == WEFT_F32) return memcpy(&bits, &value, sizeof bits), bits;
  int width = fraction_bits(type), least = 1 - bias(type);
  uint32_t sign = signbit(value) ? 0x8000 : 0, infinity = (2 * bias(type) + 1) << width;
  if (isinf(value)) return sign | infinity;
  int exponent = value == 0 || ilogbf(value) < least ? least : ilogbf(value);
  /* A significand that rounds up to the next power of two carries into the exponent, as it should. */
  bits = ((exponent - least) << width) + (uint32_t)nearbyint(ldexp(fabsf(value), width - exponent));
  return sign | (bits < infinity ? bits : infinity);
}

static float combine(float a, float b, weft_op op) {
  if (op == WEFT_SUM || isnan(a) || isnan(b)) return a + b;
  bool a_is_less = a < b || (a == b && signbit(a));
  return a_is_less == (op == WEFT_MIN) ? a : b;
}

uint32_t reduce_in_order(const uint32_t *operands, int count, weft_type type, weft_op op) {
  uint32_t whole = operands[0];
  if (count == 1) return whole;
  if (type != WEFT_I32) {
    float result = decode(whole, type);
    for (int i = 1; i < count; i++) result = combine(result, decode(operands[i], type), op);
    return encode(result, type);
  }
  for (int i = 1; i < count; i++) {
    if (op == WEFT_SUM) whole += operands[i];
    if (op == WEFT_MIN && (int32_t)operands[i] < (int32_t)whole) whole = operands[i];
    if (op == WEFT_MAX && (int32_t)operands[i] > (int32_t)whole) whole = operands[i];
  }
  return whole;
}

uint32_t random_element(uint64_t random, weft_type type) {
  uint32_t bits = (uint32_t)random, exponent = random >> 32 & 15;
  if (type == WEFT_F32) return (bits & 0x807fffff) | (120 + exponent) << 23;
  if (type == WEFT_BF16) return (bits & 0x807f) | (112 + 2 * exponent) << 7;
  if (type == WEFT_F16) return (bits & 0x83ff) | (exponent + exponent / 2) << 10;
  return bits;
}
