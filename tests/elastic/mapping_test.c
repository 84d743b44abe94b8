/* A rank that dies after it has voted, but before its peer has mapped its part of a window. */
#include <signal.h>
#include <weft/elastic.h>

#include "runtime/memory/fd_passing.h"
#include "tests/runtime/windows.h"

/* The survivor finds the offer gone, and the victim lives just long enough for the vote on that to end. */
static __thread bool finds_no_offer, dies_after_a_failed_vote;

// NOLINTBEGIN(bugprone-reserved-identifier)
weft_status __real_weft_fd_server_fetch(const weft_fd_server_address *address, int *fd);
weft_status __wrap_weft_fd_server_fetch(const weft_fd_server_address *address, int *fd) {
  return finds_no_offer ? WEFT_ERROR(WEFT_UNSUPPORTED, "it is gone") : __real_weft_fd_server_fetch(address, fd);
}

weft_status __real_weft_bootstrap_agree(weft_bootstrap *bootstrap, weft_status mine);
weft_status __wrap_weft_bootstrap_agree(weft_bootstrap *bootstrap, weft_status mine) {
  weft_status status = __real_weft_bootstrap_agree(bootstrap, mine);
  if (status != WEFT_OK && dies_after_a_failed_vote) raise(SIGKILL);
  return status;
}
// NOLINTEND(bugprone-reserved-identifier)

static void dies_after_its_vote(rank *r) {
  weft_window *window, *second;
  int lost;
  OK(weft_window_alloc(r->comm, 8, &window));
  if (r->argument) OK(weft_comm_suspend(r->comm));
  finds_no_offer = r->index == 0, dies_after_a_failed_vote = r->index == 1;
  FAILS(r->argument ? weft_comm_resume(r->comm) : weft_window_alloc(r->comm, 8, &second), WEFT_PEER_LOST, "has died");
  EXPECT(weft_comm_lost(r->comm, &lost, 1) == 1 && lost == 1 && !weft_comm_suspended(r->comm));
}

Test(lost, a_death_while_a_window_is_mapped_is_reported_as_one) {
  needs_to_kill();
  if (!on_cpu()) cr_skip_test("a GPU may share its memory without descriptors");
  for (int resumes = 0; resumes < 2; resumes++)
    RUN(dies_after_its_vote, 2, resumes, .processes = true, .killed = 1 << 1);
}
