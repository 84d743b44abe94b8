/* A rank that is held up in a plan while another fails gets no wrong value, and gives none. */
#include "tests/collectives/held_rank.h"

#include "tests/plan/plans.h"

TestSuite(a_held_rank, .init = open_folder, .fini = close_folder);

static void load_plan(const fixture *f, const void *t) { load(f, ((const trial *)t)->algorithm); }

static void hold_plans(rank *r) {
  fixture f = set_up(r, 1, (weft_coll_options){.scratch_bytes = 1 << 20});
  for (char name[32], *at = NULL; next_name(&at, name);)
    hold_trial(r, (trial){.algorithm = name, .in = WINDOW, .collective = load(&f, name)}, load_plan);
  tear_down(&f);
}

Test(a_held_rank, in_each_bundled_plan_of_a_domain) {
  write_plans(3,
              "allreduce_packets allreduce_direct allreduce_ring allreduce_pipelined allreduce_switch "
              "allgather_direct reduce_scatter_direct alltoall_direct");
  RUN(hold_plans, 3, .settings = {"WEFT_ORDER=any"});
}
