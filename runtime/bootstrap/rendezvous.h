/* The first step of a bootstrap: every rank learns where every other listens, and the key that they will expect. */
#pragma once

#include "runtime/bootstrap/job.h"

enum { WEFT_KEY_BYTES = 16 };

/* What a rank brings. Rank 0's key becomes the job's, so that a launcher's weak secret guards only the meeting. */
typedef struct weft_card {
  weft_address address;
  uint8_t key[WEFT_KEY_BYTES];
} weft_card;

/* The data of a WEFT_FRAME_JOIN, whose note is the weft_exclusion_mark. */
typedef struct weft_join {
  uint8_t secret[WEFT_SECRET_BYTES];
  int32_t rank, ranks;
  int64_t patience_ms; /* 0 for no limit */
  weft_card card;
} weft_join;

/* Stands for the ranks that a meeting goes without. `excluded` has an entry for each rank, or is NULL for none. */
static inline uint64_t weft_exclusion_mark(const bool *excluded, int ranks) {
  return excluded ? weft_hash(WEFT_HASH_START, excluded, ranks) : 0;
}

/* Opens the venue, filling in its port if that is 0. A thread of its own serves one meeting there and ends.
 * `ranks` counts only if some are `excluded`. */
weft_status weft_meeting_host(weft_venue *venue, int64_t timeout_ms, const bool *excluded, int ranks);

/* What a rank takes away from a meeting. */
typedef struct weft_roster {
  weft_card *cards; /* by rank */
  int listener;     /* at this rank's card's address, or -1 */
} weft_roster;

/* Declares an empty roster. What it holds when it goes out of scope is given back. */
#define WEFT_SCOPED_ROSTER(name) __attribute__((cleanup(weft_roster_free))) weft_roster name = {NULL, -1}
void weft_roster_free(const weft_roster *roster);

/* Fills in an empty roster. */
weft_status weft_meeting_join(weft_job *job, weft_roster *roster);

/* Attends a meeting of the job's ranks that are not `excluded`, with this rank's card in the roster and its listener
 * open. The job's venue is the meeting itself on `leader`, and for the others a place that refers them to it. */
weft_status weft_meeting_rejoin(const weft_job *job, const bool *excluded, int leader, weft_roster *roster);
