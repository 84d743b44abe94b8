#include "tools/cli/process.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

process process_of(int pid) {
  char path[32], line[256] = "";
  snprintf(path, sizeof path, "/proc/%d/stat", pid);
  FILE *file = fopen(path, "re");
  size_t got = file ? fread(line, 1, sizeof line - 1, file) : 0;
  if (file) fclose(file);
  const char *end = memrchr(line, ')', got); /* of its name, which may hold anything */
  return end && strlen(end) > 4 ? (process){end[2], (int)strtol(end + 4, NULL, 10)} : (process){0};
}

bool descends(int pid, const int *ancestors, int count) {
  for (; pid > 0; pid = process_of(pid).parent)
    for (int i = 0; i < count; i++)
      if (pid == ancestors[i]) return true;
  return false;
}
