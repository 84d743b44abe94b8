#include "runtime/diagnostics/report.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>
#include <weft/handles.h>

static uint64_t load(const uint64_t *word) { return __atomic_load_n(word, __ATOMIC_ACQUIRE); }

const char *weft_awaited_name(uint64_t kind) {
  static const char *const names[WEFT_WAIT_HOST + 1] = {"to start the same collective",
                                                        "to pass on data from another domain",
                                                        "to send a packet",
                                                        "to signal",
                                                        "to come to a barrier",
                                                        "to raise a flag",
                                                        "to take what was flushed",
                                                        "to have its proxy take a request",
                                                        "to send a message",
                                                        "to receive a message",
                                                        "to make the same call on the host"};
  return kind <= WEFT_WAIT_HOST ? names[kind] : "to do something unknown";
}

const char *weft_report_stage(const weft_report_journal *journal, uint64_t number) {
  return number <= journal->ended ? "ended" : number <= journal->begun ? "begun" : "launched";
}

const weft_report_call *weft_report_begun(const weft_report_journal *journal, uint64_t number) {
  for (const weft_report_call *call = journal->calls; call < journal->calls + journal->call_count; call++)
    if (call->number == number && number <= journal->begun) return call;
  return NULL;
}

static void find_text(const weft_call_text *texts, int count, weft_report_call *call) {
  snprintf(call->text, sizeof call->text, "%#" PRIx64 " %#" PRIx64, call->words[0], call->words[1]);
  for (const weft_call_text *c = texts; c < texts + count; c++)
    if (!memcmp(c->call, call->words, sizeof c->call) && c->checksum == weft_call_text_checksum(c))
      snprintf(call->text, sizeof call->text, "%.*s", (int)sizeof c->text - 1, c->text);
}

/* Adds the calls after number `after`, and returns the last one's. */
static uint64_t add_calls(weft_report_journal *journal, const weft_journal_state *state,
                          const weft_journal_entry *entries, uint64_t near, uint64_t after) {
  uint64_t last = after;
  for (int i = 0; i < WEFT_JOURNAL_CALLS; i++) {
    weft_report_call call = {0};
    uint32_t before;
    if (!weft_journal_read(&entries[i], call.words, &before)) continue;
    call.number = weft_call_number(before, near);
    if ((int64_t)(call.number - after) <= 0) continue;
    find_text(state->texts, 2 * WEFT_JOURNAL_CALLS, &call);
    int at = journal->call_count++;
    for (; at && journal->calls[at - 1].number > call.number; at--) journal->calls[at] = journal->calls[at - 1];
    journal->calls[at] = call;
    last = MAX(last, call.number);
  }
  return last;
}

static void read_journal(const weft_journal_state *state, const weft_journal_notes *notes,
                         weft_report_journal *journal) {
  int length = snprintf(journal->name, sizeof journal->name, "%.*s", (int)sizeof state->name - 1, state->name);
  if (state->instance) snprintf(journal->name + length, sizeof journal->name - length, " #%d", state->instance + 1);
  journal->serial = state->serial;
  journal->together = state->together;
  journal->deferred = state->deferred;
  journal->ended = load(&notes->epoch) >> WEFT_EPOCH_SHIFT;
  uint64_t noted = add_calls(journal, state, notes->entries, state->deferred ? journal->ended : state->recent, 0);
  journal->begun = MAX(noted, journal->ended);
  if (noted) journal->ended = MAX(journal->ended, noted - 1); /* calls do not overlap */
  journal->launched = load(&state->launched);
  journal->counted =
      !load(&state->captured) && (journal->launched || state->deferred) && journal->launched >= journal->begun;
  if (journal->counted) add_calls(journal, state, state->launches, journal->launched, noted);
}

/* Stores up to `capacity`, and returns how many there are. */
static uint32_t list_waits(const weft_status_page *page, weft_report_wait *waits, uint32_t capacity) {
  uint32_t count = 0;
  for (int r = 0; r < page->ranks; r++) {
    const weft_peer_record *peer = &weft_status_page_peers(page)[r];
    for (int kind = 0; kind <= WEFT_WAIT_HOST; kind++) {
      bool host = kind == WEFT_WAIT_HOST;
      weft_report_wait wait = {r, kind,
                               load(host ? &weft_status_page_host_waits(page)[r] : &peer->waits[kind].waited_ms)};
      if (!wait.waited_ms) continue;
      if (!host) wait.wanted = load(&peer->waits[kind].wanted), wait.seen = load(&peer->waits[kind].seen);
      if (count < capacity) waits[count] = wait;
      count++;
    }
  }
  return count;
}

static void read_fault(const weft_status_page *page, weft_report *report) {
  uint64_t fault = load(&page->record.fault);
  report->faulted = fault != WEFT_FAULT_NONE;
  report->at_odds_with = -1;
  if (fault != WEFT_FAULT_MISMATCH) return;
  report->at_odds_with = (int32_t)page->record.peer;
  for (size_t i = 0; i < 2; i++) {
    memcpy(report->mismatch[i].words, &page->record.detail[2 * i], sizeof report->mismatch->words);
    find_text(page->mismatch, 2, &report->mismatch[i]);
  }
}

weft_report *weft_report_take(const weft_status_page *page) {
  uint32_t journals = 0, waits = list_waits(page, NULL, 0);
  for (int slot = 0; slot < WEFT_MAX_JOURNALS; slot++) journals += page->journals[slot].open != 0;
  weft_report *report = calloc(1, weft_report_bytes(journals, waits));
  if (!report) return NULL;
  *report = (weft_report){WEFT_STATUS_PAGE_MAGIC, weft_status_page_identities(page)->mark, page->rank,
                          (int32_t)load(&page->status), -1};
  read_fault(page, report);
  if (report->status != WEFT_OK) {
    report->blamed = (int32_t)page->blamed;
    snprintf(report->message, sizeof report->message, "%.*s", (int)sizeof page->message - 1, page->message);
  }
  for (int slot = 0; slot < WEFT_MAX_JOURNALS; slot++)
    if (page->journals[slot].open)
      read_journal(&page->journals[slot], &page->shown[slot], &report->journals[report->journal_count++]);
  uint32_t still = list_waits(page, weft_report_waits(report), waits);
  report->wait_count = MIN(waits, still);
  return report;
}
