/* `weft status` on the other ways to hang, from another machine, and on jobs that are well. */
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>
#include <weft/messages.h>

#include "tests/collectives/fixture.h"
#include "tests/harness/programs.h"
#include "tests/tools/onlooker.h"
#include "tests/tools/status_kernels.h"

#define SOON "--patience 300"

static const trial sum = {64, WEFT_F32, WEFT_SUM};

static fixture small_coll(rank *r) { return set_up(r, 256, (weft_coll_options){.scratch_bytes = 1 << 20}); }

static void describe_step(const uint64_t call[2], char *text, size_t capacity) {
  snprintf(text, capacity, "step %lu", call[0]);
}

/* Rank 1 leaves out the last of 42 trades. With an argument they keep a journal. */
static void own_kernels(rank *r) {
  weft_window *window;
  trade_args args = {0};
  weft_journal_options options = {sizeof options, "trades", describe_step, .together = true};
  OK(weft_window_alloc(r->comm, 8, &window));
  OK(weft_channels_create(window, 1, &(int){!r->index}, &args.channel));
  if (r->argument) OK(weft_journal_open(r->comm, &options, &args.journal));
  for (args.step = 101; args.step <= 142U - r->index; args.step++)
    OK(weft_launch(&trade, (weft_shape){1, warp_size(r)}, &args, r->stream));
  if (r->index == 0) {
    LOOK(r, TROUBLE, "waits for rank 1 to signal, with 41 of 42", SOON);
    expect_culprit(r, 1);
    if (!r->argument) SEES("is awaited by rank 0 to signal, with 41 of 42");
    if (r->argument) SEES("has not begun call 42 of the trades, step 142\n      its last trades on record:");
    if (r->argument) SEES(" 40  ended     step 140\n");
    LOOK(r, TROUBLE, "\"seen\": 41, \"wanted\": 42}", SOON " --json");
  }
  abort_together(r);
}

Test(own_kernels, show_by_their_waits) { RUN(own_kernels, 2); }
Test(own_kernels, show_by_their_journal) { RUN(own_kernels, 2, 1); }

/* Of two captions that differ by a byte in length, one is cut within a character. */
static void describe_at_length(const uint64_t call[2], char *text, size_t capacity) {
  size_t used = snprintf(text, capacity, "%s", call[0] % 2 ? "a" : "");
  while (used < capacity) used += snprintf(text + used, capacity - used, "é");
}

static void long_captions(rank *r) {
  weft_window *window;
  trade_args args = {0};
  weft_journal_options options = {sizeof options, "trades", describe_at_length, .together = true};
  OK(weft_window_alloc(r->comm, 8, &window));
  OK(weft_channels_create(window, 1, &(int){!r->index}, &args.channel));
  OK(weft_journal_open(r->comm, &options, &args.journal));
  for (args.step = 1; args.step <= 3U - r->index; args.step++)
    OK(weft_launch(&trade, (weft_shape){1, warp_size(r)}, &args, r->stream));
  if (r->index == 0) {
    LOOK(r, TROUBLE, "aéé", SOON);
    LOOK(r, 0, "aéé", SOON " --json", "iconv -f UTF-8 -t UTF-8");
    LOOK(r, 0, "aéé", SOON " --verbose", "iconv -f UTF-8 -t UTF-8");
    DOES_NOT_SEE("é?");
  }
  abort_together(r);
}

Test(own_kernels, have_captions_cut_between_characters) { RUN(long_captions, 2); }

static void busy_stream(rank *r) {
  fixture f = small_coll(r);
  check_trial(&f, sum);
  if (r->index == 1) OK(weft_launch(&dawdle, (weft_shape){1, 1}, &(dawdle_args){weft_comm_watch(r->comm)}, r->stream));
  OK(start(&f, &sum, r->stream));
  settle_in(r, r->index != 1);
  if (r->index == 0) {
    LOOK(r, TROUBLE, "has launched, but its stream has not reached, call 2 of the collectives", SOON);
    expect_culprit(r, 1);
    SEES("2  launched  allreduce(64 x f32, sum)");
    SEES("each of ranks 0, 2: is in call 2 of the collectives");
  }
  abort_together(r);
  tear_down(&f);
}

Test(hang, a_call_is_queued_behind_other_work) { RUN(busy_stream, 3); }

static void other_coll(rank *r) {
  fixture colls[] = {small_coll(r), small_coll(r)};
  OK(start(&colls[r->index == r->argument], &sum, r->stream));
  settle_in(r, true);
  sleep_ms(400); /* until every rank has shown its journals */
  if (r->index == 0) {
    LOOK(r, TROUBLE, "culprit", SOON);
    expect_culprit(r, (int)r->argument);
    SEES("has not launched call 1 of the collectives, ");
    SEES("its last collectives #2 on record");
  }
  abort_together(r);
  for (int i = 0; i < 2; i++) tear_down(&colls[i]);
}

Test(hang, one_rank_calls_on_another_coll) {
  for (long odd = 0; odd < 4; odd += 2) RUN(other_coll, 4, odd);
}

