/* Who chooses the algorithm, and algorithms of the user's own. */
#include <stdio.h>
#include <string.h>
#include <sys/param.h>
#include <weft/algorithm.h>
#include <weft/messages.h>
#include <weft/rmsnorm.h>

#include "algorithms/common/resident.h"
#include "tests/collectives/fixture.h"
#include "tests/collectives/own_kernels.h"

static const weft_coll_options usual = {0};

static void expect_names(const fixture *f, weft_collective collective, const char *wanted) {
  char names[256] = "";
  FOR_EACH_ALGORITHM_OF(*f, collective) snprintf(names + strlen(names), sizeof names - strlen(names), " %s", algorithm);
  EXPECT_THAT(!strcmp(names + 1, wanted), "%s has%s", weft_collective_name(collective), names);
}

static weft_status choose(const fixture *f, weft_call call, const char *algorithm, weft_call_options *choice) {
  *choice = (weft_call_options){sizeof *choice, algorithm};
  return weft_coll_choice(f->coll, &call, choice, choice);
}

/* A grid of 0 stands for any. */
static void expect_choice(const fixture *f, weft_call call, const char *algorithm, int blocks, int threads) {
  weft_call_options c;
  OK(choose(f, call, NULL, &c));
  EXPECT_THAT(c.algorithm && !strcmp(c.algorithm, algorithm) && (!blocks || c.blocks == blocks) &&
                  (!threads || c.threads == threads),
              "%s would run by %s on %d x %d", weft_collective_name(call.collective), c.algorithm, c.blocks, c.threads);
}

static void without_a_switch(rank *r) {
  fixture f = set_up(r, 64, usual);
  weft_call_options choice;
  expect_names(&f, WEFT_ALLREDUCE, "one_shot two_shot pull_packets short_bulk bulk staged");
  expect_names(&f, WEFT_BARRIER, "one_shot");
  EXPECT(!weft_algorithm_name(f.coll, WEFT_COLLECTIVES, 0) && !weft_algorithm_name(f.coll, WEFT_ALLREDUCE, -1));
  FAILS(choose(&f, (weft_call){WEFT_ALLGATHER}, "switch", &choice), WEFT_UNSUPPORTED, "no multicast address");
  FAILS(choose(&f, (weft_call){WEFT_ALLGATHER}, "rails", &choice), WEFT_UNSUPPORTED, "several domains");
  FAILS(choose(&f, (weft_call){WEFT_ALLGATHER}, "two_shot", &choice), WEFT_INVALID,
        "one of: one_shot pull_packets bulk staged");
  tear_down(&f);
}

Test(listing, has_what_the_coll_can_run) { RUN(without_a_switch, 2, .settings = {"WEFT_MULTICAST=0"}); }

static void across(rank *r) {
  fixture f = set_up(r, 64, usual);
  weft_call_options choice;
  expect_names(&f, WEFT_ALLREDUCE, "rails_packets rails rails_two_hops");
  expect_choice(&f, (weft_call){WEFT_ALLREDUCE, .count = 16}, "rails_packets", 0, 0);
  expect_choice(&f, (weft_call){WEFT_ALLREDUCE, .count = 1 << 24}, "rails_two_hops", 0, 0);
  FAILS(choose(&f, (weft_call){WEFT_ALLREDUCE}, "bulk", &choice), WEFT_UNSUPPORTED, "of one domain");
  tear_down(&f);
}

Test(listing, small_calls_across_domains_go_by_packets) {
  RUN(across, 4, .domains = "0123", .settings = {"WEFT_ALGORITHM=bulk"});
}

static void with_a_switch(rank *r) {
  fixture f = set_up(r, 64, (weft_coll_options){.any_order = (int)r->argument});
  weft_call large = {WEFT_ALLREDUCE, .count = 1 << 24}, average = large;
  weft_call_options choice;
  average.op = WEFT_AVERAGE;
  expect_names(&f, WEFT_REDUCE_SCATTER,
               r->argument ? "one_shot pull_packets bulk staged switch" : "one_shot pull_packets bulk staged");
  expect_choice(&f, large, r->argument ? "switch" : "bulk", 0, 0);
  expect_choice(&f, average, "bulk", 0, 0);
  expect_choice(&f, (weft_call){WEFT_ALLREDUCE, .count = 16}, "switch_packets", 0, 0);
  FAILS(choose(&f, average, "switch", &choice), WEFT_UNSUPPORTED,
        r->argument ? "lacks that reduction" : "WEFT_ORDER=any");
  tear_down(&f);
}

