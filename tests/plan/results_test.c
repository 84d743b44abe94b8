/* Plans give the right bits: for any count, type and operator, in any memory, in and out of place, and in graphs. */
#include <stdlib.h>
#include <string.h>
#include <weft/algorithm.h>

#include "algorithms/plan/kernels/executor.h"
#include "tests/plan/plans.h"

#define BUNDLED                                                                             \
  "allreduce_packets allreduce_direct allreduce_ring allreduce_pipelined allgather_direct " \
  "reduce_scatter_direct alltoall_direct"

TestSuite(results, .init = open_folder, .fini = close_folder);

/* Enough to need several launches or rounds, given the scratch that `load` allows. */
static size_t long_bytes(void) { return on_cpu() ? 40000 : 640000; }

static fixture set_up_for_plans(rank *r) {
  return set_up(r, long_bytes() * r->count, (weft_coll_options){.scratch_bytes = 1 << 20, .any_order = true});
}

static bool serves(const fixture *f, const trial *t) {
  weft_call_options options = {sizeof options, t->algorithm, .accumulation = t->accumulation};
  weft_call call = {t->collective, .count = t->count, .type = t->type, .op = t->op};
  return weft_coll_choice(f->coll, &call, &options, &options) == WEFT_OK;
}

/* Random values show the order of a sum, so they are for where the plan must have the reference's. */
static trial draw_trial(const fixture *f, weft_collective collective, const char *name, uint64_t *shared, int number) {
  static const size_t counts[] = {0, 1, 7, 33, 64, 257, 1000, 3001};
  trial t = {counts[number % 8], draw(shared, 2) ? draw(shared, 3) : draw(shared, TYPES), .algorithm = name,
             .seed = *shared, .collective = collective};
  if (draw(shared, 2)) t.op = draw(shared, COLLECTIVE_OPS);
  if (draw(shared, 4) == 0) t.accumulation = WEFT_ACCUMULATE_NATIVE;
  if (draw(shared, 3) == 0) t.blocks = 1 + (int)draw(shared, 8);
  if (number % 11 == 10) t.count = long_bytes() / weft_type_bytes(t.type) - 3;
  bool across = weft_comm_topology(f->r->comm)->domains > 1, widened = weft_is_fp8(t.type) || t.op == WEFT_AVERAGE;
  if (!weft_plan_find(f->coll, collective, name)->reference || (across && widened)) {
    t.value = exact_value;
    if (weft_is_fp8(t.type) || (!weft_is_integer(t.type) && (t.op == WEFT_PRODUCT || t.op == WEFT_PREMULTIPLIED_SUM)))
      t.type = WEFT_I8;
    if (t.count * weft_type_bytes(t.type) > long_bytes()) t.count = 999;
  }

  /* Either all ranks lay their buffers out alike in a window, or each does as it likes. */
  uint64_t own = *shared * 1000 + f->r->index, *layout = draw(shared, 2) ? shared : &own;
  t.in_place = draw(layout, 2);
  t.in = layout == shared ? WINDOW : draw(layout, MEMORIES);
  t.out = layout == shared ? WINDOW : draw(layout, MEMORIES);
  t.in_offset = layout == shared ? 0 : draw(layout, 3) * weft_type_bytes(t.type);
  t.out_offset = layout == shared ? 0 : draw(layout, 3) * 8;
  return t;
}

static void random_calls(rank *r) {
  fixture f = set_up_for_plans(r);
  uint64_t shared = (uint64_t)r->count << 20;
  weft_registration *registration = NULL; /* of the plain memory, on all but one rank of the larger jobs */
  if (r->index != 3) OK(weft_registration_create(r->comm, f.memories[PLAIN], 1, &registration));
  for (char name[32], *at = NULL; next_name(&at, name);) {
    weft_collective collective = load(&f, name);
    int served = 0, trials = (int)r->argument / (SANITIZED ? 2 : 1);
    for (int i = 0; i < trials; i++) {
      trial t = draw_trial(&f, collective, name, &shared, i);
      if (serves(&f, &t)) check_trial(&f, t), served++;
      if (i % 5 == 0)
        check_trial(&f, (trial){50, WEFT_I32, .algorithm = nth_algorithm(&f, collective, 0), .collective = collective});
    }
    EXPECT_THAT(served > trials / 3, "%s served only %d calls", name, served);
  }
  weft_registration_destroy(registration);
  tear_down(&f);
}

