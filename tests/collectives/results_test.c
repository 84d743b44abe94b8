/* Allreduce gives the reference's bits on the inputs that are known to break others. */
#include <stdlib.h>
#include <string.h>

#include "tests/collectives/fixture.h"

static const weft_coll_options usual = {0};

static void every_small_size(rank *r) {
  fixture f = set_up(r, 512, usual);
  weft_type type = (weft_type)r->argument;
  size_t element = weft_type_bytes(type);
  FOR_EACH_ALGORITHM(f)
    for (size_t bytes = 0; bytes <= 258; bytes += element * (SANITIZED ? 7 : 1))
      for (size_t offset = 0; offset < 16; offset += element == 1 ? 5 : element)
        check_trial(&f, (trial){bytes / element, type, .algorithm = algorithm, .in = WINDOW, .out = WINDOW,
                                .in_offset = offset, .out_offset = (offset * (r->index + 1)) % 16, .seed = bytes});
  tear_down(&f);
}

Test(tails, every_size_to_257_bytes_at_every_misalignment) {
  RUN(every_small_size, 2, WEFT_F16);
  RUN(every_small_size, 3, WEFT_F32);
  RUN(every_small_size, 2, WEFT_E4M3);
}

static void one_odd_call(rank *r) {
  fixture f = set_up(r, r->argument * 4, usual);
  check_trial(&f, (trial){r->argument, WEFT_F32, .in = PLAIN, .out = PLAIN});
  if (!on_cpu() || SANITIZED) check_trial(&f, (trial){r->argument, WEFT_F32, .in = WINDOW, .in_place = true});
  tear_down(&f);
}

Test(tails, eight_ranks_and_10556587_floats) {
  RUN(one_odd_call, 8, SANITIZED ? 105565 : 10556587, .settings = {SANITIZED ? NULL : "WEFT_CPU_WARP_SIZE=32"});
}

static const char *choice_for(const fixture *f, size_t count) {
  weft_call_options choice = {sizeof choice};
  OK(weft_coll_choice(f->coll, &(weft_call){.count = count}, NULL, &choice));
  return choice.algorithm;
}

static void around_thresholds(rank *r) {
  enum { LARGEST = 1 << 20 };
  fixture f = set_up(r, (size_t)4 * LARGEST, (weft_coll_options){.scratch_bytes = on_cpu() ? 1 << 20 : 0});
  /* All ranks choose alike, so one looks for all. */
  uint32_t *thresholds = (uint32_t *)r->board->notes[0], found = 0;
  const char *before = choice_for(&f, 0);
  for (uint32_t count = 1; r->index == 0 && count + 1 < LARGEST; count++) {
    const char *now = choice_for(&f, count);
    if (now != before) thresholds[found++] = count;
    EXPECT(found < sizeof r->board->notes[0] / sizeof *thresholds);
    before = now;
  }
  meet(r);
  for (found = 0; thresholds[found]; found++)
    for (size_t near = thresholds[found] - 1; near <= thresholds[found] + 1; near++)
      check_trial(&f, (trial){near, WEFT_F32});
  EXPECT_THAT(found >= 2, "the choice of algorithm changed only %u times", found);
  tear_down(&f);
}

Test(tails, each_threshold_and_its_neighbours) { RUN(around_thresholds, on_cpu() ? 8 : 4); }

static void rows_in_small_scratch(rank *r) {
  enum { ROW = 7168, ROWS = SANITIZED ? 24 : 200 };
  fixture f = set_up(r, (size_t)2 * ROW * ROWS, (weft_coll_options){.scratch_bytes = 2 << 20});
  for (size_t rows = 1; rows <= ROWS; rows += on_cpu() ? 1 + rows / 3 : 1)
    check_trial(&f, (trial){rows * ROW, WEFT_BF16, .seed = rows});
  FOR_EACH_ALGORITHM(f) check_trial(&f, (trial){(size_t)ROWS * ROW, WEFT_BF16, .algorithm = algorithm});
  tear_down(&f);
}

Test(scratch_too_small, calls_are_split) { RUN(rows_in_small_scratch, 4); }

static void asymmetric(rank *r) {
  fixture f = set_up(r, 40000, usual);
  bool first = r->index == 0;
  trial t = {10000, WEFT_F32, .algorithm = "bulk", .in = first ? WINDOW : OTHER_WINDOW, .out = WINDOW};
  check_trial(&f, t);
  t.in = first ? WINDOW : PLAIN, t.seed++;
  check_trial(&f, t);
  t.in = WINDOW, t.out = first ? PLAIN : WINDOW, t.seed++;
  check_trial(&f, t);
  t.out = WINDOW, t.in_offset = first ? 16 : 48, t.out_offset = first ? 32 : 0, t.seed++;
  check_trial(&f, t);
  tear_down(&f);
}

Test(asymmetric_buffers, sum_what_was_passed) { RUN(asymmetric, 2, .processes = true); }

/* Rank 0 has every 16-bit pattern, and the others meet it with patterns near to it and far from it. */
static uint64_t every_pattern(const trial *t, int owner, size_t index) {
  return (uint16_t)(owner == 0 ? index : t->seed ? mix(index + t->seed * 65536 * owner) : index + owner);
}

/* Minus zero, negative subnormals, infinities, NaN, and words like the flags of calls past and to come. */
static uint64_t awkward_word(const trial *t, int owner, size_t index) {
  static const uint32_t words[] = {0x80000000, 0x807fffff, 0, 1, 0x7f800000, 0xff800000, 0xffffffff, 0x7f7fffff};
  uint64_t random = mix(index * 8 + owner + t->seed);
  return index % 2 ? 0x80000000 + random % 64 : words[random % 8];
}