Test(listing, a_switch_reduces_only_if_any_order_will_do) {
  if (!on_cpu()) cr_skip_test("this needs the CPU target's switch");
  for (long any_order = 0; any_order < 2; any_order++) RUN(with_a_switch, 4, any_order);
}

static void order_by_option(rank *r) {
  fixture f = set_up(r, 64, (weft_coll_options){.any_order = (int)r->argument});
  EXPECT(weft_coll_site(f.coll)->any_order == (r->argument != WEFT_RANK_ORDER));
  tear_down(&f);
}

Test(listing, the_option_for_the_order_comes_before_the_setting) {
  RUN(order_by_option, 1, 0, .settings = {"WEFT_ORDER=any"});
  RUN(order_by_option, 1, WEFT_RANK_ORDER, .settings = {"WEFT_ORDER=any"});
}

static void by_setting(rank *r) {
  fixture f = set_up(r, 1 << 16, usual);
  weft_call_options choice;
  expect_choice(&f, (weft_call){WEFT_ALLREDUCE, .count = 1 << 28}, "two_shot",
                MIN(3, weft_coll_site(f.coll)->resident_blocks), 0);
  expect_choice(&f, (weft_call){WEFT_ALLGATHER, .count = 1}, "staged", 3, on_cpu() ? 16 : 128);
  expect_choice(&f, (weft_call){WEFT_ALLTOALL, .count = 1 << 24}, "bulk", 0, 0);
  OK(choose(&f, (weft_call){WEFT_ALLGATHER}, "one_shot", &choice));
  EXPECT(!strcmp(choice.algorithm, "one_shot") && choice.blocks < 3); /* its own grid, not the setting's */
  FAILS(choose(&f, (weft_call){WEFT_GATHER}, NULL, &choice), WEFT_INVALID,
        "WEFT_ALGORITHM names the algorithm \"rign\"");
  expect_choice(&f, (weft_call){WEFT_SCATTER, .count = 1}, "one_shot", 0, 0); /* its setting exceeds the cap */
  check_trial(&f, (trial){1 << 14, WEFT_F32});
  check_trial(&f, (trial){1 << 12, WEFT_F32, .collective = WEFT_ALLGATHER});
  tear_down(&f);
}

Test(settings, pick_the_algorithm_and_its_grid_and_cap_the_blocks) {
  char setting[128];
  snprintf(setting, sizeof setting, "WEFT_ALGORITHM=Two_Shot,ALLGATHER=staged:3:%d,gather=rign,scatter=bulk:4",
           on_cpu() ? 16 : 128);
  RUN(by_setting, 2, .settings = {setting, "WEFT_MAX_BLOCKS=3"});
}

/* Three kernels of each rank, or one of every other rank on the device, must leave SMs free while they wait. */
static void largest_default_grids(rank *r) {
  fixture f = set_up(r, 1, (weft_coll_options){.any_order = true});
  weft_device_info device;
  OK(weft_device_describe(weft_comm_device(r->comm), &device));
  int waiting = MAX(3, weft_comm_topology(r->comm)->ranks_per_device - 1);
  FOR_EACH_COLLECTIVE() {
    FOR_EACH_ALGORITHM_OF(f, collective) {
      for (size_t count = 1; count < 1 << 28; count *= 3) {
        weft_call_options c;
        OK(choose(&f, (weft_call){collective, .count = count}, algorithm, &c));
        EXPECT_THAT(c.blocks * waiting < device.processors, "%s has %d blocks", algorithm, c.blocks);
      }
    }
  }
  tear_down(&f);
}

Test(grids, leave_room_for_other_kernels_by_default) {
  for (int ranks = 2; ranks <= 8; ranks *= 2) RUN(largest_default_grids, ranks);
  RUN(largest_default_grids, 4, .domains = "0011");
}