/* Ranks 0 and 1 each receive from the other, and rank 2 from rank 0. With an argument, all but rank 1 reduce. */
static void crossed_calls(rank *r) {
  fixture f = small_coll(r);
  weft_message message = {r->index == 0, output_of(&f, &sum), 16, WEFT_RECEIVE};
  OK(r->argument && r->index != 1 ? start(&f, &sum, r->stream) : weft_sendrecv(f.coll, &message, 1, r->stream, NULL));
  settle_in(r, true);
  if (r->index == 0 && r->argument) {
    LOOK(r, TROUBLE, "has not launched call 1 of the collectives", SOON);
    SEES("; waits for rank 0 to send a message");
    expect_culprit(r, 1);
  } else if (r->index == 0) {
    LOOK(r, TROUBLE, "rank 2: is in call 1 of the groups of messages, sendrecv(a receive from rank 0, 16 bytes in all)",
         SOON);
    LOOK(r, TROUBLE, "\"verdict\": \"deadlocked\", \"culprits\": [0, 1]", SOON " --json");
  }
  abort_together(r);
  tear_down(&f);
}

Test(hang, ranks_wait_for_each_other) { RUN(crossed_calls, 3); }
Test(hang, a_rank_receives_while_the_others_reduce) { RUN(crossed_calls, 3, 1); }

static void wrong_length(rank *r) {
  fixture f = small_coll(r);
  weft_message message = {!r->index, output_of(&f, &sum), 16 + r->index, r->index ? WEFT_RECEIVE : WEFT_SEND};
  meet(r);
  if (r->index < 2) weft_sendrecv(f.coll, &message, 1, r->stream, NULL);
  if (r->index == 2) LOOK(r, TROUBLE, "\"culprits\": [0, 1], \"status\": \"WEFT_MISMATCH\"", "--json");
  abort_together(r);
  tear_down(&f);
}

Test(mismatch, of_a_message_is_laid_to_both_ends) { RUN(wrong_length, 3); }

static void crossed_comms(rank *r) {
  weft_comm *comms[2] = {r->comm};
  weft_coll *colls[2];
  OK(weft_comm_split(r->comm, 0, 0, NULL, &comms[1]));
  for (int i = 0; i < 2; i++) OK(weft_coll_create(comms[i], NULL, &colls[i]));
  for (int i = 0; i < 2; i++) OK(weft_coll_barrier(colls[i ^ r->index], r->stream, NULL));
  if (r->index == 0) {
    LOOK(r, TROUBLE, ", as rank 0\n", SOON);
    LOOK(r, TROUBLE, ", as rank 1\n", SOON);
    SEES("; its process waits in comm ");
  }
  meet(r);
  weft_comm_abort(comms[1]);
  abort_together(r);
  for (int i = 0; i < 2; i++) weft_coll_destroy(colls[i]);
  weft_comm_destroy(comms[1]);
}

Test(hang, two_comms_are_taken_in_different_orders) {
  RUN(crossed_comms, 2, .processes = true, .settings = {"WEFT_SCRATCH_BYTES=1048576"});
}

static void absent_host(rank *r) {
  weft_window *window;
  meet(r);
  if (r->index == 1) {
    LOOK(r, TROUBLE, "waits for rank 1 to make the same call on the host", SOON);
    expect_culprit(r, 1);
  }
  OK(weft_window_alloc(r->comm, 8, &window));
  if (r->index == 1) LOOK(r, ALL_RUN, "each of ranks 0-3: waits for nobody");
  meet(r);
}

Test(hang, a_rank_stays_out_of_a_set_up_call) { RUN(absent_host, 4); }

static void past_the_deadline(rank *r) {
  fixture f = small_coll(r);
  meet(r);
  if (r->index != 1) OK(start(&f, &sum, r->stream));
  if (r->index == 0) {
    LOOK(r, TROUBLE, "failed with WEFT_TIMEOUT");
    expect_culprit(r, 1);
    SEES("waited for rank 1 to start the same collective");
  }
  abort_together(r);
  tear_down(&f);
}

Test(hang, is_still_explained_after_its_deadline) {
  RUN(past_the_deadline, 3, .settings = {SANITIZED ? "WEFT_TIMEOUT_MS=6000" : "WEFT_TIMEOUT_MS=2000"});
}

static void seen_from_afar(rank *r) {
  fixture f = small_coll(r);
  if (r->index != 2) OK(start(&f, &sum, r->stream));
  settle_in(r, r->index != 2);
  if (r->index == 0) {
    LOOK(r, TROUBLE, "has not launched call 1 of the collectives", SOON, .from_afar = true);
    expect_culprit(r, 2);
    kill(r->board->pids[2], SIGSTOP);
    await_stop(r->board->pids[2]);
    LOOK(r, TROUBLE, "does not answer, so it is stopped or cut off", SOON, .from_afar = true);
    expect_culprit(r, 2);
    kill(r->board->pids[2], SIGCONT);
  }
  abort_together(r);
  tear_down(&f);
}

Test(other_machines, are_asked) { RUN(seen_from_afar, 3, .processes = true, .domains = "011"); }