Test(results, of_the_bundled_plans) {
  static const int sizes[] = {2, 3, 4, 8};
  for (int i = 0; i < 4; i++) {
    write_plans(sizes[i], BUNDLED);
    RUN(random_calls, sizes[i], sizes[i] == 8 ? 16 : 44);
  }
}

Test(results, on_one_rank) {
  write_plans(1, "allreduce_packets allreduce_direct allreduce_pipelined allgather_direct alltoall_direct");
  RUN(random_calls, 1, 22);
}

Test(results, between_processes_and_on_poor_links) {
  write_plans(2, "allreduce_packets allreduce_direct small_pieces");
  /* A pipeline's blocks are ordered through the peer, which ThreadSanitizer sees only within one process. */
  RUN(random_calls, 2, 22, .processes = !FINDS_RACES, .settings = {"WEFT_ATOMICS=0"});
  RUN(random_calls, 2, 22, .settings = {"WEFT_PEER_ACCESS=0", "WEFT_CPU_WARP_SIZE=32"});
}

Test(results, of_packets_pipelines_and_semaphores) {
  write_plans(3,
              "packet_ring packets_backwards packets_then_plain small_pieces two_blocks two_blocks_apiece many_chunks");
  RUN(random_calls, 3, 22, .settings = {"WEFT_CPU_SEED=5", "WEFT_CPU_JITTER_US=100"});
}

Test(results, of_plans_that_are_written_for_one_placement) {
  write_plans(3, "direct_in_place scatter_in_place packets_in_place pipelined_apart in_the_output");
  RUN(random_calls, 3, 22);
}

static void has_switch(rank *r) { EXPECT(weft_comm_topology(r->comm)->multicast); }

Test(results, through_a_switch) {
  if (!on_cpu() && try_job((job){has_switch, 4})) cr_skip_test("this needs four GPUs on a switch");
  write_plans(4, "allreduce_switch allreduce_switch_apiece packets_by_switch switch_pipeline");
  RUN(random_calls, 4, 64); /* a switch serves few of the types and operators that are drawn */
}

Test(results, on_two_nodes) {
  write_plans(4, "allreduce_two_nodes allreduce_two_nodes_apiece");
  RUN(random_calls, 4, 44, .domains = "0011");
  RUN(random_calls, 4, 16);
}

Test(results, of_port_channels) {
  write_plans(3, "port_puts port_gets port_pipeline");
  RUN(random_calls, 3, 22, .domains = "012");
  RUN(random_calls, 3, 22, .domains = "010");
  RUN(random_calls, 3, 22);
  write_plans(2, "puts_by_tcp puts_by_copy");
  RUN(random_calls, 2, 16);
}

static void fused_and_not(rank *r) {
  fixture f = set_up_for_plans(r);
  enum { COUNT = 1501 };
  for (char fused[32], apiece[32], *at = NULL; next_name(&at, fused) && next_name(&at, apiece);) {
    weft_collective collective = load(&f, fused);
    load(&f, apiece);
    for (weft_type type = WEFT_F32; type <= (strstr(fused, "switch") ? WEFT_BF16 : WEFT_E4M3); type++) {
      size_t bytes = COUNT * weft_type_bytes(type) * (weft_out_has_parts(collective) ? r->count : 1);
      char *outputs = calloc(2, bytes);
      for (int i = 0; i < 2; i++) {
        trial t = {COUNT, type, .algorithm = i ? apiece : fused, .seed = 7, .collective = collective};
        prepare(&f, &t);
        OK(start(&f, &t, r->stream));
        download(r, outputs + i * bytes, output_of(&f, &t), bytes);
        if (weft_plan_find(f.coll, collective, fused)->reference && !weft_is_fp8(type)) verify(&f, &t);
      }
      OK(weft_comm_status(r->comm));
      EXPECT_THAT(!memcmp(outputs, outputs + bytes, bytes), "fusion changes %s of %s", weft_type_name(type), fused);
      free(outputs);
    }
  }
  tear_down(&f);
}

#define BOTH(name) #name " " #name "_apiece "

Test(results, are_the_same_fused_and_not) {
  write_plans(4, BOTH(allreduce_packets) BOTH(allreduce_direct) BOTH(allreduce_ring) BOTH(small_pieces)
                     BOTH(allreduce_two_nodes) BOTH(allgather_direct) BOTH(reduce_scatter_direct) BOTH(alltoall_direct)
                         BOTH(packets_backwards));
  RUN(fused_and_not, 4);
  if (!on_cpu()) return;
  write_plans(4, BOTH(allreduce_switch));
  RUN(fused_and_not, 4);
}

