/* The host's side of journals: their slots, the launches that it has made, and the texts of their calls. */
#include "runtime/diagnostics/journal.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <string.h>

static weft_status read_options(const weft_journal_options *given, weft_journal_options *options) {
  WEFT_TRY(weft_options_read(given, options, sizeof *options));
  WEFT_REQUIRE(options->name && *options->name && strlen(options->name) < WEFT_JOURNAL_NAME_BYTES,
               "a journal needs a name of 1 to %d bytes", WEFT_JOURNAL_NAME_BYTES - 1);
  return WEFT_OK;
}

static int first_free_slot(weft_comm *comm) {
  int slot = 0;
  pthread_mutex_lock(&comm->journals_lock);
  while (slot < WEFT_MAX_JOURNALS && comm->page->journals[slot].open) slot++;
  pthread_mutex_unlock(&comm->journals_lock);
  return slot;
}

static uint8_t first_free_instance(const weft_status_page *page, const char *name) {
  uint64_t taken = 0;
  for (const weft_journal_state *state = page->journals; state < page->journals + WEFT_MAX_JOURNALS; state++)
    if (state->open && !strcmp(state->name, name)) taken |= UINT64_C(1) << state->instance;
  return (uint8_t)__builtin_ctzll(~taken);
}

static weft_status clear_notes(weft_comm *comm, int slot) {
  uint64_t *shown = (uint64_t *)&comm->page->shown[slot];
  for (size_t i = 0; i < sizeof(weft_journal_notes) / sizeof *shown; i++)
    __atomic_store_n(&shown[i], 0, __ATOMIC_RELAXED);
  WEFT_ON_DEVICE(comm->device);
  return weft_comm_fill(comm, &weft_own_control(comm)->journals[slot], 0, sizeof(weft_journal_notes));
}

weft_status weft_journal_open(weft_comm *comm, const weft_journal_options *given, weft_journal *journal) {
  WEFT_REQUIRE(comm && journal, "weft_journal_open needs a comm and a place for the journal");
  weft_journal_options options;
  WEFT_TRY(read_options(given, &options));
  bool of_all = options.together || options.compare;
  comm->journals_of_all += of_all;
  int slot = first_free_slot(comm);
  if (slot == WEFT_MAX_JOURNALS)
    return WEFT_ERROR(WEFT_EXHAUSTED,
                      "a comm has up to %d journals, of which a coll takes two and a moe one; destroy one",
                      WEFT_MAX_JOURNALS);
  WEFT_TRY(clear_notes(comm, slot));

  weft_journal_state *state = &comm->page->journals[slot];
  pthread_mutex_lock(&comm->journals_lock);
  *state = (weft_journal_state){true, options.together, options.deferred, first_free_instance(comm->page, options.name),
                                of_all ? comm->journals_of_all : 0};
  memcpy(state->name, options.name, strlen(options.name) + 1);
  comm->describers[slot] = options.describe;
  comm->comparers[slot] = options.compare;
  pthread_mutex_unlock(&comm->journals_lock);

  weft_journal_notes *on_device = &weft_own_control(comm)->journals[slot];
  weft_journal_notes *on_host = &weft_status_page_on_device(comm)->shown[slot];
  *journal = (weft_journal){(options.deferred ? on_device : on_host)->entries, options.epoch ?: &on_device->epoch};
  __atomic_store_n(&comm->page->shown[slot].epoch_at, (uintptr_t)journal->epoch, __ATOMIC_RELEASE);
  return WEFT_OK;
}

/* NULL if the journal is not one of the comm's. */
static weft_journal_state *state_of(const weft_comm *comm, const weft_journal *journal) {
  if (!comm || !journal) return NULL;
  const weft_journal_notes *firsts[] = {weft_status_page_on_device(comm)->shown, weft_own_control(comm)->journals};
  for (int i = 0; i < 2; i++) {
    size_t slot = ((uintptr_t)journal->entries - (uintptr_t)firsts[i]) / sizeof(weft_journal_notes);
    if (slot < WEFT_MAX_JOURNALS) return &comm->page->journals[slot];
  }
  return NULL;
}

