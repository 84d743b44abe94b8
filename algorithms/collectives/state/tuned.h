/* The entries of a tuning table that apply to one coll, as a call looks them up. */
#pragma once

#include <weft/algorithm.h>

enum { TUNING_NAME_BYTES = 32 };

typedef enum tuning_launch { TUNING_ANY_LAUNCH, TUNING_CAPTURED, TUNING_EAGER, TUNING_LAUNCHES } tuning_launch;

/* The calls that an entry holds for. All zero stands for every call. */
typedef struct tuning_conditions {
  weft_memory_kind memory;
  tuning_launch launch;
} tuning_conditions;

/* The choice for calls whose size is at least `from` and less than `to`. What is empty or 0 is left to the model. */
typedef struct tuning_entry {
  size_t from, to; /* the latter is SIZE_MAX for no limit */
  weft_collective collective;
  int blocks, threads;
  bool users; /* the algorithm is a user's, which may not have been registered yet */
  char algorithm[TUNING_NAME_BYTES];
  tuning_conditions only;
} tuning_entry;

typedef struct tuned_choice {
  tuning_entry entry;
  const struct algorithm_entry
      *algorithm; /* NULL if the entry names no algorithm, or one that is yet to be registered */
} tuned_choice;

/* The entries of one collective with the same conditions make a list, in which no sizes overlap. */
enum { TUNING_MEMORIES = WEFT_MEMORY_WINDOWS + 1, TUNING_LISTS = WEFT_COLLECTIVES * TUNING_MEMORIES * TUNING_LAUNCHES };

static inline int weft_tuning_list(weft_collective collective, tuning_conditions only) {
  return (int)((collective * TUNING_MEMORIES + only.memory) * TUNING_LAUNCHES + only.launch);
}

static inline int weft_tuning_list_of(const tuning_entry *e) { return weft_tuning_list(e->collective, e->only); }

/* All zero if there is no table. */
typedef struct tuning {
  tuned_choice *choices;        /* by list, and then by size */
  int starts[TUNING_LISTS + 1]; /* of each list */
} tuning;

static inline const tuned_choice *weft_tuning_bisect(const tuning *t, int list, size_t size) {
  int count = t->starts[list + 1] - t->starts[list];
  if (!count) return NULL;
  const tuned_choice *c = &t->choices[t->starts[list]];
  for (; count > 1; count -= count / 2) c += c[count / 2].entry.from <= size ? count / 2 : 0;
  return c->entry.from <= size && size < c->entry.to ? c : NULL;
}

/* The most specific entry for a call of that size; NULL if there is none, or if it leaves the call to the model. */
static inline const tuned_choice *weft_tuning_find(const tuning *t, const weft_query *query, size_t size) {
  if (!t->choices) return NULL;
  tuning_launch launch = query->captured ? TUNING_CAPTURED : TUNING_EAGER;
  const tuning_conditions by_precedence[] = {{query->memory, launch}, {query->memory}, {.launch = launch}, {0}};
  for (size_t i = 0; i < sizeof by_precedence / sizeof *by_precedence; i++) {
    const tuned_choice *c = weft_tuning_bisect(t, weft_tuning_list(query->collective, by_precedence[i]), size);
    if (c) return c->algorithm ? c : NULL;
  }
  return NULL;
}
