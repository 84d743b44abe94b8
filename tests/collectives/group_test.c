/* A group of calls gives what they give one after the other, in fewer launches, however each rank has grouped them. */
#include <string.h>
#include <sys/param.h>

#include "algorithms/collectives/describe.h"
#include "algorithms/collectives/kernels/group.h"
#include "algorithms/collectives/state/coll.h"
#include "tests/collectives/random_trial.h"

enum { MOST_CALLS = 2 * MOST_GROUPED_CALLS + 2, MARGIN = 256 };

static const weft_coll_options usual = {0};
static const weft_call_options by_packets = {sizeof by_packets, "one_shot"};

static __thread int launches, packet_launches, staged_launches;

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker gives these names */
weft_status __real_weft_launch(const weft_kernel *kernel, weft_shape shape, const void *args, weft_stream stream);

weft_status __wrap_weft_launch(const weft_kernel *kernel, weft_shape shape, const void *args, weft_stream stream) {
  launches++;
  packet_launches += strstr(kernel->name, "group_packets") != NULL;
  staged_launches += strstr(kernel->name, "group_staged") != NULL;
  return __real_weft_launch(kernel, shape, args, stream);
}
/* NOLINTEND(bugprone-reserved-identifier) */

/* Trials that each have a part of one fixture's memory. */
typedef struct group {
  const fixture *whole;
  int count;
  size_t used;
  fixture parts[MOST_CALLS];
  trial trials[MOST_CALLS];
  weft_call calls[MOST_CALLS];
} group;

static void add(group *g, trial t) {
  fixture *part = &g->parts[g->count];
  *part = *g->whole;
  for (memory m = 0; m < MEMORIES; m++) part->memories[m] += g->used;
  g->used += roundup(t.count * weft_type_bytes(t.type) * (weft_has_parts(t.collective) ? part->r->count : 1), MARGIN);
  g->used += MARGIN;
  EXPECT(g->used <= part->half);
  g->trials[g->count] = t;
  g->calls[g->count++] =
      (weft_call){t.collective, input_of(part, &t), output_of(part, &t), t.count, t.type, t.op, t.root};
}

static void add_alike(group *g, int count, trial t) {
  for (int i = 0; i < count; i++) t.seed = g->count, add(g, t);
}

static void prepare_all(const group *g) {
  for (int i = 0; i < g->count; i++) prepare(&g->parts[i], &g->trials[i]);
}

static void verify_all(const group *g) {
  for (int i = 0; i < g->count; i++) verify(&g->parts[i], &g->trials[i]);
}

static weft_status start_all(const group *g, const weft_call_options *options) {
  launches = 0;
  return weft_coll_group(g->whole->coll, g->calls, g->count, g->whole->r->stream, options);
}

static uint64_t turns_of(const fixture *f) {
  return word_at(f->r, &f->coll->constants.head->epoch) >> WEFT_EPOCH_SHIFT;
}

static void check_launches(const group *g, int wanted, const weft_call_options *options) {
  uint64_t before = turns_of(g->whole);
  prepare_all(g);
  OK(start_all(g, options));
  EXPECT_THAT(launches == wanted, "%d calls took %d launches, not %d", g->count, launches, wanted);
  verify_all(g);
  EXPECT(turns_of(g->whole) == before + wanted);
}

static void few_launches(rank *r) {
  fixture f = set_up(r, 8 << 20, usual);
  static const int counts[] = {0, 1, 2, 64, 65, 130}, wanted[] = {0, 1, 1, 1, 2, 3};
  for (int i = 0; i < 6; i++) {
    group g = {&f};
    add_alike(&g, counts[i], (trial){30, WEFT_BF16, .in_place = i % 2});
    check_launches(&g, wanted[i], NULL);
  }

  group mixed = {&f};
  FOR_EACH_COLLECTIVE()
  for (weft_op op = 0; op <= WEFT_AVERAGE && collective != WEFT_BARRIER; op++)
    add(&mixed, (trial){5 * op, (collective + 3 * op) % TYPES, op, .seed = mixed.count, .collective = collective,
                        .root = (int)op % r->count, .in_place = op % 2});
  check_launches(&mixed, 1, NULL);

  group cut = {&f};
  add_alike(&cut, 3, (trial){10, WEFT_F32});
  add_alike(&cut, 1, (trial){7 << 20, WEFT_U8, .collective = WEFT_BROADCAST});
  add_alike(&cut, 3, (trial){10, WEFT_F32});
  add_alike(&cut, 1, (trial){.collective = WEFT_BARRIER});
  check_launches(&cut, 4, NULL);

  group named = {&f};
  add_alike(&named, 3, (trial){10, WEFT_F32});
  check_launches(&named, 3, &(weft_call_options){sizeof(weft_call_options), "bulk"});
  tear_down(&f);
}