static void all_is_well(rank *r) {
  fixture f = small_coll(r);
  for (int i = 0; i < 10; i++) check_trial(&f, sum);
  meet(r);
  if (r->index == 0) {
    LOOK(r, ALL_RUN, "10  launched  allreduce(64 x f32, sum)", "--verbose");
    SEES(", 2 ranks in 1 domain: running\n  rank 0 on ");
    DOES_NOT_SEE("culprit");
    LOOK(r, 0, "running [] [(0, 'live', 10), (1, 'live', 10)]", "--json",
         "${WEFT_TEST_PYTHON:-python3} -c 'import json; c = json.loads(input()); print(c[\"verdict\"], c[\"culprits\"],"
         " [(r[\"rank\"], r[\"presence\"], r[\"last_calls\"][-1][\"number\"]) for r in c[\"ranks\"]])'");
  }
  meet(r);
  tear_down(&f);
  weft_comm_destroy(r->comm);
  r->comm = NULL;
  meet(r);
  if (r->index == 0) LOOK(r, NO_JOB, "those processes have no comm");
}

Test(a_sound_job, is_running_until_it_is_gone) { RUN(all_is_well, 2); }

/* A child that kept its parent's page would be taken for a rank that lives on. */
static void with_a_child(rank *r) {
  int ready[2];
  EXPECT(pipe(ready) == 0);
  pid_t child = fork();
  if (!child) close(ready[1]), pause(), _exit(0);
  close(ready[1]);
  EXPECT(read(ready[0], &(char){0}, 1) == 0);
  EXPECT_THAT(shell(output, sizeof output, "tools/weft status %d", child) == NO_JOB, "%s", output);
  LOOK(r, ALL_RUN, "1 rank in 1 domain: running");
  kill(child, SIGKILL);
  waitpid(child, NULL, 0);
}

Test(a_sound_job, is_not_found_in_a_forked_child) { RUN(with_a_child, 1); }

static void unnamed(rank *r) {
  meet(r);
  if (r->index == 0) {
    EXPECT_THAT(shell(output, sizeof output, "tools/weft status") == ALL_RUN, "%s", output);
    EXPECT_THAT(strstr(output, "2 ranks in 1 domain: running"), "%s", output);
  }
}

#define APART "unshare", "--map-root-user", "--pid", "--kill-child", "--mount-proc"

Test(a_sound_job, is_found_without_being_named) {
  if (SANITIZED) cr_skip_test("a sanitizer cannot be the first process of a namespace");
  if (shell(output, sizeof output, "%s %s %s %s %s true", APART)) lacks_tool("unshare, and leave to make namespaces");
  SHELL(NO_JOB, "%s %s %s %s %s tools/weft status", APART);
  SAYS("no process of yours");
  RUN(unnamed, 2, .wrapper = {APART});
}

#define AS_NOBODY "setpriv --reuid=65534 --regid=65534 --clear-groups "

static void looked_at_by_another(rank *r) {
  int outcome = shell(output, sizeof output, AS_NOBODY "/proc/self/fd/3 status %d 3<tools/weft", getpid());
  EXPECT_THAT(outcome == REFUSED && strstr(output, "only its own user") && !strstr(output, "comm"), "%s", output);
  LOOK(r, ALL_RUN);
}

Test(access, is_for_the_jobs_own_user) {
  if (shell(output, sizeof output, AS_NOBODY "true")) cr_skip_test("this needs leave to become another user");
  RUN(looked_at_by_another, 1);
}

Test(access, wrong_arguments_are_refused) {
  SHELL(0, "tools/weft status --help");
  SAYS("usage: weft status");
  SHELL(REFUSED, "tools/weft status 12x");
  SAYS("not \"12x\"");
  SHELL(REFUSED, "tools/weft status 2147483647");
  SAYS("there is no process 2147483647");
  SHELL(REFUSED, "tools/weft status --patience 0 $$");
}

static void logged(rank *r) {
  int log = memfd_create("log", 0), usual = dup(STDERR_FILENO);
  fixture f = small_coll(r);
  for (int i = 0; i < 11; i++) check_trial(&f, sum);
  dup2(log, STDERR_FILENO);
  run_doomed(&f, &(trial){8 + r->index, WEFT_F32, WEFT_SUM});
  tear_down(&f);
  weft_comm_destroy(r->comm);
  r->comm = NULL;
  dup2(usual, STDERR_FILENO);
  EXPECT(pread(log, output, sizeof output - 1, 0) > 0);
  char words[128];
  for (int call = 4; call <= 12; call++) {
    snprintf(words, sizeof words, "rank %d: %s call %d of its collectives: allreduce(%d x f32, sum)", r->index,
             call < 12 ? "ended" : "begun", call, call < 12 ? 64 : 8 + r->index);
    EXPECT_THAT(!strstr(output, words) == (call == 4), "\"%s\" in:\n%s", words, output);
  }
}

Test(log, has_the_last_eight_calls_of_each_rank) { RUN(logged, 2, .processes = true, .settings = {"WEFT_LOG=warn"}); }
