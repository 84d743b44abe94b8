/* A coll's tuning table: the section of a file that fits it, and what the tuner has added. */
#pragma once

#include "algorithms/collectives/tuning_table.h"

typedef struct tuned_choice {
  tuning_entry entry;
  const struct row *row; /* NULL if the entry names no algorithm, or one that is yet to be registered */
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
  return c->row && c->entry.from <= size && size < c->entry.to ? c : NULL;
}

/* Finds the algorithms that the entries name, among those that the coll has now. */
void weft_tuning_bind(weft_coll *coll);

tuning_topology weft_tuning_topology(const weft_coll *coll);

/* Whether the table's algorithms exist, and can have the grids that this coll's section gives them. */
weft_status weft_tuning_check(const weft_coll *coll, const tuning_table *table);

/* Replaces the file at once by one that has the news, and every line of the old that they do not displace. With no
 * news, it only finds out whether that would work. */
weft_status weft_tuning_save(const weft_coll *coll, const char *path, tuning_news news);

/* Collective. */
weft_status weft_tuning_add(weft_coll *coll, tuning_news news);

/* Collective. A vote on `mine`, which also finds the first rank whose digest is not rank 0's, or else 0. */
weft_status weft_tuning_compare(weft_comm *comm, weft_status mine, uint64_t digest, int *odd_rank);
