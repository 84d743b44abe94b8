/* `weft bench`, run as a user runs it. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "tests/harness/programs.h"

#define BENCH(status, ranks, arguments) \
  SHELL(status, "WEFT_CPU_WARP_SIZE=4 WEFT_SOCKET_IFNAME=lo tools/weft run -n %d tools/weft bench %s", ranks, arguments)

static int lines_with(const char *words) {
  int count = 0;
  for (const char *at = output; (at = strstr(at, words)); at = strchrnul(at, '\n')) count++;
  return count;
}

/* The first number for `key` on the line of JSON that has `words`. */
static double number_in(const char *words, const char *key) {
  const char *line = strstr(output, words), *at = line ? strstr(line, key) : NULL;
  cr_assert(at && at < strchrnul(line, '\n'), "no %s after %s in:\n%s", key, words, output);
  return strtod(at + strlen(key) + strlen("\": "), NULL);
}

Test(bench, sizes_and_rates_mean_what_they_do_in_nccl_tests) {
  BENCH(0, 3, "all -r 2 -n 1 --json 1000");
  static const struct {
    const char *name;
    double bytes, count, bus;
  } wanted[] = {{"\"allreduce\"", 1000, 500, 4.0 / 3},
                {"\"allgather\"", 960, 160, 2.0 / 3},
                {"\"reduce_scatter\"", 960, 160, 2.0 / 3},
                {"\"broadcast\"", 1000, 500, 1},
                {"\"reduce\"", 1000, 500, 1},
                {"\"gather\"", 960, 160, 2.0 / 3},
                {"\"scatter\"", 960, 160, 2.0 / 3},
                {"\"alltoall\"", 960, 160, 2.0 / 3},
                {"\"sendrecv\"", 1000, 500, 1}};
  for (size_t i = 0; i < sizeof wanted / sizeof *wanted; i++) {
    const char *name = wanted[i].name;
    cr_expect(number_in(name, "bytes") == wanted[i].bytes && number_in(name, "count") == wanted[i].count, "%s", output);
    cr_expect_float_eq(number_in(name, "algbw") * number_in(name, "\"us") * 1e3 / wanted[i].bytes, 1, 1e-2, "%s", name);
    cr_expect_float_eq(number_in(name, "busbw") / number_in(name, "algbw"), wanted[i].bus, 1e-3, "%s", name);
  }
  cr_expect(number_in("\"barrier\"", "\"us") > 0);
  cr_expect_eq(lines_with("\"in_place\""), 8, "%s", output);
}

Test(bench, sweeps_sizes_on_both_kinds_of_memory) {
  BENCH(0, 2, "All-Reduce all_gather -b 1k -e 4KiB -f 4 -g 1 -d float -n 1 --memory all --no-in-place");
  SAYS("# allgather by weft: 2 ranks");
  SAYS("window memory");
  SAYS("time   algbw   busbw  #wrong");
  cr_expect_eq(lines_with("1024           256       f32     sum      -1"), 2, "%s", output);
  cr_expect_eq(lines_with("4096           512       f32    none      -1"), 2, "%s", output);
  cr_expect_eq(lines_with("N/A"), 8, "%s", output);
  cr_expect_eq(lines_with("# Out of bounds values : 0 OK"), 4, "%s", output);
}

Test(bench, has_exact_inputs_for_every_type_and_operator) {
  BENCH(0, 3, "allreduce -d all -o all --accumulation native -n 1 --no-in-place 512");
  cr_expect_eq(lines_with("N/A"), 16 * 6, "%s", output);
  BENCH(0, 9, "reduce_scatter -d e5m2 -o sum,mulsum --accumulation native -n 1 --no-in-place 576");
  cr_expect_eq(lines_with("N/A"), 2, "%s", output);
}

Test(bench, runs_the_cases_given_and_skips_those_refused) {
  BENCH(0, 2, "allreduce --window 1K:ring 4K:bulk:2 1K:bulk:2:129 0 1K::3");
  SAYS("# skipped 1024 bytes of f16, sum: rank 0: ");
  SAYS("threads is 129");
  SAYS("  bulk:2:");
  SAYS(":3:");
  BENCH(0, 2, "sendrecv 1K::2");
  SAYS("N/A  :2:0\n");
  BENCH(1, 2, "allreduce --json 1K:ring");
  SAYS("\\u0022ring\\u0022");
  SAYS("every case was skipped");
}

Test(bench, counts_wrong_elements_and_then_fails) {
  if (!on_cpu()) cr_skip_test("the faulty library uses host memory");
#define LONE "--library tests/tools/liblone_nccl.so --json -d f64 "
  BENCH(0, 1, LONE "allreduce allgather gather -o sum,max --memory all 800");
  cr_expect_eq(lines_with("\"in_place\""), 2, "%s", output);
  SAYS("ncclAllReduce returned 4");
  SAYS("the library has no ncclGather");
  SAYS("the library has no ncclCommWindowRegister");
  BENCH(1, 1, LONE "allreduce 32000 40000 800");
  SAYS("some results are wrong");
  cr_expect_eq(number_in("32000", "wrong"), 3);
  cr_expect_eq(number_in("40000", "wrong"), 5000);
  cr_expect_eq(number_in("\"bytes\": 800", "wrong"), 0);
  /* A part of 2,042 elements is two whole periods of the usual pattern. */
  BENCH(1, 2, LONE "allreduce allgather scatter -r 1 32672");
  cr_expect_gt(number_in("\"allreduce\"", "wrong"), 0.9 * 2 * 4084);
  cr_expect_eq(number_in("\"allgather\"", "wrong"), 2 * 2042);
  cr_expect_eq(number_in("\"scatter\"", "wrong"), 2 * 2042);
}

Test(bench, measures_the_drop_in) {
  /* On the CPU target, the drop-in's copy of weft cannot use the benchmark's streams. */
  BENCH(on_cpu(), 2, "allreduce --library bindings/nccl/libnccl.so.2 1024");
  SAYS(on_cpu() ? "ncclAllReduce returned 4" : "1024           512");
}

Test(bench, explains_its_use) {
  SHELL(0, "tools/weft bench --help");
  SAYS("usage: weft run -n RANKS weft bench");
  static const char *const wrong[][2] = {{"1K", "usage:"},
                                         {"allredux", "no collective \"allredux\"; choose from: allreduce"},
                                         {"reduce -d f16,f17", "no type \"f17\""},
                                         {"reduce -b 1.5K", "\"1.5K\" is not a size"},
                                         {"reduce -b 2K -e 1K", "-b 2K is more than -e 1K"},
                                         {"reduce -f 1", "-f takes a whole number from 2"},
                                         {"reduce -i 1", "more than 4096 sizes"},
                                         {"reduce -e 1K 2K", "not both"},
                                         {"reduce 1K:bulk:x", "not \"x\""},
                                         {"reduce 1K:bulk --library x", "give sizes alone"},
                                         {"reduce 1K -r 1", "the last rank is 0"}};
  for (size_t i = 0; i < sizeof wrong / sizeof *wrong; i++) {
    BENCH(2, 1, wrong[i][0]);
    SAYS(wrong[i][1]);
  }
}
