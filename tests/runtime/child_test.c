/* Splitting and shrinking comms. */
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "runtime/state/comm.h"
#include "tests/runtime/rig.h"
#include "tests/runtime/windows.h"

/* `members` has a digit for each rank of the child: its number in the job. A kernel of each signals the next. */
static void check_child(const rank *r, weft_comm *child, const char *members) {
  int ranks = (int)strlen(members), own = weft_comm_rank(child), all[10];
  EXPECT_THAT(weft_comm_ranks(child) == ranks && members[own] == '0' + r->index, "it is rank %d of %d, not in %s", own,
              weft_comm_ranks(child), members);
  OK(weft_bootstrap_allgather(weft_comm_bootstrap(child), &r->index, all, sizeof *all));
  for (int i = 0; i < ranks; i++) EXPECT(all[i] == members[i] - '0');

  weft_window *window;
  weft_channel channels[2];
  OK(weft_window_alloc(child, sizeof(report), &window));
  int next = (own + 1) % ranks, previous = (own + ranks - 1) % ranks;
  OK(weft_channels_create(window, ranks > 2 ? 2 : 1, (int[]){next, previous}, channels));
  rig g = {(rank *)r, window, .channel = channels[0], .found = weft_window_local(window), .threads = 1};
  EXPECT(!PERFORM(&g, THREAD, SIGNAL));
  g.channel = channels[ranks > 2];
  EXPECT(!PERFORM(&g, THREAD, WAIT));
  OK(weft_bootstrap_barrier(weft_comm_bootstrap(child)));
}

/* The parent goes first. */
static void succeed(rank *r, weft_comm *child) {
  weft_comm_destroy(r->comm);
  r->comm = child;
}

static void by_color_and_key(rank *r) {
  static const int colors[] = {7, INT_MAX, 7, WEFT_NO_COLOR, 7, INT_MAX, 0, 7};
  static const int keys[] = {INT_MAX, 1, 5, 0, INT_MIN, 1, 9, 5};
  weft_comm *child = r->comm;
  OK(weft_comm_split(r->comm, colors[r->index], keys[r->index], NULL, &child));
  succeed(r, child);
  meet(r);
  EXPECT(!child == (r->index == 3));
  if (child) check_child(r, child, r->index == 6 ? "6" : colors[r->index] == 7 ? "4270" : "15");
}

Test(split, orders_by_key_then_rank_and_outlives_its_parent) {
  RUN(by_color_and_key, 8);
  RUN(by_color_and_key, 8, .processes = true, .domains = "00001111");
}

static void rows_and_columns(rank *r) {
  weft_comm *row, *column, *pair, *rest;
  OK(weft_comm_split(r->comm, r->index / 3, 0, NULL, &row));
  OK(weft_comm_split(r->comm, r->index % 3, -r->index, NULL, &column));
  EXPECT(weft_comm_topology(row)->domains == 1 && weft_comm_topology(column)->domains == 2);
  check_child(r, row, r->index < 3 ? "012" : "345");
  check_child(r, column, (const char *[]){"30", "41", "52"}[r->index % 3]);
  meet(r);

  weft_comm_abort(r->comm); /* neither a parent's failure nor a sibling's is a child's */
  weft_comm_abort(column);
  OK(weft_comm_split(row, r->index % 3 == 1, 0, NULL, &pair));
  EXPECT(!weft_comm_topology(pair)->multicast && (weft_comm_topology(row)->multicast || !on_cpu()));
  check_child(r, pair, (const char *[]){"02", "1", "02", "35", "4", "35"}[r->index]);
  rest = NULL;
  if (r->index % 3) OK(weft_comm_shrink(row, (int[]){0}, 1, NULL, &rest));
  if (rest) check_child(r, rest, r->index < 3 ? "12" : "45");
  FAILS(weft_comm_split(r->comm, 0, 0, NULL, &pair), WEFT_ABORTED, "aborted the comm");
  meet(r);
  weft_comm *made[] = {row, column, pair, rest};
  for (int i = 0; i < 4; i++) weft_comm_destroy(made[i]);
}

