/* Collective steps and messages, and what they say when a rank is missing, different, stopped or gone. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "tests/harness/ranks.h"

static weft_bootstrap *join(const rank *r) {
  weft_bootstrap *bootstrap;
  OK(weft_bootstrap_create(&r->options, &bootstrap));
  EXPECT(weft_bootstrap_rank(bootstrap) == r->index && weft_bootstrap_ranks(bootstrap) == r->count);
  return bootstrap;
}

static void steps(rank *r) {
  weft_bootstrap *b = join(r);
  r->board->flag++;
  OK(weft_bootstrap_barrier(b));
  EXPECT(r->board->flag == r->count);

  for (size_t words = 0; words < 5000; words = 40 * words + 1) {
    uint64_t *mine = calloc(words + 1, 8), *all = calloc(words * r->count + 1, 8);
    for (size_t i = 0; i < words; i++) mine[i] = mix(r->index * words + i);
    OK(weft_bootstrap_allgather(b, mine, all, 8 * words));
    for (size_t i = 0; i < words * r->count; i++) EXPECT(all[i] == mix(i));
    for (int root = 0; root < r->count; root += 1 + root / 3) {
      memcpy(all, mine, 8 * words);
      OK(weft_bootstrap_broadcast(b, all, 8 * words, root));
      for (size_t i = 0; i < words; i++) EXPECT(all[i] == mix(root * words + i));
    }
    free(mine);
    free(all);
  }

  OK(weft_bootstrap_agree(b, WEFT_OK));
  weft_status mine = r->index >= r->count / 2 ? WEFT_ERROR(WEFT_EXHAUSTED, "the cause %d", r->index) : WEFT_OK;
  char wanted[64];
  snprintf(wanted, sizeof wanted, "rank %d: the cause %d", r->count / 2, r->count / 2);
  FAILS(weft_bootstrap_agree(b, mine), WEFT_EXHAUSTED, wanted);
  weft_bootstrap_destroy(b);
}

Test(steps, work_for_any_number_of_ranks) {
  static const int sizes[] = {1, 2, 3, 4, 5, 8, 13, 33};
  for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++)
    RUN(steps, sizes[i], .bare = true, .processes = sizes[i] > 8);
}

static int sockets_of_this_process(void) {
  struct rlimit files;
  struct stat file;
  int count = 0;
  EXPECT(getrlimit(RLIMIT_NOFILE, &files) == 0);
  for (int fd = 3; fd < (int)MIN(files.rlim_cur, 1 << 16); fd++) count += !fstat(fd, &file) && S_ISSOCK(file.st_mode);
  return count;
}

static void in_a_crowd(rank *r) {
  weft_bootstrap *b = join(r);
  uint64_t mine = mix(r->index), all[MOST_TEST_RANKS];
  r->board->flag++;
  OK(weft_bootstrap_barrier(b));
  EXPECT(r->board->flag == r->count);
  OK(weft_bootstrap_allgather(b, &mine, all, sizeof mine));
  for (int i = 0; i < r->count; i++) EXPECT(all[i] == mix(i));
  OK(weft_bootstrap_broadcast(b, &mine, sizeof mine, 301));
  EXPECT(mine == mix(301));
  /* No rank is a hub: each has a listener, and one socket out and one in for each of the 9 rounds of a step. */
  if (r->index == 0) EXPECT(sockets_of_this_process() <= r->count * (1 + 2 * 9));
  OK(weft_bootstrap_barrier(b));
  weft_bootstrap_destroy(b);
}

Test(steps, work_for_512_ranks_with_few_sockets_each) {
  struct rlimit files;
  if (getrlimit(RLIMIT_NOFILE, &files) || files.rlim_max < 12000) lacks_tool("a hard limit of 12000 open files");
  RUN(in_a_crowd, 512, .bare = true);
}

static void messages(rank *r) {
  enum { LARGE = 12 << 20 };
  weft_bootstrap *b = join(r);
  for (int peer = 0; peer < r->count; peer++)
    for (int i = 0; i < 6; i++) OK(weft_bootstrap_send(b, peer, i % 2 ? UINT32_MAX : 0, &(int){100 * r->index + i}, 4));
  for (int peer = 0, got; peer < r->count; peer++) {
    FAILS(weft_bootstrap_receive(b, peer, 0, &got, 2), WEFT_INVALID, "sent 4 bytes with tag 0, not 2");
    for (int i = 0; i < 6; i++) { /* the odd ones first */
      int which = (2 * i + 1) % 7;
      OK(weft_bootstrap_receive(b, peer, which % 2 ? UINT32_MAX : 0, &got, 4));
      EXPECT(got == 100 * peer + which);
    }
  }

  /* Everyone sends more than a socket holds before anyone receives, and leaves without waiting. */
  char *data = malloc(LARGE);
  int next = (r->index + 1) % r->count, previous = (r->index + r->count - 1) % r->count;
  memset(data, r->index, LARGE);
  OK(weft_bootstrap_send(b, next, 5, data, LARGE));
  OK(weft_bootstrap_receive(b, previous, 5, data, LARGE));
  EXPECT(data[0] == previous && !memcmp(data, data + 1, LARGE - 1));
  FAILS(weft_bootstrap_send(b, r->count, 0, data, 1), WEFT_INVALID, "there is no rank");
  FAILS(weft_bootstrap_send(b, 0, 0, data, (size_t)5 << 30), WEFT_INVALID, "split them");
  FAILS(weft_bootstrap_broadcast(b, NULL, 1, 0), WEFT_INVALID, "NULL");
  free(data);
  weft_bootstrap_destroy(b);
}

