/* The layouts of DLPack 1, as far as weft reads and writes them. */
#pragma once

#include <stdint.h>

enum { DLPACK_VERSION = 1, DLPACK_CPU = 1, DLPACK_UNSIGNED = 1, DLPACK_READ_ONLY = 1 };

typedef struct dlpack_tensor {
  char *data;
  int32_t device_kind, device;
  int32_t dimensions;
  uint8_t code, bits;
  uint16_t lanes;
  int64_t *shape, *strides; /* in elements; no strides means row-major */
  uint64_t byte_offset;
} dlpack_tensor;

/* In a capsule named "dltensor". */
typedef struct dlpack_legacy {
  dlpack_tensor tensor;
  void *owner;
  void (*release)(struct dlpack_legacy *self);
} dlpack_legacy;

/* In a capsule named "dltensor_versioned". */
typedef struct dlpack_versioned {
  uint32_t major, minor;
  void *owner;
  void (*release)(struct dlpack_versioned *self);
  uint64_t flags;
  dlpack_tensor tensor;
} dlpack_versioned;

/* In a capsule named "dlpack_exchange_api", on an array's type. Its functions set a Python error unless they give 0. */
typedef struct dlpack_exchange {
  uint32_t major, minor;
  const struct dlpack_exchange *older;
  void (*unused[3])(void);
  int (*borrow)(void *array, dlpack_tensor *tensor); /* may be NULL */
  int (*current_stream)(int32_t device_kind, int32_t device, void **stream);
} dlpack_exchange;
