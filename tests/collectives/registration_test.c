/* Registrations let calls read plain memory in place, and change no result. */
#include <signal.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/collectives/norm_fixture.h"
#include "tests/collectives/registered.h"

enum { BYTES = 16 << 10 };

static fixture small_fixture(rank *r) {
  return set_up(r, (size_t)BYTES * r->count, (weft_coll_options){.scratch_bytes = 1 << 20});
}

static weft_registration *register_on(weft_comm *comm, void *pointer) {
  weft_registration *registration;
  OK(weft_registration_create(comm, pointer, 1, &registration));
  OK(await_registration(registration));
  return registration;
}

/* Of memory on the CPU target, once all ranks have come to ask. */
static int mappings_of_all(rank *r) {
  meet(r);
  int mappings = shared_mappings();
  meet(r);
  return mappings;
}

static void check_all_calls(const fixture *f) {
  FOR_EACH_COLLECTIVE() {
    FOR_EACH_ALGORITHM_OF(*f, collective) {
      for (int in_place = 0; in_place < 2; in_place++)
        check_trial(f, (trial){1028, WEFT_F32, .algorithm = algorithm, .collective = collective, .in_place = in_place});
    }
  }
}

static void by_the_program(rank *r) {
  fixture f = small_fixture(r);
  trial t = gathering(BYTES);
  int mappings = mappings_of_all(r);
  EXPECT(!reads_in_place(&f, &t, NULL) && !registrations(r->comm));

  weft_registration *first = r->index ? register_on(r->comm, f.memories[PLAIN]) : NULL;
  meet(r);
  check_replay(&f, &t, NULL);
  weft_registration *second = register_on(r->comm, f.memories[PLAIN] + f.half);
  meet(r);
  weft_registration_destroy(first);
  EXPECT(registrations(r->comm) == 1 && reads_in_place(&f, &t, NULL));
  check_all_calls(&f);

  weft_registration_destroy(second);
  check_replay(&f, &t, NULL);
  EVENTUALLY(!registrations(r->comm));
  EVENTUALLY(shared_mappings() == mappings);
  EXPECT(!reads_in_place(&f, &t, NULL));
  tear_down(&f);
}

Test(registration, lets_eager_calls_read_in_place) {
  RUN(by_the_program, 3, .processes = true);
  RUN(by_the_program, 2);
}

static void fused_calls(rank *r) {
  fixture f = set_up_norms(r, 2048, 0);
  weft_registration *registration = register_on(r->comm, f.memories[PLAIN]);
  meet(r);
  FOR_EACH_SCHEDULE(f) {
    for (place norm = APART; norm <= ON_INPUT; norm += ON_INPUT)
      check_norm(&f, (norm_trial){7, 256, WEFT_BF16, algorithm, .norm = norm, .epsilon = 1e-6F});
  }
  weft_registration_destroy(registration);
  tear_down(&f);
}

Test(registration, changes_no_result_of_a_fused_call) { RUN(fused_calls, 3); }

static void by_graphs(rank *r) {
  fixture f = small_fixture(r);
  trial t = gathering(BYTES), sum = {BYTES / 4, WEFT_F32, .algorithm = "bulk", .in_place = true};
  int mappings = mappings_of_all(r);
  weft_graph *first = capture_trial(&f, &sum), *last = capture_trial(&f, &t);
  for (sum.seed = 0; sum.seed < 10; sum.seed++) check_replay(&f, &sum, first); /* while it comes into effect */
  EVENTUALLY(registrations_in_effect(r->comm) == 1);
  weft_graph_destroy(first);
  OK(weft_comm_trim(r->comm));
  meet(r);
  EXPECT(reads_in_place(&f, &t, last) && reads_in_place(&f, &t, NULL));
  weft_graph_destroy(last);
  if (r->argument) EVENTUALLY(weft_comm_trim(r->comm) == WEFT_OK && !registrations(r->comm));
  EVENTUALLY(!registrations(r->comm));
  EVENTUALLY(shared_mappings() == mappings);
  meet(r); /* threads share the count */
  tear_down(&f);
}

