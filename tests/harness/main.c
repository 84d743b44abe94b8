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
  if (weft_setting("XML_OUTPUT_FILE")) criterion_add_output("xml", weft_setting("XML_OUTPUT_FILE"));
  int passed = criterion_run_all_tests(tests);
  criterion_finalize(tests);
  return !passed;
}
