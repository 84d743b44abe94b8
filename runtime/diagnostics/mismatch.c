#include "runtime/diagnostics/mismatch.h"

#include <stdio.h>
#include <string.h>

#include "runtime/base/process.h"
#include "runtime/diagnostics/journal.h"

enum { COMPARE_MS = 500 }; /* that a wait must have lasted, and that passes between two notices */

typedef struct call_notice {
  uint64_t serial, number, words[2];
} call_notice;

weft_status weft_explain_mismatch(const weft_comm *comm, int peer, const uint64_t detail[4]) {
  weft_describe_fn *describe = comm->describe;
  char calls[2][160];
  for (size_t i = 0; i < 2; i++) {
    if (describe) describe(&detail[2 * i], calls[i], sizeof calls[i]);
    else snprintf(calls[i], sizeof calls[i], "%#lx %#lx", detail[2 * i], detail[2 * i + 1]);
    weft_text_mend(calls[i]);
  }
  return WEFT_ERROR(WEFT_MISMATCH,
                    "rank %d called %s, but rank %d called %s; make the same calls in the same order on "
                    "every rank",
                    comm->rank, calls[0], peer, calls[1]);
}

/* How a journal's calls are compared, if at all. Other journals' words may differ among ranks. */
typedef struct comparison {
  bool by_number; /* calls of the same number have the same words */
  weft_explain_fn *latest;
} comparison;

static comparison comparison_of(weft_comm *comm, const weft_report_journal *journal) {
  comparison how = {0};
  pthread_mutex_lock(&comm->journals_lock);
  for (int slot = 0; journal->serial && slot < WEFT_MAX_JOURNALS; slot++)
    if (comm->page->journals[slot].serial == journal->serial)
      how = (comparison){journal->together && comm->describe && comm->describers[slot] == comm->describe,
                         comm->comparers[slot]};
  pthread_mutex_unlock(&comm->journals_lock);
  return how;
}

static bool has_lasted(const weft_report_wait *wait) {
  return wait->kind != WEFT_WAIT_HOST && wait->waited_ms >= COMPARE_MS;
}

/* NULL unless a kernel's wait has lasted, as the journal may otherwise be long out of date. */
static const weft_report_call *lasting_call(const weft_report *report, const weft_report_journal *journal) {
  for (uint32_t i = 0; i < report->wait_count && journal->begun > journal->ended; i++)
    if (has_lasted(&weft_report_waits(report)[i])) return weft_report_begun(journal, journal->begun);
  return NULL;
}

static void tell_awaited(const weft_comm *comm, const weft_report *report, const call_notice *notice, bool neighbours) {
  const weft_report_wait *waits = weft_report_waits(report);
  for (const weft_report_wait *wait = waits; wait < waits + report->wait_count; wait++)
    if (has_lasted(wait) && (int)wait->peer != comm->rank && (neighbours || !weft_is_neighbour(comm, (int)wait->peer)))
      weft_mesh_notify(comm->bootstrap->mesh, (int)wait->peer, notice, sizeof *notice);
}

void weft_mismatch_tick(weft_comm *comm) {
  int64_t now = weft_now_ms();
  if (now < comm->next_comparison_ms) return;
  comm->next_comparison_ms = now + COMPARE_MS;
  WEFT_SCOPED weft_report *report = weft_journals_report(comm);
  if (!report || report->status != WEFT_OK) return;
  for (const weft_report_journal *j = report->journals; j < report->journals + report->journal_count; j++) {
    const weft_report_call *call = lasting_call(report, j);
    comparison how = call ? comparison_of(comm, j) : (comparison){0};
    if (how.by_number || how.latest)
      tell_awaited(comm, report, &(call_notice){j->serial, call->number, {call->words[0], call->words[1]}}, how.latest);
  }
}

weft_status weft_mismatch_hear(void *context, int peer, const weft_frame *frame) {
  weft_comm *comm = context;
  call_notice notice;
  if (frame->header.bytes != sizeof notice) return WEFT_OK;
  memcpy(&notice, frame->data, sizeof notice);
  WEFT_SCOPED weft_report *report = weft_journals_report(comm);
  for (uint32_t j = 0; report && j < report->journal_count; j++) {
    const weft_report_journal *journal = &report->journals[j];
    if (journal->serial != notice.serial) continue;
    comparison how = comparison_of(comm, journal);
    const weft_report_call *own =
        how.latest ? lasting_call(report, journal) : weft_report_begun(journal, notice.number);
    if (!own) continue;
    const uint64_t calls[] = {own->words[0], own->words[1], notice.words[0], notice.words[1]};
    if (how.latest) return how.latest(comm->rank, peer, calls);
    if (how.by_number && memcmp(own->words, notice.words, sizeof notice.words) != 0)
      return weft_explain_mismatch(comm, peer, calls);
  }
  return WEFT_OK;
}
