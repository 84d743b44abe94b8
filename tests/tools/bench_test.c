/* `weft bench`, run as a user runs it. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <weft/support.h>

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
  BENCH(0, 3, "allreduce -o average -G 0 -n 1 --drop-in bindings/nccl/libnccl.so.2 1024");
  SAYS("# allreduce by bindings/nccl/libnccl.so.2: 3 ranks");
  SAYS("Out of bounds values : 0 OK");
}

Test(bench, takes_the_flags_of_nccl_tests) {
  BENCH(0, 2, "allgather sendrecv -b 96 -e 96 -t 1 -g 1 -p 0 -a 3 -w 2 -n 1 -m 3 -u 1 -G 0 -c 1 -R 2 -T 100 --json");
  cr_expect_eq(lines_with("\"in_offset\": 1, \"out_offset\": 1, \"group\": 3, \"eager\": true"), 2, "%s", output);
  cr_expect_eq(lines_with("\"window\""), 2, "%s", output);
  BENCH(0, 2, "allreduce 96 -z 1 -c 0 -R 1 --json");
  SAYS("\"memory\": \"local\"");
  SAYS("\"eager\": true");
  SAYS("\"wrong\": null");
  BENCH(1, 1, "allreduce 96 -J /dev/full");
  SAYS("cannot write /dev/full");
}

Test(bench, checks_each_call_of_a_group_and_names_a_case_that_hangs) {
  if (!on_cpu()) cr_skip_test("the faulty library uses host memory");
  BENCH(1, 1, LONE "allreduce -m 4 -G 0 32000");
  cr_expect_eq(number_in("32000", "wrong"), 4 * 3);
  BENCH(1, 1, LONE "allreduce -u 1 56000");
  cr_expect_eq(number_in("56000", "wrong"), 7000);
  BENCH(0, 1, LONE "allreduce -u 2 56000");
  BENCH(1, 1, LONE "allreduce -R 1 800");
  SAYS("the library has no ncclCommRegister");
  BENCH(1, 1, LONE "allreduce -T 1 48000");
  SAYS("allreduce of 48000 bytes of f64 has taken more than 1 s");
}

Test(bench, draws_every_kind_of_cell) {
  BENCH(0, 3, "--seed 1 --cells 120 -e 4K -n 1 --memory all --json");
  cr_expect_eq(lines_with("\"wrong\": 0"), 120, "%s", output);
  static const char *const kinds[] = {"allreduce", "allgather", "reduce_scatter", "broadcast",   "reduce",
                                      "gather",    "scatter",   "alltoall",       "sendrecv",    "e5m2",
                                      "bf16",      "u64",       "product",        "average",     "premultiplied_sum",
                                      "window",    "plain",     "in_place",       "out_of_place"};
  for (size_t i = 0; i < sizeof kinds / sizeof *kinds; i++) {
    char quoted[32];
    snprintf(quoted, sizeof quoted, "\"%s\"", kinds[i]);
    SAYS(quoted);
  }
  static const char *const usual[] = {"\"eager\": true", "\"group\": 1,", "\"in_offset\": 0, \"out_offset\": 0,"};
  for (size_t i = 0; i < sizeof usual / sizeof *usual; i++)
    cr_expect(lines_with(usual[i]) > 40 && lines_with(usual[i]) < 110, "%s: %d", usual[i], lines_with(usual[i]));
  cr_expect_gt(lines_with("\"count\": 1,"), 0);
  cr_expect_gt(lines_with("3, \"type\"") + lines_with("7, \"type\""), 0, "no count is odd");
  cr_expect_eq(lines_with("\"blocks\": 0"), 0, "%s", output);
}

/* The JSON of a cell, up to its results. */
static char *cell_in_output(int number) {
  char words[32];
  snprintf(words, sizeof words, "\"cell\": %d,", number);
  const char *end = strstr(output, words), *start = end;
  cr_assert(end, "no %s in:\n%s", words, output);
  while (start > output && start[-1] != '\n') start--;
  return strndup(start, strstr(start, "\"seed\"") - start);
}

