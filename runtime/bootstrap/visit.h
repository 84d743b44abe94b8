/* A rank's conversation with whoever listens at the address of a rendezvous. */
#pragma once

#include "runtime/bootstrap/rendezvous.h"

typedef enum weft_reply { WEFT_SILENCE, WEFT_NOBODY_THERE, WEFT_REFERRAL, WEFT_VERDICT } weft_reply;

/* It lasts for all the calls of one join. */
typedef struct weft_visit {
  const weft_job *job;
  weft_rank_table *table;
  const weft_shrink *shrink; /* or NULL */
  int64_t began, deadline;
  int64_t stall;      /* when to say whom this rank waits for; WEFT_NEVER once that is said */
  uint64_t challenge; /* if not 0, a rendezvous with another is the wrong one */

  /* Of the latest call. */
  weft_address address; /* a referral replaces it */
  bool has_joined;
  weft_reply reply;
  weft_status status;
  int lost; /* the rank whose loss the verdict tells of, or -1 */
} weft_visit;

weft_visit weft_visit_begin(const weft_job *job, const weft_shrink *shrink, weft_rank_table *table);

/* Joins the rendezvous at `address`, and fills in the rank table; or with `asks` only puts the shrink's question.
 * Returns WEFT_PEER_LOST, with no verdict, if the rendezvous was not there. */
weft_status weft_visit_call(weft_visit *visit, weft_address address, bool asks);

/* To come between two calls. Returns false at the deadline. */
bool weft_visit_pause(weft_visit *visit);
