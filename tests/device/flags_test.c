/* Arrays of flags, and epochs in a user's graph. */
#include "tests/device/fused_kernels.h"
#include "tests/harness/ranks.h"

enum { EPOCH = 0, WRONG = 8, FLAGS = 64, NOTES = 256 };

static char *set_up(rank *r, int count, weft_flags *flags) {
  weft_window *window;
  OK(weft_window_alloc(r->comm, 4096, &window));
  FAILS(weft_flags_place(window, FLAGS + 4, count, flags), WEFT_INVALID, "not aligned");
  FAILS(weft_flags_place(window, FLAGS, 505, flags), WEFT_INVALID, "505 flags take 4040 bytes");
  OK(weft_flags_place(window, FLAGS, count, flags));
  OK(weft_kernel_load(&flag_round, 32, NULL));
  OK(weft_kernel_load(&call_flag, 32, NULL));
  meet(r);
  return weft_window_local(window);
}

static void replayed(rank *r) {
  enum { REPLAYS = 30 };
  flag_args args = {.notes = NOTES};
  char *memory = set_up(r, r->count + 1, &args.flags);
  args.epoch = (uint64_t *)(memory + EPOCH), args.wrong = (uint64_t *)(memory + WRONG);
  weft_graph *graph;
  OK(weft_graph_begin(r->stream));
  OK(weft_launch(&flag_round, (weft_shape){3, on_cpu() ? 8 : 64}, &args, r->stream));
  OK(weft_graph_end(r->stream, &graph));
  for (int i = 0; i < REPLAYS; i++) OK(weft_graph_launch(graph, r->stream));
  EXPECT(word_at(r, args.wrong) == 0 && word_at(r, args.epoch) == (uint64_t)REPLAYS << WEFT_EPOCH_SHIFT);
  OK(weft_comm_status(r->comm));
  weft_graph_destroy(graph);
}

Test(state_frozen_in_a_graph, a_users_kernel_counts_on_flags_by_its_epoch) {
  RUN(replayed, 4);
  RUN(replayed, 2, .processes = true);
}

/* Returns whether a wait succeeded. */
static bool call(rank *r, char *memory, weft_flags flags, flag_deed what, int peer, uint32_t index, int64_t value) {
  uint64_t *failed = (uint64_t *)(memory + WRONG), before = word_at(r, failed);
  OK(weft_launch(&call_flag, (weft_shape){1, 8}, &(flag_call){flags, peer, index, value, what, failed}, r->stream));
  uint64_t threads = word_at(r, failed) - before;
  EXPECT(threads == 0 || threads == 8);
  return !threads;
}

static void at_least(rank *r) {
  weft_flags flags;
  char *memory = set_up(r, 2, &flags);
  if (r->index == 1) {
    call(r, memory, flags, SET, 0, 0, INT64_MAX);
    call(r, memory, flags, ADD, 0, 0, 5);
    call(r, memory, flags, SET, 0, 1, 50);
    call(r, memory, flags, ADD, 0, 1, -9);
  }
  meet(r);
  if (r->index == 0) {
    EXPECT(call(r, memory, flags, WAIT, 1, 0, INT64_MAX - 1) && call(r, memory, flags, WAIT, 1, 0, INT64_MIN + 4));
    EXPECT(call(r, memory, flags, WAIT, 1, 1, 40) && call(r, memory, flags, WAIT, 1, 1, 41));
    EXPECT(!call(r, memory, flags, WAIT, 1, 1, 42));
  }
  FAILS(await_failure(r->comm), WEFT_TIMEOUT, "for rank 1 to raise a flag (41 of 42 so far)");
  EXPECT(!call(r, memory, flags, WAIT, 1, 1, 0)); /* though it has been reached */
  call(r, memory, flags, SET, 1 - r->index, 1, 99);
  meet(r);
  EXPECT(r->index == 0 || word_at(r, memory + FLAGS + 8) == 0);
}

Test(flags, wait_until_at_least_also_across_a_wrap_and_name_the_peer) {
  RUN(at_least, 2, .settings = {"WEFT_TIMEOUT_MS=2000"});
}

typedef struct misuse {
  flag_deed what;
  int rank;
  uint32_t index;
  weft_status status;
  const char *words, *setting;
} misuse;

static const misuse misuses[] = {
    {SET, 1, 2, WEFT_INVALID, "from offset 2"},
    {SET, 2, 0, WEFT_INVALID, "from offset 2"},
    {WAIT, 1, 2, WEFT_INVALID, "from offset 2"},
    {WAIT, -1, 0, WEFT_INVALID, "whose size is 2"},
    {ADD, 1, 0, WEFT_UNSUPPORTED, "no atomics", "WEFT_PEER_ACCESS=0"},
    {ADD, 1, 0, WEFT_UNSUPPORTED, "no atomics", "WEFT_ATOMICS=0"},
};

static void misused(rank *r) {
  const misuse *m = &misuses[r->argument];
  weft_flags flags;
  char *memory = set_up(r, 2, &flags);
  if (r->index == 0) EXPECT(call(r, memory, flags, m->what, m->rank, m->index, 1) == (m->what != WAIT));
  FAILS(await_failure(r->comm), m->status, m->words);
  for (int i = 0; i < 3; i++) EXPECT(word_at(r, memory + FLAGS + 8L * i) == 0);
}

Test(flags, refuse_a_wrong_index_or_rank_and_an_add_without_atomics) {
  for (long i = 0; i < (long)(sizeof misuses / sizeof *misuses); i++)
    RUN(misused, 2, i, .settings = {misuses[i].setting});
}

static void on_the_host(rank *r) {
  weft_window *window;
  weft_flags flags;
  OK(weft_window_alloc_host(r->comm, 4096, &window));
  OK(weft_flags_place(window, 0, 1, &flags));
  EXPECT(flags.atomics == (weft_comm_topology(r->comm)->link == WEFT_LINK_LOCAL));
}

Test(flags, in_host_memory_take_adds_only_from_one_device) { RUN(on_the_host, 2); }

static void abort_a_busy_kernel(rank *r) {
  weft_flags flags;
  char *memory = set_up(r, 1, &flags);
  call(r, memory, flags, SET, 0, 0, 1);
  OK(weft_launch(&call_flag, (weft_shape){1, 8}, &(flag_call){flags, 0, 0, 1, WAIT_UNTIL_FAILURE}, r->stream));
  sleep_ms(50);
  weft_comm_abort(r->comm);
  EXPECT(!call(r, memory, flags, WAIT, 0, 0, 1));
}

Test(abort_hangs, not_for_a_kernel_whose_flags_are_always_up) { RUN(abort_a_busy_kernel, 1); }
