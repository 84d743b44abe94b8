#include "runtime/bootstrap/proof.h"

#include <string.h>
#include <sys/param.h>

static uint64_t rotated(uint64_t word, int bits) { return word << bits | word >> (64 - bits); }

/* Half of a round. */
static void mix(uint64_t *a, uint64_t *b, uint64_t *c, uint64_t *d, int b_bits, int d_bits) {
  *a += *b;
  *c += *d;
  *b = rotated(*b, b_bits) ^ *a;
  *d = rotated(*d, d_bits) ^ *c;
  *a = rotated(*a, 32);
}

static void run_rounds(uint64_t v[4], int rounds) {
  for (int i = 0; i < rounds; i++) {
    mix(&v[0], &v[1], &v[2], &v[3], 13, 16);
    mix(&v[2], &v[1], &v[0], &v[3], 17, 21);
  }
}

static uint64_t squeeze(uint64_t v[4], int index, uint64_t constant) {
  v[index] ^= constant;
  run_rounds(v, 4);
  return v[0] ^ v[1] ^ v[2] ^ v[3];
}

weft_proof weft_siphash(weft_proof key, const void *data, size_t bytes) {
  uint64_t k[2], out[2];
  memcpy(k, &key, sizeof k);
  uint64_t v[] = {k[0] ^ 0x736f6d6570736575, k[1] ^ 0x646f72616e646f6d ^ 0xee, k[0] ^ 0x6c7967656e657261,
                  k[1] ^ 0x7465646279746573};
  for (size_t at = 0; at <= bytes; at += 8) {
    uint64_t word = bytes - at < 8 ? (uint64_t)bytes << 56 : 0; /* the last word ends in the length */
    memcpy(&word, (const char *)data + at, MIN(bytes - at, 8));
    v[3] ^= word;
    run_rounds(v, 2);
    v[0] ^= word;
  }
  out[0] = squeeze(v, 2, 0xee);
  out[1] = squeeze(v, 1, 0xdd);
  memcpy(&key, out, sizeof key);
  return key;
}

weft_proof weft_prove(const void *secret, size_t secret_bytes, weft_purpose purpose, const void *data, size_t bytes) {
  return weft_siphash(weft_siphash((weft_proof){{purpose}}, secret, secret_bytes), data, bytes);
}