Test(registration, starts_with_a_capture_and_ends_with_its_last_graph) {
  RUN(by_graphs, 3, .processes = true);
  RUN(by_graphs, 4, /*trims*/ true);
}

/* Rank 0 has had a registration more than its peers. */
static void same_ids(rank *r) {
  fixture f = small_fixture(r);
  trial t = gathering(BYTES);
  weft_registration *extra = r->index ? NULL : register_on(r->comm, f.factor);
  weft_graph *graph = capture_trial(&f, &t);
  uint64_t id, ids[MOST_TEST_RANKS];
  EXPECT(weft_library_find_registration(r->comm, f.memories[PLAIN], 1, r->stream, &id, &(size_t){0}));
  OK(weft_bootstrap_allgather(weft_comm_bootstrap(r->comm), &id, ids, sizeof id));
  EXPECT(ids[0] == ids[1]);
  weft_graph_destroy(graph);
  sleep_ms(100);
  graph = capture_trial(&f, &t);
  EXPECT(weft_library_find_registration(r->comm, f.memories[PLAIN], 1, r->stream, &id, &(size_t){0}) && id == ids[0]);
  weft_graph_destroy(graph);
  weft_registration_destroy(extra);
  tear_down(&f);
}

Test(registration, has_one_id_on_all_ranks_and_in_the_next_capture) { RUN(same_ids, 2); }

static void expect_none_from(const fixture *f, trial t) {
  weft_graph *graph = capture_trial(f, &t);
  EXPECT(!registrations(f->r->comm));
  check_replay(f, &t, graph);
  weft_graph_destroy(graph);
}

static void without_need(rank *r) {
  fixture f = small_fixture(r);
  expect_none_from(&f, (trial){256, WEFT_F32, .algorithm = "one_shot"});
  expect_none_from(&f, (trial){256, WEFT_F32, .algorithm = "bulk", .in = WINDOW});
  tear_down(&f);
}

Test(registration, is_not_started_for_packets_or_in_a_window) { RUN(without_need, 2); }

static void turned_off(rank *r) {
  fixture f = small_fixture(r);
  trial t = gathering(BYTES);
  expect_none_from(&f, t);
  weft_registration *registration = register_on(r->comm, f.memories[PLAIN]);
  weft_graph *graph = capture_trial(&f, &t);
  weft_registration_destroy(registration);
  OK(weft_comm_trim(r->comm));
  meet(r);
  EXPECT(reads_in_place(&f, &t, graph));
  weft_graph_destroy(graph);
  tear_down(&f);
}

Test(registration, of_the_program_is_kept_by_a_graph_that_may_start_none) {
  RUN(turned_off, 2, .settings = {"WEFT_GRAPH_REGISTER=0"});
}

/* Ranks differ in when they free, and mmap hands the same addresses out again. */
static void reused_addresses(rank *r) {
  fixture f = small_fixture(r), on_new = f;
  trial t = gathering(BYTES);
  uint64_t state = r->index;
  int mappings = mappings_of_all(r);
  for (t.seed = 0; t.seed < 40; t.seed++) {
    OK(weft_alloc(2 * f.half, (void **)&on_new.memories[PLAIN]));
    weft_graph *graph = capture_trial(&on_new, &t);
    if (t.seed % 2) EVENTUALLY(registrations_in_effect(r->comm));
    check_replay(&on_new, &t, graph);
    check_replay(&on_new, &t, NULL);
    weft_graph_destroy(graph);
    OK(weft_free(on_new.memories[PLAIN]));
    if (draw(&state, 2)) OK(weft_comm_trim(r->comm));
  }
  EVENTUALLY(shared_mappings() == mappings);
  tear_down(&f);
}

Test(registration, follows_memory_that_is_freed_and_allocated_again) { RUN(reused_addresses, 3, .processes = true); }

static void expect_staged(const fixture *f) {
  trial t = gathering(BYTES);
  weft_graph *graph = capture_trial(f, &t);
  EXPECT(!reads_in_place(f, &t, graph));
  weft_graph_destroy(graph);
}

