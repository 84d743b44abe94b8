/* When something goes wrong, every rank is told what, and no output looks like a result. */
#include <string.h>

#include "tests/collectives/fixture.h"

static const weft_coll_options usual = {0};

static const struct {
  trial usual, odd;
  const char *usual_words, *odd_words;
} mismatches[] = {
    {{1024, WEFT_F32}, {1025, WEFT_F32}, "allreduce(1024 x f32, sum)", "allreduce(1025 x f32, sum)"},
    {{0, WEFT_F32}, {1, WEFT_F32}, "(0 x f32", "(1 x f32"},
    {{9000, WEFT_F16}, {9000, WEFT_BF16}, "x f16", "x bf16"},
    {{64, WEFT_E4M3}, {64, WEFT_E4M3, .accumulation = WEFT_ACCUMULATE_F16}, "x e4m3, sum)", "x e4m3, sum in f16)"},
    {{67, WEFT_E5M2_FNUZ}, {67, WEFT_E4M3_FNUZ}, "x e5m2", "x e4m3"},
    {{900, WEFT_I32, WEFT_MIN, "two_shot"}, {900, WEFT_I32, WEFT_MAX, "two_shot"}, "min) by two_shot", "max) by"},
    {{900, WEFT_F32, WEFT_SUM, "one_shot"}, {900, WEFT_F32, WEFT_SUM, "staged"}, "by one_shot", "by staged"},
    {{9000, WEFT_F32, WEFT_SUM, "bulk", 2}, {9000, WEFT_F32, WEFT_SUM, "bulk", 3}, "on 2 x", "on 3 x"},
    {{9000, WEFT_F32, WEFT_SUM, "bulk", .in = WINDOW, .out = WINDOW},
     {8000, WEFT_F32, WEFT_SUM, "bulk", .in = WINDOW, .out = WINDOW},
     "(9000 x",
     "(8000 x"},
    {{1024, WEFT_F32}, {1024, WEFT_F32, .collective = WEFT_ALLGATHER}, "allreduce(1024 x", "allgather(1024 x f32) by"},
    {{.collective = WEFT_BARRIER}, {0, WEFT_U8, .collective = WEFT_ALLTOALL}, "barrier()", "alltoall(0 x u8)"},
    {{99, .collective = WEFT_BROADCAST}, {99, .collective = WEFT_BROADCAST, .root = 2}, "root 0)", "root 2)"},
    {{99, .collective = WEFT_GATHER}, {99, .collective = WEFT_SCATTER}, "gather(99 x f32, root 0)", "scatter(99"},
    {{99, .op = WEFT_AVERAGE, .collective = WEFT_REDUCE},
     {99, .op = WEFT_PREMULTIPLIED_SUM, .collective = WEFT_REDUCE},
     "reduce(99 x f32, average, root 0)",
     "premultiplied_sum"},
    {{99, .collective = WEFT_ALLGATHER, .uneven = true, .seed = 2},
     {99, .collective = WEFT_ALLGATHER, .uneven = true, .seed = 4},
     "allgatherv(",
     "allgatherv("},
    {{99, .collective = WEFT_REDUCE_SCATTER, .uneven = true},
     {99, .collective = WEFT_REDUCE_SCATTER},
     "reduce_scatterv(",
     "reduce_scatter(99"},
};

static void mismatch(rank *r) {
  fixture f = set_up(r, 40000, usual);
  check_trial(&f, (trial){100, WEFT_F32});
  const trial *t = r->index == 2 ? &mismatches[r->argument].odd : &mismatches[r->argument].usual;
  run_doomed(&f, t);
  FAILS(weft_comm_status(r->comm), WEFT_MISMATCH, mismatches[r->argument].usual_words);
  FAILS(weft_comm_status(r->comm), WEFT_MISMATCH, mismatches[r->argument].odd_words);
  FAILS(start(&f, t, r->stream), WEFT_MISMATCH, "rank 2 called");
  tear_down(&f);
}

Test(mismatched_calls, name_the_ranks_and_both_calls) {
  for (size_t i = 0; i < sizeof mismatches / sizeof *mismatches; i++) RUN(mismatch, 3, (long)i);
}

/* The odd rank is alone in its domain, or is on no rail. */
static void mismatch_across(rank *r) {
  fixture f = set_up(r, 40000, usual);
  trial t = {1024, WEFT_F16}, odd = t;
  if (r->argument == 0) odd.count++;
  if (r->argument == 1) odd.collective = WEFT_ALLGATHER;
  if (r->argument == 2) odd.f32_wire = true;
  if (r->argument == 3) odd.algorithm = "rails_two_hops";
  static const char *const words[] = {"(1025 x", "allgather(", "f32 on the wire", "by rails_two_hops"};
  run_doomed(&f, r->index == 2 ? &odd : &t);
  FAILS(weft_comm_status(r->comm), WEFT_MISMATCH, words[r->argument]);
  FAILS(weft_comm_status(r->comm), WEFT_MISMATCH, "rank 2 called");
  tear_down(&f);
}

