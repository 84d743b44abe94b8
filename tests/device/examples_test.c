/* The examples of the device library and its benchmark, run as a user runs them. */
#include "tests/harness/programs.h"

/* Each example that computes something checks it, and fails if it is wrong. */
static void expect(const char *program, int ranks, const char *words) {
  SHELL(0, "tools/weft run -n %d %s", ranks, program);
  SAYS(words);
}

Test(examples, ping_pong) { expect("examples/ping_pong", 2, "rank 0 counted 200 hits"); }
Test(examples, packets) { expect("examples/packets", 4, "rank 2 heard 500 from the first and 503 from the last"); }
Test(examples, own_allreduce) { expect("examples/own_allreduce", 3, "rank 2 has 0 wrong sums of 100003"); }
Test(examples, fp8_reduce) { expect("examples/fp8_reduce", 2, "rank 1 has 8192 of 8192 sums within a sixteenth"); }

Test(examples, own_algorithm) {
  SHELL(0, "WEFT_LOG=debug tools/weft run -n 3 examples/own_algorithm");
  SAYS("rank 1: allgather of 4000 bytes by ring on");
  SAYS("as the selector says");
}

Test(examples, gemm_reduce_scatter) {
  expect("examples/gemm_reduce_scatter", SANITIZED ? 2 : 3, "rank 1 has 0 wrong elements of 1536");
}

Test(benchmarks, of_the_device_library_run_and_check_their_results) {
  expect("tests/bench/device", 2, "put_packets");
  expect("tools/weft bench allreduce --type E4M3B15 --accumulation native 1000", 2, "one_shot");
}
