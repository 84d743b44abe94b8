/* Calls that overlap, are replayed or are queued deep need nothing from the caller between them. */
#include <stdlib.h>

#include "algorithms/moe/moe.h"
#include "tests/moe/fixture.h"

static const weft_moe_options small = {.scratch_bytes = 256 << 10, .max_blocks = 2, .max_tokens = 64};

static void check_and_discard(run **runs, int count) {
  for (int i = 0; i < count; i++) {
    check_dispatch(runs[i]);
    check_combine(runs[i]);
    discard(runs[i]);
  }
}

static void three_batches(rank *r) {
  fixture f = set_up(r, 8 << 20, small);
  run *runs[3];
  for (int by_expert = 0; by_expert < 2; by_expert++) {
    for (int i = 0; i < 3; i++) runs[i] = prepare(&f, (trial){128 << i, 4, 8, {20, 7 + i}, by_expert, .seed = i});
    for (int i = 0; i < 3; i++) OK(start_dispatch(runs[i]));
    for (int i = 3; i--;) OK(start_combine(runs[i]));
    check_and_discard(runs, 3);
  }
  tear_down(&f);
}

Test(moe_in_flight, three_batches_are_dispatched_before_any_is_combined) {
  RUN(three_batches, 4);
  RUN(three_batches, 4, .domains = "0011");
}

static void two_sends(rank *r) {
  fixture f = set_up(r, 8 << 20, small);
  run *runs[3];
  for (int i = 0; i < 3; i++)
    runs[i] = prepare(&f, (trial){136, 4, 8, {8, 5}, true, WEFT_MOE_QUANTIZE, .seed = i, .split = true});
  /* Sends wait for no peer: each rank's have ended before the next rank begins. */
  await_flag(r, r->index);
  for (int i = 0; i < 2; i++) OK(start_dispatch(runs[i]));
  OK(weft_moe_synchronize(f.moe));
  r->board->flag++;
  FAILS(start_combine(runs[0]), WEFT_INVALID, "receive it first");
  FAILS(start_dispatch(runs[2]), WEFT_EXHAUSTED, "2 dispatches have sent and not received");
  OK(weft_moe_receive(f.moe, runs[1]->dispatched, r->stream));
  OK(weft_moe_receive(f.moe, runs[0]->dispatched, r->stream));
  OK(start_dispatch(runs[2]));
  for (int i = 0; i < 2; i++) {
    OK(start_combine(runs[i]));
    OK(weft_memset(runs[i]->arrays[MADE].device, 0, runs[i]->arrays[MADE].bytes, r->stream));
  }
  OK(weft_moe_receive(f.moe, runs[2]->dispatched, r->stream));
  FAILS(start_combine(runs[2]), WEFT_EXHAUSTED, "2 combines");
  runs[2]->combine.ticket = NULL;
  OK(start_combine(runs[2]));
  check_and_discard(runs, 3);
  tear_down(&f);
}

Test(moe_in_flight, two_batches_may_have_only_sent_and_a_third_is_refused) {
  RUN(two_sends, 4);
  RUN(two_sends, 4, .domains = "0011");
}

static void reused_handle(rank *r) {
  fixture f = set_up(r, 8 << 20, small);
  trial t = {64, 3, 6, {40, 11}, .routed_apart = true};
  run *first = prepare(&f, t);
  t.hidden = 264, t.format = WEFT_MOE_E4M3;
  run *second = prepare(&f, t);
  queue_calls(first);
  second->batch.handle = first->batch.handle;
  second->t.routed_apart = false;
  OK(weft_memcpy(second->arrays[COUNTS].device, first->arrays[COUNTS].device, first->arrays[COUNTS].bytes, r->stream));
  queue_calls(second);
  check_and_discard((run *[]){first, second}, 2);
  tear_down(&f);
}

Test(handles, serve_again_for_rows_of_another_kind) { RUN(reused_handle, 3, .domains = "001"); }

static void replays(rank *r) {
  fixture f = set_up(r, 8 << 20, small);
  run *runs[] = {prepare(&f, (trial){136, 4, 8, {8, 5}, true, WEFT_MOE_QUANTIZE, .split = true}),
                 prepare(&f, (trial){256, 4, 8, {60, 9}, .direct = true, .lenders = 5}),
                 prepare(&f, (trial){8, 2, 4, {3}})};
  weft_graph *graph;
  OK(weft_graph_begin(r->stream));
  for (int i = 0; i < 2; i++) queue_calls(runs[i]);
  OK(weft_graph_end(r->stream, &graph));
  meet(r);
  for (int replay = 1; replay <= 12; replay++) {
    for (int i = 0; i < 3; i++) reload(runs[i], 3 * replay + i);
    OK(weft_graph_launch(graph, r->stream));
    if (replay % 3 == 0) queue_calls(runs[2]);
    for (int i = 0; i < 2; i++) check_dispatch(runs[i]), check_combine(runs[i]);
  }
  check_and_discard(runs, 3);
  meet(r);
  weft_graph_destroy(graph);
  tear_down(&f);
}