Test(mismatched_calls, are_found_across_domains) {
  for (long way = 0; way < 4; way++) RUN(mismatch_across, 3, way, .domains = way % 2 ? "011" : "001");
  RUN(mismatch_across, 4, 0, .domains = "0011");
}

/* Each part is a launch of its own there, and the first has succeeded by the time the ranks differ. */
static void mismatch_in_a_later_part(rank *r) {
  fixture f = set_up(r, 40000, usual);
  trial t = {99, .collective = (weft_collective)r->argument, .uneven = true}, odd = t;
  while (count_of(&t, 0) != t.count) t.seed++;
  while (count_of(&odd, 0) != t.count || count_of(&odd, 1) == count_of(&t, 1)) odd.seed++;
  run_doomed(&f, r->index == 2 ? &odd : &t);
  FAILS(weft_comm_status(r->comm), WEFT_MISMATCH, "for rank 1");
  tear_down(&f);
}

Test(mismatched_calls, leave_no_part_of_an_uneven_output_across_domains) {
  RUN(mismatch_in_a_later_part, 3, WEFT_ALLGATHER, .domains = "001");
  RUN(mismatch_in_a_later_part, 3, WEFT_REDUCE_SCATTER, .domains = "001");
}

static void absent_across(rank *r) {
  fixture f = set_up(r, 40000, usual);
  trial t = {1000, WEFT_F32, .algorithm = nth_algorithm(&f, WEFT_ALLTOALL, r->argument), .collective = WEFT_ALLTOALL};
  prepare(&f, &t);
  meet(r);
  if (r->index != 3) {
    OK(start(&f, &t, r->stream));
    verify_failed(&f, &t);
  }
  FAILS(await_failure(r->comm), WEFT_TIMEOUT, "for rank 3 to");
  tear_down(&f);
}

Test(a_slow_rank, an_absent_one_is_named_across_domains) {
  for (long algorithm = 0; algorithm < 2; algorithm++) {
    RUN(absent_across, 4, algorithm, .domains = "0001", .settings = {"WEFT_TIMEOUT_MS=3000"});
    RUN(absent_across, 4, algorithm, .domains = "0101", .settings = {"WEFT_TIMEOUT_MS=3000"});
  }
}

static void late_then_absent(rank *r) {
  fixture f = set_up(r, 40000, usual);
  trial t = {10000, WEFT_F32, .algorithm = nth_algorithm(&f, WEFT_ALLREDUCE, r->argument), .in = WINDOW, .out = WINDOW};
  weft_slow_wait waits[16];
  prepare(&f, &t);
  meet(r);
  if (r->index == 2) await_flag(r, 1);
  OK(start(&f, &t, r->stream));
  for (bool published = r->index != 0; !published; sleep_ms(1))
    for (int i = 0, count = weft_comm_slow_waits(r->comm, waits, 16); i < count; i++)
      published |= waits[i].peer == 2 && waits[i].kind == WEFT_WAIT_CALL;
  if (r->index == 0) sleep_ms(500), r->board->flag = 1;
  verify(&f, &t);
  EXPECT(weft_comm_slow_waits(r->comm, waits, 16) == 0);

  prepare(&f, &t);
  meet(r);
  if (r->index != 2) {
    OK(start(&f, &t, r->stream));
    verify_failed(&f, &t);
  }
  FAILS(await_failure(r->comm), WEFT_TIMEOUT, "3000 ms for rank 2 to start the same collective");
  tear_down(&f);
}

Test(a_slow_rank, succeeds_and_an_absent_one_is_named) {
  for (long algorithm = 0; algorithm < 4; algorithm++)
    RUN(late_then_absent, 3, algorithm, .settings = {"WEFT_TIMEOUT_MS=3000"});
}

static void held_until_abort(rank *r) {
  weft_comm_destroy(r->comm);
  r->options.hold = true;
  r->options.timeout_ms = WEFT_NO_DEADLINE;
  OK(weft_comm_create(&r->options, &r->comm));
  fixture f = set_up(r, 4096, usual);
  trial t = {100 + r->index, WEFT_F32};
  weft_stream other;
  uint32_t first = 0;
  OK(weft_stream_create(&other));
  prepare(&f, &t);
  upload(r, f.memories[WINDOW], &(uint32_t){1}, sizeof first);
  meet(r);
  start(&f, &t, r->stream);
  OK(weft_memset(f.memories[WINDOW], 0, sizeof first, r->stream));
  FAILS(await_failure(r->comm), WEFT_MISMATCH, "101 x f32");
  sleep_ms(200);
  OK(weft_memcpy(&first, f.memories[WINDOW], sizeof first, other));
  OK(weft_stream_synchronize(other));
  EXPECT_THAT(first != 0, "work behind the failed kernel ran before the abort");
  weft_comm_abort(r->comm);
  verify_failed(&f, &t);
  FAILS(weft_comm_status(r->comm), WEFT_MISMATCH, "101 x f32");
  weft_stream_destroy(other);
  tear_down(&f);
}

