/* Tuning tables as text: reading one, and writing its lines. Nothing here knows a coll. */
#pragma once

#include <stdio.h>

#include "algorithms/collectives/state/tuned.h"

/* What a section is for. */
typedef struct tuning_topology {
  char architecture[TUNING_NAME_BYTES];
  int ranks, domains, ranks_per_device;
  weft_link link;
} tuning_topology;

/* A line that says something: a topology, or an entry for the topology above it. */
typedef struct tuning_line {
  int number;
  const char *start, *end; /* in the text, with the line's break */
  tuning_topology topology;
  bool has_entry;
  tuning_entry entry;
} tuning_line;

typedef struct tuning_table {
  const char *path;
  char *text;
  int version;
  const char *version_start, *version_end; /* of its digits in the text */
  int count;
  tuning_line *lines;
} tuning_table;

/* Checks all that can be checked without a coll. The table must be freed even if this fails. */
weft_status weft_tuning_read(const char *path, tuning_table *table);
void weft_tuning_free(tuning_table *table);

/* Puts the file's name and the line's number in front of the last error. */
weft_status weft_tuning_blame(const tuning_table *table, int line, weft_status status);

bool weft_same_topology(const tuning_topology *a, const tuning_topology *b);

/* A line as weft writes it, without the break. */
typedef struct tuning_text {
  char text[160];
} tuning_text;

tuning_text weft_topology_text(const tuning_topology *topology);
tuning_text weft_tuning_entry_text(const tuning_entry *entry);

#define TUNING_HEADING "weft tuning " /* and the version */

/* The first version of the format that can hold the entry. */
static inline int weft_tuning_entry_version(const tuning_entry *e) { return e->only.memory || e->only.launch ? 2 : 1; }

/* Entries that the tuner has just made, all with the same conditions. Those of a collective follow each other, in order
 * and without gaps. */
typedef struct tuning_results {
  int count;
  tuning_entry *entries;
} tuning_results;

/* What the results leave of an older entry: the sizes below theirs, and those above. Either may be empty. Returns
 * whether they take anything from it; if not, it is all in `left[0]`. */
bool weft_tuning_entry_displace(const tuning_entry *old, tuning_results results, tuning_entry left[2]);
