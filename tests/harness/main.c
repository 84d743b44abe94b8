/* Every suite's entry: as Criterion's runner, or as the ranks of one test's job. */
#include <stdio.h>

/* Criterion needs the above first. */
#include <criterion/internal/ordered-set.h>
#include <criterion/options.h>
#include <criterion/output.h>
#include <stdlib.h>
#include <string.h>

#include "tests/harness/orders.h"

#ifdef __SANITIZE_THREAD__
/* Criterion's sandbox draws its arena's address from rand_r, and ThreadSanitizer refuses most addresses.
 * These values give ones that it accepts on x86-64. */
int rand_r(unsigned *seed) {
  *seed = *seed * 1103515245U + 12345U;
  return (int)(0x350000U + (*seed >> 16 & 0x3fffU));
}
#endif

/* Bazel counts a skipped case of Criterion's own XML as passed. It leaves out one whose status is "notrun". */
static void write_junit(FILE *file, struct criterion_global_stats *stats) {
  static const char *const outcomes[] = {[CR_STATUS_PASSED] = "status=\"run\">",
                                         [CR_STATUS_FAILED] = "status=\"run\"><failure/>",
                                         [CR_STATUS_SKIPPED] = "status=\"notrun\"><skipped/>"};
  fputs("<testsuites>\n", file);
  for (const struct criterion_suite_stats *suite = stats->suites; suite; suite = suite->next) {
    fprintf(file, "<testsuite name=\"%s\">\n", suite->suite->name);
    for (const struct criterion_test_stats *test = suite->tests; test; test = test->next)
      fprintf(file, "<testcase classname=\"%s\" name=\"%s\" time=\"%.3f\" %s</testcase>\n", suite->suite->name,
              test->test->name, test->elapsed_time, outcomes[test->test_status]);
    fputs("</testsuite>\n", file);
  }
  fputs("</testsuites>\n", file);
}

int main(int argc, char **argv) {
  if (argc == 4 && !strcmp(argv[1], RANK_FLAG)) {
    run_ranks((int)strtol(argv[2], NULL, 10), (int)strtol(argv[3], NULL, 10));
    return 0;
  }
  struct criterion_test_set *tests = criterion_initialize();
  if (!criterion_handle_args(argc, argv, true)) return 0;
  if (!tests->tests) return fputs("this suite has no tests\n", stderr), 1;
  criterion_options.jobs = 1; /* each test has ranks enough to fill the machine */
  criterion_options.logging_threshold = CRITERION_INFO;
  if (weft_setting("TESTBRIDGE_TEST_ONLY")) criterion_options.pattern = weft_setting("TESTBRIDGE_TEST_ONLY");
  criterion_register_output_provider("junit", write_junit);
  if (weft_setting("XML_OUTPUT_FILE")) criterion_add_output("junit", weft_setting("XML_OUTPUT_FILE"));
  int passed = criterion_run_all_tests(tests);
  criterion_finalize(tests);
  return !passed;
}
