/* The steps of `weft status`: gather every rank's report, judge them together, and print the outcome. */
#pragma once

#include "runtime/diagnostics/report.h"
#include "tools/cli/shared.h"

typedef enum presence {
  SILENT, /* it does not answer */
  GONE,   /* nothing listens where it did */
  STOPPED,
  LIVE,
} presence;

/* Where a rank stands with the call that holds the comm up, or else with its own. */
typedef enum standing {
  ELSEWHERE,    /* there is no such call */
  NO_SIGN,      /* nothing shows whether it has begun it */
  NOT_LAUNCHED, /* by its host */
  NOT_REACHED,  /* by its device, though launched */
  NOT_BEGUN,    /* one of those two */
  IN_CALL,
  PAST_CALL,
  OTHER_CALL, /* it has made another in its place */
} standing;

typedef struct call_view {
  const weft_report_journal *journal; /* NULL for no call */
  uint64_t number;
  const char *text; /* may be NULL */
} call_view;

typedef struct rank_view {
  presence presence;
  weft_report *report; /* NULL if it is silent or gone */
  standing standing;
  call_view call;
  bool culprit;
} rank_view;

typedef enum verdict { RUNNING, STUCK, DEADLOCKED, FAILED } verdict;

typedef struct comm_view {
  struct comm_view *next;
  uint32_t id;
  int ranks;
  weft_identity *identities;
  rank_view *views;
  verdict verdict;
  const weft_report *failure; /* of the first rank that knows of one */
  uint64_t longest_wait_ms;
} comm_view;

/* The statement that follows sees each of a report's waits. The report may be NULL. */
#define FOR_EACH_WAIT(wait, report)                                                                                  \
  for (const weft_report_wait *wait = (report) ? weft_report_waits(report) : NULL; /* NOLINT(*-macro-parentheses) */ \
       (report) && (wait) < weft_report_waits(report) + (report)->wait_count; (wait)++)

/* pages.c: the comms of those processes and their descendants, or with a `count` of 0 of all this user's. */
comm_view *find_comms(const int *pids, int count);

/* Takes a report of `bytes`, which may hold anything, and returns whether it is that rank's. */
bool accept_report(comm_view *comm, int rank, const void *report, size_t bytes);
void free_comms(comm_view *comms);

/* remote.c: asks the ranks whose pages were not found. */
void ask_the_rest(comm_view *comms);

/* verdict.c: a wait counts as stuck after `patience_ms`. */
void judge(comm_view *comm, uint64_t patience_ms);

/* describe.c: what a rank is doing, as a sentence without its subject, for the caller to free. */
char *account_of(const comm_view *all, const comm_view *comm, int rank);

/* print.c */
void print_comm(const comm_view *all, const comm_view *comm, bool verbose);
void print_comm_as_json(const comm_view *all, const comm_view *comm);