Test(state_frozen_in_a_graph, each_replay_follows_its_own_routes) {
  RUN(replays, 4);
  RUN(replays, 4, .domains = "0011");
}

/* Calls alternate between two streams, ranks take turns to be late, and exposed rows are overwritten at once. */
static void deep_queue(rank *r) {
  enum { CALLS = 12 };
  fixture f = set_up(r, 32 << 20, small);
  weft_stream streams[2] = {r->stream};
  run *runs[CALLS];
  OK(weft_stream_create(&streams[1]));
  for (int i = 0; i < CALLS; i++)
    runs[i] = prepare(&f, (trial){256, 4, 6, {50, 2, 31}, i % 2, .seed = i, .direct = i % 4 == 0, .lenders = i % 8});
  meet(r);
  for (int i = 0; i < CALLS; i++) {
    if (i % r->count == r->index) sleep_ms(5);
    r->stream = streams[0];
    OK(start_dispatch(runs[i]));
    r->stream = streams[1];
    OK(start_combine(runs[i]));
    OK(weft_memset(runs[i]->arrays[MADE].device, 0, runs[i]->arrays[MADE].bytes, r->stream));
  }
  check_and_discard(runs, CALLS);
  OK(weft_stream_synchronize(streams[1]));
  r->stream = streams[0];
  tear_down(&f);
  weft_stream_destroy(streams[1]);
}

Test(two_streams_one_comm, calls_run_in_the_order_issued) { RUN(deep_queue, 3); }

/* The first moe's call cannot end before rank 1 comes, and so the second's local one must not have run by then. */
static void in_turn(rank *r) {
  fixture first = set_up(r, 1 << 20, small);
  weft_moe_options options = small;
  options.in_turn_with = first.moe;
  fixture second = set_up(r, 1 << 20, options);
  trial t = {64, 3, 6, {9}};
  run *held = prepare(&first, t), *behind = prepare(&second, t);
  weft_stream streams[2];
  for (int i = 0; i < 2; i++) OK(weft_stream_create(&streams[i]));
  weft_moe_layout layout = {sizeof layout, .by_rank = (int32_t *)behind->arrays[COUNTS].device};
  uint64_t before = word_at(r, layout.by_rank);
  meet(r);
  if (r->index == 1) await_flag(r, 1);
  OK(weft_moe_dispatch(first.moe, &held->batch, &held->dispatch, streams[0]));
  OK(weft_moe_lay_out(second.moe, &behind->batch, behind->dispatch.routes, &layout, streams[1]));
  if (r->index == 0) {
    sleep_ms(100);
    EXPECT(word_at(r, layout.by_rank) == before);
    r->board->flag = 1;
  }
  OK(weft_stream_synchronize(streams[1]));
  EXPECT(word_at(r, layout.by_rank) != before);
  check_dispatch(held);
  discard(held), discard(behind);
  tear_down(&first);
  check_trial(&second, t);
  tear_down(&second);
  for (int i = 0; i < 2; i++) weft_stream_destroy(streams[i]);
}

Test(two_streams_one_comm, moes_that_take_turns_do_not_overlap_and_end_in_any_order) { RUN(in_turn, 2); }

static void large_grid(rank *r) {
  weft_device_info device;
  OK(weft_device_describe(weft_comm_device(r->comm), &device));
  fixture f = set_up(r, 4096, (weft_moe_options){.scratch_bytes = 1 << 20, .max_blocks = WEFT_MOE_MAX_BLOCKS});
  int blocks = weft_moe_footprint_of(f.moe).blocks * weft_comm_topology(r->comm)->ranks_per_device;
  EXPECT(blocks <= device.processors / 2 && blocks > device.processors / 4);
  tear_down(&f);
}

Test(two_streams_one_comm, a_moe_leaves_half_of_the_device_to_other_kernels) { RUN(large_grid, 2); }

/* Every slot queue is made to have had almost 2^32 turns, or 2^63. */
static void wrapping(rank *r) {
  fixture f = set_up(r, 8 << 20, small);
  const moe_constants *constants = &f.moe->constants;
  uint64_t start = ((uint64_t)1 << r->argument) - 3, *flags = calloc(constants->flag_bytes, 1);
  EXPECT(flags);
  for (int slot_queue = 0; slot_queue <= 2 * constants->block_lanes; slot_queue++) {
    upload(r, &constants->state->sequences[slot_queue], &(moe_sequences){start, start}, sizeof(moe_sequences));
    for (int i = 0; i < MOE_QUEUE_WORDS * r->count; i++)
      flags[slot_queue * MOE_QUEUE_WORDS * r->count + i] = (i + 1) % MOE_QUEUE_WORDS ? start << 32 : start;
  }
  upload(r, constants->window, flags, constants->flag_bytes);
  free(flags);
  meet(r);
  for (int i = 0; i < 6; i++) check_trial(&f, (trial){64, 4, 6, {9}, i % 2, .seed = i, .lenders = 1});
  tear_down(&f);
}

Test(counters_that_wrap, leave_results_exact) {
  RUN(wrapping, 3, 32);
  RUN(wrapping, 3, 63);
}