Test(split, children_keep_their_domains_fail_alone_and_have_children) { RUN(rows_and_columns, 6, .domains = "000111"); }

static void inheritance(rank *r) {
  int devices, current;
  r->options.timeout_ms = 54321;
  r->options.hold = true;
  r->options.interface = "lo";
  join_on_a_device(r);
  OK(weft_device_count(&devices));
  OK(weft_device_set((r->index + 1) % devices));
  weft_options other = {sizeof other, .timeout_ms = WEFT_NO_DEADLINE, .hold = WEFT_NO_HOLD, .host_id = "one"};
  weft_comm *children[4];
  for (int i = 0; i < 4; i++) {
    const weft_options *options = i % 2 ? &other : NULL;
    OK(i < 2 ? weft_comm_split(r->comm, 0, 0, options, &children[i])
             : weft_comm_shrink(r->comm, NULL, 0, options, &children[i]));
    weft_watch watch;
    download(r, &watch, weft_comm_watch(children[i]), sizeof watch);
    EXPECT(watch.timeout_ms == (options ? 0 : 54321) && watch.hold == !options);
    EXPECT(weft_comm_topology(children[i])->domains == (options ? 1 : 2));
    OK(weft_device_get(&current));
    EXPECT(weft_comm_device(children[i]) == r->index % devices && current == (r->index + 1) % devices);
  }
  meet(r);
  for (int i = 0; i < 4; i++) weft_comm_destroy(children[i]);
}

/* The setting names an interface that does not exist, so a child that read it would fail. */
Test(children, inherit_what_their_options_do_not_give) {
  RUN(inheritance, 2, .bare = true, .domains = "01", .settings = {"WEFT_SOCKET_IFNAME==none"});
}

static void bad_arguments(rank *r) {
  weft_comm *child = NULL;
  weft_options nowhere = {sizeof nowhere, .interface = "=none"};
  FAILS(weft_comm_split(NULL, 0, 0, NULL, &child), WEFT_INVALID, "needs a parent");
  FAILS(weft_comm_split(r->comm, r->index ? -2 : 0, 0, NULL, &child), WEFT_INVALID, "rank 1: the color is -2");
  FAILS(weft_comm_split(r->comm, 0, 0, NULL, r->index == 2 ? NULL : &child), WEFT_INVALID, "rank 2: weft_comm_split");
  FAILS(weft_comm_split(r->comm, 0, 0, r->index ? &r->options : NULL, &child), WEFT_INVALID, "give only the options");
  FAILS(weft_comm_split(r->comm, 0, 0, r->index ? NULL : &nowhere, &child), WEFT_INVALID, "rank 0: no interface");
  FAILS(weft_comm_shrink(r->comm, NULL, 1, NULL, &child), WEFT_INVALID, "that many ranks");
  FAILS(weft_comm_shrink(r->comm, (int[]){0}, -1, NULL, &child), WEFT_INVALID, "a count");
  FAILS(weft_comm_shrink(r->comm, (int[]){3}, 1, NULL, &child), WEFT_INVALID, "no rank 3 of 3");
  FAILS(weft_comm_shrink(r->comm, &r->index, 1, NULL, &child), WEFT_INVALID, "excludes itself");
  FAILS(weft_comm_shrink(r->comm, NULL, 0, &r->options, &child), WEFT_INVALID, "give only the options");
  EXPECT(!child);
  check_child(r, r->comm, "012");
}

Test(children, bad_arguments_are_refused_and_the_parent_goes_on) { RUN(bad_arguments, 3); }

