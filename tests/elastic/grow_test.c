/* Survivors and newcomers make a comm together. */
#include <signal.h>
#include <weft/elastic.h>

#include "runtime/state/comm.h"
#include "tests/runtime/windows.h"

/* Every rank of the test is now in `comm`, under its own index. */
static void go_on_with(rank *r, weft_comm *comm) {
  weft_window *window;
  weft_comm_destroy(r->comm);
  r->comm = comm;
  EXPECT(weft_comm_rank(comm) == r->index && weft_comm_ranks(comm) == r->count);
  OK(weft_window_alloc(comm, 4096, &window));
  check_window(r, window);
}

/* The last two ranks are new, and the third moves up to make room for one of them. */
static void two_more(rank *r) {
  weft_comm *grown;
  weft_id *id = (weft_id *)r->board->notes[0];
  bool is_new = r->index == 2 || r->index == 4;
  weft_options first = r->options, second = {sizeof second, r->index, r->count, id};
  first.rank = r->index - (r->index == 3), first.ranks = 3, first.timeout_ms = 54321, first.hold = true;
  OK(weft_stream_create(&r->stream));
  if (r->index == 1) OK(weft_id_create(NULL, id));
  if (!is_new) OK(weft_comm_create(&first, &r->comm));
  meet(r);
  if (is_new) second.host_id = r->options.host_id;
  OK(is_new ? weft_comm_create(&second, &grown) : weft_comm_grow(r->comm, &second, &grown));
  const weft_job *terms = &grown->bootstrap->job;
  EXPECT(is_new ? terms->timeout_ms == 60000 && !terms->hold : terms->timeout_ms == 54321 && terms->hold);
  EXPECT(weft_comm_topology(grown)->domains == 1 + !!r->options.host_id);
  if (!is_new) OK(weft_bootstrap_barrier(weft_comm_bootstrap(r->comm))); /* the parent goes on */
  go_on_with(r, grown);
}

Test(grow, adds_ranks_to_a_healthy_comm_whose_terms_it_keeps) {
  RUN(two_more, 5, .bare = true);
  RUN(two_more, 5, .bare = true, .processes = true, .domains = "00011");
}

/* The test's last process is a spare, which takes the place of the one that dies. */
static void replacement(rank *r) {
  int victim = (int)r->argument, own = r->index == 3 ? victim : r->index, all[3];
  weft_comm *grown;
  weft_options options = r->options;
  options.rank = own, options.ranks = 3;
  if (r->index < 3) OK(weft_comm_create(&options, &r->comm));
  meet(r);
  if (r->index == victim) raise(SIGKILL);
  if (r->index < 3) FAILS(await_failure(r->comm), WEFT_PEER_LOST, "has died");
  weft_options place = {sizeof place, .address = options.address, .secret = options.secret};
  OK(r->index < 3 ? weft_comm_grow(r->comm, &place, &grown) : weft_comm_create(&options, &grown));
  OK(weft_bootstrap_allgather(weft_comm_bootstrap(grown), &r->index, all, sizeof *all));
  for (int i = 0; i < 3; i++) EXPECT(all[i] == (i == victim ? 3 : i));
  weft_comm_destroy(grown);
}

Test(grow, lets_a_replacement_take_a_dead_ranks_place) {
  needs_to_kill();
  for (int victim = 0; victim < 2; victim++)
    RUN(replacement, 4, victim, .bare = true, .processes = true, .killed = 1 << victim);
}

/* Rank 1 is replaced by the spare while it still runs, and then writes to rank 0. */
static void late_store(rank *r) {
  weft_comm *grown = NULL;
  weft_window *window = NULL;
  weft_options options = r->options;
  options.rank = !!r->index, options.ranks = 2;
  OK(weft_stream_create(&r->stream));
  if (r->index < 2) OK(weft_comm_create(&options, &r->comm) ?: weft_window_alloc(r->comm, 8, &window));
  if (r->index == 0) upload(r, weft_window_local(window), &(uint64_t){42}, 8);
  meet(r);
  if (r->index != 1) OK(r->index ? weft_comm_create(&options, &grown) : weft_comm_grow(r->comm, &options, &grown));
  meet(r);
  if (r->index == 1) upload(r, weft_window_span(window, 0).base, &(uint64_t){7}, 8);
  meet(r);
  if (r->index == 0) EXPECT(word_at(r, weft_window_local(window)) == 42);
  if (r->index < 2) FAILS(await_failure(r->comm), WEFT_ABORTED, "rank 0 has left a rank out in growing");
  weft_comm_destroy(grown);
}

Test(grow, cuts_off_a_rank_that_does_not_come) { RUN(late_store, 3, .bare = true, .processes = true); }