Test(a_group, takes_one_launch_and_one_turn_for_64_small_calls) { RUN(few_launches, 3); }

/* Together these exceed the packet area, and then the staging area. */
static void beyond_the_scratch(rank *r) {
  fixture f = set_up(r, 1 << 20, (weft_coll_options){.scratch_bytes = 1 << 20});
  for (int count = 8; count <= 32; count += 24) {
    group g = {&f};
    add_alike(&g, count, (trial){3000, WEFT_F32, .in_place = true});
    staged_launches = 0;
    check_launches(&g, count == 8 ? 1 : 2, &by_packets);
    EXPECT(staged_launches == launches);
  }
  tear_down(&f);
}

Test(a_group, is_staged_and_then_cut_as_it_grows) {
  RUN(beyond_the_scratch, 2);
  RUN(beyond_the_scratch, 3);
}

/* Each rank makes the calls in groups of its own choice, some of them of one. */
static void start_in_any_groups(const group *g, const weft_call_options *options, uint64_t *own) {
  for (int done = 0, count; done < g->count; done += count) {
    count = draw(own, 2) ? g->count - done : 1 + (int)draw(own, MIN(3, g->count - done));
    OK(weft_coll_group(g->whole->coll, g->calls + done, count, g->whole->r->stream, options));
  }
}

static void random_groups(rank *r) {
  enum { LARGEST = 30000, CALLS = 12 };
  fixture f = set_up(r, (size_t)CALLS * (LARGEST + 2 * MARGIN), (weft_coll_options){.scratch_bytes = 1 << 20});
  seeds from = seeds_of(r);
  long drawn = 0;
  for (long round = 0; round < (SANITIZED ? r->argument / 2 : r->argument); round++) {
    group g = {&f};
    weft_call_options options = {sizeof options, .blocks = (int)draw(&from.shared, 4),
                                 .accumulation = draw(&from.shared, 4) ? WEFT_ACCUMULATE_AUTO : WEFT_ACCUMULATE_NATIVE};
    bool one_domain = weft_comm_topology(r->comm)->domains == 1, allreduces = round % 5 == 4;
    if (one_domain && draw(&from.shared, 2)) options.algorithm = allreduces ? "two_shot" : "one_shot";
    for (int count = 2 + (int)draw(&from.shared, CALLS - 1); g.count < count;) {
      trial t = draw_trial(&f, drawn++, LARGEST, &from);
      if (allreduces) t.collective = WEFT_ALLREDUCE;
      if (t.op == WEFT_PREMULTIPLIED_SUM) t.op = WEFT_SUM;
      t.uneven = t.f32_wire = t.factor_on_device = false, t.accumulation = options.accumulation;
      add(&g, t);
    }
    prepare_all(&g);
    if (round % 2) start_in_any_groups(&g, &options, &from.own);
    else OK(start_all(&g, &options));
    verify_all(&g);
  }
  if (weft_comm_topology(r->comm)->domains == 1) EXPECT(packet_launches && (staged_launches || r->count < 3));
  tear_down(&f);
}

Test(random_groups, on_1_to_8_ranks) {
  static const int ranks[] = {1, 2, 3, 4, 5, 8};
  for (int i = 0; i < 6; i++) RUN(random_groups, ranks[i], 60);
}

