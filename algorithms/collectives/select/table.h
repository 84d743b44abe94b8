#pragma once

#include "algorithms/collectives/state/coll.h"

/* A kernel for any number of ranks, and then those for 2, 4 and 8, which may be NULL. */
#define ALL(name) {&name##_any, &name##_2, &name##_4, &name##_8}
const weft_kernel *weft_kernel_for(const weft_kernel *const kernels[4], int ranks);

/* Loads the kernels that the comm may need, and says how many places for them this rank's device has in all. */
weft_status weft_table_load(weft_coll *coll, int block_threads, int *places);

/* Lists the built-in algorithms, once the site is settled. */
weft_status weft_table_fill(weft_coll *coll);
void weft_table_destroy(weft_coll *coll);

/* Loads the algorithm's kernels, and lowers `least` to what holds for each in blocks of `threads`. */
weft_status weft_algorithm_load(const weft_algorithm *algorithm, int threads, weft_kernel_info *least);

/* An entry is the caller's to free until it has been appended. */
weft_status weft_entry_create(const weft_coll *coll, const weft_algorithm *algorithm, int traits, int id,
                              algorithm_entry **made);
void weft_table_append(weft_coll *coll, algorithm_entry *added);

/* NULL if the collective has none of that name, in any letter case. */
const algorithm_entry *weft_table_find(const weft_coll *coll, weft_collective collective, const char *name);

/* The name of a built-in algorithm's id; NULL for any other. */
const char *weft_built_in_name(int id);
