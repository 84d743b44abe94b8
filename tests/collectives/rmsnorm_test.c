/* The fused call gives what its steps would give one after another, however it is run. */
#include <math.h>
#include <stdlib.h>
#include <sys/param.h>

#include "tests/collectives/norm_fixture.h"

/* What must be alike is drawn from `shared`, and the rest differs from rank to rank. */
static norm_trial draw_trial(const fixture *f, uint64_t *shared, size_t most_width, size_t most_elements) {
  uint64_t own = mix(*shared + f->r->index);
  norm_trial t = {.width = 8 * (1 + draw(shared, most_width / 8 >> draw(shared, 4))), .seed = *shared};
  size_t exact_width = 16 * warp_size(f->r) * (2 + draw(shared, 3));
  if (draw(shared, 2)) t.width = MIN(most_width, exact_width);
  t.rows = draw(shared, 1 + (most_elements / t.width < 40 ? most_elements / t.width : 40));
  t.type = draw(shared, 2) ? WEFT_BF16 : WEFT_F16;
  t.algorithm = schedules_of(f)[draw(shared, weft_comm_topology(f->r->comm)->domains > 1 ? 4 : 5)];
  t.blocks = (int)draw(shared, 3);
  t.threads = draw(shared, 3) ? 0 : warp_size(f->r) * (int)(3 + draw(shared, 2));
  t.f32_wire = !draw(shared, 4);
  t.memory = draw(shared, 2) || !draw(&own, 4) ? PLAIN : WINDOW;
  t.misaligned = draw(&own, 4) ? 0 : (int)draw(&own, 256);
  t.no_residual = !draw(&own, 5), t.no_codes = !draw(&own, 5), t.fnuz = !draw(&own, 4);
  t.scale_kind = draw(&own, 3);
  t.power_of_two = t.scale_kind != WEFT_SCALE_STATIC && !draw(&own, 3);
  t.epsilon = draw(&own, 2) ? 1e-6F : 0.5F;
  t.gamma_offset = (float)draw(&own, 2);
  place *outputs[] = {&t.sum, &t.new_residual, &t.norm};
  for (int k = 0; k < 3; k++) *outputs[k] = draw(&own, 2);
  if (draw(&own, 2)) *outputs[draw(&own, 3)] = ON_INPUT;
  if (draw(&own, 2) && !t.no_residual) *outputs[draw(&own, 3)] = ON_RESIDUAL;
  return t;
}

static void random_calls(rank *r) {
  size_t most = on_cpu() ? 2048 : 20000;
  fixture f = set_up_norms(r, most, 0);
  uint64_t seed = 1000 * r->count + warp_size(r);
  for (long i = 0; i < r->argument / (SANITIZED ? 3 : 1); i++) check_norm(&f, draw_trial(&f, &seed, 1536, most));
  tear_down(&f);
}

Test(rmsnorm, random_calls_within_a_domain) {
  for (int ranks = 1; ranks <= 4; ranks++) RUN(random_calls, ranks, on_cpu() ? 40 : 60);
  RUN(random_calls, 8, 20);
  RUN(random_calls, 2, 20, .processes = true, .settings = {"WEFT_PEER_ACCESS=0"});
}

Test(rmsnorm, random_calls_across_domains) {
  RUN(random_calls, 4, 30, .domains = "0011");
  RUN(random_calls, 3, 20, .domains = "010");
}

static void check_each_schedule(const fixture *f, norm_trial t) {
  uint16_t *norm = plain_norm(f, t);
  FOR_EACH_SCHEDULE(*f) {
    t.algorithm = algorithm;
    prepare_norm(f, &t);
    OK(start_norm(f, &t, f->r->stream));
    verify_norm(f, &t, norm);
  }
  free(norm);
}

static void rows_of_models(rank *r) {
  static const size_t widths[] = {4096, 7168, 8192, 16384};
  fixture f = set_up_norms(r, on_cpu() ? 16384 : 1 << 18, 0);
  for (int w = 0; w < 4; w++) {
    norm_trial t = {on_cpu() ? 1 : w == 0 ? 35 : 3, widths[w],        WEFT_BF16, .scale_kind = (w + 1) % 3,
                    .new_residual = ON_RESIDUAL,    .epsilon = 1e-5F, .seed = w};
    check_each_schedule(&f, t);
  }
  tear_down(&f);
}

