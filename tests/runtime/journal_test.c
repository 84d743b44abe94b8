/* Journals on the host, the reports that are made of them, and who may ask for one. */
#include <poll.h>
#include <string.h>

#include "runtime/base/process.h"
#include "runtime/diagnostics/journal.h"
#include "runtime/diagnostics/report.h"
#include "runtime/state/comm.h"
#include "tests/harness/ranks.h"

static weft_status open_named(const rank *r, const char *name, weft_journal *journal) {
  return weft_journal_open(r->comm, &(weft_journal_options){sizeof(weft_journal_options), name}, journal);
}

static weft_report_journal journal_at(const rank *r, uint32_t index) {
  pthread_mutex_lock(&r->comm->journals_lock);
  WEFT_SCOPED weft_report *report = weft_report_take(r->comm->page);
  pthread_mutex_unlock(&r->comm->journals_lock);
  EXPECT(report && index < report->journal_count);
  return report->journals[index];
}

static void limits(rank *r) {
  weft_journal journals[WEFT_MAX_JOURNALS], spare = {0};
  FAILS(weft_journal_open(r->comm, NULL, &spare), WEFT_INVALID, "needs a name");
  FAILS(open_named(r, "a name that has thirty-two bytes", &spare), WEFT_INVALID, "1 to 31 bytes");
  for (int i = 0; i < WEFT_MAX_JOURNALS; i++) OK(open_named(r, "old", &journals[i]));
  weft_journal_close(r->comm, &spare);
  FAILS(open_named(r, "one more", &spare), WEFT_EXHAUSTED, "up to 64 journals");

  weft_journal_launched(r->comm, &journals[5], 1, 2, r->stream);
  upload(r, journals[5].epoch, &(uint64_t){1 << 30}, sizeof(uint64_t));
  EXPECT(!strcmp(journal_at(r, 5).calls[0].text, "0x1 0x2"));
  weft_journal_close(r->comm, &journals[5]);
  OK(open_named(r, "new", &spare));
  weft_report_journal fresh = journal_at(r, 5);
  EXPECT(!strcmp(fresh.name, "new") && !fresh.call_count && !fresh.launched && !word_at(r, spare.epoch));
}

Test(journals, are_limited_and_start_afresh_in_a_place_that_is_reused) { RUN(limits, 1); }

static void namesakes(rank *r) {
  static const char longest[] = "a name that has thirty-one byte";
  weft_journal journals[4];
  for (int i = 0; i < 4; i++) OK(open_named(r, i == 1 ? "other" : longest, &journals[i]));
  weft_journal_close(r->comm, &journals[2]);
  OK(open_named(r, longest, &journals[2]));
  EXPECT(!strcmp(journal_at(r, 0).name, longest) && !strcmp(journal_at(r, 1).name, "other"));
  EXPECT(!strcmp(journal_at(r, 2).name + strlen(longest), " #2"));
  EXPECT(!strcmp(journal_at(r, 3).name + strlen(longest), " #3"));
}

Test(journals, of_one_name_are_told_apart_by_numbers) { RUN(namesakes, 1); }

static void note(weft_journal_notes *notes, uint64_t before, int packets) {
  for (int i = 0; i < packets; i++)
    __atomic_store_n(&notes->entries[before % WEFT_JOURNAL_CALLS].packets[i],
                     (before | 0x80000000) << 32 | (i ? 0 : before % 100), __ATOMIC_RELAXED);
}

Test(reports, number_calls_past_the_wrap_of_their_flags_and_skip_one_half_written) {
  WEFT_SCOPED weft_status_page *page = calloc(1, weft_status_page_bytes(1));
  cr_assert(page);
  page->ranks = 1;
  page->journals[3] = (weft_journal_state){.open = true, .deferred = true};
  const uint64_t first = (UINT64_C(3) << 31) - 4;
  for (uint64_t before = first; before <= first + 8; before++)
    note(&page->shown[3], before, before < first + 8 ? 4 : 2);
  page->shown[3].epoch = (first + 7) << WEFT_EPOCH_SHIFT | 5; /* some blocks of the next have ended too */
  WEFT_SCOPED weft_report *report = weft_report_take(page);
  const weft_report_journal *journal = report->journals;
  cr_assert(report->journal_count == 1 && journal->call_count == 7);
  cr_expect(journal->ended == first + 7 && journal->begun == first + 8);
  for (int i = 0; i < 7; i++)
    cr_expect(journal->calls[i].number == first + 2 + i && journal->calls[i].words[0] == (first + 1 + i) % 100);
}

/* No wait shows this journal's epoch, so the numbers rest on the host's having followed them. */
static void many_calls(rank *r) {
  weft_journal journal;
  OK(open_named(r, "many", &journal));
  for (uint64_t before = 0; before < UINT64_C(1) << 33; before += 1 << 29) {
    note(&r->comm->page->shown[0], before, 4);
    weft_journals_update(r->comm);
    EXPECT(journal_at(r, 0).begun == before + 1);
  }
}

Test(journals, keep_count_past_the_wrap_with_no_wait) { RUN(many_calls, 1); }

static void captured(rank *r) {
  weft_journal journal;
  weft_graph *graph;
  OK(open_named(r, "launches", &journal));
  for (int i = 1; i <= 10; i++) weft_journal_launched(r->comm, &journal, i, 0, r->stream);
  weft_report_journal seen = journal_at(r, 0);
  EXPECT(seen.counted && seen.launched == 10 && seen.call_count == 8 && seen.calls[0].number == 3 &&
         seen.calls[0].words[0] == 3);
  OK(weft_graph_begin(r->stream));
  OK(weft_memset(journal.epoch, 0, sizeof *journal.epoch, r->stream));
  weft_journal_launched(r->comm, &journal, 11, 0, r->stream);
  OK(weft_graph_end(r->stream, &graph));
  EXPECT(!journal_at(r, 0).counted);
  weft_graph_destroy(graph);
}

Test(journals, count_the_hosts_launches_until_one_is_captured) { RUN(captured, 1); }

/* Returns the kind of frame with which this rank's own mesh answers, or 0 if it hangs up. */
static uint32_t inquire(const weft_identity *me, const uint8_t *pass, uint32_t bytes) {
  struct {
    weft_header header;
    uint8_t pass[WEFT_PASS_BYTES];
  } inquiry = {{WEFT_FRAME_INQUIRY, bytes}};
  memcpy(inquiry.pass, pass, bytes);
  int fd;
  weft_header answer = {0};
  OK(weft_dial(&me->address, &fd, NULL));
  EXPECT(poll(&(struct pollfd){fd, POLLOUT}, 1, 30000) == 1 && send(fd, &inquiry, sizeof(weft_header) + bytes, 0) > 0);
  EXPECT(poll(&(struct pollfd){fd, POLLIN}, 1, 30000) == 1);
  recv(fd, &answer, sizeof answer, 0);
  weft_fd_close(fd);
  return answer.kind;
}

static void passes(rank *r) {
  const weft_identity *table = weft_status_page_identities(r->comm->page), *me = &table[r->index];
  EXPECT(inquire(me, me->pass, WEFT_PASS_BYTES) == WEFT_FRAME_REPORT);
  EXPECT(!inquire(me, table[!r->index].pass, WEFT_PASS_BYTES));
  EXPECT(!inquire(me, me->pass, WEFT_PASS_BYTES - 1) && !inquire(me, me->pass, 0));
  OK(weft_bootstrap_barrier(weft_comm_bootstrap(r->comm)));
}

Test(reports, go_only_to_who_has_the_ranks_pass) { RUN(passes, 2); }