Test(grids, of_many_colls_fit_a_shared_device_together) {
  for (int ranks = 3; ranks <= 8; ranks++) {
    int blocks[4], sum = 0;
    for (int i = 0; i < 4; i++) weft_resident_take(blocks[i] = weft_resident_blocks(132, ranks)), sum += blocks[i];
    cr_expect_leq(sum * (ranks - 1), 126, "%d ranks keep %d blocks each", ranks, sum);
    weft_resident_take(-sum);
    cr_expect_eq(weft_resident_blocks(132, 2), blocks[0], "a pair's comm does not see the other ranks");
  }
}

static void bad_settings(rank *r) {
  static const char *const wrong[] = {
      "bulk,", "a=bulk", "bulk:x", "bulk:1:2:3", "bulk,staged", "gather=", ":2", "bulk:", "bulk:99999999999999999999"};
  weft_coll *coll = NULL;
  for (size_t i = 0; i < sizeof wrong / sizeof *wrong; i++) {
    setenv("WEFT_ALGORITHM", wrong[i], 1);
    FAILS(weft_coll_create(r->comm, NULL, &coll), WEFT_INVALID, wrong[i]);
  }
  setenv("WEFT_ORDER", "some", 1);
  FAILS(weft_coll_create(r->comm, NULL, &coll), WEFT_INVALID, "WEFT_ORDER is \"some\"");
  EXPECT(!coll);
}

Test(settings, wrong_ones_are_refused) { RUN(bad_settings, 1); }

static void select_by_size(void *context, const weft_query *query, weft_call_options *choice) {
  *(weft_query *)context = *query;
  if (query->bytes == 400) *choice = (weft_call_options){sizeof *choice, "staged", 2};
  if (query->bytes == 404) choice->algorithm = "nonesuch";
}

static void by_selector(rank *r) {
  fixture f = set_up(r, 4096, usual);
  weft_query seen;
  weft_device_info device;
  OK(weft_device_describe(weft_comm_device(r->comm), &device));
  weft_coll_select(f.coll, select_by_size, &seen);
  expect_choice(&f, (weft_call){WEFT_REDUCE, .count = 200, .type = WEFT_BF16, .op = WEFT_MAX}, "staged", 2, 0);
  EXPECT(seen.collective == WEFT_REDUCE && seen.how.type == WEFT_BF16 && seen.how.op == WEFT_MAX);
  EXPECT(seen.site->ranks == 2 && seen.site->topology.domains == 1 &&
         !strcmp(seen.site->architecture, device.architecture));
  expect_choice(&f, (weft_call){WEFT_REDUCE, .count = 1}, "one_shot", 0, 0);
  check_trial(&f, (trial){100, WEFT_F32});
  FAILS(start(&f, &(trial){101, WEFT_F32}, r->stream), WEFT_INVALID, "the selector names the algorithm \"nonesuch\"");
  check_trial(&f, (trial){101, WEFT_F32, .algorithm = "bulk"});
  weft_coll_select(f.coll, NULL, NULL);
  check_trial(&f, (trial){101, WEFT_F32});
  tear_down(&f);
}

Test(selector, sees_the_call_and_may_choose) { RUN(by_selector, 2); }

typedef struct awaited {
  weft_memory_kind memory;
  bool captured;
  int queries;
} awaited;

static void expect_query(void *context, const weft_query *query, weft_call_options *choice) {
  awaited *a = context;
  EXPECT(query->memory == a->memory && query->captured == a->captured);
  (void)choice, a->queries++;
}

#define ASKS(a, call) ((a).queries = 0, OK(call), EXPECT((a).queries))