Test(rmsnorm, rows_as_wide_as_models_have_them) {
  for (int ranks = 2; ranks <= (on_cpu() ? 2 : 8); ranks *= 2) RUN(rows_of_models, ranks);
}

/* One block's share is so long that every schedule of up to four ranks pulls whole rows, unless rank 1 is in the way.
 */
static void long_shares(rank *r) {
  norm_trial t = {.width = 64 * warp_size(r), .type = WEFT_BF16, .blocks = 1, .scale_kind = WEFT_SCALE_PER_ROW};
  t.rows = 24000 / t.width | 1, t.new_residual = ON_RESIDUAL, t.sum = t.norm = UNWANTED;
  fixture f = set_up_norms(r, t.rows * t.width, 0);
  for (int way = 0; way < 3; way++) {
    t.memory = way == 1 && r->index == 1 ? PLAIN : WINDOW;
    t.norm = way == 2 && r->index == 1 ? ON_INPUT : UNWANTED;
    check_each_schedule(&f, t);
  }
  tear_down(&f);
}

Test(rmsnorm, rows_are_pulled_unless_one_input_is_out_of_reach_or_overwritten) {
  for (int ranks = 2; ranks <= (SANITIZED ? 2 : 4); ranks++) RUN(long_shares, ranks);
}

/* Rank 1 is misaligned in some, and so takes one row at a time beside peers that take two. */
static void two_teams(rank *r) {
  norm_trial t = {.width = 32 * warp_size(r), .algorithm = "bulk", .blocks = 2, .threads = 4 * warp_size(r)};
  fixture f = set_up_norms(r, 7 * t.width, 0);
  for (int i = 0; i < 6; i++, t.seed++) {
    t.rows = i < 2 ? 1 + i : 2 + i, t.type = i % 3 ? WEFT_BF16 : WEFT_F16, t.scale_kind = i % 3;
    t.memory = i == 2 ? PLAIN : WINDOW, t.sum = i == 4 ? ON_INPUT : APART;
    t.misaligned = i == 5 && r->index == 1 ? 4 : 0;
    check_norm(&f, t);
  }
  tear_down(&f);
}

Test(rmsnorm, a_block_takes_two_rows_at_a_time) {
  for (int ranks = 2; ranks <= 8; ranks *= 2) RUN(two_teams, ranks);
}

static void more_than_the_scratch_holds(rank *r) {
  norm_trial t = {r->argument, 2056, WEFT_F16, .scale_kind = WEFT_SCALE_PER_128, .sum = ON_INPUT};
  fixture f = set_up_norms(r, t.rows * t.width, 1 << 20);
  check_each_schedule(&f, t);
  tear_down(&f);
}

Test(rmsnorm, a_long_call_takes_several_launches) {
  RUN(more_than_the_scratch_holds, 2, SANITIZED ? 19 : 83);
  RUN(more_than_the_scratch_holds, 2, 35, .domains = "01");
}

/* Another order of adding the squares changes about one element of f16 in 4,000, so this has many. */
static void same_bits(rank *r) {
  enum { ROWS = 12, WIDTH = 4104 };
  fixture f = set_up_norms(r, ROWS * WIDTH, 0);
  norm_trial t = {ROWS, WIDTH, WEFT_F16, .no_codes = true, .epsilon = 1e-6F};
  uint16_t *norm = plain_norm(&f, t);
  uint64_t hash = weft_hash(WEFT_HASH_START, norm, sizeof *norm * ROWS * WIDTH);
  EXPECT_THAT(r->index || hash == 0x6eecd8d0e0137b7c, "warps of %d give bits with hash %#lx", warp_size(r), hash);
  for (t.rows = 1; r->argument && t.first_row + t.rows <= ROWS; t.first_row += t.rows, t.rows += 3) {
    t.threads = t.rows == 1 ? 0 : on_cpu() ? 3 * warp_size(r) : 1024;
    prepare_norm(&f, &t);
    OK(start_norm(&f, &t, r->stream));
    verify_norm(&f, &t, norm + t.first_row * WIDTH);
  }
  free(norm);
  tear_down(&f);
}

