/* The host's side of journals: their places, the launches that it has made, and the captions of their calls. */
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

static int first_free_place(weft_comm *comm) {
  int place = 0;
  pthread_mutex_lock(&comm->journals_lock);
  while (place < WEFT_MAX_JOURNALS && comm->page->books[place].open) place++;
  pthread_mutex_unlock(&comm->journals_lock);
  return place;
}

static uint8_t first_free_namesake(const weft_page *page, const char *name) {
  uint64_t taken = 0;
  for (const weft_journal_book *book = page->books; book < page->books + WEFT_MAX_JOURNALS; book++)
    if (book->open && !strcmp(book->name, name)) taken |= UINT64_C(1) << book->namesake;
  return (uint8_t)__builtin_ctzll(~taken);
}

static weft_status clear_notes(weft_comm *comm, int place) {
  uint64_t *shown = (uint64_t *)&comm->page->shown[place];
  for (size_t i = 0; i < sizeof(weft_journal_notes) / sizeof *shown; i++)
    __atomic_store_n(&shown[i], 0, __ATOMIC_RELAXED);
  WEFT_ON_DEVICE(comm->device);
  return weft_comm_fill(comm, &weft_own_control(comm)->journals[place], 0, sizeof(weft_journal_notes));
}

weft_status weft_journal_open(weft_comm *comm, const weft_journal_options *given, weft_journal *journal) {
  WEFT_REQUIRE(comm && journal, "weft_journal_open needs a comm and a place for the journal");
  weft_journal_options options;
  WEFT_TRY(read_options(given, &options));
  comm->journals_together += options.together;
  int place = first_free_place(comm);
  if (place == WEFT_MAX_JOURNALS)
    return WEFT_ERROR(WEFT_EXHAUSTED,
                      "a comm has up to %d journals, of which a coll takes two and a moe one; destroy one",
                      WEFT_MAX_JOURNALS);
  WEFT_TRY(clear_notes(comm, place));

  weft_journal_book *book = &comm->page->books[place];
  pthread_mutex_lock(&comm->journals_lock);
  *book = (weft_journal_book){true, options.together, options.deferred, first_free_namesake(comm->page, options.name),
                              options.together ? comm->journals_together : 0};
  memcpy(book->name, options.name, strlen(options.name) + 1);
  comm->describers[place] = options.describe;
  pthread_mutex_unlock(&comm->journals_lock);

  weft_journal_notes *on_device = &weft_own_control(comm)->journals[place];
  weft_journal_notes *on_host = &weft_device_page(comm)->shown[place];
  *journal = (weft_journal){(options.deferred ? on_device : on_host)->entries, options.epoch ?: &on_device->epoch};
  __atomic_store_n(&comm->page->shown[place].epoch_at, (uintptr_t)journal->epoch, __ATOMIC_RELEASE);
  return WEFT_OK;
}

/* NULL if the journal is not one of the comm's. */
static weft_journal_book *book_of(const weft_comm *comm, const weft_journal *journal) {
  if (!comm || !journal) return NULL;
  const weft_journal_notes *firsts[] = {weft_device_page(comm)->shown, weft_own_control(comm)->journals};
  for (int i = 0; i < 2; i++) {
    size_t place = ((uintptr_t)journal->entries - (uintptr_t)firsts[i]) / sizeof(weft_journal_notes);
    if (place < WEFT_MAX_JOURNALS) return &comm->page->books[place];
  }
  return NULL;
}

void weft_journal_close(weft_comm *comm, const weft_journal *journal) {
  weft_journal_book *book = book_of(comm, journal);
  if (!book || weft_mesh_inherited(comm->bootstrap->mesh)) return;
  weft_journals_log(comm);
  pthread_mutex_lock(&comm->journals_lock);
  __atomic_store_n(&comm->page->shown[book - comm->page->books].epoch_at, 0, __ATOMIC_RELAXED);
  book->open = false;
  pthread_mutex_unlock(&comm->journals_lock);
}

void weft_journal_launched(weft_comm *comm, const weft_journal *journal, uint64_t word0, uint64_t word1,
                           weft_stream stream) {
  weft_journal_book *book = book_of(comm, journal);
  uint64_t capture;
  if (!book || book->captured) return;
  if (weft_stream_capture(stream, &capture) != WEFT_OK || capture) {
    __atomic_store_n(&book->captured, 1, __ATOMIC_RELAXED);
    return;
  }
  uint64_t before = book->launched, *packets = book->launches[before % WEFT_JOURNAL_CALLS].packets;
  const uint32_t halves[] = {(uint32_t)word0, word0 >> 32, (uint32_t)word1, word1 >> 32};
  for (int i = 0; i < 4; i++)
    __atomic_store_n(&packets[i], (uint64_t)weft_packet_flag((uint32_t)before) << 32 | halves[i], __ATOMIC_RELAXED);
  __atomic_store_n(&book->launched, before + 1, __ATOMIC_RELAXED);
}

static void caption_call(const uint64_t call[2], weft_describe_fn *describe, weft_caption *caption) {
  weft_caption fresh = {{call[0], call[1]}};
  if (caption->seal && !memcmp(caption->call, call, sizeof fresh.call)) return;
  describe(call, fresh.text, sizeof fresh.text);
  fresh.seal = weft_caption_seal(&fresh);
  *caption = fresh;
}

static void tend_book(weft_journal_book *book, const weft_journal_notes *notes, weft_describe_fn *describe) {
  uint64_t call[2];
  uint32_t before;
  for (int i = 0; i < WEFT_JOURNAL_CALLS; i++) {
    if (weft_journal_read(&notes->entries[i], call, &before)) {
      book->recent = weft_call_number(before, book->recent);
      if (describe) caption_call(call, describe, &book->captions[i]);
    }
    if (describe && weft_journal_read(&book->launches[i], call, &before))
      caption_call(call, describe, &book->captions[WEFT_JOURNAL_CALLS + i]);
  }
}

static void caption_mismatch(weft_page *page, weft_describe_fn *describe) {
  if (!describe || __atomic_load_n(&page->record.fault, __ATOMIC_ACQUIRE) != WEFT_FAULT_MISMATCH) return;
  for (size_t i = 0; i < 2; i++) caption_call(&page->record.detail[2 * i], describe, &page->mismatch[i]);
}

void weft_journals_tend(weft_comm *comm) {
  pthread_mutex_lock(&comm->journals_lock);
  caption_mismatch(comm->page, comm->describe);
  for (int place = 0; place < WEFT_MAX_JOURNALS; place++)
    if (comm->page->books[place].open)
      tend_book(&comm->page->books[place], &comm->page->shown[place], comm->describers[place]);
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
  weft_journals_tend(comm);
  WEFT_SCOPED weft_report *report = weft_journals_report(comm);
  if (atomic_exchange(&comm->calls_logged, true)) return; /* only now, or a journal might be closed first */
  for (uint32_t j = 0; report && j < report->journal_count; j++) {
    const weft_report_journal *journal = &report->journals[j];
    for (const weft_report_call *call = journal->calls; call < journal->calls + journal->call_count; call++)
      weft_log(failure.level, "rank %d: %s call %" PRIu64 " of its %s: %s", comm->rank,
               weft_report_stage(journal, call->number), call->number, journal->name, call->text);
  }
}
