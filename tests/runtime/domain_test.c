/* What needs the peers' memory to be mapped: packets stored by hand, barriers, and the grid. */
#include "tests/runtime/rig.h"

static void packets_back_and_forth(rank *r) {
  rig g = rig_up(r, 1 << 16);
  EXPECT(!run(&g, &packet_ping_pong, 1, &(packet_args){g.channel, g.found, 300}));
}

Test(data_taken_for_a_flag, packets_of_both_sizes) { RUN(packets_back_and_forth, 2); }

static void barriers(rank *r) {
  enum { SLOTS = 3 };
  size_t words = 64 + weft_barrier_bytes(r->comm, SLOTS);
  rig g = rig_up(r, words + sizeof(uint64_t) * SLOTS * r->count);
  barrier_args args = {.found = g.found, .board = words, .rounds = 20};
  FAILS(weft_barrier_place(g.window, 4, SLOTS, &args.barrier), WEFT_INVALID, "aligned");
  FAILS(weft_barrier_place(g.window, 64, 100, &args.barrier), WEFT_INVALID, "100 barriers take");
  OK(weft_barrier_place(g.window, 64, SLOTS, &args.barrier));
  for (args.who = THREAD; args.who <= BLOCK; args.who++) EXPECT(!run(&g, &barrier_rounds, SLOTS, &args));
  meet(r);
  args.who = BLOCK;
  args.first_slot = r->index == 0 ? SLOTS : 0;
  EXPECT(run(&g, &barrier_rounds, 1, &args) == (uint64_t)g.threads);
  FAILS(weft_comm_status(r->comm), WEFT_INVALID, "offset 3 of a window or barrier whose size is 3");
}

Test(barrier, publishes_to_all_ranks_and_checks_its_slot) {
  for (int ranks = 1; ranks <= 7; ranks += 2) RUN(barriers, ranks);
}

static void within_a_grid(rank *r) {
  rig g = rig_up(r, 1 << 20);
  uint64_t *words = (uint64_t *)g.memory;
  grid_args args = {weft_comm_watch(r->comm), g.found, words, words + 16, 20};
  for (int blocks = 1; blocks <= 8; blocks++) EXPECT(!run(&g, &grid_rounds, blocks, &args));
  run(&g, &group_votes, 2, &args);
  args.state = words + 1;
  for (args.rounds = 0; args.rounds < 6; args.rounds++) /* some grids have more blocks than can be resident */
    run(&g, &epoch_stamps, args.rounds % 2 ? 1 : on_cpu() ? 30 : 3000, &args);
}

Test(grid, barriers_votes_and_epochs) {
  RUN(within_a_grid, 1, .settings = {"WEFT_CPU_JITTER_US=500"});
  if (on_cpu() && !SANITIZED) RUN(within_a_grid, 1, .settings = {"WEFT_CPU_WARP_SIZE=64"});
}