Test(random_groups, on_processes) { RUN(random_groups, 3, 40, .processes = true); }
Test(random_groups, without_peer_access) { RUN(random_groups, 4, 40, .settings = {"WEFT_PEER_ACCESS=0"}); }
Test(random_groups, on_more_ranks_than_a_warp_has_lanes) { RUN(random_groups, on_cpu() ? 19 : 12, 20); }
Test(random_groups, across_domains) { RUN(random_groups, 4, 10, .domains = "0011"); }

Test(random_groups, with_wide_warps) {
  if (!on_cpu()) cr_skip_test("only the CPU target's warp size can be set");
  RUN(random_groups, 2, 20, .settings = {"WEFT_CPU_WARP_SIZE=32", "WEFT_CPU_SEED=1"});
  RUN(random_groups, 2, 10, .settings = {"WEFT_CPU_WARP_SIZE=64", "WEFT_CPU_SEED=2"});
}

/* Rank 0 groups calls that its peers make alone by each algorithm, and on windows, which they could read in place. */
static void beside_lone_calls(rank *r) {
  fixture f = set_up(r, 1 << 20, usual);
  FOR_EACH_COLLECTIVE() FOR_EACH_ALGORITHM_OF(f, collective) {
    if (!strcmp(algorithm, "switch")) continue;
    group g = {&f};
    for (int i = 0; i < 3; i++)
      add(&g, (trial){1001 - 500 * i, WEFT_F16, .algorithm = algorithm, .in = WINDOW, .out = WINDOW, .seed = i,
                      .collective = collective, .root = i, .in_place = i % 2});
    prepare_all(&g);
    if (r->index == 0) OK(start_all(&g, &(weft_call_options){sizeof(weft_call_options), algorithm}));
    for (int i = 0; i < g.count && r->index; i++) OK(start(&g.parts[i], &g.trials[i], r->stream));
    verify_all(&g);
  }
  tear_down(&f);
}

Test(a_group, meets_the_same_calls_made_alone) {
  RUN(beside_lone_calls, 3);
  RUN(beside_lone_calls, 4);
}

/* The factor is on the host or on the device, and in the later rounds rank 0 makes its calls alone. */
static void premultiplied(rank *r) {
  fixture f = set_up(r, 1 << 20, (weft_coll_options){.scratch_bytes = 1 << 20});
  for (int round = 0; round < 8; round++) {
    group g = {&f};
    trial t = {round & 2 ? 3000 : 9, round & 1 ? WEFT_I32 : WEFT_F16,           WEFT_PREMULTIPLIED_SUM, "one_shot",
               .seed = round,        .factor_on_device = (round + r->index) % 2};
    static const weft_collective reducing[] = {WEFT_ALLREDUCE, WEFT_REDUCE_SCATTER, WEFT_REDUCE};
    for (int i = 0; i < 3; i++, t.count++) t.collective = reducing[i], add(&g, t);
    add_alike(&g, 2, (trial){5, t.type, .algorithm = "one_shot"});
    uint64_t factor = factor_of(&t, r->index);
    weft_call_options options = {sizeof options, "one_shot", .factor_on_device = t.factor_on_device,
                                 .factor = t.factor_on_device ? f.factor : &factor};
    if (round < 4) {
      check_launches(&g, 2, &options);
      continue;
    }
    prepare_all(&g);
    if (r->index) OK(start_all(&g, &options));
    for (int i = 0; i < g.count && !r->index; i++) OK(start(&g.parts[i], &g.trials[i], r->stream));
    verify_all(&g);
  }
  tear_down(&f);
}

Test(a_group, of_premultiplied_sums_shares_its_factor) {
  RUN(premultiplied, 1);
  RUN(premultiplied, 3);
}

/* Turns within a launch clear the packet areas as launches do. */
static void across_a_clearing(rank *r) {
  fixture f = set_up(r, 1 << 16, usual);
  uint64_t epoch = (uint64_t)(WEFT_SCRUB_PERIOD - 5) << WEFT_EPOCH_SHIFT;
  upload(r, &f.coll->constants.head->epoch, &epoch, sizeof epoch);
  meet(r);
  group g = {&f};
  add_alike(&g, 8, (trial){1000, WEFT_F32});
  prepare_all(&g);
  launches = 0;
  for (int done = 0, count = r->index ? 8 : 4; done < 8; done += count)
    OK(weft_coll_group(f.coll, g.calls + done, count, r->stream, &by_packets));
  verify_all(&g);
  EXPECT(launches == (r->index ? 1 : 2) && turns_of(&f) == WEFT_SCRUB_PERIOD + 3);
  tear_down(&f);
}

