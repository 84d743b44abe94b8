/* Each mutant that the verifier accepts must run right, under several schedules, and so under ThreadSanitizer too.
 * mutation_test.py has those that it rejects. */
#include <stdio.h>
#include <unistd.h>

#include "tests/harness/programs.h"
#include "tests/plan/plans.h"

TestSuite(mutants, .init = open_folder, .fini = close_folder);

static bool name_mutant(int number, char name[32]) {
  snprintf(name, 32, "%d", number);
  return !access(path_of(name), R_OK);
}

/* Three calls, as the verifier proves, of which the second is staged. */
static void run_mutants(rank *r) {
  enum { IN_A_COLL = 32 };
  char name[32];
  for (int number = 0; name_mutant(number, name);) {
    fixture f = set_up(r, 8000, (weft_coll_options){.scratch_bytes = 1 << 20, .any_order = true});
    do {
      trial t = {301, WEFT_I32, .algorithm = name, .collective = load(&f, name)};
      for (int call = 0; call < 3; call++) {
        t.seed = 3 * number + call;
        t.in_place = (number + call + r->argument) % 2;
        t.in = t.out = call == 1 ? PLAIN : WINDOW;
        check_trial(&f, t);
      }
      number++;
    } while (number % IN_A_COLL && name_mutant(number, name));
    tear_down(&f);
  }
}

static void try_mutants(const char *plan, int ranks, const char *domains) {
  SHELL(0, PYTHON " -S tests/plan/write_plans.py \"$PLANS\" mutants %s", plan);
  cr_assert(name_mutant(0, (char[32]){0}), "no mutant of %s was accepted", plan);
  RUN(run_mutants, ranks, 0, .domains = domains, .settings = {"WEFT_CPU_SEED=1", "WEFT_CPU_JITTER_US=300"});
  if (!SANITIZED) RUN(run_mutants, ranks, 1, .domains = domains, .settings = {"WEFT_CPU_SEED=2"});
}

Test(mutants, of_allreduce_packets) { try_mutants("allreduce_packets", 3, NULL); }
Test(mutants, of_allreduce_direct) { try_mutants("allreduce_direct", 3, NULL); }
Test(mutants, of_allreduce_ring) { try_mutants("allreduce_ring", 3, NULL); }
Test(mutants, of_allreduce_pipelined) { try_mutants("small_pieces", 3, NULL); }
Test(mutants, of_allreduce_two_nodes) { try_mutants("allreduce_two_nodes", 4, "0011"); }
Test(mutants, of_allgather_direct) { try_mutants("allgather_direct", 3, NULL); }
Test(mutants, of_reduce_scatter_direct) { try_mutants("reduce_scatter_direct", 3, NULL); }
Test(mutants, of_alltoall_direct) { try_mutants("alltoall_direct", 3, NULL); }
Test(mutants, of_port_puts) { try_mutants("port_puts", 2, "01"); }
Test(mutants, of_port_gets) { try_mutants("port_gets", 2, "01"); }
Test(mutants, of_a_port_pipeline) { try_mutants("port_pipeline", 2, "01"); }

Test(mutants, of_allreduce_switch) {
  if (!on_cpu()) cr_skip_test("this needs the CPU target's switch");
  try_mutants("allreduce_switch", 3, NULL);
}
