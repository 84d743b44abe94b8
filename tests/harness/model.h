/* What a conversion or a reduction should give, worked out with the C library and none of weft's code. */
#pragma once

#include <stdint.h>
#include <weft/types.h>

enum {
  TYPES = WEFT_U64 + 1,
  OPS = WEFT_MAX + 1,
  COLLECTIVE_OPS = WEFT_PREMULTIPLIED_SUM + 1,
  ACCUMULATIONS = WEFT_ACCUMULATE_F32 + 1
};

/* Elements are passed as their bits. */
static inline uint64_t element_at(const void *buffer, size_t index, weft_type type) {
  switch (weft_type_bytes(type)) {
    case 1: return ((const uint8_t *)buffer)[index];
    case 2: return ((const uint16_t *)buffer)[index];
    case 4: return ((const uint32_t *)buffer)[index];
    default: return ((const uint64_t *)buffer)[index];
  }
}

static inline void set_element(void *buffer, size_t index, weft_type type, uint64_t bits) {
  switch (weft_type_bytes(type)) {
    case 1: ((uint8_t *)buffer)[index] = (uint8_t)bits; break;
    case 2: ((uint16_t *)buffer)[index] = (uint16_t)bits; break;
    case 4: ((uint32_t *)buffer)[index] = (uint32_t)bits; break;
    default: ((uint64_t *)buffer)[index] = bits;
  }
}

/* For floats of every size. NaN keeps its sign. */
double decode(uint64_t bits, weft_type type);
uint64_t encode(double value, weft_type type);

/* The sum of integers, each times its factor unless those are NULL, over `divisor`. */
uint64_t weigh_integers(const uint64_t *operands, const uint64_t *factors, int count, uint64_t divisor, weft_type type);

uint64_t reduce_in_order(const uint64_t *operands, int count, weft_reduction how);

/* The same for a collective, by any of its operators. `factors` are elements, and `domains` count from 0 in the order
 * of their first ranks; both are by rank. */
uint64_t reduce_over_ranks(const uint64_t *operands, const uint64_t *factors, const int *domains, int ranks,
                           weft_reduction how, bool f32_wire);

/* A finite element of either sign. Their sizes differ enough that the order of a sum shows in its bits. */
uint64_t random_element(uint64_t random, weft_type type);

/* By turns an integer type's largest element, its least, one next to either, and any. */
uint64_t extreme_integer(uint64_t random, size_t index, weft_type type);
