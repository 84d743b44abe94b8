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

/* Other journals' words may differ among ranks. */
static bool is_compared(weft_comm *comm, const weft_report_journal *journal) {
  bool compared = false;
  pthread_mutex_lock(&comm->journals_lock);
  for (int slot = 0; slot < WEFT_MAX_JOURNALS; slot++)
    compared |= comm->page->journals[slot].serial == journal->serial && comm->describers[slot] == comm->describe;
  pthread_mutex_unlock(&comm->journals_lock);
  return compared && journal->together && comm->describe;
}

static void tell_awaited(const weft_comm *comm, const weft_report *report, const call_notice *notice) {
  const weft_report_wait *waits = weft_report_waits(report);
  for (const weft_report_wait *wait = waits; wait < waits + report->wait_count; wait++)
    if (wait->kind != WEFT_WAIT_HOST && wait->waited_ms >= COMPARE_MS && !weft_is_neighbour(comm, (int)wait->peer))
      weft_mesh_notify(comm->bootstrap->mesh, (int)wait->peer, notice, sizeof *notice);
}

void weft_mismatch_tick(weft_comm *comm) {
  int64_t now = weft_now_ms();
  if (comm->topology.domains == 1 || now < comm->next_comparison_ms) return;
  comm->next_comparison_ms = now + COMPARE_MS;
  WEFT_SCOPED weft_report *report = weft_journals_report(comm);
  if (!report || !report->wait_count || report->status != WEFT_OK) return;
  for (const weft_report_journal *j = report->journals; j < report->journals + report->journal_count; j++) {
    const weft_report_call *call = j->begun > j->ended ? weft_report_begun(j, j->begun) : NULL;
    if (call && is_compared(comm, j))
      tell_awaited(comm, report, &(call_notice){j->serial, call->number, {call->words[0], call->words[1]}});
  }
}

weft_status weft_mismatch_hear(void *comm, int peer, const weft_frame *frame) {
  call_notice notice;
  if (frame->header.bytes != sizeof notice) return WEFT_OK;
  memcpy(&notice, frame->data, sizeof notice);
  WEFT_SCOPED weft_report *report = weft_journals_report(comm);
  for (uint32_t j = 0; report && j < report->journal_count; j++) {
    const weft_report_journal *journal = &report->journals[j];
    bool same = journal->together && journal->serial == notice.serial;
    const weft_report_call *own = same ? weft_report_begun(journal, notice.number) : NULL;
    if (own && memcmp(own->words, notice.words, sizeof notice.words) != 0)
      return weft_explain_mismatch(comm, peer,
                                   (uint64_t[]){own->words[0], own->words[1], notice.words[0], notice.words[1]});
  }
  return WEFT_OK;
}
