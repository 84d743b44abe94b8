/* Whom set-up names when a rank is late or dead, and how it bears being suspended. */
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "runtime/bootstrap/renumber.h"
#include "runtime/comm/create.h"
#include "runtime/diagnostics/status_page.h"
#include "tests/harness/ranks.h"

/* The link's --wrap runs these in a child's set-up: before it has sockets, and after. */
static void (*before_sockets)(void), (*after_sockets)(void);

// NOLINTBEGIN(bugprone-reserved-identifier)
weft_status __real_weft_bootstrap_start(const weft_job *given, weft_rank_table *table, weft_bootstrap **bootstrap);
weft_status __real_weft_comm_start(weft_bootstrap *bootstrap, weft_comm **comm);

weft_status __wrap_weft_bootstrap_start(const weft_job *given, weft_rank_table *table, weft_bootstrap **bootstrap) {
  if (before_sockets) before_sockets();
  return __real_weft_bootstrap_start(given, table, bootstrap);
}

weft_status __wrap_weft_comm_start(weft_bootstrap *bootstrap, weft_comm **comm) {
  if (after_sockets) after_sockets();
  return __real_weft_comm_start(bootstrap, comm);
}
// NOLINTEND(bugprone-reserved-identifier)

static rank *self;

static void die_once_all_are_here(void) { meet(self), raise(SIGKILL); }
static void meet_all(void) { meet(self); }
static void dawdle(void) { meet(self), sleep_ms(300); }

/* Rank 4 dies. Rank 2 or 1 would connect to a rank that has long seen the death, and has given up. */
static void death_in_a_childs_set_up(rank *r) {
  bool shrinks = r->argument & 1;
  weft_comm *child;
  self = r;
  *(r->argument & 2 ? &after_sockets : &before_sockets) = r->index == 4                   ? die_once_all_are_here
                                                          : r->index == (shrinks ? 2 : 1) ? dawdle
                                                                                          : meet_all;
  if (shrinks && r->index == 0) return meet(r);
  FAILS(shrinks ? weft_comm_shrink(r->comm, (int[]){0}, 1, NULL, &child)
                : weft_comm_split(r->comm, 0, -r->index, NULL, &child),
        WEFT_PEER_LOST, NULL);
  EXPECT_THAT(!strncmp(weft_last_error(), "rank 4 (", 8), "the wrong rank is named: %s", weft_last_error());
}

Test(blame, a_death_in_a_split_or_shrink_has_the_parents_number) {
  needs_to_kill();
  for (long how = 0; how < 4; how++) RUN(death_in_a_childs_set_up, 5, how, .processes = true, .killed = 1 << 4);
}

Test(blame, every_way_to_name_ranks_is_renumbered) {
  const weft_rank_info infos[] = {{.parent_rank = 12}, {.parent_rank = 7}, {.parent_rank = 3}, {.parent_rank = 2}};
  char out[WEFT_MESSAGE_BYTES];
  weft_renumber("rank 0: ranks 0, 2-3 and 2 more; rank 1, 2 on rank 3's; ranks 1 and 2; up to 3 ranks, not rank 9",
                infos, 4, out);
  cr_expect_str_eq(
      out, "rank 12: ranks 2-3, 12 and 2 more; rank 7, 2 on rank 2's; ranks 7 and 3; up to 3 ranks, not rank 9");
}

/* The ranks are threads, and the link's --wrap keeps what they log. */
static pthread_mutex_t log_lock = PTHREAD_MUTEX_INITIALIZER;
static char logged[1 << 16];

// NOLINTNEXTLINE(bugprone-reserved-identifier)
__attribute__((format(printf, 2, 3))) void __wrap_weft_log(weft_log_level level, const char *format, ...) {
  if (level != WEFT_LOG_ALWAYS) return;
  va_list args;
  va_start(args, format);
  pthread_mutex_lock(&log_lock);
  vsnprintf(logged + strlen(logged), sizeof logged - strlen(logged), format, args);
  pthread_mutex_unlock(&log_lock);
  va_end(args);
}

static int lines_with(const char *words) {
  int count = 0;
  pthread_mutex_lock(&log_lock);
  for (const char *at = logged; (at = strstr(at, words)); at++) count++;
  pthread_mutex_unlock(&log_lock);
  return count;
}

static __thread const char *awaited_line;

/* The late rank stays away until a while after the line has come. */
static void await_line(void) {
  if (!awaited_line) return;
  for (int waited = 0; !lines_with(awaited_line); waited++, sleep_ms(10))
    EXPECT_THAT(waited < 3000, "no line says \"%s\" in: %s", awaited_line, logged);
  sleep_ms(250);
  EXPECT_THAT(lines_with(awaited_line) == 1, "\"%s\" was said again", awaited_line);
  awaited_line = NULL;
}

