/* What a test hands to the processes of its job, in a file that they all map. */
#pragma once

#include "tests/harness/ranks.h"

#define RANK_FLAG "--run-ranks"

typedef struct orders {
  intptr_t body; /* as a distance from run_ranks, which is the same wherever the program is loaded */
  int ranks;
  long argument;
  bool processes, bare;
  int port;
  char host_ids[MOST_TEST_RANKS][2]; /* empty unless the job names its domains */
  board board;
} orders;

/* Runs rank `first`, or all ranks as threads. Returns only if they succeed. */
void run_ranks(int orders_fd, int first);