/* A ring rounds at each hop, and still applies each rank's factor once. */
static void weighted_ring(rank *r) {
  fixture f = set_up_for_plans(r);
  load(&f, "allreduce_ring");
  check_trial(&f, (trial){999, WEFT_I32, WEFT_PREMULTIPLIED_SUM, "allreduce_ring", .seed = 3});
  check_trial(&f, (trial){999, WEFT_F32, WEFT_AVERAGE, "allreduce_ring", .value = exact_value});
  tear_down(&f);
}

Test(results, of_weighted_sums_in_several_steps) {
  write_plans(3, "allreduce_ring");
  RUN(weighted_ring, 3);
}

static void averages(rank *r) {
  fixture f = set_up_for_plans(r);
  for (char name[32], *at = NULL; next_name(&at, name);) {
    trial t = {203, WEFT_E4M3, WEFT_AVERAGE, name, .value = extreme_value, .collective = load(&f, name)};
    bool in_one_step = !strstr(name, "ring") && !strstr(name, "nodes");
    EXPECT(serves(&f, &t) == in_one_step);
    for (t.type = WEFT_I8; t.type <= WEFT_U64; t.type++) {
      t.algorithm = name;
      EXPECT(serves(&f, &t) == in_one_step);
      if (!in_one_step) t.algorithm = NULL;
      check_trial(&f, t);
    }
  }
  tear_down(&f);
}

Test(results, of_averages_are_left_to_other_algorithms_if_partial_sums_could_overflow) {
  write_plans(4, "allreduce_ring allreduce_two_nodes allreduce_packets allreduce_direct reduce_scatter_direct");
  RUN(averages, 4);
}

/* Calls follow each other with nothing between, and the first of each plan is captured. */
static void in_graphs(rank *r) {
  fixture f = set_up_for_plans(r);
  for (char name[32], *at = NULL; next_name(&at, name);) {
    trial t = {2000, WEFT_I32, .algorithm = name, .in = WINDOW, .out = WINDOW, .collective = load(&f, name)}, other = t;
    other.count = 77, other.blocks = 1, other.in = other.out = PLAIN;
    weft_graph *graph;
    OK(weft_graph_begin(r->stream));
    for (int i = 0; i < 5; i++) OK(start(&f, i % 3 == 1 ? &other : &t, r->stream));
    OK(weft_graph_end(r->stream, &graph));
    for (t.seed = 1; t.seed <= 3; other.seed = t.seed++) {
      prepare(&f, &t);
      prepare(&f, &other);
      OK(weft_graph_launch(graph, r->stream));
      verify(&f, &t);
      verify(&f, &other);
    }
    weft_graph_destroy(graph);
  }
  tear_down(&f);
}

Test(results, in_graphs) {
  write_plans(3, BUNDLED " two_blocks");
  RUN(in_graphs, 3, .settings = {"WEFT_CPU_JITTER_US=200"});
  write_plans(4, "allreduce_two_nodes port_pipeline");
  RUN(in_graphs, 4, .domains = "0011");
}

static void set_epoch(const fixture *f, const char *name, uint64_t epoch) {
  const plan_arguments *plan = weft_algorithm_find(f->coll, WEFT_ALLREDUCE, name)->extra;
  meet(f->r);
  upload(f->r, &plan->head->epoch, &(uint64_t){epoch << WEFT_EPOCH_SHIFT}, sizeof epoch);
  meet(f->r);
}

/* The short calls leave the long ones' packets in place. Were those not cleared, they would be taken for new. */
static void recurring_flags(rank *r) {
  fixture f = set_up_for_plans(r);
  for (char name[32], *at = NULL; next_name(&at, name);) {
    trial t = {1000, WEFT_I32, .algorithm = name, .collective = load(&f, name)};
    for (t.seed = 0; t.seed < 2; t.seed++) check_trial(&f, t);
    set_epoch(&f, name, WEFT_SCRUB_PERIOD - 2);
    for (int i = 0; i < 2; i++) check_trial(&f, (trial){1, WEFT_I32, .algorithm = name});
    set_epoch(&f, name, (uint64_t)2 * WEFT_SCRUB_PERIOD);
    for (; t.seed < 4; t.seed++) {
      if (r->index) sleep_ms(20);
      check_trial(&f, t);
    }
  }
  tear_down(&f);
}

Test(results, when_a_flag_recurs) {
  write_plans(2, "allreduce_packets");
  RUN(recurring_flags, 2);
  write_plans(2, "allreduce_two_nodes");
  RUN(recurring_flags, 2, .domains = "01");
}
