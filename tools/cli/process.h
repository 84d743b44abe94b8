/* What /proc says of a process. */
#pragma once

#include <stdbool.h>

typedef struct process {
  char state;
  int parent; /* 0 if it has none, or has gone */
} process;

process process_of(int pid);

/* Whether `pid` is one of the ancestors, or a descendant of one. */
bool descends(int pid, const int *ancestors, int count);