/* Ranks 0 and 3 are lost by the signal given, or else leave. */
static void after_a_loss(rank *r) {
  meet(r);
  if (r->index == 0 || r->index == 3) {
    if (r->argument) raise((int)r->argument);
    return;
  }
  for (int lost = 0; lost <= 3; lost += 3) (r->argument == SIGSTOP ? await_stop : await_exit)(r->board->pids[lost]);
  if (r->argument == SIGKILL) FAILS(await_failure(r->comm), WEFT_PEER_LOST, "has died");
  if (r->argument == SIGSTOP) weft_comm_abort(r->comm);
  weft_comm *child;
  if (r->argument != SIGSTOP)
    FAILS(weft_comm_shrink(r->comm, (int[]){3}, 1, NULL, &child), WEFT_PEER_LOST, "rank 0 has died");
  if (r->index == 1) sleep_ms(50); /* the others ask it the way before there is one */
  OK(weft_comm_shrink(r->comm, r->index % 2 ? (int[]){0, 3, 0} : (int[]){3, 3, 0}, 3, NULL, &child));
  for (int lost = 0; lost <= 3 && r->argument == SIGSTOP && r->index == 1; lost += 3)
    kill(r->board->pids[lost], SIGKILL);
  succeed(r, child);
  check_child(r, child, "1245");
}

Test(shrink, goes_on_without_ranks_that_are_dead_stopped_or_gone) {
  RUN(after_a_loss, 6, .processes = true);
  needs_to_kill();
  RUN(after_a_loss, 6, SIGKILL, .processes = true, .killed = 1 | 1 << 3, .domains = "000111");
  RUN(after_a_loss, 6, SIGSTOP, .processes = true, .killed = 1 | 1 << 3);
}

static void without_each_in_turn(rank *r) {
  weft_comm *children[4] = {NULL};
  meet(r);
  weft_comm_abort(r->comm);
  for (int out = 3; out >= 0; out--) /* a rank that is left out comes early for the next rendezvous */
    if (out != r->index) OK(weft_comm_shrink(r->comm, &out, 1, NULL, &children[out]));
  for (int out = 0; out < 4; out++)
    if (out != r->index) check_child(r, children[out], (const char *[]){"123", "023", "013", "012"}[out]);
  meet(r);
  for (int out = 0; out < 4; out++) weft_comm_destroy(children[out]);
}

Test(shrink, a_failed_parent_serves_again_and_again) { RUN(without_each_in_turn, 4); }

static void second_attempts(rank *r) {
  weft_options hurried = {sizeof hurried, .timeout_ms = 1000};
  weft_comm *child = NULL;
  if (r->index == 1) FAILS(weft_comm_shrink(r->comm, (int[]){0, 3}, 2, NULL, &child), WEFT_MISMATCH, "the same list");
  if (r->index == 2)
    FAILS(weft_comm_shrink(r->comm, (int[]){0}, 1, NULL, &child), WEFT_MISMATCH, "excludes ranks 0, 3");
  meet(r);
  if (r->index == 1)
    FAILS(weft_comm_shrink(r->comm, (int[]){0}, 1, &hurried, &child), WEFT_TIMEOUT, "ranks 2-3 of 4 did not come");
  if (r->index == 3) /* it comes too late for the first attempt, and takes another for the lowest that stays */
    FAILS(weft_comm_shrink(r->comm, (int[]){0, 1}, 2, NULL, &child), WEFT_MISMATCH, "excludes ranks 0, 3");
  if (r->index == 3)
    FAILS(weft_comm_shrink(r->comm, (int[]){0, 1}, 2, &hurried, &child), WEFT_TIMEOUT, "rank 2 did not shrink");
  EXPECT(!child);
  meet(r);
  if (r->index) OK(weft_comm_shrink(r->comm, (int[]){0}, 1, NULL, &child));
  if (r->index) check_child(r, child, "123");
  check_child(r, r->comm, "0123");
  meet(r);
  succeed(r, child);
}

Test(shrink, lists_that_differ_are_an_error_and_a_second_attempt_works) { RUN(second_attempts, 4); }

/* Rank 0 is left out. Each of the others errs in turn: before the rest have come, and while they wait. The one
 * that errs lives on. */
