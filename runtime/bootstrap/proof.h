/* Showing that one has a secret without giving it away to whoever listens at an address. */
#pragma once

#include "runtime/base/process.h"

typedef struct weft_proof {
  uint8_t bytes[16];
} weft_proof;

/* The MAC SipHash-2-4, with 128 bits of output. */
weft_proof weft_siphash(weft_proof key, const void *data, size_t bytes);

/* A proof for one purpose is of no use for another. */
typedef enum weft_purpose { WEFT_TO_JOIN, WEFT_TO_HOST, WEFT_TO_ASK, WEFT_TO_GREET, WEFT_TO_DERIVE } weft_purpose;

/* A MAC of `data`, under a secret of any length. */
weft_proof weft_prove(const void *secret, size_t secret_bytes, weft_purpose purpose, const void *data, size_t bytes);

static inline bool weft_same_proof(weft_proof right, const void *shown) {
  return weft_same_secret(&right, shown, sizeof right);
}
