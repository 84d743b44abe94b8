/* Suspending comms that have colls, windows, registrations, messages and plans. */
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <time.h>
#include <weft/elastic.h>
#include <weft/messages.h>
#include <weft/plan.h>
#include <weft/tune.h>

#include "tests/collectives/norm_fixture.h"
#include "tests/collectives/registered.h"
#include "tests/runtime/windows.h"

#define SUSPENDED(call) FAILS(call, WEFT_INVALID, "the comm is suspended")

static void suspend_and_resume(const rank *r) {
  OK(weft_stream_synchronize(r->stream));
  OK(weft_comm_suspend(r->comm));
  OK(weft_comm_resume(r->comm));
}

/* The device's memory that is in use, but for a constant. On the CPU target it is what this process has mapped. */
static double bytes_in_use(rank *r) {
  size_t free_bytes = 0, mapped = 0, start, end;
  meet(r);
  if (!on_cpu()) OK(weft_device_free_bytes(&free_bytes));
  FILE *maps = fopen("/proc/self/maps", "r");
  EXPECT(maps);
  for (char line[512], *dash; on_cpu() && fgets(line, sizeof line, maps);) {
    start = strtoul(line, &dash, 16), end = strtoul(dash + 1, NULL, 16);
    if (strstr(line, "memfd:weft")) mapped += end - start;
  }
  fclose(maps);
  meet(r);
  return (double)mapped - (double)free_bytes;
}

static double seconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

/* With the default options, and no window of the program's, which would only lower the share that stays. */
static void many_suspensions(rank *r) {
  enum { COUNT = 1 << 14 };
  fixture f = {r, .half = 4 * COUNT + 256};
  OK(weft_coll_create(r->comm, NULL, &f.coll));
  OK(weft_alloc(2 * f.half, (void **)&f.memories[PLAIN]));
  trial t = {COUNT, WEFT_F32};
  weft_graph *graph = capture_trial(&f, &t);
  check_replay(&f, &t, graph);
  EVENTUALLY(registrations_in_effect(r->comm) == registrations(r->comm));
  usage before = usage_now(r);
  double awake = bytes_in_use(r), most = -1e30, suspending = 0, resuming = 0;
  for (t.seed = 1; t.seed <= (uint64_t)r->argument; t.seed++) {
    suspending -= seconds();
    OK(weft_comm_suspend(r->comm));
    suspending += seconds();
    double asleep = bytes_in_use(r);
    most = asleep > most ? asleep : most;
    resuming -= seconds();
    OK(weft_comm_resume(r->comm));
    resuming += seconds();
    check_replay(&f, &t, graph);
  }
  expect_usage(r, before);
  EXPECT_THAT(bytes_in_use(r) == awake, "the suspensions have left memory behind");
  weft_memory_use use = weft_comm_memory(r->comm);
  weft_graph_destroy(graph);
  weft_coll_destroy(f.coll);
  weft_comm_destroy(r->comm);
  r->comm = NULL;
  double none = bytes_in_use(r), held = (most - none) / (awake - none);
  if (!r->index)
    printf("%d ranks, %ld times: %.1f of %.1f MiB stay held (%.2f%%); %.1f ms to suspend, %.1f ms to resume\n",
           r->count, r->argument, (most - none) / 0x1p20, (awake - none) / 0x1p20, 100 * held,
           1e3 * suspending / (double)r->argument, 1e3 * resuming / (double)r->argument);
  EXPECT_THAT(held < 0.05, "%.2f of the memory has stayed", held);
  EXPECT(use.suspendable_bytes > 48 << 20 && use.resident_bytes && use.resident_bytes <= 2 << 20);
  OK(weft_free(f.memories[PLAIN]));
}

Test(suspension, gives_the_memory_back_and_a_graph_replays_after_each) {
  RUN(many_suspensions, on_cpu() ? 2 : 4, on_cpu() ? 2 : 100, .processes = true);
}

