/* `weft run` and the examples, run as a user runs them. */
#include <stdio.h>
#include <string.h>

#include "tests/harness/programs.h"

Test(weft_run, gives_each_rank_its_place_and_rank_0_the_input) {
  SHELL(0,
        "echo line | tools/weft run -n 3 sh -c 'echo $WEFT_RANK/$WEFT_RANKS/$WEFT_LOCAL_RANK/$1/$(cat)' sh 'a -n' | "
        "sort");
  cr_expect_str_eq(output, "0/3/0/a -n/line\n1/3/1/a -n/\n2/3/2/a -n/\n");
}

Test(weft_run, ends_the_others_when_one_fails) {
  SHELL(7, "tools/weft run -n 3 --grace 0 sh -c 'trap \"\" TERM; test $WEFT_RANK = 1 && exit 7; exec sleep 1000'");
  SAYS("rank 1 exited with status 7");
  SHELL(137, "tools/weft run -n 1 sh -c 'kill -9 $$'");
  SAYS("signal 9");
}

Test(weft_run, passes_a_signal_on) { SHELL(143, "tools/weft run -n 2 sh -c 'kill $PPID; exec sleep 1000'"); }

Test(weft_run, leaves_the_gpu_alone) {
  if (on_cpu()) cr_skip_test("this needs a GPU");
  SHELL(0, "tools/weft run -n 1 sh -c 'ls -l /proc/$PPID/fd'");
  cr_expect(!strstr(output, "/dev/nvidia") && !strstr(output, "/dev/kfd"), "%s", output);
}

Test(weft_run, explains_its_use) {
  SHELL(0, "tools/weft --help && tools/weft run --help");
  SAYS("usage: weft run -n RANKS");
  SHELL(2, "tools/weft walk");
  SAYS("no command \"walk\"");
  SHELL(2, "tools/weft run -n 2x true");
  SAYS("not \"2x\"");
  SHELL(2, "tools/weft run -n 2");
  SHELL(127, "tools/weft run -n 2 ./nothing");
  SAYS("cannot run ./nothing");
}

Test(command, fails_if_its_output_is_lost) {
  const char *const commands[] = {"--help", "tune --help", "bench allreduce -n 1 1K", "doctor --bytes 4K --json"};
  for (size_t i = 0; i < sizeof commands / sizeof *commands; i++) {
    SHELL(1, "WEFT_CPU_WARP_SIZE=4 tools/weft %s >/dev/full", commands[i]);
    SAYS("cannot write the output");
  }
  SHELL(1, "WEFT_CPU_WARP_SIZE=4 tools/weft bench allreduce -n 1 1K >&-");
  SAYS("cannot write the output");
}

Test(examples, allreduce_checks_its_sums_and_says_where_it_ran) {
  if (SANITIZED) cr_skip_test("its larger sizes would take minutes under a sanitizer");
  SHELL(0, "examples/allreduce");
  SAYS(on_cpu() ? "4 ranks on the CPU target" : weft_target());
  SAYS("4194304");
  SAYS("All sums are right.");
}

static void expect_greetings(void) {
  SAYS("rank 0 received \"greetings from rank 1\"");
  SAYS("rank 1 received \"greetings from rank 0\"");
  SAYS("rank 2 received \"greetings from rank 2\"");
}

Test(examples, swap_under_weft_run) {
  SHELL(0, "tools/weft run -n 3 examples/swap");
  expect_greetings();
  cr_expect(!strstr(output, "weft "), "weft spoke unasked:\n%s", output);
}

Test(examples, swap_under_mpirun) {
  if (shell(output, sizeof output, "mpirun --version | grep 'Open MPI'")) lacks_tool("Open MPI's mpirun");
  SHELL(0,
        "HOME=${TEST_TMPDIR:-/tmp} mpirun --allow-run-as-root --oversubscribe --mca oob_tcp_if_include lo "
        "--mca plm_rsh_agent false -n 3 examples/swap");
  expect_greetings();
}

Test(examples, a_kernel_alone_needs_no_cxx_runtime) {
  if (SANITIZED) cr_skip_test("sanitizers bring their own");
  SHELL(0, "readelf -d examples/swap && nm -C examples/swap | { ! grep -E ' std::|__gxx_|__cxa_(throw|guard)'; }");
  SAYS("libc.so");
  cr_expect(!strstr(output, "stdc++"), "%s", output);
}

Test(log, says_what_is_asked_for) {
  SHELL(0, "WEFT_LOG=INFO tools/weft run -n 2 examples/swap");
  SAYS("weft info");
  SAYS("rank 1 of 2");
  SHELL(0, "WEFT_LOG=warn WEFT_PEER_ACCESS=0 tools/weft run -n 2 examples/swap");
  SAYS("falling back to host memory");
  cr_expect(!strstr(output, "weft info"), "%s", output);
  SHELL(1, "WEFT_LOG=loud examples/swap");
  SAYS("WEFT_LOG must be off, warn, info or debug");
}