/* The hints are false but for one, since the memory is plain. */
static void tell_of_the_call(rank *r) {
  fixture f = set_up(r, 4096, usual);
  char *in = f.memories[PLAIN], *out = in + f.half;
  weft_call calls[] = {{WEFT_ALLREDUCE, in, out, 8}, {WEFT_ALLREDUCE, in + 64, out + 64, 8}};
  awaited a;
  weft_coll_select(f.coll, expect_query, &a);
  for (int i = 0; i < 8; i++) {
    a = (awaited){i / 2, i % 2};
    weft_call_options options = {sizeof options, .memory = a.memory, .captured = a.captured};
    ASKS(a, weft_coll_choice(f.coll, calls, &options, &(weft_call_options){0}));
    ASKS(a, weft_coll_estimate(f.coll, calls, &options, &(double){0}));
    options.captured = !a.captured; /* a call goes by its stream */
    if (a.captured) OK(weft_graph_begin(r->stream));
    ASKS(a, weft_coll_call(f.coll, calls, r->stream, &options));
    ASKS(a, weft_coll_group(f.coll, calls, 2, r->stream, &options));
    ASKS(a, weft_allgatherv(f.coll, in, out, (weft_parts){(size_t[]){3, 5}}, WEFT_U8, r->stream, &options));
    options.algorithm = "unfused";
    weft_rmsnorm norm = {sizeof norm, .type = WEFT_F16, .rows = 1, .width = 8, .in = in, .gamma = in + 64, .norm = out};
    ASKS(a, weft_allreduce_rmsnorm(f.coll, &norm, r->stream, &options));
    weft_graph *graph = NULL;
    if (a.captured) OK(weft_graph_end(r->stream, &graph));
    weft_graph_destroy(graph);
  }
  weft_call_options bad = {sizeof bad, .memory = WEFT_MEMORY_WINDOWS + 1};
  FAILS(weft_coll_call(f.coll, calls, r->stream, &bad), WEFT_INVALID, "4 is not a weft_memory_kind");
  FAILS(weft_sendrecv(f.coll, NULL, 0, r->stream, &bad), WEFT_INVALID, "4 is not a weft_memory_kind");
  OK(weft_coll_synchronize(f.coll));
  tear_down(&f);
}

Test(selector, sees_the_memory_and_whether_the_call_is_captured) {
  RUN(tell_of_the_call, 2);
  RUN(tell_of_the_call, 2, .domains = "01");
}

static void in_own_scratch(rank *r) {
  enum { BYTES = 2 << 20 };
  char *scratch;
  weft_coll *refused = NULL;
  OK(weft_alloc(BYTES + 256, (void **)&scratch));
  OK(weft_memset(scratch, 0x80, BYTES + 256, r->stream));
  OK(weft_stream_synchronize(r->stream));
  weft_coll_options options = {sizeof options, BYTES, .scratch = scratch + 8};
  FAILS(weft_coll_create(r->comm, &options, &refused), WEFT_INVALID, "a multiple of 128");
  options.scratch = r->index ? scratch : NULL;
  FAILS(weft_coll_create(r->comm, &options, &refused), WEFT_MISMATCH, "2097152 of its own");
  fixture f = set_up(r, 1 << 20, (weft_coll_options){.scratch_bytes = BYTES, .scratch = scratch + 128});
  FOR_EACH_ALGORITHM(f) check_trial(&f, (trial){1 << 18, WEFT_F32, .algorithm = algorithm});
  EXPECT(word_at(r, scratch + 120) == 0x8080808080808080 && word_at(r, scratch + 128 + BYTES) == 0x8080808080808080);
  EXPECT_THAT(word_at(r, scratch + 128), "no call has advanced the epoch in that scratch");
  tear_down(&f);
  meet(r);
  OK(weft_free(scratch));
}

Test(scratch, may_be_the_users) { RUN(in_own_scratch, 3); }

static const char *not_for_bytes(const weft_algorithm *self, const weft_query *query) {
  return weft_type_bytes(query->how.type) == 1 ? self->context : NULL;
}

static size_t small_capacity(const weft_algorithm *self, const weft_query *query) {
  return (void)self, (void)query, 4096;
}

static double free_at_8_bytes(const weft_algorithm *self, const weft_query *query) {
  return (void)self, query->bytes == 8 ? 0 : 1e9;
}

static const weft_algorithm reading = {sizeof reading,
                                       "reading",
                                       WEFT_ALLREDUCE,
                                       &reduce_by_reading,
                                       sizeof(uint64_t *),
                                       .context = "it dislikes bytes",
                                       .obstacle = not_for_bytes,
                                       small_capacity,
                                       free_at_8_bytes};