/* Inputs are written before the suspension, so a right result also shows that the windows have kept their contents. */
static void every_algorithm(rank *r) {
  fixture f = set_up_norms(r, 1 << 12, 1 << 20);
  EXPECT(!on_cpu() || weft_comm_topology(r->comm)->link == WEFT_LINK_HOST || weft_window_multicast(f.windows[WINDOW]));
  FOR_EACH_ALGORITHM(f) {
    trial t = {1001, WEFT_I32, .algorithm = algorithm, .in = WINDOW, .out = OTHER_WINDOW, .seed = algorithm_index};
    weft_graph *graph = capture_trial(&f, &t);
    prepare(&f, &t);
    suspend_and_resume(r);
    OK(weft_graph_launch(graph, r->stream));
    verify(&f, &t);
    weft_graph_destroy(graph);
  }
  FOR_EACH_SCHEDULE(f) check_norm(&f, (norm_trial){3, 256, WEFT_BF16, algorithm, .epsilon = 1e-5F});
  tear_down(&f);
}

Test(suspension, keeps_contents_and_multicast_for_every_algorithm) {
  RUN(every_algorithm, 3, .settings = {"WEFT_ORDER=any"});
  RUN(every_algorithm, 3, .processes = true, .settings = {"WEFT_ORDER=any"});
  RUN(every_algorithm, 4, .processes = true, .domains = "0011");
  RUN(every_algorithm, 2, .processes = true, .settings = {"WEFT_PEER_ACCESS=0"});
}

/* Only rank 0 makes the calls that would take a turn. Had they taken one, the ranks would be out of step afterwards. */
static void calls_meanwhile(rank *r) {
  fixture f = set_up(r, 4096, (weft_coll_options){0});
  trial t = {100, WEFT_F32};
  weft_message message = {1 - r->index, f.memories[PLAIN], 8, r->index ? WEFT_RECEIVE : WEFT_SEND};
  weft_window *window;
  weft_coll *coll;
  weft_comm *child;
  weft_registration *registration;
  FAILS(weft_comm_resume(r->comm), WEFT_INVALID, "not suspended");
  FAILS(r->index ? weft_comm_resume(r->comm) : weft_comm_suspend(r->comm), WEFT_INVALID, "rank 1: the comm is not");
  upload(r, message.buffer, &(uint64_t){77 + r->index}, 8);
  if (!r->index) OK(weft_sendrecv(f.coll, &message, 1, r->stream, NULL)); /* it waits in rank 1's scratch */
  OK(weft_comm_suspend(r->comm));
  EXPECT(weft_comm_suspended(r->comm));
  OK(weft_comm_status(r->comm));
  if (!r->index) {
    SUSPENDED(start(&f, &t, r->stream));
    SUSPENDED(start(&f, &(trial){100, .collective = WEFT_ALLGATHER, .uneven = true}, r->stream));
    SUSPENDED(weft_coll_group(f.coll, &(weft_call){WEFT_BARRIER}, 1, r->stream, NULL));
    SUSPENDED(weft_sendrecv(f.coll, &message, 1, r->stream, NULL));
    FAILS(weft_allreduce(f.coll, NULL, NULL, 1, WEFT_F32, WEFT_SUM, r->stream, NULL), WEFT_INVALID, NULL);
    SUSPENDED(weft_connect(f.coll, 1, &message.peer));
    SUSPENDED(weft_window_alloc(r->comm, 8, &window));
    SUSPENDED(weft_channels_create(f.windows[WINDOW], 1, &message.peer, &(weft_channel){0}));
    SUSPENDED(weft_registration_create(r->comm, message.buffer, 8, &registration));
    FAILS(weft_export(f.memories[WINDOW], 8, &(weft_offer *){NULL}, &(weft_handle){{0}}), WEFT_INVALID, "suspended");
  }
  SUSPENDED(weft_coll_create(r->comm, NULL, &coll));
  SUSPENDED(
      weft_coll_tune(f.coll, &(weft_tune_options){sizeof(weft_tune_options), .sizes = &(size_t){64}, .size_count = 1}));
  FAILS(weft_comm_suspend(r->comm), WEFT_INVALID, "suspended already");
  OK(weft_comm_set_timeout(r->comm, 50000));
  OK(weft_comm_split(r->comm, 0, 0, NULL, &child));
  weft_comm_destroy(child);
  OK(weft_comm_resume(r->comm));
  EXPECT(!weft_comm_suspended(r->comm));
  if (r->index) OK(weft_sendrecv(f.coll, &message, 1, r->stream, NULL));
  EXPECT(word_at(r, message.buffer) == 77);
  check_trial(&f, t);
  tear_down(&f);
}

