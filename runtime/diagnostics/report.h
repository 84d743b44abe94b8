/* A rank's report: what its page says at one moment, in a form that travels. */
#pragma once

#include "runtime/diagnostics/status_page.h"

typedef struct weft_report_call {
  uint64_t number; /* from 1 */
  uint64_t words[2];
  char text[WEFT_CALL_TEXT_BYTES];
} weft_report_call;

typedef struct weft_report_journal {
  char name[WEFT_JOURNAL_NAME_BYTES + 8]; /* with the number of a namesake */
  uint32_t serial;
  uint8_t together, deferred;
  uint8_t counted; /* `launched` is known, since no graph replays its calls */
  uint8_t call_count;
  uint64_t launched;
  uint64_t begun, ended; /* at least; they are current only while a wait has lasted, or once a kernel has failed */
  weft_report_call calls[2 * WEFT_JOURNAL_CALLS]; /* in order: the last that were begun, then the last launched since */
} weft_report_journal;

/* A kind of wait besides those of kernels: the host's, for a message of the bootstrap. */
#define WEFT_WAIT_HOST WEFT_WAIT_KINDS

typedef struct weft_report_wait {
  uint32_t peer, kind;
  uint64_t waited_ms, wanted, seen;
} weft_report_wait;

typedef struct weft_report {
  uint64_t magic;
  uint32_t comm, rank;
  int32_t status, blamed; /* the second is -1 if the failure alone blames nobody */
  uint32_t journal_count, wait_count;
  uint32_t faulted; /* a kernel has failed, and shown the journals as they were then */

  /* The rank whose call a kernel has found to differ, or -1; this rank's call, and that one's. One block can find it
   * before another has noted the call. */
  int32_t at_odds_with;
  weft_report_call mismatch[2];

  char message[WEFT_MESSAGE_BYTES];
  weft_report_journal journals[]; /* and then the waits */
} weft_report;

static inline weft_report_wait *weft_report_waits(const weft_report *report) {
  return (weft_report_wait *)(report->journals + report->journal_count);
}

static inline size_t weft_report_bytes(size_t journals, size_t waits) {
  return sizeof(weft_report) + journals * sizeof(weft_report_journal) + waits * sizeof(weft_report_wait);
}

/* For the caller to free; NULL if memory is short. Kernels may write the page meanwhile, but its journals must hold
 * still. */
weft_report *weft_report_take(const weft_status_page *page);

/* The call with that number, if it has begun and is still on record; or NULL. */
const weft_report_call *weft_report_begun(const weft_report_journal *journal, uint64_t number);

/* "ended", "begun" or "launched". */
const char *weft_report_stage(const weft_report_journal *journal, uint64_t number);

/* What a rank is awaited for, such as "to signal". */
const char *weft_awaited_name(uint64_t kind);

/* Whether the values of such a wait count something that a user counts too. */
static inline bool weft_wait_counts(uint64_t kind) { return kind > WEFT_WAIT_PACKET && kind < WEFT_WAIT_SEND; }