static void own_algorithm(rank *r) {
  fixture f = set_up(r, 40000, usual);
  uint64_t *launches = (uint64_t *)f.memories[OTHER_WINDOW];
  OK(weft_algorithm_register(f.coll, &reading));
  weft_call_options with_extra = {sizeof with_extra, .extra = (void *)&launches}, choice = with_extra;
  OK(weft_coll_choice(f.coll, &(weft_call){WEFT_ALLREDUCE, .count = 2}, &with_extra, &choice));
  EXPECT(!strcmp(choice.algorithm, "reading"));
  OK(weft_coll_choice(f.coll, &(weft_call){WEFT_ALLREDUCE, .count = 8, .type = WEFT_U8}, &with_extra, &choice));
  EXPECT(!strcmp(choice.algorithm, "one_shot"));
  check_trial(&f, (trial){2, WEFT_F32}); /* a call without the extra arguments goes another way */
  expect_names(&f, WEFT_ALLREDUCE, "one_shot two_shot pull_packets short_bulk bulk staged reading");
  trial t = {2500, WEFT_F32, .algorithm = "Reading"};
  FAILS(start(&f, &t, r->stream), WEFT_INVALID, "takes 8 bytes of extra arguments");
  t.extra = (void *)&launches;
  FAILS(start(&f, &(trial){1, WEFT_I8, .algorithm = "reading"}, r->stream), WEFT_UNSUPPORTED, "it dislikes bytes");
  for (t.op = 0; t.op < (weft_op)COLLECTIVE_OPS; t.op++, t.seed++) {
    check_trial(&f, t);
    check_trial(&f, (trial){9000, WEFT_F32, .algorithm = nth_algorithm(&f, WEFT_ALLREDUCE, t.op % 4)});
  }
  EXPECT(word_at(r, launches) == (uint64_t)3 * COLLECTIVE_OPS);

  t = (trial){1000, WEFT_F32, .algorithm = r->index ? "bulk" : "reading", .extra = t.extra};
  run_doomed(&f, &t);
  FAILS(weft_comm_status(r->comm), WEFT_MISMATCH, "by registered algorithm 0");
  tear_down(&f);
}

Test(own_algorithms, are_chosen_split_and_checked_like_the_others) {
  RUN(own_algorithm, 3, .settings = {"WEFT_MULTICAST=0"});
}

static void bad_rows(rank *r) {
  fixture f = set_up(r, 64, usual);
#define REFUSED(change, status, words)                           \
  do {                                                           \
    weft_algorithm row = reading;                                \
    if (r->index == 1) row.change;                               \
    FAILS(weft_algorithm_register(f.coll, &row), status, words); \
  } while (0)
  REFUSED(name = "two words", WEFT_INVALID, "rank 1: an algorithm needs a name");
  REFUSED(name = "BULK", WEFT_INVALID, "already");
  REFUSED(collective = WEFT_COLLECTIVES, WEFT_INVALID, "not a weft_collective");
  REFUSED(kernel = NULL, WEFT_INVALID, "needs a kernel");
  REFUSED(extra_bytes = 24, WEFT_INVALID, "a weft_task and then the 24 extra");
  REFUSED(uneven_kernel = &reduce_by_reading, WEFT_INVALID, "the argument of kernel");
  REFUSED(max_threads = 2048, WEFT_INVALID, "max_threads is 2048");
  REFUSED(max_blocks = -1, WEFT_INVALID, "max_blocks is -1");
  REFUSED(name = "other", WEFT_MISMATCH, "rank 1 other for allreduce");
#undef REFUSED
  weft_algorithm row = reading;
  char name[16];
  row.name = name;
  for (int i = 0; snprintf(name, sizeof name, "a%d", i), i < 64; i++) OK(weft_algorithm_register(f.coll, &row));
  FAILS(weft_algorithm_register(f.coll, &row), WEFT_EXHAUSTED, "up to 64");
  tear_down(&f);
}

Test(own_algorithms, bad_ones_are_refused_on_every_rank) { RUN(bad_rows, 2); }