static void one_survivor_errs(rank *r) {
  weft_comm *child = NULL;
  for (int round = 0; round < 6; round++) {
    int culprit = 1 + round / 2;
    char words[64];
    snprintf(words, sizeof words, "rank %d: there is no rank 9", culprit);
    if (r->index && (r->index == culprit) == round % 2) sleep_ms(50);
    if (r->index == culprit) FAILS(weft_comm_shrink(r->comm, (int[]){9}, 1, NULL, &child), WEFT_INVALID, "no rank 9");
    else if (r->index) FAILS(weft_comm_shrink(r->comm, (int[]){0}, 1, NULL, &child), WEFT_INVALID, words);
    meet(r);
  }
  if (r->index) /* rank 3 takes rank 2 for the lowest that stays */
    FAILS(weft_comm_shrink(r->comm, (int[]){0, r->index == 3}, 2, NULL, &child), WEFT_MISMATCH, "the same list");
  meet(r);
  if (r->index == 2) sleep_ms(600); /* it is asked meanwhile, and its refusals are no news */
  if (r->index) OK(weft_comm_shrink(r->comm, (int[]){0}, 1, NULL, &child));
  if (r->index) check_child(r, child, "123");
  meet(r);
  weft_comm_destroy(child);
  if (r->index == 3) return succeed(r, NULL), meet(r);
  if (r->index)
    FAILS(weft_comm_shrink(r->comm, (int[]){0}, 1, NULL, &child), WEFT_PEER_LOST, "rank 3 has died or destroyed");
  meet(r);
}

Test(shrink, that_one_survivor_makes_impossible_fails_on_all_at_once) { RUN(one_survivor_errs, 4); }

/* Rank 1 plays a process of another job that has strayed to rank 0's listener. */
static void another_job(rank *r) {
  weft_comm *child;
  if (r->index == 1) {
    weft_job other = {1, 2, weft_mesh_rendezvous(r->comm->bootstrap->mesh, 0), .timeout_ms = 300};
    weft_shrink shrink = {2, 0,
                          .question = {.exclusion_mark = weft_hash(WEFT_HASH_START, (bool[2]){false}, 2), .rank = 1}};
    other.rendezvous.secret[0] ^= 1;
    WEFT_SCOPED_RANK_TABLE(table);
    EXPECT(table.infos = calloc(2, sizeof *table.infos));
    FAILS(weft_rendezvous_rejoin(&other, &shrink, &table), WEFT_TIMEOUT, "rank 0 did not shrink");
  }
  OK(weft_comm_shrink(r->comm, NULL, 0, NULL, &child));
  weft_rendezvous_address parents = weft_mesh_rendezvous(r->comm->bootstrap->mesh, 0),
                          own = weft_mesh_rendezvous(child->bootstrap->mesh, 0);
  EXPECT(memcmp(parents.secret, own.secret, sizeof own.secret) != 0);
  meet(r);
  succeed(r, child);
}

Test(shrink, admits_only_the_parents_ranks_and_draws_a_new_key) { RUN(another_job, 2); }

static void generations(rank *r) {
  weft_comm *child;
  usage before = {0};
  for (int round = 0; round < 2; round++) {
    for (int i = 0; i < 5; i++) {
      OK(weft_comm_split(r->comm, r->index == 2 ? WEFT_NO_COLOR : i % 2 * r->index, 0, NULL, &child));
      weft_comm_destroy(child);
      FAILS(weft_comm_split(r->comm, r->index ? 0 : -2, 0, NULL, &child), WEFT_INVALID, "color");
      OK(weft_comm_shrink(r->comm, NULL, 0, NULL, &child));
      succeed(r, child);
    }
    succeed(r, NULL);
    if (round == 0) before = usage_now(r);
    else expect_usage(r, before);
    join_on_a_device(r);
  }
}

Test(leaks, children_give_everything_back) { RUN(generations, 3, .processes = true); }
