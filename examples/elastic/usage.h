/* What the process holds, to show that replacing ranks leaks nothing. */
#pragma once

#include <glob.h>
#include <stdio.h>
#include <string.h>

static inline size_t count_paths(const char *pattern) {
  glob_t found;
  size_t count = glob(pattern, 0, NULL, &found) ? 0 : found.gl_pathc;
  globfree(&found);
  return count;
}

static inline const char *describe_usage(void) {
  static char text[96];
  int mappings = 0;
  FILE *maps = fopen("/proc/self/maps", "r");
  for (char line[512]; maps && fgets(line, sizeof line, maps);) mappings += strstr(line, "memfd:weft") != NULL;
  if (maps) fclose(maps);
  snprintf(text, sizeof text, "%zu descriptors, %zu threads and %d shared mappings", count_paths("/proc/self/fd/*"),
           count_paths("/proc/self/task/*"), mappings);
  return text;
}
