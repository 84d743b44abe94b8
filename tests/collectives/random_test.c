/* Seeded random calls of every collective give the reference's bits, and touch nothing but their output. */
#include <string.h>
#include <weft/algorithm.h>

#include "tests/collectives/fixture.h"

enum { LARGEST = 200000 };

/* A switch may add in any order, which makes no difference to these. */
static uint64_t small_and_whole(const trial *t, int owner, size_t index) {
  uint64_t whole = mix(t->seed + index * MOST_TEST_RANKS + owner) % 4;
  return weft_is_integer(t->type) ? whole : encode((double)whole, t->type);
}

static void draw_reduction(trial *t, uint64_t *shared) {
  t->type = draw(shared, draw(shared, 2) ? TYPES : WEFT_E4M3 + 1);
  t->op = draw(shared, 3) ? draw(shared, COLLECTIVE_OPS) : WEFT_SUM;
  t->accumulation = draw(shared, 2) ? WEFT_ACCUMULATE_AUTO : draw(shared, ACCUMULATIONS);
  if (weft_reduction_check((weft_reduction){t->type, t->op, t->accumulation}) != WEFT_OK)
    t->accumulation = WEFT_ACCUMULATE_NATIVE;
  t->f32_wire = !draw(shared, 4);
}

static void draw_algorithm(const fixture *f, trial *t, uint64_t *shared) {
  bool across = weft_comm_topology(f->r->comm)->domains > 1;
  weft_collective each_part = t->collective == WEFT_ALLGATHER ? WEFT_BROADCAST : WEFT_REDUCE;
  t->algorithm = nth_algorithm(f, t->uneven && across ? each_part : t->collective, draw(shared, 420));
  if (!draw(shared, 6) || (t->uneven && !strncmp(t->algorithm, "switch", 6))) t->algorithm = NULL;
  bool in_switch = !t->algorithm || !strcmp(t->algorithm, "switch");
  if (in_switch && weft_coll_site(f->coll)->any_order && weft_reduces(t->collective)) {
    if (!weft_hardware_reduces((weft_reduction){t->type, t->op})) t->algorithm = NULL;
    else t->value = small_and_whole;
  }
  t->blocks = (int)draw(shared, f->r->count > 16 ? 3 : 4);
  t->threads = draw(shared, 2) ? 0 : warp_size(f->r) * (2 + (int)draw(shared, 3));
}

/* Ranks place their buffers each for itself, or at times all alike, as a switch needs them. */
static void draw_placement(trial *t, uint64_t *shared, uint64_t *own) {
  size_t element = weft_type_bytes(t->type);
  bool windows = draw(shared, 2), aligned = draw(shared, 3);
  uint64_t *seed = draw(shared, 3) ? own : shared;
  t->in = windows ? WINDOW + draw(seed, 2) : draw(seed, MEMORIES);
  t->out = windows ? WINDOW + draw(seed, 2) : draw(seed, MEMORIES);
  t->in_offset = aligned ? 16 * draw(seed, 4) : element * draw(seed, 8);
  t->out_offset = aligned ? 16 * draw(seed, 4) : element * draw(seed, 8);
  t->in_place = !draw(seed, 3);
  t->factor_on_device = draw(own, 2);
}

/* What the ranks must agree on comes from a seed that they share, and the rest from one each. */
static void random_calls(rank *r) {
  const weft_topology *topology = weft_comm_topology(r->comm);
  fixture f = set_up(r, LARGEST, (weft_coll_options){.max_blocks = r->count > 16 ? 2 : 0});
  int64_t seed = 0;
  OK(weft_setting_number("WEFT_TEST_SEED", 0, INT32_MAX, &seed));
  uint64_t shared = mix(mix(mix(seed) + r->argument) + (uint64_t)r->count * MOST_TEST_RANKS + topology->domains);
  uint64_t own = shared + ((uint64_t)(r->index + 1) << 22);
  for (long i = 0; i < (SANITIZED ? (r->argument + 3) / 4 : r->argument); i++) {
    /* Each collective comes round, and in between the reducing ones, which have more to go wrong. */
    static const weft_collective reducing[] = {WEFT_ALLREDUCE, WEFT_ALLREDUCE, WEFT_REDUCE_SCATTER};
    trial t = {.collective = i % 3 == 2 ? reducing[draw(&shared, 3)] : (i - i / 3) % WEFT_COLLECTIVES, .seed = i};
    t.root = (int)draw(&shared, r->count);
    t.uneven = (t.collective == WEFT_ALLGATHER || t.collective == WEFT_REDUCE_SCATTER) &&
               (r->count <= 16 || topology->domains == 1) && !draw(&shared, 3);
    draw_reduction(&t, &shared);
    size_t parts = weft_in_has_parts(t.collective) || weft_out_has_parts(t.collective) ? r->count : 1;
    size_t element = weft_type_bytes(t.type),
           bytes = draw(&shared, 1 + (LARGEST / parts >> draw(&shared, 1 + draw(&shared, 14))));
    t.count = (draw(&shared, 2) ? bytes : bytes / 16 * 16) / element;
    draw_algorithm(&f, &t, &shared);
    draw_placement(&t, &shared, &own);
    check_trial(&f, t);
  }
  tear_down(&f);
}

