/* Who was lost, and deadlines that change. */
#include <signal.h>
#include <weft/elastic.h>

#include "tests/runtime/rig.h"

/* The first failure names only one of them, and not every rank has a socket to both. */
static void two_deaths(rank *r) {
  int lost[3] = {-1, -1, -1};
  EXPECT(!weft_comm_lost(r->comm, lost, 3));
  meet(r);
  if (r->index == 6) raise(SIGKILL);
  FAILS(await_failure(r->comm), WEFT_PEER_LOST, "rank 6");
  EXPECT(weft_library_is_last_error(r->comm));
  if (r->index == 1) raise(SIGKILL);
  while (weft_comm_lost(r->comm, NULL, 0) < 2) sleep_ms(1);
  EXPECT(weft_comm_lost(r->comm, lost, 1) == 2 && lost[0] == 1 && lost[1] == -1);
  EXPECT(weft_comm_lost(r->comm, lost, 3) == 2 && lost[1] == 6);
  weft_comm *child;
  OK(weft_comm_shrink(r->comm, lost, 2, NULL, &child));
  EXPECT(weft_comm_ranks(child) == 6 && !weft_comm_lost(child, NULL, 0) && weft_comm_lost(r->comm, NULL, 0) == 2);
  OK(weft_bootstrap_barrier(weft_comm_bootstrap(child)));
  weft_comm_destroy(child);
}

Test(lost, every_survivor_learns_of_every_death) {
  needs_to_kill();
  RUN(two_deaths, 8, .processes = true, .killed = 1 << 1 | 1 << 6, .domains = "01234567");
}

/* The survivors start with different lists. */
static void at_once(rank *r) {
  int lost[6];
  weft_comm *child = NULL;
  meet(r);
  if (r->argument >> r->index & 1) raise(SIGKILL);
  weft_status status = await_failure(r->comm);
  while (status == WEFT_PEER_LOST || status == WEFT_MISMATCH)
    status = weft_comm_shrink(r->comm, lost, weft_comm_lost(r->comm, lost, 6), NULL, &child);
  OK(status);
  EXPECT(weft_comm_ranks(child) == 6 - __builtin_popcountl(r->argument));
  OK(weft_bootstrap_barrier(weft_comm_bootstrap(child)));
  weft_comm_destroy(child);
}

Test(lost, a_shrink_that_is_repeated_outlasts_several_deaths_at_once) {
  needs_to_kill();
  for (long dead = 3; dead < 63; dead += on_cpu() ? 6 : 30) RUN(at_once, 6, dead, .processes = true, .killed = dead);
}

static void gone_before_a_shrink(rank *r) {
  int lost;
  weft_comm *child;
  meet(r);
  if (r->index == r->argument) return;
  await_exit(r->board->pids[r->argument]);
  EXPECT(!weft_comm_lost(r->comm, &lost, 1)); /* nobody has needed it */
  while (!weft_comm_lost(r->comm, &lost, 1))
    FAILS(weft_comm_shrink(r->comm, NULL, 0, NULL, &child), WEFT_PEER_LOST, "exclude it too");
  EXPECT(lost == r->argument);
  OK(weft_comm_shrink(r->comm, &lost, 1, NULL, &child));
  weft_comm_destroy(child);
}

Test(lost, a_shrink_adds_the_rank_that_it_misses) {
  for (int gone = 0; gone < 2; gone++) RUN(gone_before_a_shrink, 2, gone, .processes = true);
}

static void shortened(rank *r) {
  FAILS(weft_comm_set_timeout(r->comm, 0), WEFT_INVALID, "a positive time");
  FAILS(weft_comm_set_timeout(r->comm, -2), WEFT_INVALID, "timeout_ms is -2");
  weft_window *window;
  weft_channel channel;
  OK(weft_window_alloc(r->comm, sizeof(report), &window));
  OK(weft_channels_create(window, 1, (int[]){1 - r->index}, &channel));
  meet(r);
  OK(weft_comm_set_timeout(r->comm, r->index ? WEFT_NO_DEADLINE : 70));
  rig g = {r, window, .channel = channel, .found = weft_window_local(window), .threads = 1};
  if (!r->index && r->argument) EXPECT(PERFORM(&g, THREAD, WAIT));
  if (!r->index && !r->argument) weft_bootstrap_barrier(weft_comm_bootstrap(r->comm));
  FAILS(await_failure(r->comm), WEFT_TIMEOUT, " 70 ms");
  EXPECT(!weft_comm_lost(r->comm, NULL, 0));
}

Test(timeout, changes_for_the_host_and_for_kernels) {
  for (int in_kernel = 0; in_kernel < 2; in_kernel++) RUN(shortened, 2, in_kernel);
}