/* Begins a case, with an empty log. */
static void expect_of(rank *r, int late, const char *line) {
  meet(r);
  pthread_mutex_lock(&log_lock);
  *logged = '\0';
  pthread_mutex_unlock(&log_lock);
  meet(r);
  awaited_line = r->index == late ? line : NULL;
}

static void late_ranks(rank *r) {
  weft_bootstrap *bootstrap;
  weft_comm *children[5] = {NULL};
  if (r->index == 0) after_sockets = await_line;
  expect_of(r, 0, "rank 1 has waited 0.1 s for rank 0 to answer at ");
  await_line();
  OK(weft_bootstrap_create(&r->options, &bootstrap));
  weft_bootstrap_destroy(bootstrap);

  expect_of(r, 2, "rank 0 has waited 0.1 s for rank 1 to join the job");
  await_line();
  weft_options pair = r->options; /* with a third rank, the line would depend on when that came */
  pair.rank /= 2, pair.ranks = 2;
  if (r->index != 1) OK(weft_bootstrap_create(&pair, &bootstrap)), weft_bootstrap_destroy(bootstrap);
  meet(r);
  OK(weft_comm_create(&r->options, &r->comm));
  OK(weft_comm_split(r->comm, r->index == 2, 0, NULL, &children[4]));

  expect_of(r, 1, "rank 0 has waited 0.1 s for rank 1 to make the same set-up call");
  await_line();
  OK(weft_comm_split(children[4], 0, 0, NULL, &children[0]));

  expect_of(r, 2, "rank 1 has waited 0.1 s for rank 2 to shrink the comm");
  await_line();
  if (r->index) OK(weft_comm_shrink(r->comm, (int[]){0}, 1, NULL, &children[1]));

  expect_of(r, 1, "rank 2 has waited 0.1 s for rank 1 to shrink the comm");
  await_line();
  if (r->index) OK(weft_comm_shrink(r->comm, (int[]){0}, 1, NULL, &children[2]));

  expect_of(r, 2, "rank 1 has waited 0.1 s for rank 2 to make the same set-up call"); /* in the child's set-up */
  if (r->index) OK(weft_comm_shrink(r->comm, (int[]){0}, 1, NULL, &children[3]));
  meet(r);
  for (int i = 0; i < 5; i++) weft_comm_destroy(children[i]);
}

Test(stalls, each_join_says_once_whom_it_waits_for) {
  RUN(late_ranks, 3, .bare = true, .settings = {"WEFT_STALL_MS=100"});
}

/* The record is written as by a kernel that has gone on waiting through an hour's suspension. */
static void resumed(rank *r) {
  uint64_t *waited_ms = &weft_status_page_peers(r->comm->page)->waits[WEFT_WAIT_SIGNAL].waited_ms;
  int64_t began = weft_now_ms();
  __atomic_store_n(waited_ms, 3600000, __ATOMIC_RELEASE);
  while (!lines_with("for rank 0 to signal")) sleep_ms(5);
  EXPECT(weft_now_ms() - began >= 200 && !lines_with("waited 3600 s"));
}

Test(stalls, of_kernels_count_no_suspension) { RUN(resumed, 1, .settings = {"WEFT_STALL_MS=600"}); }

/* Ranks 0 and 1 are a job in which one waits at a barrier, and 2 and 3 one in which one waits at the rendezvous.
 * Rank 4 stops them all for longer than the deadline and the heartbeat, and resumes first those that wait. */
static void suspension(rank *r) {
  weft_id *id = (weft_id *)r->board->notes[r->index / 2];
  weft_options options = {sizeof options, r->index % 2, 2, id};
  weft_bootstrap *bootstrap = NULL;
  if (r->index == 0 || r->index == 2) OK(weft_id_create(NULL, id));
  meet(r);
  if (r->index < 2) OK(weft_bootstrap_create(&options, &bootstrap));
  meet(r);
  if (r->index == 4) {
    sleep_ms(200);
    for (int i = 0; i < 4; i++) kill(r->board->pids[i], SIGSTOP);
    sleep_ms(4200);
    for (int i = 0; i < 4; i++, sleep_ms(50)) kill(r->board->pids[i % 2 * 2 + i / 2], SIGCONT);
    r->board->flag = 1;
    return;
  }
  if (r->index % 2) await_flag(r, 1);
  if (!bootstrap) OK(weft_bootstrap_create(&options, &bootstrap));
  OK(weft_bootstrap_barrier(bootstrap));
  EXPECT_THAT(!lines_with("has waited"), "%s", logged);
  weft_bootstrap_destroy(bootstrap);
}

Test(suspension, no_deadline_counts_the_time_for_which_a_job_was_stopped) {
  RUN(suspension, 5, .bare = true, .processes = true,
      .settings = {"WEFT_TIMEOUT_MS=4000", "WEFT_HEARTBEAT_MS=4000", "WEFT_STALL_MS=3900"});
}
