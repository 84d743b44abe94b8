/* The first step of a bootstrap: every rank learns where every other listens, and the key that they will expect.
 * A rank and the host each prove that they have the secret, and neither sends it. */
#pragma once

#include "runtime/bootstrap/job.h"
#include "runtime/bootstrap/proof.h"

enum { WEFT_KEY_BYTES = sizeof(weft_proof) };

/* What a rank brings. Rank 0's key becomes the job's, and after a rendezvous depends on the secret too. */
typedef struct weft_rank_info {
  weft_address address;
  uint8_t key[WEFT_KEY_BYTES];
  union {
    int32_t parent_rank; /* in a child's table */
    int32_t has_parent;  /* in any other: as in the rank's job */
  };
} weft_rank_info;

/* The data of a WEFT_FRAME_JOIN. */
typedef struct weft_join {
  uint64_t challenge; /* the host's, so that no join serves for a later rendezvous */
  uint64_t exclusion_mark;
  int32_t rank, ranks;
  int64_t patience_ms; /* 0 for no limit */
  weft_rank_info info;
  weft_proof proof; /* of all the above */
} weft_join;

static inline weft_proof weft_join_proof(const weft_rendezvous_address *rendezvous, const weft_join *join) {
  return weft_prove(rendezvous->secret, WEFT_SECRET_BYTES, WEFT_TO_JOIN, join, offsetof(weft_join, proof));
}

/* The data of a WEFT_FRAME_QUESTION, by which a rank that is shrinking a comm asks another how it stands. */
typedef struct weft_question {
  uint64_t exclusion_mark; /* stands for the ranks that it goes without */
  int32_t rank;
  uint32_t refusals, timeouts; /* its attempts that have failed since one succeeded: see weft_mesh_end_shrink */
  uint32_t unused;
  weft_proof proof; /* of all the above */
} weft_question;

/* One attempt of the ranks of a comm that stay to meet again. */
typedef struct weft_shrink {
  int ranks, leader;           /* the second is the lowest rank that stays */
  const bool *excluded;        /* by rank */
  const weft_rank_info *infos; /* the comm's */
  weft_question question;      /* this rank's */
  bool has_verdict;            /* the outcome is one that the leader gives to all */
  int lost;                    /* the rank whose loss has failed it, or -1 */
} weft_shrink;

/* Listens at the address, filling in its port if that is 0. A thread of its own serves one rendezvous there and ends.
 * `shrink` may be NULL, and so may `challenge`, which gets the number that tells this rendezvous from all others. */
weft_status weft_rendezvous_host(weft_rendezvous_address *rendezvous, int64_t timeout_ms, const weft_shrink *shrink,
                                 uint64_t *challenge);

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

/* Joins the rendezvous of a shrink, with this rank's entry in the table and its listener open. On the leader the job
 * has the address of the rendezvous, and on the others one that refers them to it. */
weft_status weft_rendezvous_rejoin(const weft_job *job, weft_shrink *shrink, weft_rank_table *table);