Test(hold, kernels_stay_until_abort) { RUN(held_until_abort, 2); }

/* A coll's scratch is no memory of the program's, so the parent stays as it is. With the fixture's windows it is
 * aborted, which also ends a call that waits for the excluded rank, and would hold. */
static void shrunk_while_waiting(rank *r) {
  weft_comm *children[3] = {NULL};
  weft_coll *coll;
  OK(weft_comm_split(r->comm, 0, 0, &(weft_options){sizeof(weft_options), .hold = true}, &children[0]));
  rank held = *r;
  held.comm = children[0];
  OK(weft_coll_create(held.comm, &(weft_coll_options){sizeof(weft_coll_options), .scratch_bytes = 1 << 20}, &coll));
  if (r->index == 0) OK(weft_comm_shrink(held.comm, (int[]){1}, 1, NULL, &children[1]));
  OK(weft_coll_barrier(coll, r->stream, NULL));
  OK(weft_coll_synchronize(coll));
  fixture f = set_up(&held, 4096, usual);
  trial t = {100, WEFT_F32};
  if (r->index == 0) {
    prepare(&f, &t);
    OK(start(&f, &t, r->stream));
    OK(weft_comm_shrink(held.comm, (int[]){1}, 1, NULL, &children[2]));
    verify_failed(&f, &t);
  }
  FAILS(await_failure(held.comm), WEFT_ABORTED, "rank 0 has shrunk the comm");
  meet(r);
  weft_coll_destroy(coll);
  tear_down(&f);
  for (int i = 0; i < 3; i++) weft_comm_destroy(children[i]);
}

Test(shrink, aborts_the_parent_only_if_the_program_has_windows_on_it) {
  if (!on_cpu()) cr_skip_test("a GPU's set-up can wait for the call");
  RUN(shrunk_while_waiting, 2, .processes = true);
}

static void abort_while_waiting(rank *r) {
  fixture f = set_up(r, 4096, usual);
  trial t = {1000, WEFT_F32};
  prepare(&f, &t);
  if (r->index != 1) OK(start(&f, &t, r->stream));
  meet(r);
  if (r->index == 1) weft_comm_abort(r->comm);
  else verify_failed(&f, &t);
  FAILS(weft_comm_status(r->comm), WEFT_ABORTED, "rank 1 aborted");
  tear_down(&f);
}

Test(abort, reaches_every_rank) { RUN(abort_while_waiting, 3, .settings = {"WEFT_TIMEOUT_MS=0"}); }

static void window_gone_on_one_rank(rank *r) {
  fixture f = set_up(r, 4096, usual);
  if (r->index == 0) {
    weft_window_destroy(f.windows[OTHER_WINDOW]);
    OK(weft_comm_trim(r->comm));
    f.windows[OTHER_WINDOW] = NULL;
  }
  run_doomed(&f, &(trial){1000, WEFT_F32, .algorithm = "bulk", .in = r->index ? OTHER_WINDOW : WINDOW, .out = WINDOW});
  FAILS(weft_comm_status(r->comm), WEFT_INVALID, "rank 1 passed a buffer in a window that rank 0 has destroyed");
  tear_down(&f);
}

Test(windows, one_that_is_gone_is_an_error_and_no_fault) { RUN(window_gone_on_one_rank, 2); }

