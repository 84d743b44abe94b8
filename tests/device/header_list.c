#include "tests/device/header_list.h"

#include <fnmatch.h>
#include <glob.h>
#include <stdio.h>
#include <string.h>

#include "tests/harness/ranks.h"

const char *include_path(void) {
  static char path[1024];
  if (!*path)
    cr_assert_eq(shell(path, sizeof path,
                       "d=$(mktemp -d -p \"$TEST_TMPDIR\") && cp -rL include/weft \"$d\" && "
                       "cp -rL device algorithms/collectives \"$d/weft\" && printf %%s \"$d\""),
                 0, "%s", path);
  return path;
}

void for_each_header(bool host, void (*check)(const char *source)) {
  glob_t found;
  const char *pattern =
      host ? "{device,algorithms/collectives,include/weft}/*.h" : "{device,algorithms/collectives}/*.h";
  cr_assert_eq(glob(pattern, GLOB_BRACE, NULL, &found), 0);
  for (char **path = found.gl_pathv; *path; path++) {
    if (!fnmatch("device/target_@(cpu|cuda|hip|simt|guarded|math_*).h", *path, FNM_EXTMATCH)) continue;
    char source[256];
    const char *name = strstr(*path, "device/") ?: strstr(*path, "collectives/") ?: strrchr(*path, '/') + 1;
    snprintf(source, sizeof source, "#include <weft/%s>", name);
    check(source);
  }
  globfree(&found);
}