static void expect_obstacle(const fixture *f, weft_status status, const char *words) {
  weft_registration *registration;
  OK(weft_registration_create(f->r->comm, f->memories[PLAIN], f->half, &registration));
  FAILS(await_registration(registration), status, words);
  expect_staged(f);
  weft_registration_destroy(registration);
}

static void needs_the_cpu_target(void) {
  if (!on_cpu()) cr_skip_test("this is about the CPU target's memory");
}

static void private_memory(rank *r) {
  fixture f = small_fixture(r), on_heap = f;
  on_heap.memories[PLAIN] = aligned_alloc(256, 2 * f.half);
  expect_obstacle(&on_heap, WEFT_UNSUPPORTED, "take it from weft_alloc");
  free(on_heap.memories[PLAIN]);
  tear_down(&f);
}

Test(an_obstacle, is_memory_that_cannot_be_shared, .init = needs_the_cpu_target) { RUN(private_memory, 2); }

static void no_peer_access(rank *r) {
  fixture f = small_fixture(r);
  expect_obstacle(&f, WEFT_UNSUPPORTED, "peer access");
  tear_down(&f);
}

Test(an_obstacle, is_a_lack_of_peer_access) { RUN(no_peer_access, 2, .settings = {"WEFT_PEER_ACCESS=0"}); }

static rlim_t limit_descriptors(rlim_t most) {
  struct rlimit limit;
  EXPECT(!getrlimit(RLIMIT_NOFILE, &limit));
  EXPECT(!setrlimit(RLIMIT_NOFILE, &(struct rlimit){most < limit.rlim_max ? most : limit.rlim_max, limit.rlim_max}));
  return limit.rlim_cur;
}

static void refusing_peer(rank *r) {
  fixture f = small_fixture(r);
  trial t = gathering(BYTES);
  int mappings = mappings_of_all(r);
  rlim_t before = limit_descriptors(r->index == 2 ? 10 : RLIM_INFINITY); /* enough for poll, and all in use */
  meet(r);
  weft_registration *registration = NULL;
  if (r->index == 0) {
    OK(weft_registration_create(r->comm, f.memories[PLAIN], 1, &registration));
    FAILS(await_registration(registration), WEFT_UNSUPPORTED, "rank 2 cannot map it");
  }
  meet(r);
  limit_descriptors(before);
  EVENTUALLY(shared_mappings() == mappings);
  meet(r);
  weft_graph *graph = capture_trial(&f, &t);
  EVENTUALLY(registrations_in_effect(r->comm) == !!r->index);
  check_replay(&f, &t, graph);
  weft_graph_destroy(graph);
  weft_registration_destroy(registration);
  tear_down(&f);
}

Test(an_obstacle, is_a_peer_that_cannot_map, .init = needs_the_cpu_target) { RUN(refusing_peer, 3, .processes = true); }

static void all_slots(rank *r) {
  fixture f = small_fixture(r);
  limit_descriptors(RLIM_INFINITY);
  weft_registration *all[WEFT_MAX_WINDOWS];
  for (int i = 0; i < WEFT_MAX_WINDOWS; i++) {
    void *data;
    OK(weft_alloc(1, &data));
    OK(weft_registration_create(r->comm, data, 1, &all[i]));
    OK(weft_free(data));
  }
  EVENTUALLY(registrations_in_effect(r->comm) == WEFT_MAX_WINDOWS);
  expect_obstacle(&f, WEFT_EXHAUSTED, "up to 1024 registrations");
  weft_registration_destroy(all[500]);
  EVENTUALLY(registrations(r->comm) < WEFT_MAX_WINDOWS);
  all[500] = register_on(r->comm, f.memories[PLAIN]);
  meet(r);
  trial t = gathering(BYTES);
  EXPECT(reads_in_place(&f, &t, NULL));
  for (int i = 0; i < WEFT_MAX_WINDOWS; i++) weft_registration_destroy(all[i]);
  tear_down(&f);
}

Test(an_obstacle, is_a_full_table, .init = needs_the_cpu_target) { RUN(all_slots, 2, .processes = true); }