/* The comm that is shrunk may meet there too, but not the two halves. */
static void by_the_environment(rank *r) {
  weft_comm *half, *shrunk = NULL, *grown;
  setenv("WEFT_RANK", r->index ? "1" : "0", 1), setenv("WEFT_RANKS", "2", 1);
  setenv("WEFT_ADDRESS", r->options.address, 1);
  OK(weft_stream_create(&r->stream) ?: weft_comm_create(NULL, &r->comm));
  OK(weft_comm_split(r->comm, r->index, 0, NULL, &half));
  FAILS(weft_comm_grow(half, NULL, &grown), WEFT_INVALID, "did not meet where the environment says");
  if (r->index) OK(weft_comm_shrink(r->comm, (int[]){0}, 1, NULL, &shrunk));
  OK(r->index ? weft_comm_grow(shrunk, &(weft_options){sizeof(weft_options), 1, 2}, &grown)
              : weft_comm_create(NULL, &grown));
  weft_comm_destroy(half);
  weft_comm_destroy(shrunk);
  go_on_with(r, grown);
}

Test(grow, meets_where_the_environment_says_only_if_the_parent_did) {
  RUN(by_the_environment, 2, .bare = true, .processes = true);
}

/* The secret is an option, and so not in the environment that says where to meet. Rank 1 first comes without it. */
static void with_a_secret(rank *r) {
  weft_comm *shrunk = NULL, *grown = NULL;
  weft_options options = {sizeof options, r->index, 2, .secret = "sesame"};
  setenv("WEFT_ADDRESS", r->options.address, 1);
  OK(weft_stream_create(&r->stream) ?: weft_comm_create(&options, &r->comm));
  if (r->index == 0) {
    OK(weft_comm_shrink(r->comm, (int[]){1}, 1, NULL, &shrunk));
    OK(weft_comm_grow(shrunk, &(weft_options){sizeof options, 0, 2}, &grown));
  } else {
    FAILS(weft_comm_create(&(weft_options){sizeof options, 1, 2}, &grown), WEFT_INVALID, "has another secret");
    OK(weft_comm_create(&options, &grown));
  }
  weft_comm_destroy(shrunk);
  go_on_with(r, grown);
}

Test(grow, admits_only_newcomers_that_have_the_parents_secret) {
  RUN(with_a_secret, 2, .bare = true, .processes = true);
}

static void refusals(rank *r) {
  weft_comm *grown = NULL;
  weft_options options = r->options;
  FAILS(weft_comm_grow(NULL, NULL, &grown), WEFT_INVALID, "needs a parent");
  FAILS(weft_comm_grow(r->comm, NULL, NULL), WEFT_INVALID, "a place for the child");
  FAILS(weft_comm_grow(r->comm, NULL, &grown), WEFT_INVALID, "give an id, an address or a callback");
  FAILS(weft_comm_grow(r->comm, &(weft_options){sizeof options, 5, 3, .address = options.address}, &grown),
        WEFT_INVALID, "no rank 5 of 3");
  options.ranks = 3, options.timeout_ms = 300;
  meet(r);
  FAILS(weft_comm_grow(r->comm, &options, &grown), WEFT_TIMEOUT, "before the deadline");
  EXPECT(!grown);
  meet(r);
  OK(weft_comm_grow(r->comm, &r->options, &grown));
  go_on_with(r, grown);
}

Test(grow, may_be_called_again_after_an_error) { RUN(refusals, 2); }

/* Rank 0 opens the rendezvous, and is held before it dials it until rank 1 has come and given up. */
static __thread const rank *held;

// NOLINTBEGIN(bugprone-reserved-identifier)
weft_status __real_weft_dial(const weft_address *remote, int *fd, weft_address *local);
weft_status __wrap_weft_dial(const weft_address *remote, int *fd, weft_address *local) {
  if (held) {
    held->board->flag = 1;
    await_flag(held, 2);
    held = NULL;
  }
  return __real_weft_dial(remote, fd, local);
}
// NOLINTEND(bugprone-reserved-identifier)

static void late_for_its_own(rank *r) {
  if (r->index == 0) {
    held = r;
    FAILS(weft_comm_create(&r->options, &r->comm), WEFT_PEER_LOST, "ended before rank 0 came");
  } else {
    await_flag(r, 1);
    r->options.timeout_ms = 50;
    FAILS(weft_comm_create(&r->options, &r->comm), WEFT_TIMEOUT, "rank 0 of 2 did not join");
    r->board->flag = 2;
  }
}

Test(grow, does_not_leave_rank_0_waiting_for_a_rendezvous_that_has_ended) { RUN(late_for_its_own, 2, .bare = true); }
