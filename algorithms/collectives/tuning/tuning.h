/* A coll's tuning table: the section of a file that fits it, and what the tuner has added. */
#pragma once

#include "algorithms/collectives/tuning/table.h"

/* Finds the algorithms that the entries name, among those that the coll has now. */
void weft_tuning_bind(weft_coll *coll);

tuning_topology weft_tuning_topology(const weft_coll *coll);

/* Whether the table's algorithms exist, and can have the grids that this coll's section gives them. */
weft_status weft_tuning_check(const weft_coll *coll, const tuning_table *table);

/* Replaces the file at once by one that has the results, and every line of the old that they do not displace. With no
 * results, it only finds out whether that would work. */
weft_status weft_tuning_save(const weft_coll *coll, const char *path, tuning_results results);

/* Collective. */
weft_status weft_tuning_add(weft_coll *coll, tuning_results results);

/* Collective. A vote on `mine`, which also finds the first rank whose digest is not rank 0's, or else 0. */
weft_status weft_tuning_compare(weft_comm *comm, weft_status mine, uint64_t digest, int *odd_rank);
