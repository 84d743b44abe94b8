/* Reductions into memory that other threads and ranks reduce into as well. The link must have atomics. */
#pragma once

#include <weft/device/reduce.h>
#include <weft/device/target.h>
#include <weft/watch.h>

/* Up to 16 bytes that start anywhere lie in up to three aligned words. This is their share of word `i`. */
typedef struct weft_share {
  uint64_t *word;
  uint64_t value, mask;
} weft_share;

WEFT_INLINE bool weft_share_of(const void *at, weft_pair data, uint32_t bytes, int i, weft_share *share) {
  int start = 8 * i - (int)((size_t)at % 8), left = (int)bytes - start; /* of the word, in the data */
  if (left <= 0) return false;
  share->word = (uint64_t *)((const char *)at + start);
  if (start <= 0) share->value = data.low << -8 * start;
  else share->value = start < 8 ? data.low >> 8 * start | data.high << (64 - 8 * start) : data.high >> 8 * (start - 8);
  share->mask = ~(uint64_t)0 << (start < 0 ? -8 * start : 0) & ~(uint64_t)0 >> (left < 8 ? 64 - 8 * left : 0);
  return true;
}

/* Combines up to 16 bytes of whole elements into those at `to`, for any type and operator. Relaxed. */
WEFT_OUTLINE void weft_atomic_reduce(void *to, weft_pair data, uint32_t bytes, weft_reduction how) {
  weft_share share;
  WEFT_ROLLED
  for (int i = 0; weft_share_of(to, data, bytes, i, &share); i++) {
    uint64_t seen = weft_load_relaxed(share.word), expected;
    do {
      expected = seen;
      seen = weft_compare_exchange(share.word, seen,
                                   (seen & ~share.mask) | (weft_reduce_words(seen, share.value, how) & share.mask));
    } while (seen != expected);
  }
}
