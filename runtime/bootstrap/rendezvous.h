/* The first step of a bootstrap: every rank learns where every other listens, and the key that they will expect. */
#pragma once

#include "runtime/bootstrap/job.h"

enum { WEFT_KEY_BYTES = 16 };

/* What a rank brings. Rank 0's key becomes the job's, so that a launcher's weak secret guards only the rendezvous. */
typedef struct weft_rank_info {
  weft_address address;
  uint8_t key[WEFT_KEY_BYTES];
} weft_rank_info;

/* The data of a WEFT_FRAME_JOIN, whose note is the weft_exclusion_mark. */
typedef struct weft_join {
  uint8_t secret[WEFT_SECRET_BYTES];
  int32_t rank, ranks;
  int64_t patience_ms; /* 0 for no limit */
  weft_rank_info info;
} weft_join;

/* Stands for the ranks that a rendezvous goes without. `excluded` has an entry for each rank, or is NULL for none. */
static inline uint64_t weft_exclusion_mark(const bool *excluded, int ranks) {
  return excluded ? weft_hash(WEFT_HASH_START, excluded, ranks) : 0;
}

/* Listens at the address, filling in its port if that is 0. A thread of its own serves one rendezvous there and ends.
 * `ranks` counts only if some are `excluded`. */
weft_status weft_rendezvous_host(weft_rendezvous_address *rendezvous, int64_t timeout_ms, const bool *excluded,
                                 int ranks);

/* What a rank takes away from a rendezvous. */
typedef struct weft_rank_table {
  weft_rank_info *infos; /* by rank */
  int listener;          /* at this rank's own address, or -1 */
} weft_rank_table;

/* Declares an empty rank table. What it holds when it goes out of scope is given back. */
#define WEFT_SCOPED_RANK_TABLE(name) __attribute__((cleanup(weft_rank_table_free))) weft_rank_table name = {NULL, -1}
void weft_rank_table_free(const weft_rank_table *table);

/* Fills in an empty rank table. */
weft_status weft_rendezvous_join(weft_job *job, weft_rank_table *table);

/* Joins a rendezvous of the ranks that are not `excluded`, with this rank's entry in the table and its listener open.
 * On `leader` the job has the address of the rendezvous, and on the others one that refers them to it. */
weft_status weft_rendezvous_rejoin(const weft_job *job, const bool *excluded, int leader, weft_rank_table *table);