static void peer_has_left(rank *r) {
  if (r->index == 1) weft_comm_destroy(r->comm), r->comm = NULL;
  meet(r);
  if (r->index == 1) return;
  void *data;
  weft_registration *registration;
  OK(weft_alloc(BYTES, &data));
  OK(weft_registration_create(r->comm, data, BYTES, &registration));
  FAILS(await_registration(registration), WEFT_PEER_LOST, "rank 1 has left");
  OK(weft_comm_status(r->comm));
  weft_registration_destroy(registration);
  OK(weft_free(data));
}

Test(an_obstacle, is_a_peer_that_has_left) { RUN(peer_has_left, 2); }

static void bad_arguments(rank *r) {
  void *data;
  weft_registration *registration;
  OK(weft_alloc(BYTES, &data));
  FAILS(weft_registration_create(NULL, data, 1, &registration), WEFT_INVALID, "needs a comm");
  FAILS(weft_registration_create(r->comm, NULL, 1, &registration), WEFT_INVALID, "give some device memory");
  FAILS(weft_registration_create(r->comm, data, 0, &registration), WEFT_INVALID, "give some device memory");
  FAILS(weft_registration_create(r->comm, data, 64 << 20, &registration), WEFT_INVALID, "past the end");
  FAILS(weft_registration_status(NULL, &(bool){false}), WEFT_INVALID, "needs a registration");
  weft_registration_destroy(NULL);
  OK(weft_free(data));
}

Test(registration, refuses_bad_arguments) { RUN(bad_arguments, 2); }

static void stopped_peer(rank *r) {
  fixture f = small_fixture(r);
  trial t = gathering(BYTES);
  meet(r);
  if (r->index == 1) raise(SIGSTOP);
  else await_stop(r->board->pids[1]);
  weft_graph *graph = capture_trial(&f, &t);
  if (r->index == 0) {
    sleep_ms(20);
    EXPECT(registrations(r->comm) == 1 && !registrations_in_effect(r->comm));
    kill(r->board->pids[1], SIGCONT);
  }
  EVENTUALLY(registrations_in_effect(r->comm));
  meet(r);
  EXPECT(reads_in_place(&f, &t, graph));
  weft_graph_destroy(graph);
  tear_down(&f);
}

Test(registration, waits_for_every_peer_but_the_call_does_not) { RUN(stopped_peer, 2, .processes = true); }

/* Rank 0's kernel has told of its input, and waits for rank 1. */
static void ended_during_a_call(rank *r) {
  fixture f = small_fixture(r);
  trial t = gathering(BYTES);
  weft_registration *registration = register_on(r->comm, f.memories[PLAIN]);
  int mappings = mappings_of_all(r);
  prepare(&f, &t);
  if (r->index == 0) {
    OK(start(&f, &t, r->stream));
    EVENTUALLY(weft_comm_slow_waits(r->comm, NULL, 0));
    weft_registration_destroy(registration);
    OK(weft_comm_trim(r->comm));
    sleep_ms(100);
  }
  meet(r);
  if (r->index == 1) {
    EXPECT(shared_mappings() == mappings);
    OK(start(&f, &t, r->stream));
  }
  verify(&f, &t);
  if (r->index == 1) weft_registration_destroy(registration);
  EVENTUALLY(!registrations(r->comm));
  tear_down(&f);
}

Test(unmapping, waits_for_a_call_that_has_used_the_memory) { RUN(ended_during_a_call, 2, .processes = true); }

/* Rank 1 has a kernel that waits, or else two colls and a graph, whose replay could be one. */
static void busy_peer(rank *r) {
  fixture f = small_fixture(r), other = r->argument ? small_fixture(r) : f;
  trial t = {16, WEFT_F32, .algorithm = "one_shot"};
  weft_graph *graph = r->argument ? capture_trial(&other, &t) : NULL;
  int mappings = mappings_of_all(r);
  weft_registration *registration = r->index == 0 ? register_on(r->comm, f.memories[PLAIN]) : NULL;
  prepare(&f, &t);
  meet(r);
  if (r->index == 1 && !graph) OK(start(&f, &t, r->stream));
  meet(r);
  weft_registration_destroy(registration);
  EVENTUALLY(!registrations(r->comm));
  meet(r);
  sleep_ms(100);
  EXPECT(shared_mappings() == mappings + r->index);
  meet(r);
  if (r->index == 0 && !graph) OK(start(&f, &t, r->stream));
  weft_graph_destroy(graph);
  EVENTUALLY(shared_mappings() == mappings);
  if (r->argument) tear_down(&other);
  tear_down(&f);
}