Test(a_group, that_differs_goes_on_across_a_clearing_of_packets) { RUN(across_a_clearing, 2); }

/* A call reads what one wrote, writes what one read, or writes what one wrote: on every rank, or on rank 0 alone. */
static void dependent(rank *r) {
  enum { N = 500, BUFFERS = 6 };
  fixture f = set_up(r, sizeof(int64_t) * N * BUFFERS, usual);
  int64_t (*at)[N] = (int64_t (*)[N])f.memories[PLAIN], host[BUFFERS][N];
  for (int alone = 0; alone < 2; alone++) {
    for (int b = 0; b < BUFFERS; b++)
      for (int i = 0; i < N; i++) host[b][i] = i + b;
    upload(r, at, host, sizeof host);
    bool depends = !alone || r->index == 0;
    weft_call calls[] = {{WEFT_ALLREDUCE, at[0], at[1], N, WEFT_I64},
                         {WEFT_ALLREDUCE, at[depends ? 1 : 0], at[2], N, WEFT_I64},
                         {WEFT_ALLREDUCE, at[3], at[depends ? 1 : 4], N, WEFT_I64},
                         {WEFT_BROADCAST, at[0], at[depends ? 1 : 5] + N / 2, N / 2, WEFT_I64}};
    launches = 0;
    OK(weft_coll_group(f.coll, calls, 4, r->stream, &by_packets));
    EXPECT(launches == (depends ? 4 : 1));
    download(r, host, at, sizeof host);
    for (int i = 0; i < N; i++) {
      EXPECT(host[2][i] == (alone ? 3 : 4) * i);
      EXPECT(host[1][i] == (!depends ? 2 * i : i < N / 2 ? 2 * (i + 3) : i - N / 2));
    }
  }
  tear_down(&f);
}

Test(a_group, keeps_the_order_of_calls_that_share_memory) { RUN(dependent, 2); }

static void replayed(rank *r) {
  fixture f = set_up(r, 1 << 20, (weft_coll_options){.scratch_bytes = 1 << 20});
  for (size_t count = 3; count <= 3003; count += 3000) {
    group g = {&f};
    weft_graph *graph;
    add_alike(&g, 10, (trial){count, WEFT_F32, WEFT_AVERAGE});
    OK(weft_graph_begin(r->stream));
    OK(start_all(&g, &by_packets));
    OK(weft_graph_end(r->stream, &graph));
    meet(r);
    for (int replay = 0; replay < 6; replay++) {
      for (int i = 0; i < g.count; i++) g.trials[i].seed += g.count;
      prepare_all(&g);
      OK(weft_graph_launch(graph, r->stream));
      verify_all(&g);
      if (replay % 3) check_trial(&f, (trial){9000, WEFT_F32, .algorithm = replay % 3 == 1 ? "staged" : NULL});
    }
    weft_graph_destroy(graph);
  }
  EXPECT(packet_launches == 1 && staged_launches == 1);
  tear_down(&f);
}

Test(a_group, is_captured_and_replayed) { RUN(replayed, 3); }

static void add_several_kinds(group *g, size_t count) {
  add(g, (trial){count, WEFT_F32});
  add(g, (trial){count, WEFT_E4M3_FNUZ, .collective = WEFT_REDUCE_SCATTER, .seed = 1});
  add(g, (trial){count, WEFT_F16, .collective = WEFT_ALLGATHER, .seed = 2, .in_place = true});
  add(g, (trial){count, WEFT_I32, .collective = WEFT_BROADCAST, .seed = 3, .root = 1, .in_place = true});
  add(g, (trial){count, WEFT_F32, .collective = WEFT_REDUCE, .seed = 4, .root = 2});
}

