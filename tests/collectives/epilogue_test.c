/* Epilogues of a user's own. */
#include <stdio.h>
#include <weft/epilogue.h>
#include <weft/lanes.h>

#include "tests/collectives/epilogue_kernels.h"
#include "tests/collectives/kernels.h"
#include "tests/collectives/norm_fixture.h"
#include "tests/harness/programs.h"
#include "tests/harness/traffic.h"

enum { ROWS = 6, WIDTH = 512, TAG = 1000 };

static const weft_epilogue_options keep = {sizeof keep, "keep", WEFT_BF16, &keep_sums, sizeof(uint32_t)};

/* With the buffers of a plain allreduce, so that it can be verified as one. */
static weft_status start_kept(const fixture *f, const weft_epilogue *epilogue, const trial *t) {
  weft_rows_call call = {
      sizeof call,      input_of(f, t),
      t->count / WIDTH, WIDTH,
      &(uint32_t){TAG}, {{output_of(f, t), 2 * WIDTH, WEFT_BF16}, {f->memories[OTHER_WINDOW], 4, WEFT_U32}}};
  return weft_allreduce_rows(epilogue, &call, f->r->stream,
                             &(weft_call_options){sizeof(weft_call_options), t->algorithm, t->blocks});
}

static void keeps_the_sums(rank *r) {
  fixture f = set_up_norms(r, ROWS * WIDTH, 0);
  weft_epilogue *epilogue;
  OK(weft_epilogue_register(f.coll, &keep, &epilogue));
  FOR_EACH_SCHEDULE(f) {
    for (int way = 0; way < 4; way++) {
      trial t = {ROWS * WIDTH, WEFT_BF16, .algorithm = algorithm, .in = way % 2, .seed = way, .in_place = way / 2};
      uint32_t tags[ROWS] = {0};
      prepare(&f, &t);
      upload(r, f.memories[OTHER_WINDOW], tags, sizeof tags);
      OK(start_kept(&f, epilogue, &t));
      verify(&f, &t);
      download(r, tags, f.memories[OTHER_WINDOW], sizeof tags);
      for (uint32_t row = 0; row < ROWS; row++) EXPECT(tags[row] == TAG + row);
    }
  }
  tear_down(&f);
}

Test(own_epilogues, get_the_bits_of_an_allreduce_by_every_schedule) {
  RUN(keeps_the_sums, 3);
  RUN(keeps_the_sums, 4, .domains = "0101");
}

static void least_traffic(rank *r) {
  enum { LONG = 48 }; /* rows, which one block would rather pull than send */
  fixture f = set_up_norms(r, LONG * WIDTH, 0);
  weft_epilogue *epilogue;
  OK(weft_epilogue_register(f.coll, &keep, &epilogue));
  size_t bytes = 2 * ROWS * WIDTH, peers = r->count - 1, slices = bytes / r->count * peers;
  const struct {
    trial t;
    size_t stored, loaded;
  } cases[] = {{{ROWS * WIDTH, .algorithm = "one_shot"}, 2 * bytes * peers},
               {{ROWS * WIDTH, .algorithm = "two_shot"}, 4 * slices},
               {{ROWS * WIDTH, .algorithm = "bulk"}, slices, slices},
               {{ROWS * WIDTH, .algorithm = "two_shot", .in = WINDOW}, 2 * slices, slices},
               {{ROWS * WIDTH, .algorithm = "bulk", .in = WINDOW, .in_place = true}, 0, 2 * slices},
               {{ROWS * WIDTH, .algorithm = "bulk", .in = WINDOW}, 0, bytes * peers},
               {{LONG * WIDTH, .algorithm = "one_shot", .blocks = 1, .in = WINDOW}, 0, 2 * LONG * WIDTH * peers},
               {{LONG * WIDTH, .algorithm = "two_shot", .blocks = 1, .in = WINDOW}, 0, 2 * LONG * WIDTH * peers}};
  size_t descriptors = 2 * sizeof(weft_descriptor) * peers;
  for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
    meter *m = start_meter(r);
    OK(start_kept(&f, epilogue, &cases[i].t));
    flow all = stop_meter(m).all;
    EXPECT_THAT(all.stored == cases[i].stored + descriptors && all.loaded == cases[i].loaded,
                "case %zu stores %lu bytes and loads %lu", i, all.stored, all.loaded);
  }
  tear_down(&f);
}

Test(own_epilogues, move_no_more_bytes_than_their_schedule_must) {
  if (!on_cpu()) cr_skip("only the CPU target counts bytes");
  RUN(least_traffic, 4);
}

/* Holds a kernel up after it has posted its descriptor, at its first load of a slice that will go on as packets. */
static void dawdle(void *posted, weft_access access) {
  _Atomic int *state = posted;
  if (*state == 0 && access.kind == WEFT_ACCESS_STORE) *state = 1;
  if (*state != 1 || access.kind != WEFT_ACCESS_LOAD || access.bytes != 8) return;
  *state = 2;
  sleep_ms(30);
}

