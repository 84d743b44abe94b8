/* The examples and the benchmark of transfers, run as a user runs them. */
#include "tests/harness/programs.h"

/* The first decoder starts before the prefill process, and the last stands for another machine. */
Test(examples, a_kv_cache_goes_to_decoders_that_come_and_go) {
  SHELL(0,
        "run() { examples/transfers/kv_cache $1 127.0.0.1:$(($$ %% 60000 + 1024)) $2; };"
        "run decode 7 & run prefill 3 & run decode 8 && WEFT_HOST_ID=far run decode 9 && wait");
  SAYS("prompt 7: 131072 of 131072 bytes are right");
  SAYS("prompt 8: 131072 of 131072 bytes are right");
  SAYS("prompt 9: 131072 of 131072 bytes are right");
  SAYS("decoder 3 has gone");
}

Test(examples, weights_go_to_workers_that_shard_them_differently) {
  SHELL(0, "tools/weft run -n 5 examples/transfers/weights 2");
  SAYS("columns from 0: 80640 of 80640 weights are right");
  SAYS("columns from 280: 80640 of 80640 weights are right");
  SAYS("columns from 560: 80640 of 80640 weights are right");
}

Test(benchmarks, run_and_check_their_results) {
  SHELL(0, "tools/weft run -n 2 tests/transfers/bench --host tcp 65536 4096");
  SAYS("tcp             4096");
  SHELL(2, "tests/transfers/bench tcp 65536 5000");
}