static void awkward_data(rank *r) {
  fixture f = set_up(r, 1 << 17, usual);
  FOR_EACH_ALGORITHM(f) {
    for (weft_op op = WEFT_SUM; op <= WEFT_MAX; op++) {
      for (weft_type type = WEFT_F16; type <= WEFT_BF16; type++)
        check_trial(&f, (trial){65536, type, op, algorithm, .seed = algorithm_index % 2, .value = every_pattern});
      check_trial(&f, (trial){2048, WEFT_F32, op, algorithm, .value = awkward_word});
      check_trial(&f, (trial){2048, WEFT_I32, op, algorithm, .value = awkward_word});
    }
  }
  tear_down(&f);
}

Test(data_taken_for_a_flag, sums_are_right) { RUN(awkward_data, 2); }
Test(data_taken_for_a_flag, one_rank_keeps_every_bit) { RUN(awkward_data, 1); }

/* Element i is order i of 1e8, 1, -1e8, 1, in the factorial number system. */
static uint64_t cancelling(const trial *t, int owner, size_t index) {
  float left[] = {1e8F, 1, -1e8F, 1}, taken = 0;
  for (int r = 0; r <= owner; index /= 4 - r, r++) {
    taken = left[index % (4 - r)];
    left[index % (4 - r)] = left[3 - r];
  }
  return encode(taken, t->type);
}

static void every_order(rank *r) {
  fixture f = set_up(r, 4096, usual);
  FOR_EACH_ALGORITHM(f)
    check_trial(&f, (trial){960, WEFT_F32, .algorithm = algorithm, .in = WINDOW, .out = WINDOW, .value = cancelling});
  tear_down(&f);
}

Test(ranks_disagree, all_get_the_sum_in_rank_order) { RUN(every_order, 4); }

static void same_rows_in_batches(rank *r) {
  enum { ROW = 5120 };
  static const size_t batches[] = {1, 16, SANITIZED ? 26 : 1664, SANITIZED ? 32 : 2048};
  fixture f = set_up(r, batches[3] * ROW * 4, usual);
  uint32_t first[ROW], again[ROW];
  for (int i = 0; i < 4; i++) {
    trial t = {batches[i] * ROW, WEFT_F32, .in = i % 2 ? WINDOW : PLAIN, .in_place = true};
    check_trial(&f, t);
    download(r, i ? again : first, output_of(&f, &t), sizeof first);
    EXPECT(i == 0 || !memcmp(first, again, sizeof first));
  }
  tear_down(&f);
}

Test(batch_size_changes_bits, rows_keep_their_bits) {
  RUN(same_rows_in_batches, 4, .settings = {SANITIZED ? NULL : "WEFT_CPU_WARP_SIZE=32"});
}

static uint64_t one_large(const trial *t, int owner, size_t index) {
  return encode(index % 8 == (size_t)owner ? 256 : 1, t->type);
}

static void rounded_once(rank *r) {
  fixture f = set_up(r, 2048, usual);
  FOR_EACH_ALGORITHM(f) {
    trial t = {1024, WEFT_BF16, .algorithm = algorithm, .in = WINDOW, .out = WINDOW, .value = one_large};
    uint16_t sums[1024];
    check_trial(&f, t);
    download(r, sums, output_of(&f, &t), sizeof sums);
    for (int i = 0; i < 1024; i++) EXPECT(sums[i] == 0x4384); /* 264 */
  }
  tear_down(&f);
}

Test(rounding_at_each_hop, bf16_is_rounded_once) { RUN(rounded_once, 8); }

static uint64_t near_the_largest(const trial *t, int owner, size_t index) {
  return (void)owner, (void)index, encode(40000, t->type);
}

static void large_average(rank *r) {
  fixture f = set_up(r, 2048, usual);
  FOR_EACH_ALGORITHM(f) {
    trial t = {1024, WEFT_F16, WEFT_AVERAGE, algorithm, .value = near_the_largest};
    check_trial(&f, t);
    EXPECT((uint16_t)word_at(r, output_of(&f, &t)) == encode(40000, WEFT_F16));
  }
  tear_down(&f);
}

Test(averages, do_not_overflow_on_the_way) {
  RUN(large_average, 4);
  RUN(large_average, 4, .domains = "0011");
}

static void integer_averages(rank *r) {
  fixture f = set_up(r, 16384, usual);
  for (weft_type type = WEFT_I8; type <= WEFT_U64; type++) {
    trial t = {203, type, WEFT_AVERAGE, .value = extreme_value};
    for (t.collective = 0; t.collective < WEFT_COLLECTIVES; t.collective++) FOR_EACH_ALGORITHM_OF(f, t.collective) {
        t.algorithm = algorithm;
        if (weft_reduces(t.collective)) check_trial(&f, t);
      }
    t.collective = WEFT_REDUCE_SCATTER, t.algorithm = NULL, t.uneven = true;
    check_trial(&f, t);
  }
  tear_down(&f);
}

Test(averages, of_integers_are_the_true_ones) {
  RUN(integer_averages, 3);
  RUN(integer_averages, 5, .domains = "00112");
}

static void without_options(rank *r) {
  fixture f = set_up(r, 4096, usual);
  FOR_EACH_COLLECTIVE() check_trial(&f, (trial){100, .collective = collective});
  check_trial(&f, (trial){100, .collective = WEFT_ALLGATHER, .uneven = true});
  check_trial(&f, (trial){100, .collective = WEFT_REDUCE_SCATTER, .uneven = true});
  tear_down(&f);
}

Test(options, may_be_null) {
  RUN(without_options, 3);
  RUN(without_options, 3, .domains = "001");
}
