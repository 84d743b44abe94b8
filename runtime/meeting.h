/* The first step of a bootstrap: every rank learns where every other listens, and the key that they will expect. */
#pragma once

#include "runtime/job.h"

enum { WEFT_KEY_BYTES = 16 };

/* What a rank brings. Rank 0's key becomes the job's, so that a launcher's weak secret guards only the meeting. */
typedef struct weft_card {
  weft_address address;
  uint8_t key[WEFT_KEY_BYTES];
} weft_card;

/* The data of a WEFT_FRAME_JOIN. */
typedef struct weft_join {
  uint8_t secret[WEFT_SECRET_BYTES];
  int32_t rank, ranks;
  int64_t patience_ms; /* 0 for no limit */
  weft_card card;
} weft_join;

/* Opens the venue, filling in its port if that is 0. A thread of its own serves one meeting there and ends. */
weft_status weft_meeting_host(weft_venue *venue, int64_t timeout_ms);

/* Fills in a card for each rank, and opens the socket at which this one listens. */
weft_status weft_meeting_join(weft_job *job, weft_card *cards, int *listener);
