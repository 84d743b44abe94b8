/* What a reduction should give, worked out with the C library and none of weft's code. */
#pragma once

#include <stdint.h>
#include <weft/types.h>

/* Elements are passed as their bits. */
uint32_t element_at(const void *buffer, size_t index, weft_type type);
void set_element(void *buffer, size_t index, weft_type type, uint32_t bits);

float decode(uint32_t bits, weft_type type);

/* To nearest even. */
uint32_t encode(float value, weft_type type);

uint32_t reduce_in_order(const uint32_t *operands, int count, weft_type type, weft_op op);

/* A finite element of either sign. Their sizes differ enough that the order of a sum shows in its bits. */
uint32_t random_element(uint64_t random, weft_type type);