Test(messages, keep_their_order_within_a_tag) {
  RUN(messages, 1, .bare = true);
  RUN(messages, 6, .bare = true);
}

static void some_stay_away(rank *r) {
  weft_bootstrap *b = join(r);
  bool away = r->index == 0 || r->index == 4 || r->index == 5;
  if (away) await_flag(r, 1);
  FAILS(weft_bootstrap_barrier(b), WEFT_TIMEOUT, "ranks 0, 4-5 did not come to a bootstrap barrier");
  if (!away) sleep_ms(300);
  r->board->flag = 1;
  meet(r);
  weft_bootstrap_destroy(b);
}

Test(deadlines, a_step_lists_the_missing_ranks) {
  RUN(some_stay_away, 8, .bare = true, .settings = {"WEFT_TIMEOUT_MS=2000"});
}

static void message_never_comes(rank *r) {
  weft_bootstrap *b = join(r);
  if (r->index == 0)
    FAILS(weft_bootstrap_receive(b, 1, 9, NULL, 0), WEFT_TIMEOUT, "rank 1 did not send the message with tag 9");
  meet(r);
  FAILS(weft_bootstrap_barrier(b), WEFT_TIMEOUT, "tag 9");
  weft_bootstrap_destroy(b);
}

Test(deadlines, a_receive_names_its_peer) {
  RUN(message_never_comes, 2, .bare = true, .settings = {"WEFT_TIMEOUT_MS=1500"});
}

static void different_steps(rank *r) {
  weft_bootstrap *b = join(r);
  int mine = 1, all[3] = {0};
  FAILS(r->index == 1 ? weft_bootstrap_broadcast(b, &mine, 4, 0) : weft_bootstrap_allgather(b, &mine, all, 4),
        WEFT_MISMATCH, "broadcast (4 bytes, root 0)");
  EXPECT(strstr(weft_last_error(), "allgather") && !all[0] && !all[1] && !all[2]);
  weft_bootstrap_destroy(b);
}

Test(mismatched_calls, bootstrap_steps) { RUN(different_steps, 3, .bare = true); }

static void one_goes(rank *r) {
  weft_bootstrap *b = join(r);
  meet(r);
  if (r->index == 5 && r->argument) raise((int)r->argument);
  if (r->index != 5) {
    const char *words = r->argument == SIGKILL ? "has died" : r->argument ? "has been silent" : "has left the job";
    FAILS(weft_bootstrap_barrier(b), WEFT_PEER_LOST, words);
    EXPECT_THAT(!strncmp(weft_last_error(), "rank 5 ", 7), "the wrong rank is named: %s", weft_last_error());
    if (++r->board->flag == r->count - 1 && r->argument == SIGSTOP) kill(r->board->pids[5], SIGKILL);
  }
  weft_bootstrap_destroy(b);
}

Test(peers, one_that_dies_stops_or_leaves_is_named_on_every_rank) {
  RUN(one_goes, 11, SIGKILL, .bare = true, .processes = true, .killed = 1 << 5, .settings = {"WEFT_TIMEOUT_MS=0"});
  RUN(one_goes, 11, SIGSTOP, .bare = true, .processes = true, .killed = 1 << 5,
      .settings = {"WEFT_TIMEOUT_MS=0", "WEFT_HEARTBEAT_MS=2000"});
  RUN(one_goes, 11, 0, .bare = true, .processes = true, .settings = {"WEFT_TIMEOUT_MS=0"});
}

static void busy_but_alive(rank *r) {
  weft_bootstrap *b = join(r);
  if (r->index == 1) sleep_ms(3000);
  OK(weft_bootstrap_barrier(b));
  weft_bootstrap_destroy(b);
}

Test(peers, one_that_is_only_busy_keeps_beating) {
  RUN(busy_but_alive, 2, .bare = true, .settings = {"WEFT_HEARTBEAT_MS=1500"});
}
