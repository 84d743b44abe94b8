/* The entries of a tuning table that apply to one coll, as a call looks them up. */
#pragma once

#include <weft/algorithm.h>

enum { TUNING_NAME_BYTES = 32 };

/* The choice for calls whose size is at least `from` and less than `to`. What is empty or 0 is left to the model. */
typedef struct tuning_entry {
  size_t from, to; /* the latter is SIZE_MAX for no limit */
  weft_collective collective;
  int blocks, threads;
  bool users; /* the algorithm is a user's, which may not have been registered yet */
  char algorithm[TUNING_NAME_BYTES];
} tuning_entry;

typedef struct tuned_choice {
  tuning_entry entry;
  const struct algorithm_entry
      *algorithm; /* NULL if the entry names no algorithm, or one that is yet to be registered */
} tuned_choice;

/* All zero if there is no table. */
typedef struct tuning {
  tuned_choice *choices;            /* by collective, and then by size */
  int starts[WEFT_COLLECTIVES + 1]; /* of each collective's */
} tuning;

/* What the table has for a call of that size, or NULL. Every call may ask, so this only bisects. */
static inline const tuned_choice *weft_tuning_find(const tuning *t, weft_collective collective, size_t size) {
  int count = t->starts[collective + 1] - t->starts[collective];
  if (!count) return NULL;
  const tuned_choice *c = &t->choices[t->starts[collective]];
  for (; count > 1; count -= count / 2) c += c[count / 2].entry.from <= size ? count / 2 : 0;
  return c->algorithm && c->entry.from <= size && size < c->entry.to ? c : NULL;
}
