/* The CPU target as a debugger: it finds what a GPU would hide. */
#include <signal.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <weft/device/channel.h>
#include <weft/device/scale.h>

#include "tests/harness/ranks.h"

WEFT_KERNEL(split_barriers, int, unused) {
  (void)unused;
  weft_sync(weft_thread_index() == 0 ? weft_warp() : weft_block());
}

typedef uint64_t *word_array;

WEFT_KERNEL(note_order, word_array, words) {
  words[1 + weft_thread_index()] = weft_exchange(words, weft_thread_index());
}

static void deadlock(rank *r) {
  OK(weft_launch(&split_barriers, (weft_shape){1, 8}, &(int){0}, r->stream));
  FAILS(weft_stream_synchronize(r->stream), WEFT_GPU, "block 0 of split_barriers is deadlocked");
  FAILS(weft_launch(&split_barriers, (weft_shape){1, 2000}, &(int){0}, NULL), WEFT_INVALID, "2000 threads");
  uint64_t words[9] = {0};
  OK(weft_launch(&note_order, (weft_shape){1, 8}, &(uint64_t *){words}, r->stream));
  OK(weft_stream_synchronize(r->stream));
}

Test(cpu_target, names_a_block_whose_threads_wait_at_different_barriers) { RUN(deadlock, 1); }

static uint64_t order_for(const char *seed) {
  uint64_t words[17] = {0}, order = 0;
  weft_stream stream;
  setenv("WEFT_CPU_SEED", seed, 1);
  OK(weft_stream_create(&stream));
  OK(weft_launch(&note_order, (weft_shape){1, 16}, &(uint64_t *){words}, stream));
  weft_stream_destroy(stream);
  for (int i = 1; i <= 16; i++) order = order << 4 | words[i];
  return order;
}

static void seeded_orders(rank *r) {
  (void)r;
  uint64_t first = order_for("1");
  EXPECT(order_for("1") == first && order_for("2") != first);
}

Test(cpu_target, runs_lanes_in_the_order_that_the_seed_gives) { RUN(seeded_orders, 1, .bare = true); }

typedef enum slip { NONE, NO_BARRIER, NO_FENCE, NO_ACQUIRE, SLIPS } slip;

typedef struct slip_args {
  weft_channel channel;
  slip which;
} slip_args;

/* The last thread's word goes to the peer, whose first thread reads it. */
WEFT_KERNEL(handover, slip_args, a) {
  weft_group block = weft_block();
  uint64_t *words = (uint64_t *)a.channel.local;
  if (block.index == block.size - 1) words[0] = 7;
  if (a.which != NO_BARRIER) weft_sync(block);
  weft_put(block, &a.channel, 64, 0, 8);
  if (a.which != NO_FENCE) weft_publish(block);
  weft_signal_relaxed(block, &a.channel);
  if (a.which != NO_ACQUIRE) weft_wait(block, &a.channel);
  else weft_wait_relaxed(block, &a.channel);
  if (block.index == 0) words[16] = words[8];
}

static void hand_over(rank *r) {
  weft_window *window;
  slip_args args = {.which = (slip)r->argument};
  OK(weft_window_alloc(r->comm, 256, &window));
  OK(weft_channels_create(window, 1, &(int){1 - r->index}, &args.channel));
  OK(weft_launch(&handover, (weft_shape){1, 8}, &args, NULL));
  EXPECT(r->argument != NONE || ((uint64_t *)args.channel.local)[16] == 7);
}

Test(cpu_target, lets_thread_sanitizer_find_a_missing_barrier_fence_or_acquire) {
  if (!FINDS_RACES) cr_skip_test("this needs --config=tsan");
  RUN(hand_over, 2, NONE);
  for (long which = NO_BARRIER; which < SLIPS; which++) {
    job j = {hand_over, 2, which, .settings = {"TSAN_OPTIONS=halt_on_error=1:exitcode=66"}};
    cr_expect_eq(try_job(j), 66 << 8, "slip %ld went unnoticed", which);
  }
}

typedef enum mistake { CONVERT, QUANTIZE, LANES, BARRIER, WARPS, SWITCH_REDUCE, SWITCH_ADD, MISTAKES } mistake;

WEFT_KERNEL(make, mistake, which) {
  weft_pair data[2] = {{0}};
  weft_reduction most = {WEFT_F32, WEFT_MAX};
  if (which == CONVERT) weft_convert(data, WEFT_F32, data + 1, WEFT_I32, 1);
  if (which == QUANTIZE) weft_dequantize((float *)data, data + 1, WEFT_F16, 1, 1);
  if (which == LANES) weft_lanes(3);
  if (which == BARRIER) weft_warps(0, 1, 0);
  if (which == WARPS) weft_warps(1, 64, 1);
  if (which == SWITCH_REDUCE) weft_multicast_reduce(data, most);
  if (which == SWITCH_ADD) weft_multicast_add(data, data[1], 16, WEFT_I8);
}

static void mistaken(rank *r) { OK(weft_launch(&make, (weft_shape){1, 64}, &(mistake){r->argument}, NULL)); }

Test(cpu_target, traps_as_a_gpu_does_on_a_mistake_that_has_no_comm_to_fail) {
  for (long which = 0; which <= MISTAKES; which++) {
    int status = try_job((job){mistaken, 1, which, .bare = true});
    bool trapped = WIFSIGNALED(status) && (WTERMSIG(status) == SIGILL || WTERMSIG(status) == SIGTRAP);
    cr_expect(which < MISTAKES ? trapped : !status, "mistake %ld ended with wait status %#x", which, status);
  }
}
