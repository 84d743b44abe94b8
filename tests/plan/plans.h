/* Plans for a test: Python compiles them into a folder, from which the test's ranks load them. */
#pragma once

#include <weft/plan.h>

#include "tests/collectives/fixture.h"

/* Starts a shell command that runs Python with weft.plan. */
#define PYTHON "PYTHONPATH=bindings/python:. PYTHONDONTWRITEBYTECODE=1 ${WEFT_TEST_PYTHON:-python3}"

/* For TestSuite. The folder is $PLANS, and the cache root too. Without Python the first skips the test. */
void open_folder(void);
void close_folder(void);

/* `names` are of tests/plan/features.py, with spaces between. */
void write_plans(int ranks, const char *names);

/* What follows is for the ranks too. The path lasts until the thread's next call. */
const char *path_of(const char *name);

/* Goes through the names last written: `for (char name[32], *at = NULL; next_name(&at, name);)`. */
bool next_name(char **at, char name[32]);

/* Loads a plan under the name of its file, with little scratch, and says which collective it is for. */
weft_collective load(const fixture *f, const char *name);

/* For a trial: small whole numbers, whose sums are exact in any order. */
uint64_t exact_value(const trial *t, int owner, size_t index);