void weft_journal_close(weft_comm *comm, const weft_journal *journal) {
  weft_journal_state *state = state_of(comm, journal);
  if (!state || weft_mesh_inherited(comm->bootstrap->mesh)) return;
  weft_journals_log(comm);
  pthread_mutex_lock(&comm->journals_lock);
  __atomic_store_n(&comm->page->shown[state - comm->page->journals].epoch_at, 0, __ATOMIC_RELAXED);
  state->open = false;
  pthread_mutex_unlock(&comm->journals_lock);
}

void weft_journal_launched(weft_comm *comm, const weft_journal *journal, uint64_t word0, uint64_t word1,
                           weft_stream stream) {
  weft_journal_state *state = state_of(comm, journal);
  uint64_t capture;
  if (!state || state->captured) return;
  if (weft_stream_capture(stream, &capture) != WEFT_OK || capture) {
    __atomic_store_n(&state->captured, 1, __ATOMIC_RELAXED);
    return;
  }
  uint64_t before = state->launched, *packets = state->launches[before % WEFT_JOURNAL_CALLS].packets;
  const uint32_t halves[] = {(uint32_t)word0, word0 >> 32, (uint32_t)word1, word1 >> 32};
  for (int i = 0; i < 4; i++)
    __atomic_store_n(&packets[i], (uint64_t)weft_packet_flag((uint32_t)before) << 32 | halves[i], __ATOMIC_RELAXED);
  __atomic_store_n(&state->launched, before + 1, __ATOMIC_RELAXED);
}

static void describe_call(const uint64_t call[2], weft_describe_fn *describe, weft_call_text *text) {
  weft_call_text fresh = {{call[0], call[1]}};
  if (text->checksum && !memcmp(text->call, call, sizeof fresh.call)) return;
  describe(call, fresh.text, sizeof fresh.text);
  fresh.text[sizeof fresh.text - 1] = '\0';
  weft_text_mend(fresh.text);
  fresh.checksum = weft_call_text_checksum(&fresh);
  *text = fresh;
}

static void update_journal(weft_journal_state *state, const weft_journal_notes *notes, weft_describe_fn *describe) {
  uint64_t call[2];
  uint32_t before;
  for (int i = 0; i < WEFT_JOURNAL_CALLS; i++) {
    if (weft_journal_read(&notes->entries[i], call, &before)) {
      state->recent = weft_call_number(before, state->recent);
      if (describe) describe_call(call, describe, &state->texts[i]);
    }
    if (describe && weft_journal_read(&state->launches[i], call, &before))
      describe_call(call, describe, &state->texts[WEFT_JOURNAL_CALLS + i]);
  }
}

static void describe_mismatch(weft_status_page *page, weft_describe_fn *describe) {
  if (!describe || __atomic_load_n(&page->record.fault, __ATOMIC_ACQUIRE) != WEFT_FAULT_MISMATCH) return;
  for (size_t i = 0; i < 2; i++) describe_call(&page->record.detail[2 * i], describe, &page->mismatch[i]);
}

void weft_journals_update(weft_comm *comm) {
  pthread_mutex_lock(&comm->journals_lock);
  describe_mismatch(comm->page, comm->describe);
  for (int slot = 0; slot < WEFT_MAX_JOURNALS; slot++)
    if (comm->page->journals[slot].open)
      update_journal(&comm->page->journals[slot], &comm->page->shown[slot], comm->describers[slot]);
  pthread_mutex_unlock(&comm->journals_lock);
}

weft_report *weft_journals_report(weft_comm *comm) {
  pthread_mutex_lock(&comm->journals_lock);
  weft_report *report = weft_report_take(comm->page);
  pthread_mutex_unlock(&comm->journals_lock);
  return report;
}

void weft_journals_log(weft_comm *comm) {
  weft_failure failure = weft_mesh_failure(comm->bootstrap->mesh);
  if ((failure.status == WEFT_OK && !weft_health_failed(comm)) || comm->calls_logged) return;
  weft_journals_update(comm);
  WEFT_SCOPED weft_report *report = weft_journals_report(comm);
  if (atomic_exchange(&comm->calls_logged, true)) return; /* only now, or a journal might be closed first */
  for (uint32_t j = 0; report && j < report->journal_count; j++) {
    const weft_report_journal *journal = &report->journals[j];
    for (const weft_report_call *call = journal->calls; call < journal->calls + journal->call_count; call++)
      weft_log(failure.level, "rank %d: %s call %" PRIu64 " of its %s: %s", comm->rank,
               weft_report_stage(journal, call->number), call->number, journal->name, call->text);
  }
}
