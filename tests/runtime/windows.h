/* What the tests of memory share. */
#pragma once

#include "tests/harness/ranks.h"

/* Each rank writes its number into every part that it can reach, and reads the others' from its own. */
void check_window(rank *r, const weft_window *window);

/* For a bare rank, or one whose comm has been destroyed. */
void join_on_a_device(rank *r);

typedef struct usage {
  int descriptors, threads, shared_mappings;
} usage;

/* What this process holds, once all ranks have come to ask. */
usage usage_now(rank *r);
void expect_usage(rank *r, usage before);
