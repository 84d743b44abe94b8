/* Many mixed calls, eager and in graphs, beside a matrix product and across the wrap of the epoch's 32-bit flag.
 *
 * A host could not check so many. So calls come in batches: the first run of each is checked against the reference, and
 * the device then repeats it from the same inputs, and compares every byte with that run's. */
#include <stdio.h>
#include <sys/param.h>
#include <weft/tune.h>

#include "algorithms/collectives/state/coll.h"
#include "tests/collectives/random_trial.h"
#include "tests/collectives/soak_kernels.h"
#include "tests/runtime/windows.h"

enum { BATCH = 64, REGIONS = 2 * MEMORIES, MARGIN = 4 * GUARD_BYTES };

typedef struct soak {
  fixture f, slices[BATCH];
  trial calls[BATCH];
  size_t largest, used; /* by a call; by the batch, of each region */
  char *before, *after; /* copies of the regions */
  uint64_t *differences;
  multiply_args product;
  weft_shape shape;
  weft_stream competitor;
} soak;

static char *region(const soak *s, int i) { return s->f.memories[i / 2] + i % 2 * s->f.half; }

/* Each call has its own slice of every region, so that none waits for the host. */
static void draw_batch(soak *s, long first, seeds *from) {
  size_t largest =
      on_cpu() || first / BATCH % 16 == 1 ? s->largest : s->largest / 32; /* long calls are slow to check */
  s->used = 0;
  for (int i = 0; i < BATCH; i++) {
    trial *t = &s->calls[i];
    *t = draw_trial(&s->f, first + i, largest, from);
    t->factor_on_device = false; /* the fixture has room for one */
    s->slices[i] = s->f;
    for (memory m = PLAIN; m < MEMORIES; m++) s->slices[i].memories[m] += s->used;
    size_t bytes = weft_size_of_count(t->collective, t->type, s->f.r->count, t->count);
    s->used += roundup(bytes, MARGIN) + MARGIN;
    prepare(&s->slices[i], t);
  }
}

static void queue_batch(const soak *s) {
  for (int i = 0; i < BATCH; i++) OK(start(&s->slices[i], &s->calls[i], s->f.r->stream));
}

static void keep_regions(const soak *s, char *copy) {
  for (int i = 0; i < REGIONS; i++) OK(weft_memcpy(copy + i * s->used, region(s, i), s->used, s->f.r->stream));
}

static void queue_repeat(const soak *s) {
  weft_stream stream = s->f.r->stream;
  for (int i = 0; i < REGIONS; i++) OK(weft_memcpy(region(s, i), s->before + i * s->used, s->used, stream));
  queue_batch(s);
  for (int i = 0; i < REGIONS; i++) {
    compare_args args = {(uint64_t *)region(s, i), (uint64_t *)(s->after + i * s->used), s->used / 8, s->differences};
    OK(weft_launch(&compare_words, s->shape, &args, stream));
  }
}

static void run_batch(const soak *s, int runs) {
  rank *r = s->f.r;
  keep_regions(s, s->before);
  queue_batch(s);
  for (int i = 0; i < BATCH; i++) verify(&s->slices[i], &s->calls[i]);
  keep_regions(s, s->after);
  weft_graph *graph;
  OK(weft_graph_begin(r->stream));
  queue_repeat(s);
  OK(weft_graph_end(r->stream, &graph));
  meet(r); /* to make or destroy a graph may wait for another thread's kernel */
  for (int run = 1; run < runs; run++) {
    OK(weft_launch(&multiply_matrices, s->shape, &s->product, s->competitor));
    if (run % 2) OK(weft_graph_launch(graph, r->stream));
    else queue_repeat(s);
  }
  uint64_t differences = word_at(r, s->differences);
  OK(weft_comm_status(r->comm));
  EXPECT_THAT(!differences, "%lu words differ in repeats of the calls from %lu on", differences, s->calls[0].seed);
  OK(weft_stream_synchronize(s->competitor));
  meet(r);
  weft_graph_destroy(graph);
}