/* Rank 0 takes no sum, and overwrites its input at once. Its peers are slow to read, yet find what was there. */
static void passes_over_rows(rank *r) {
  fixture f = set_up_norms(r, ROWS * WIDTH, 0);
  weft_epilogue *epilogue;
  weft_epilogue_options first = keep;
  first.kernel = &keep_first_sums;
  OK(weft_epilogue_register(f.coll, &first, &epilogue));
  FOR_EACH_SCHEDULE(f) {
    trial t = {ROWS * WIDTH, WEFT_BF16, .in = WINDOW};
    weft_rows_call call = {sizeof call,
                           input_of(&f, &t),
                           ROWS,
                           WIDTH,
                           &(uint32_t){r->index ? ROWS : 0},
                           {{output_of(&f, &t), 2 * WIDTH, WEFT_BF16}}};
    prepare(&f, &t);
    meet(r);
    _Atomic int state = 0;
    if (on_cpu() && r->index) OK(weft_stream_observe(r->stream, &(weft_observer){dawdle, (void *)&state}));
    OK(weft_allreduce_rows(epilogue, &call, r->stream, &(weft_call_options){sizeof(weft_call_options), algorithm, 1}));
    if (r->index) verify(&f, &t);
    else OK(weft_memset(input_of(&f, &t), 0x3c, 2 * ROWS * WIDTH, r->stream));
    if (on_cpu()) OK(weft_stream_observe(r->stream, NULL));
    OK(weft_stream_synchronize(r->stream));
  }
  OK(weft_comm_status(r->comm));
  tear_down(&f);
}

Test(own_epilogues, may_pass_over_rows) { RUN(passes_over_rows, 3); }

static void another_epilogue(rank *r) {
  fixture f = set_up_norms(r, ROWS * WIDTH, 0);
  weft_epilogue *epilogues[2];
  weft_epilogue_options second = keep;
  second.name = "second";
  OK(weft_epilogue_register(f.coll, &keep, &epilogues[0]));
  OK(weft_epilogue_register(f.coll, &second, &epilogues[1]));
  trial t = {ROWS * WIDTH, WEFT_BF16};
  weft_graph *graph;
  prepare(&f, &t);
  OK(weft_graph_begin(r->stream));
  OK(start_kept(&f, epilogues[r->index], &t));
  OK(weft_graph_end(r->stream, &graph));
  meet(r);
  OK(weft_graph_launch(graph, r->stream));
  verify_failed(&f, &t);
  EXPECT(word_at(r, f.memories[OTHER_WINDOW] + 4 * (ROWS - 2)) == UINT64_MAX);
  FAILS(weft_comm_status(r->comm), WEFT_MISMATCH, "allreduce_rows(6 rows of 512 x bf16, epilogue 1");
  weft_graph_destroy(graph);
  tear_down(&f);
}

Test(own_epilogues, are_told_apart) { RUN(another_epilogue, 2); }

static void bad_epilogues(rank *r) {
  fixture f = set_up_norms(r, ROWS * WIDTH, 0);
  weft_epilogue *epilogue = NULL;
  weft_epilogue_options o;
#define REFUSED(change, status, words) \
  o = keep;                            \
  if (r->index == 1) (void)(change);   \
  FAILS(weft_epilogue_register(f.coll, &o, &epilogue), status, words)
  REFUSED(o.name = "two words", WEFT_INVALID, "rank 1: an epilogue needs a name");
  REFUSED(o.name = "of_17_characters_", WEFT_INVALID, "up to 16");
  REFUSED(o.name = "rmsnorm_f16", WEFT_INVALID, "take another name");
  REFUSED(o.type = WEFT_F32, WEFT_INVALID, "is for f32");
  REFUSED(o.kernel = NULL, WEFT_INVALID, "needs a kernel");
  REFUSED(o.extra_bytes = 100, WEFT_INVALID, "the 100 extra ones");
  REFUSED(o.exact_kernels[WEFT_ROWS_BULK] = &linger, WEFT_INVALID, "kernel linger");
  REFUSED(o.exact_kernels[WEFT_ROWS_BULK] = &keep_sums, WEFT_MISMATCH, "for different schedules");
  REFUSED(o.name = "other", WEFT_MISMATCH, "keep of bf16, but rank 1 other of bf16");
  REFUSED(o.type = WEFT_F16, WEFT_MISMATCH, "rank 1 keep of f16");
#undef REFUSED
  EXPECT(!epilogue);
  char name[32];
  o = keep, o.name = name;
  for (int i = 0; i < 64; i++) sprintf(name, "number_%d", i), OK(weft_epilogue_register(f.coll, &o, &epilogue));
  FAILS(weft_epilogue_register(f.coll, &keep, &epilogue), WEFT_EXHAUSTED, "up to 64");

  trial t = {ROWS * WIDTH, WEFT_BF16};
  weft_rows_call call = {sizeof call, input_of(&f, &t), ROWS, WIDTH};
  FAILS(weft_allreduce_rows(epilogue, &call, r->stream, NULL), WEFT_INVALID, "4 bytes of extra arguments");
  call.extra = name, call.outputs[5] = (weft_row_output){output_of(&f, &t), 6, WEFT_F32};
  FAILS(weft_allreduce_rows(epilogue, &call, r->stream, NULL), WEFT_INVALID, "output 5 needs");
  prepare(&f, &t);
  OK(start_kept(&f, epilogue, &t));
  verify(&f, &t);
  tear_down(&f);
}

Test(own_epilogues, bad_ones_are_refused_on_every_rank) { RUN(bad_epilogues, 2); }

Test(programs, the_example_checks_its_layer_norm) {
  SHELL(0, "tools/weft run -n 3 examples/own_epilogue");
  SAYS("rank 2 has 0 wrong elements of 5000");
}

Test(programs, the_benchmark_times_each_schedule) {
  SHELL(0, "tools/weft run -n 2 tests/bench/fused/schedules 3x256");
  SAYS("two_shot");
}
