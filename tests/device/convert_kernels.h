/* Conversions and register arithmetic as a user's code has them: inlined, with constant types. */
#pragma once

#include <weft/gpu.h>
#include <weft/types.h>

typedef struct convert_args {
  void *out;
  const void *in;
  size_t count; /* a multiple of `width` */
  weft_type to, from;
  int width; /* 1, 2, 4, 8 or 16 */
} convert_args;

WEFT_API const weft_kernel convert_on_device;

/* Compiled by the same compiler, from the same source. */
WEFT_API void convert_on_host(convert_args args);

/* Every f32 from the bits `first` to `last` should become `code`. */
typedef struct run {
  uint32_t first, last, code;
} run;

typedef struct sweep_args {
  const run *runs;
  uint64_t *tally; /* how many inputs were tried, and how many came out wrong */
  uint32_t count;
  uint32_t reach; /* how far from each end of a run to go */
  weft_type to;
} sweep_args;

WEFT_API const weft_kernel sweep_f32;

enum { OPERANDS = 3, REDUCTIONS = 10 };

/* Each is a type, an operator and an accumulation. */
#define FOR_EACH_REDUCTION(X)                          \
  X(0, WEFT_F16, WEFT_SUM, WEFT_ACCUMULATE_NATIVE)     \
  X(1, WEFT_BF16, WEFT_PRODUCT, WEFT_ACCUMULATE_AUTO)  \
  X(2, WEFT_E4M3, WEFT_SUM, WEFT_ACCUMULATE_F16)       \
  X(3, WEFT_E5M2, WEFT_MAX, WEFT_ACCUMULATE_F32)       \
  X(4, WEFT_E4M3B15, WEFT_SUM, WEFT_ACCUMULATE_NATIVE) \
  X(5, WEFT_F32, WEFT_MIN, WEFT_ACCUMULATE_AUTO)       \
  X(6, WEFT_F64, WEFT_PRODUCT, WEFT_ACCUMULATE_AUTO)   \
  X(7, WEFT_I8, WEFT_MIN, WEFT_ACCUMULATE_AUTO)        \
  X(8, WEFT_U32, WEFT_PRODUCT, WEFT_ACCUMULATE_AUTO)   \
  X(9, WEFT_I64, WEFT_MAX, WEFT_ACCUMULATE_AUTO)

typedef struct reduce_args {
  void *vectors; /* OPERANDS of 16 bytes for each thread; the result takes the place of the first */
  int reduction;
} reduce_args;

WEFT_API const weft_kernel reduce_registers;

typedef struct weigh_args {
  void *out;
  const void *in; /* `count` sources, one after the other */
  int count;
  size_t bytes;
  weft_type type;
  weft_weights weights;
} weigh_args;

WEFT_API const weft_kernel weigh_sources;