static void equip(soak *s, rank *r) {
  weft_device_info device;
  OK(weft_device_describe(weft_comm_device(r->comm), &device));
  *s = (soak){.largest = on_cpu() ? 1 << 14 : 1 << 20, .product.order = on_cpu() ? 64 : 512};
  s->shape = on_cpu() ? (weft_shape){1, 1} : (weft_shape){device.processors, 256};
  s->f = set_up(r, BATCH * (s->largest + MARGIN),
                (weft_coll_options){.scratch_bytes = 2 << 20}); /* so that long calls are split */
  size_t matrices = 3 * s->product.order * s->product.order * sizeof(float);
  OK(weft_alloc(REGIONS * s->f.half, (void **)&s->before));
  OK(weft_alloc(REGIONS * s->f.half, (void **)&s->after));
  OK(weft_alloc(sizeof *s->differences, (void **)&s->differences));
  OK(weft_alloc(matrices, (void **)&s->product.matrices));
  OK(weft_memset(s->differences, 0, sizeof *s->differences, r->stream));
  OK(weft_memset(s->product.matrices, 0x3c, matrices, r->stream));
  OK(weft_stream_create(&s->competitor));
  OK(weft_kernel_load(&compare_words, s->shape.threads, NULL));
  OK(weft_kernel_load(&multiply_matrices, s->shape.threads, NULL));
}

static void soak_for(rank *r, long batches, int runs) {
  soak s;
  equip(&s, r);
  seeds from = seeds_of(r);
  uint64_t *epoch = &s.f.coll->constants.head->epoch, wrap = UINT64_C(1) << 32;
  upload(r, epoch, &(uint64_t){(wrap - batches * runs * BATCH / 2) << WEFT_EPOCH_SHIFT}, sizeof *epoch);
  meet(r);
  for (long batch = 0; batch < batches; batch++) {
    draw_batch(&s, batch * BATCH, &from);
    run_batch(&s, runs);
    if (!r->index && runs > 2 && batch % 8 == 7) fprintf(stderr, "%ld calls are right\n", (batch + 1) * runs * BATCH);
  }
  EXPECT(word_at(r, epoch) >> WEFT_EPOCH_SHIFT > wrap);
  meet(r);
  weft_stream_destroy(s.competitor);
  void *buffers[] = {s.before, s.after, s.differences, s.product.matrices};
  for (size_t i = 0; i < sizeof buffers / sizeof *buffers; i++) OK(weft_free(buffers[i]));
  tear_down(&s.f);
  OK(weft_comm_trim(r->comm));
}

/* Two short rounds make what a process keeps: the driver's pools grow to the largest graph and the deepest queue.
 * The CPU target's pool of threads grows with the calls' overlap,
 * and its free memory is the machine's. */
static void long_job(rank *r) {
  int runs = on_cpu() ? 4 : 256;
  int64_t calls = on_cpu() ? (SANITIZED ? 500 : 2000) : 1 << 20;
  OK(weft_setting_number("WEFT_TEST_SOAK_CALLS", 1, INT32_MAX, &calls));
  size_t free_before, free_after;
  long batches = howmany(calls, (long)runs * BATCH);
  soak_for(r, batches, 2);
  soak_for(r, 2, runs);
  usage before = usage_now(r);
  OK(weft_device_free_bytes(&free_before));
  meet(r);
  soak_for(r, batches, runs);
  if (on_cpu()) before.threads = usage_now(r).threads;
  expect_usage(r, before);
  OK(weft_device_free_bytes(&free_after));
  EXPECT_THAT(on_cpu() || free_after >= free_before, "%zu bytes of the device are gone", free_before - free_after);
  meet(r);
}

Test(soak, on_8_ranks) { RUN(long_job, 8); }