Test(rmsnorm, a_rows_bits_depend_on_neither_the_batch_nor_the_grid_nor_the_target) {
  RUN(same_bits, 2, true);
  if (!on_cpu() || SANITIZED) return;
  RUN(same_bits, 2, .settings = {"WEFT_CPU_WARP_SIZE=1"});
  RUN(same_bits, 2, .settings = {"WEFT_CPU_WARP_SIZE=32"});
  RUN(same_bits, 2, .settings = {"WEFT_CPU_WARP_SIZE=64"});
}

/* Rows of minus zero, of the least subnormal, with an outlier, with an infinity and with a NaN; and then a plain one.
 */
static uint64_t awkward(const norm_trial *t, int owner, size_t row, size_t column) {
  double odd[] = {-0.0, 0, 30000, INFINITY, NAN, 2};
  if (row == 1) return t->type == WEFT_F16 ? 1 : encode(0x1p-68, t->type);
  return encode(row == 0 || (column == 130 && owner == 1) ? odd[row] : 0.25, t->type);
}

static void awkward_rows(rank *r) {
  fixture f = set_up_norms(r, 6 * 264, 0);
  for (int i = 0; i < 12; i++)
    check_norm(&f, (norm_trial){6, 264, i % 2 ? WEFT_BF16 : WEFT_F16, schedules_of(&f)[i % 3], .scale_kind = i / 4,
                                .epsilon = i % 4 < 2 ? 0 : 1e-6F, .value = awkward});
  tear_down(&f);
}

Test(rmsnorm, zeros_infinities_and_nans_stay_in_their_rows) { RUN(awkward_rows, 2); }

/* Each call has memory of its own, so all can be queued at once, and ranks get ahead of each other. */
static void among_other_calls(rank *r) {
  enum { CALLS = 16, ELEMENTS = 2048, ROOM = 16 * ELEMENTS };
  fixture whole = set_up(r, 2 * CALLS * ROOM, (weft_coll_options){0}), own[2 * CALLS];
  for (int i = 0; i < 2 * CALLS; i++) {
    own[i] = whole;
    for (memory m = PLAIN; m < MEMORIES; m++) own[i].memories[m] += i * ROOM;
  }
  norm_trial fused[CALLS];
  trial others[CALLS];
  uint16_t *norms[CALLS];
  uint64_t seed = r->count;
  weft_graph *graph;
  OK(weft_graph_begin(r->stream));
  for (int i = 0; i < CALLS; i++) {
    fused[i] = draw_trial(&whole, &seed, 512, ELEMENTS);
    weft_collective collective = draw(&seed, 2) ? WEFT_ALLREDUCE : WEFT_ALLGATHER;
    others[i] = (trial){ELEMENTS / 2, .algorithm = nth_algorithm(&whole, collective, i), .collective = collective};
    OK(start_norm(&own[i], &fused[i], r->stream));
    if (i % 3) OK(start(&own[CALLS + i], &others[i], r->stream));
  }
  OK(weft_graph_end(r->stream, &graph));

  for (int replay = 0; replay < (SANITIZED ? 1 : 2); replay++) {
    for (int i = 0; i < CALLS; i++) {
      others[i].seed = ++fused[i].seed;
      norms[i] = plain_norm(&own[i], fused[i]);
      prepare_norm(&own[i], &fused[i]);
      prepare(&own[CALLS + i], &others[i]);
    }
    OK(weft_graph_launch(graph, r->stream));
    for (int i = 0; i < CALLS; i++) {
      verify_norm(&own[i], &fused[i], norms[i]);
      if (i % 3) verify(&own[CALLS + i], &others[i]);
      free(norms[i]);
    }
  }
  weft_graph_destroy(graph);
  tear_down(&whole);
}

Test(rmsnorm, is_captured_from_its_first_call_among_other_collectives) {
  for (int ranks = 2; ranks <= 4; ranks += 2) RUN(among_other_calls, ranks, .settings = {"WEFT_CPU_JITTER_US=200"});
  RUN(among_other_calls, 3, .domains = "001", .settings = {"WEFT_CPU_JITTER_US=200"});
}
