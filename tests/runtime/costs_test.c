/* The benchmarks of what set-up costs, run as a user runs them. */
#include "tests/harness/programs.h"

Test(benchmarks, the_bootstraps_counts_its_sockets) {
  SHELL(
      0,
      "tools/weft run -n 3 tests/bench/bootstrap | awk '$2 == \"sockets\" && $3 >= 3 && $4 <= 5 { print \"few\" } 1'");
  SAYS("few"); /* a listener, and one or two sockets to each of the others */
  SAYS("resident, KiB");
}

Test(benchmarks, overhead_times_two_comms_and_three_calls) {
  SHELL(0, "WEFT_SOCKET_IFNAME=lo tools/weft run -n 2 tests/bench/overhead");
  SAYS("2  the process's first");
  SAYS("2  a second beside it");
  SAYS("2  broadcast");
  SHELL(1, "tests/bench/overhead ./nothing.so");
  SAYS("nothing.so");
}

/* That library's ranks never hear from each other. */
Test(benchmarks, overhead_checks_another_librarys_sum_and_skips_what_it_lacks) {
  if (!on_cpu()) cr_skip_test("the faulty library uses host memory");
  SHELL(0, "tests/bench/overhead tests/tools/liblone_nccl.so");
  SAYS("the library has no");
  SHELL(1, "tools/weft run -n 2 tests/bench/overhead tests/tools/liblone_nccl.so");
  SAYS("of the sum is 1, not 2");
}