Test(unmapping, is_put_off_while_it_could_deadlock, .init = needs_the_cpu_target) {
  for (long in_graph = 0; in_graph < 2; in_graph++) RUN(busy_peer, 2, in_graph, .processes = true);
}

/* The memory is registered on a comm of ranks 0 and 1, and a shrink of another gives it new backing. */
static void shrunk_elsewhere(rank *r) {
  weft_comm *pair, *shrunk;
  OK(weft_comm_split(r->comm, r->index / 2, 0, NULL, &pair));
  rank in_pair = *r;
  in_pair.comm = pair, in_pair.count = weft_comm_ranks(pair), in_pair.index = weft_comm_rank(pair);
  fixture f = small_fixture(&in_pair);
  weft_window *window;
  OK(weft_window_register(r->comm, f.memories[PLAIN], f.half, &window));
  if (r->index < 2) {
    trial t = gathering(BYTES);
    weft_graph *graph = capture_trial(&f, &t);
    EVENTUALLY(registrations_in_effect(pair));
    check_replay(&f, &t, graph);
    OK(weft_comm_shrink(r->comm, (int[]){2}, 1, NULL, &shrunk));
    t.seed++;
    check_replay(&f, &t, graph);
    weft_graph *again = capture_trial(&f, &t);
    EVENTUALLY(registrations_in_effect(pair));
    t.seed++;
    check_replay(&f, &t, again);
    weft_graph_destroy(graph);
    weft_graph_destroy(again);
    weft_comm_destroy(shrunk);
  }
  meet(r);
  tear_down(&f);
  weft_comm_destroy(pair);
}

Test(registration, ends_when_a_shrink_gives_its_memory_new_backing) { RUN(shrunk_elsewhere, 3, .processes = true); }

static void outliving_a_comm(rank *r) {
  fixture f = small_fixture(r);
  trial t = gathering(BYTES);
  weft_registration *on_parent = register_on(r->comm, f.memories[PLAIN]);
  int mappings = mappings_of_all(r);
  weft_comm *child;
  fixture on_child = f;
  OK(weft_comm_split(r->comm, 0, 0, NULL, &child));
  OK(weft_coll_create(child, &(weft_coll_options){sizeof(weft_coll_options), 1 << 20}, &on_child.coll));
  weft_registration *registration = register_on(child, f.memories[PLAIN]);
  weft_graph *graph = capture_trial(&on_child, &t);
  check_replay(&on_child, &t, graph);
  meet(r);
  if (r->argument) weft_comm_abort(child);
  weft_coll_destroy(on_child.coll);
  weft_comm_destroy(child);
  FAILS(await_registration(registration), WEFT_ABORTED, "has been destroyed");
  EXPECT(shared_mappings() == mappings);
  weft_graph_destroy(graph);
  weft_registration_destroy(registration);
  EXPECT(reads_in_place(&f, &t, NULL));
  weft_registration_destroy(on_parent);
  tear_down(&f);
}

Test(registration, is_each_comms_own_and_may_outlive_it) {
  for (long aborted = 0; aborted < 2; aborted++) RUN(outliving_a_comm, 2, aborted, .processes = true);
}

static void forking(rank *r) {
  fixture f = small_fixture(r);
  trial t = gathering(BYTES);
  weft_registration *registration = register_on(r->comm, f.memories[PLAIN]), *refused;
  pid_t child = fork();
  if (!child) _exit(weft_registration_create(r->comm, f.memories[PLAIN], 1, &refused) != WEFT_INVALID);
  int status;
  EXPECT(waitpid(child, &status, 0) == child && status == 0);
  meet(r);
  EXPECT(reads_in_place(&f, &t, NULL));
  weft_registration_destroy(registration);
  tear_down(&f);
}

Test(registration, is_not_a_forked_childs) { RUN(forking, 2, .processes = true); }
