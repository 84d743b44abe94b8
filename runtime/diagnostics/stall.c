#include "runtime/diagnostics/stall.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/param.h>

#include "runtime/base/process.h"
#include "runtime/diagnostics/journal.h"

/* Of the kernels' waits that have lasted so long, the one of the earliest stage, since others may follow from it. */
static const weft_report_wait *find_stall(const weft_report *report, uint64_t stall_ms) {
  const weft_report_wait *waits = weft_report_waits(report), *found = NULL;
  for (const weft_report_wait *wait = waits; wait < waits + report->wait_count; wait++)
    if (wait->kind != WEFT_WAIT_HOST && wait->waited_ms >= stall_ms && (!found || wait->kind < found->kind))
      found = wait;
  return found;
}

/* Kernels count the time for which a job was suspended. The host's clock does not, so by it no wait has begun sooner
 * than an earlier look has found. */
static void bound_waits(weft_comm *comm, weft_report *report, int64_t now) {
  weft_report_wait *waits = weft_report_waits(report);
  int64_t longest_ms = 0;
  for (uint32_t i = 0; i < report->wait_count; i++)
    if (waits[i].kind != WEFT_WAIT_HOST) longest_ms = MAX(longest_ms, (int64_t)waits[i].waited_ms);
  comm->waiting_since_ms = MAX(comm->waiting_since_ms ?: now, now - longest_ms);
  for (uint32_t i = 0; i < report->wait_count; i++)
    waits[i].waited_ms = MIN(waits[i].waited_ms, (uint64_t)(now - comm->waiting_since_ms));
}

/* Lists the calls that have begun and not ended, and returns a number that differs for later ones. */
static uint64_t list_calls(const weft_report *report, char *text, size_t capacity) {
  uint64_t mark = 1;
  size_t used = 0;
  for (const weft_report_journal *j = report->journals; j < report->journals + report->journal_count; j++) {
    mark += j->begun;
    const weft_report_call *call = j->begun > j->ended ? weft_report_begun(j, j->begun) : NULL;
    if (call && used < capacity)
      used += snprintf(text + used, capacity - used, ", in call %" PRIu64 " of its %s: %s", call->number, j->name,
                       call->text);
  }
  return mark;
}

static void log_stall(const weft_comm *comm, const weft_report *report, const weft_report_wait *stall,
                      const char *calls) {
  WEFT_SCOPED bool *awaited = calloc(comm->ranks, sizeof *awaited);
  const weft_report_wait *waits = weft_report_waits(report);
  char who[256];
  for (uint32_t i = 0; awaited && i < report->wait_count; i++) awaited[waits[i].peer] |= waits[i].kind == stall->kind;
  if (awaited) weft_list_ranks(awaited, comm->ranks, who, sizeof who);
  else snprintf(who, sizeof who, "rank %u", stall->peer);
  weft_log(
      WEFT_LOG_ALWAYS,
      "rank %d of %d has waited %.0f s for %s %s%s; it goes on waiting, and `weft status` shows what each rank does",
      comm->rank, comm->ranks, (double)stall->waited_ms / 1000, who, weft_awaited_name(stall->kind), calls);
}

void weft_stall_tick(weft_comm *comm) {
  const weft_job *job = &comm->bootstrap->job;
  int64_t now = weft_now_ms();
  if (!job->stall_ms || (job->timeout_ms && job->timeout_ms <= job->stall_ms) || now < comm->next_stall_look_ms) return;
  comm->next_stall_look_ms = now + job->stall_ms / 32; /* a report takes a look at every rank */
  WEFT_SCOPED weft_report *report = weft_journals_report(comm);
  if (!report) return;
  bound_waits(comm, report, now);
  const weft_report_wait *stall = find_stall(report, job->stall_ms);
  if (!stall || report->faulted || report->status != WEFT_OK) return;
  char calls[512] = "";
  uint64_t mark = list_calls(report, calls, sizeof calls);
  /* No journal tells one wait for a signal from the next, if the kernel is not a call's. */
  if (!*calls && stall->kind == WEFT_WAIT_SIGNAL) mark += stall->wanted * comm->ranks + stall->peer;
  if (mark != comm->stall_logged) log_stall(comm, report, stall, calls);
  comm->stall_logged = mark;
}