Test(one_domain, of_1_to_9_ranks) {
  for (int ranks = 1; ranks <= 9; ranks++) RUN(random_calls, ranks, 400);
}

Test(one_domain, of_processes) { RUN(random_calls, 3, 200, .processes = true); }
Test(one_domain, without_peer_access) { RUN(random_calls, 4, 200, .settings = {"WEFT_PEER_ACCESS=0"}); }
Test(one_domain, with_the_least_scratch) { RUN(random_calls, 5, 200, .settings = {"WEFT_SCRATCH_BYTES=1048576"}); }
Test(one_domain, of_more_ranks_than_a_warp_has_lanes) { RUN(random_calls, on_cpu() ? 19 : 12, 56); }

Test(one_domain, of_72_ranks) {
  if (!on_cpu()) cr_skip_test("so many ranks do not fit on one GPU");
  RUN(random_calls, WEFT_MAX_DOMAIN, 28, .settings = {"WEFT_SCRATCH_BYTES=1048576"});
}

Test(one_domain, whose_switch_may_reduce) {
  for (int ranks = 2; ranks <= 5; ranks++) RUN(random_calls, ranks, 300, .settings = {"WEFT_ORDER=any"});
}

Test(one_domain, with_wide_warps) {
  if (!on_cpu()) cr_skip_test("only the CPU target's warp size can be set");
  RUN(random_calls, 2, 80, .settings = {"WEFT_CPU_WARP_SIZE=32", "WEFT_CPU_SEED=1"});
  RUN(random_calls, 2, 40, .settings = {"WEFT_CPU_WARP_SIZE=64", "WEFT_CPU_SEED=2"});
}

Test(across_domains, of_2_by_2) { RUN(random_calls, 4, 300, .domains = "0011"); }
Test(across_domains, of_2_by_4) { RUN(random_calls, 8, 150, .domains = "00001111"); }
Test(across_domains, of_4_by_2) { RUN(random_calls, 8, 150, .domains = "00112233"); }
Test(across_domains, of_3_and_1) { RUN(random_calls, 4, 200, .domains = "0001"); }
Test(across_domains, that_are_unequal_and_interleaved) { RUN(random_calls, 9, 120, .domains = "012102211"); }
Test(across_domains, of_one_rank_each) { RUN(random_calls, 6, 120, .domains = "012345"); }

Test(across_domains, of_processes_with_slots_in_host_memory) {
  RUN(random_calls, 4, 150, .processes = true, .domains = "0101", .settings = {"WEFT_STAGE=1"});
}

Test(across_domains, with_the_least_scratch) {
  RUN(random_calls, 4, 100, .domains = "0011", .settings = {"WEFT_SCRATCH_BYTES=1048576"});
}

static void wide_alltoall(rank *r) {
  fixture f = set_up(r, LARGEST, (weft_coll_options){.scratch_bytes = 1 << 20});
  check_trial(&f, (trial){100, .collective = WEFT_ALLTOALL});
  tear_down(&f);
}

Test(across_domains, so_wide_that_slots_must_be_fewer_and_larger) {
  RUN(wide_alltoall, 13, .domains = "0000000000001");
}

Test(across_domains, of_8_by_8) {
  if (!on_cpu()) cr_skip_test("so many ranks do not fit on one GPU");
  RUN(random_calls, 64, 28, .domains = "0000000011111111222222223333333344444444555555556666666677777777");
}