Test(suspension, refuses_calls_without_a_turn_and_keeps_messages_under_way) {
  RUN(calls_meanwhile, 2, .processes = true);
  RUN(calls_meanwhile, 2, .domains = "01");
}

/* Memory that anything else has come to rely on stays, on that rank alone. */
static void shared_elsewhere(rank *r) {
  fixture f = set_up(r, 4096, (weft_coll_options){0});
  weft_registration *registration;
  weft_window *second;
  weft_comm *other;
  OK(weft_comm_split(r->comm, 0, 0, NULL, &other));
  OK(weft_registration_create(r->comm, f.memories[PLAIN], 8, &registration) ?: await_registration(registration));
  weft_memory_use before = weft_comm_memory(r->comm);
  OK(weft_window_register(other, f.memories[r->index ? WINDOW : OTHER_WINDOW], 4096, &second));
  weft_memory_use after = weft_comm_memory(r->comm);
  size_t kept = after.resident_bytes - before.resident_bytes;
  EXPECT(kept >= 2 * f.half && before.suspendable_bytes - after.suspendable_bytes == kept);
  OK(weft_comm_suspend(r->comm));
  check_window(r, second);
  check_window(r, f.windows[READ_ONLY_WINDOW]);
  OK(weft_comm_resume(r->comm));
  for (memory m = WINDOW; m < MEMORIES; m++) check_window(r, f.windows[m]);
  trial t = gathering(4096 / 2);
  EXPECT(reads_in_place(&f, &t, NULL));
  weft_registration_destroy(registration);
  weft_comm_destroy(other);
  tear_down(&f);
}

Test(suspension, leaves_the_programs_memory_and_registrations_in_place) { RUN(shared_elsewhere, 2, .processes = true); }

/* Ranks destroy things at their own pace, also meanwhile; and at last the comm itself. */
static void destroyed(rank *r) {
  join_on_a_device(r); /* which starts the threads that the process keeps */
  weft_comm_destroy(r->comm);
  usage before = usage_now(r);
  weft_window *windows[3];
  weft_coll *coll;
  join_on_a_device(r);
  OK(weft_coll_create(r->comm, &(weft_coll_options){sizeof(weft_coll_options), 1 << 20}, &coll));
  for (int i = 0; i < 3; i++) OK(weft_window_alloc(r->comm, 8, &windows[i]));
  for (int i = 0; i < 3; i++) upload(r, weft_window_local(windows[i]), &(uint64_t){10 * i + r->index}, 8);
  if (r->index) weft_window_destroy(windows[0]);
  OK(weft_comm_suspend(r->comm));
  if (r->index) weft_window_destroy(windows[1]);
  weft_coll_destroy(coll);
  OK(weft_comm_trim(r->comm));
  OK(weft_comm_resume(r->comm));
  for (int i = r->index ? 2 : 0; i < 3; i++)
    for (int peer = 0; peer < 2; peer++) EXPECT(word_at(r, weft_window_span(windows[i], peer).base) == 10U * i + peer);
  OK(weft_comm_suspend(r->comm));
  weft_comm_destroy(r->comm);
  r->comm = NULL;
  if (on_cpu()) expect_usage(r, before);
}

Test(suspension, allows_windows_colls_and_the_comm_to_be_destroyed) {
  for (int processes = 0; processes < 2; processes++) RUN(destroyed, 2, .bare = true, .processes = processes);
}