static void bad_arguments(rank *r) {
  fixture f = set_up(r, 4096, usual);
  char *data = f.memories[PLAIN];
  weft_coll *coll = NULL;
#define CALL(in, out, count, type, op, ...)                   \
  weft_allreduce(f.coll, in, out, count, type, op, r->stream, \
                 &(weft_call_options){sizeof(weft_call_options), __VA_ARGS__})
  FAILS(CALL(data, data, 1, (weft_type)99, WEFT_SUM), WEFT_INVALID, "99 is not a weft_type");
  FAILS(CALL(data, data, 1, WEFT_F32, (weft_op)99), WEFT_INVALID, "99 is not a weft_op");
  FAILS(CALL(data, data, 1, WEFT_F32, WEFT_SUM, .accumulation = 4), WEFT_INVALID, "4 is not a weft_accumulation");
  FAILS(CALL(data, data, 1, WEFT_BF16, WEFT_SUM, .accumulation = WEFT_ACCUMULATE_F16), WEFT_INVALID,
        "bf16 cannot accumulate in f16");
  FAILS(CALL(data, data, 1, WEFT_I32, WEFT_SUM, .accumulation = WEFT_ACCUMULATE_F32), WEFT_INVALID,
        "i32 cannot accumulate in f32");
  FAILS(CALL(NULL, data, 1, WEFT_F32, WEFT_SUM), WEFT_INVALID, "NULL");
  FAILS(CALL(data + 2, data + 2, 1, WEFT_F32, WEFT_SUM), WEFT_INVALID, "aligned");
  FAILS(CALL(data, data + 4, 2, WEFT_F32, WEFT_SUM), WEFT_INVALID, "overlap");
  FAILS(CALL(data, data, SIZE_MAX / 2, WEFT_F32, WEFT_SUM), WEFT_INVALID, "more than any memory");
  FAILS(CALL(data, data, 1, WEFT_F32, WEFT_SUM, "ring"), WEFT_INVALID,
        "one_shot two_shot pull_packets short_bulk bulk staged");
  FAILS(CALL(data, data, 1, WEFT_F32, WEFT_SUM, .blocks = 5000), WEFT_INVALID, "not 5000");
  FAILS(CALL(data, data, 1, WEFT_F32, WEFT_SUM, .blocks = -1), WEFT_INVALID, "blocks is -1");
  FAILS(CALL(data, data, 1, WEFT_F32, WEFT_SUM, .threads = 33), WEFT_INVALID, "threads is 33");
  FAILS(CALL(data, data, 1, WEFT_F32, WEFT_SUM, "bulk", .threads = 1024), WEFT_INVALID, "to 512");
  OK(CALL(NULL, NULL, 0, WEFT_F32, WEFT_SUM, "ONE_SHOT"));
#undef CALL
  FAILS(weft_broadcast(f.coll, data, data, 1, WEFT_F32, 2, r->stream, NULL), WEFT_INVALID, "the root is 2");
  FAILS(weft_gather(f.coll, data, data, 1, WEFT_F32, -1, r->stream, NULL), WEFT_INVALID, "the root is -1");
  FAILS(weft_gather(f.coll, data, NULL, 1, WEFT_F32, r->index, r->stream, NULL), WEFT_INVALID, "NULL");
  FAILS(weft_allgather(f.coll, data + (r->index ? 0 : 8), data, 2, WEFT_F32, r->stream, NULL), WEFT_INVALID, "overlap");
  FAILS(weft_alltoall(f.coll, data + 8, data, 2, WEFT_F32, r->stream, NULL), WEFT_INVALID, "overlap");
  FAILS(weft_coll_call(f.coll, &(weft_call){WEFT_COLLECTIVES}, r->stream, NULL), WEFT_INVALID, "not a weft_collective");
  FAILS(weft_allreduce(f.coll, data, data, 1, WEFT_F32, WEFT_PREMULTIPLIED_SUM, r->stream, NULL), WEFT_INVALID,
        "a factor");
  size_t twos[] = {2, 2}, close[] = {1, 0}, huge[] = {0, SIZE_MAX / 2};
#define GATHER(in, counts, offsets) \
  weft_allgatherv(f.coll, in, data, (weft_parts){counts, offsets}, WEFT_F32, r->stream, NULL)
  FAILS(GATHER(data + 64, NULL, NULL), WEFT_INVALID, "a count for each rank");
  FAILS(GATHER(data + 64, twos, close), WEFT_INVALID, "parts for ranks 0 and 1 overlap");
  FAILS(GATHER(data + 64, huge, NULL), WEFT_INVALID, "more than any memory");
  FAILS(GATHER(data + 64, twos, huge), WEFT_INVALID, "more than any memory");
  FAILS(GATHER(data + 4, twos, NULL), WEFT_INVALID, "overlaps rank 0's part");
#undef GATHER
  OK(weft_broadcast(f.coll, r->index ? NULL : data, data, 1, WEFT_F32, 0, r->stream, NULL));
  OK(weft_stream_synchronize(r->stream));
  weft_coll_options options = {sizeof options, .scratch_bytes = r->index ? 100 : 1 << 20};
  FAILS(weft_coll_create(r->comm, &options, &coll), WEFT_INVALID, "rank 1: scratch_bytes is 100");
  options.scratch_bytes = (r->index + 1) << 20;
  FAILS(weft_coll_create(r->comm, &options, &coll), WEFT_MISMATCH, "rank 1 for 2097152");
  EXPECT(!coll);
  check_trial(&f, (trial){1000, WEFT_F32});
  tear_down(&f);
}

Test(arguments, bad_ones_are_refused_and_harm_nothing) { RUN(bad_arguments, 2); }