Test(bench, draws_a_cell_from_its_seed_and_number_alone) {
  BENCH(0, 2, "--seed 7 --cells 6 -e 8K -n 1 --json");
  WEFT_SCOPED char *fifth = cell_in_output(5);
  BENCH(0, 2, "--seed 7 --cell 5 -e 8K -n 1 --json");
  cr_expect_eq(lines_with("\"results\""), 1, "%s", output);
  SAYS(fifth);
  BENCH(0, 2, "--seed 8 --cell 5 -e 8K -n 1 --json");
  cr_expect(!strstr(output, fifth), "%s", output);
  BENCH(0, 2, "--seed 7 --cells 6 reduce -d i32 -o max -r 1 -m 2 -u 3 -G 1 -b 1K -e 1K --no-in-place -n 1 --json");
  cr_expect_eq(lines_with("\"i32\", \"op\": \"max\", \"root\": 1, \"in_offset\": 3, \"out_offset\": 3, \"group\": 2, "
                          "\"eager\": false"),
               6, "%s", output);
}

#define DROP_IN "bindings/nccl/libnccl.so.2"
#define BESIDE_ITSELF "--seed 3 --cells 8 -e 4K -n 1 -G 0 --library " DROP_IN " --library-blocks 1,2-2 "

Test(bench, compares_with_the_best_setting_of_a_library) {
  BENCH(0, 2, BESIDE_ITSELF "--drop-in " DROP_IN " --json");
  double logs = 0, worst = INFINITY;
  for (const char *line = output; (line = strstr(line, "\"results\"")); line++) {
    double times[4], ratios[2]; /* of the C API, the drop-in, and the library's two settings */
    const char *at = line;
    for (int i = 0; i < 4; i++) times[i] = strtod((at = strstr(at + 1, "\"us\": ")) + strlen("\"us\": "), NULL);
    at = line;
    for (int i = 0; i < 2; i++) ratios[i] = strtod((at = strstr(at + 1, "\"ratio\": ")) + strlen("\"ratio\": "), NULL);
    for (int i = 0; i < 2; i++) cr_expect_float_eq(ratios[i] * times[i] / fmin(times[2], times[3]), 1, 1e-2);
    logs += log(ratios[1]);
    worst = fmin(worst, ratios[1]);
  }
  const char *summary = "\"drop-in\", \"cells\": 8";
  cr_expect_float_eq(number_in(summary, "geometric_mean") / exp(logs / 8), 1, 1e-3);
  cr_expect_float_eq(number_in(summary, "worst") / worst, 1, 1e-3);
}

Test(bench, lists_the_worst_ratios_first) {
  BENCH(0, 2, BESIDE_ITSELF);
  SAYS(DROP_IN ", from 2 to 2 blocks");
  SAYS("# weft: the geometric mean is ");
  double before = 0;
  int rows = 0;
  for (const char *at = output; (at = strstr(at + 1, "plain |")); rows++) {
    double ratio = strtod(strchr(at + strlen("plain |"), '|') - strlen("10.00 "), NULL);
    cr_expect_geq(ratio, before, "%s", output);
    before = ratio;
  }
  cr_expect(rows == 8 && before > 0, "%s", output);
}

Test(bench, gives_no_ratio_to_a_library_that_is_wrong_or_refuses) {
  if (!on_cpu()) cr_skip_test("the faulty library uses host memory");
  BENCH(1, 2, "--seed 1 --cells 8 -e 4K -n 1 allgather gather --library tests/tools/liblone_nccl.so");
  SAYS("FAILED: tests/tools/liblone_nccl.so has ");
  SAYS("was skipped by tests/tools/liblone_nccl.so: rank 0: the library has no ncclGather");
  cr_expect_eq(lines_with("geometric mean"), 0, "%s", output);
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
                                         {"--seed -1", "--seed takes a whole number"},
                                         {"--seed 1 1K", "the sizes are drawn"},
                                         {"--seed 1 -b 0", "sizes above 0"},
                                         {"--seed 1 barrier", "nothing to draw"},
                                         {"reduce --cell 3", "need a --seed"},
                                         {"reduce --library x --library y", "need a --seed"},
                                         {"--seed 1 --library x --library-blocks 8-4", "from 8 to 1024"},
                                         {"reduce -z 1 -G 2", "drop -G"},
                                         {"reduce 1K -r 1", "the last rank is 0"}};
  for (size_t i = 0; i < sizeof wrong / sizeof *wrong; i++) {
    BENCH(2, 1, wrong[i][0]);
    SAYS(wrong[i][1]);
  }
}
