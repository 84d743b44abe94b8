/* The benchmarks of what set-up costs, run as a user runs them. */
#include "tests/harness/programs.h"

Test(benchmarks, the_bootstraps_counts_its_sockets) {
  SHELL(
      0,
      "tools/weft run -n 3 tests/bench/bootstrap | awk '$2 == \"sockets\" && $3 >= 3 && $4 <= 5 { print \"few\" } 1'");
  SAYS("few"); /* a listener, and one or two wires to each of the others */
  SAYS("resident, KiB");
}