static void with_a_plan(rank *r) {
  fixture f = set_up(r, 4096, (weft_coll_options){0});
  weft_plan_options options = {sizeof options, "saved", 1 << 16};
  size_t resident = weft_comm_memory(r->comm).resident_bytes;
  OK(weft_plan_load_file(f.coll, "tests/plan/saved.plan", &options));
  EXPECT(weft_comm_memory(r->comm).resident_bytes == resident);
  trial t = {1000, WEFT_I32, .algorithm = "saved"};
  weft_graph *graph = capture_trial(&f, &t);
  for (; t.seed < 3; t.seed++, suspend_and_resume(r)) check_replay(&f, &t, graph);
  weft_graph_destroy(graph);
  tear_down(&f);
}

Test(suspension, keeps_plans) { RUN(with_a_plan, 2, .processes = true); }

/* The victim dies at its n-th vote from now. */
static __thread long votes_to_live = -1;

// NOLINTBEGIN(bugprone-reserved-identifier)
weft_status __real_weft_bootstrap_agree(weft_bootstrap *bootstrap, weft_status mine);
weft_status __wrap_weft_bootstrap_agree(weft_bootstrap *bootstrap, weft_status mine) {
  if (!votes_to_live--) raise(SIGKILL);
  return __real_weft_bootstrap_agree(bootstrap, mine);
}
// NOLINTEND(bugprone-reserved-identifier)

enum { VICTIM = 1 };

static void a_death(rank *r) {
  fixture f = set_up(r, 4096, (weft_coll_options){.scratch_bytes = 1 << 20});
  trial t = {100, WEFT_F32, .algorithm = nth_algorithm(&f, WEFT_ALLREDUCE, r->argument)};
  weft_graph *graph = capture_trial(&f, &t);
  weft_comm *child;
  upload(r, f.memories[WINDOW], &(uint64_t){42}, 8);
  meet(r);
  if (r->index == VICTIM) votes_to_live = r->argument;
  weft_status status = weft_comm_suspend(r->comm);
  EXPECT(weft_comm_suspended(r->comm) == (status == WEFT_OK));
  FAILS(status ?: weft_comm_resume(r->comm), WEFT_PEER_LOST, "rank 1");
  EXPECT(!weft_comm_suspended(r->comm) && word_at(r, f.memories[WINDOW]) == 42);
  if (r->argument > 2) { /* the peers' memory is gone */
    prepare(&f, &t);
    OK(weft_graph_launch(graph, r->stream));
    verify_failed(&f, &t);
  }
  OK(weft_comm_shrink(r->comm, (int[]){VICTIM}, 1, NULL, &child));
  weft_comm_destroy(child);
  weft_graph_destroy(graph);
  tear_down(&f);
}

/* A suspension takes three votes, and a resumption one and then two for each of the three windows. */
Test(suspension, with_a_death_at_any_step_fails_and_keeps_the_survivors_data) {
  needs_to_kill();
  for (long votes = 0; votes < 10; votes += on_cpu() ? 1 : 5)
    RUN(a_death, 3, votes, .processes = true, .killed = 1 << VICTIM);
}

/* The excluded rank has given up what it had mapped, and the new backing is never offered to it. */
static void shrunk_meanwhile(rank *r) {
  weft_window *window;
  weft_comm *child = NULL;
  OK(weft_window_alloc(r->comm, 8, &window));
  upload(r, weft_window_local(window), &(uint64_t){42}, 8);
  OK(weft_comm_suspend(r->comm));
  meet(r);
  if (r->index != VICTIM) OK(weft_comm_shrink(r->comm, (int[]){VICTIM}, 1, NULL, &child));
  meet(r);
  FAILS(weft_comm_resume(r->comm), WEFT_ABORTED, "has shrunk the comm");
  EXPECT(word_at(r, weft_window_local(window)) == 42);
  weft_comm_destroy(child);
}

Test(suspension, allows_a_shrink) { RUN(shrunk_meanwhile, 3, .processes = true); }