/* The argument picks the kernel, and the call in which rank 2 differs. A graph runs even after the host has heard. */
static void mismatch(rank *r) {
  fixture f = set_up(r, 1 << 20, (weft_coll_options){.scratch_bytes = 1 << 20});
  int odd = (int)r->argument % 2 * 3;
  group g = {&f};
  add_several_kinds(&g, r->argument / 2 ? 4000 : 9);
  if (r->index == 2) g.trials[odd].type = g.calls[odd].type = WEFT_U32;
  weft_graph *graph;
  OK(weft_graph_begin(r->stream));
  OK(start_all(&g, &(weft_call_options){sizeof(weft_call_options), "one_shot", 3}));
  OK(weft_graph_end(r->stream, &graph));
  EXPECT(launches == 1 && staged_launches == r->argument / 2);
  meet(r);
  for (int replay = 0; replay < 2; replay++) {
    prepare_all(&g);
    OK(weft_graph_launch(graph, r->stream));
    for (int i = replay ? 0 : odd; i < g.count; i++) verify_failed(&g.parts[i], &g.trials[i]);
  }
  FAILS(weft_comm_status(r->comm), WEFT_MISMATCH, odd ? "x i32, root 1) by one_shot" : "x f32, sum) by one_shot");
  FAILS(weft_comm_status(r->comm), WEFT_MISMATCH, odd ? "x u32, root 1)" : "x u32, sum)");
  weft_graph_destroy(graph);
  tear_down(&f);
}

Test(a_failed_group, names_the_call_that_differs_and_fills_the_outputs_from_there_on) {
  for (long way = 0; way < 4; way++) RUN(mismatch, 3, way);
}

static void absent(rank *r) {
  fixture f = set_up(r, 1 << 16, usual);
  group g = {&f};
  add_several_kinds(&g, 100);
  prepare_all(&g);
  meet(r);
  if (r->index) {
    start_all(&g, NULL);
    for (int i = 0; i < g.count; i++) verify_failed(&g.parts[i], &g.trials[i]);
    uint64_t packets[4], words[2];
    char text[160];
    download(r, packets, f.coll->constants.journal, sizeof packets);
    for (size_t i = 0; i < 2; i++) words[i] = packets[2 * i + 1] << 32 | (uint32_t)packets[2 * i];
    weft_describe_call(words, text, sizeof text);
    EXPECT_THAT(!strcmp(text, "a group of 5 calls, from allreduce(100 x f32, sum)"), "the journal has %s", text);
  }
  FAILS(await_failure(r->comm), WEFT_TIMEOUT, "for rank 0 to");
  tear_down(&f);
}

Test(a_failed_group, fills_every_output_and_is_in_the_journal) { RUN(absent, 3, .settings = {"WEFT_TIMEOUT_MS=2000"}); }

static void refused(rank *r) {
  fixture f = set_up(r, 1 << 16, usual);
  group g = {&f};
  add_several_kinds(&g, 100);
  weft_call right = g.calls[2];
  g.calls[2].out = NULL;
  prepare_all(&g);
  FAILS(start_all(&g, NULL), WEFT_INVALID, "call 2 of the group: a buffer is NULL");
  EXPECT(turns_of(&f) == 4);
  for (int i = 0; i < 2; i++) verify(&g.parts[i], &g.trials[i]);
  FAILS(weft_coll_group(f.coll, NULL, 1, r->stream, NULL), WEFT_INVALID, "needs its calls");
  FAILS(weft_coll_group(f.coll, g.calls, -1, r->stream, NULL), WEFT_INVALID, "needs its calls");
  FAILS(start_all(&g, &(weft_call_options){1}), WEFT_INVALID, "the options' size");
  FAILS(weft_coll_group(NULL, g.calls, 1, r->stream, NULL), WEFT_INVALID, "needs a coll");
  EXPECT(turns_of(&f) == 11);
  check_trial(&f, (trial){100, WEFT_F32});

  if (r->index) g.calls[2] = right;
  meet(r);
  start_all(&g, NULL);
  OK(weft_stream_synchronize(r->stream));
  FAILS(await_failure(r->comm), WEFT_MISMATCH, "rank 0 called allgather, which was refused");
  tear_down(&f);
}

Test(a_refused_call, takes_its_turn_and_so_do_those_after_it) { RUN(refused, 3); }
