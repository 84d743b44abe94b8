/* What a comm prints at its end. The faults are written as a kernel would, but with no time for them to spread. */
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "runtime/diagnostics/status_page.h"
#include "tests/harness/ranks.h"

static void record(const rank *r, uint64_t fault) {
  __atomic_store_n(&r->comm->page->record.fault, fault, __ATOMIC_RELEASE);
}

/* With NULL `words`, destroying the comm must print nothing. */
static void expect_last_words(rank *r, const char *words) {
  char text[2048] = "";
  int file = memfd_create("stderr", 0), before = dup(STDERR_FILENO);
  EXPECT(file >= 0 && before >= 0 && dup2(file, STDERR_FILENO) >= 0);
  weft_comm_destroy(r->comm);
  r->comm = NULL;
  EXPECT(dup2(before, STDERR_FILENO) >= 0 && pread(file, text, sizeof text - 1, 0) >= 0);
  close(file), close(before);
  EXPECT_THAT(words ? strstr(text, words) && strchr(text, '\n') == strrchr(text, '\n') : !*text, "it said: %s", text);
}

static void not_yet_spread(rank *r) {
  record(r, WEFT_FAULT_RANGE);
  if (r->argument) weft_comm_abort(r->comm);
  expect_last_words(r, "has not read its comm's failure, and its last results may be wrong. WEFT_INVALID: a kernel");
}

Test(unread, is_a_fault_that_has_not_spread) { RUN(not_yet_spread, 1); }
Test(unread, is_a_fault_ahead_of_an_abort) { RUN(not_yet_spread, 1, 1); }

static void stopped_by_a_peer(rank *r) {
  record(r, WEFT_FAULT_STOPPED);
  weft_comm_leave(r->comm);
  expect_last_words(r, "a kernel of rank 0 has failed");
}

Test(unread, is_a_stop_whose_reason_has_not_come) { RUN(stopped_by_a_peer, 1); }

static void seen_by_the_library(rank *r) {
  record(r, WEFT_FAULT_RANGE);
  while (!__atomic_load_n(&r->comm->page->status, __ATOMIC_ACQUIRE)) sleep_ms(5);
  if (r->argument) {
    FAILS(weft_comm_unread_failure(r->comm), WEFT_INVALID, "keep within it");
    OK(weft_comm_unread_failure(r->comm));
  }
  expect_last_words(r, r->argument ? NULL : "keep within it");
}

Test(unread, is_what_only_the_library_has_seen) { RUN(seen_by_the_library, 1); }
Test(read, is_what_a_call_has_returned) { RUN(seen_by_the_library, 1, 1); }

static void count_notice(void *count, weft_status status) { *(int *)count += status == WEFT_INVALID; }

static void noticed(rank *r) {
  int count = 0;
  weft_comm_on_failure(r->comm, count_notice, &count);
  record(r, WEFT_FAULT_RANGE);
  expect_last_words(r, NULL);
  EXPECT(count == 1);
}

Test(read, is_what_a_notice_gets) { RUN(noticed, 1); }
