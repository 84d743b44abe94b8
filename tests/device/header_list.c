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
                       "cp -rL device \"$d/weft\" && cp -rL algorithms/collectives/device \"$d/weft/collectives\" && "
                       "printf %%s \"$d\""),
                 0, "%s", path);
  return path;
}

void for_each_header(bool host, void (*check)(const char *source)) {
  glob_t found;
  char pattern[1100];
  snprintf(pattern, sizeof pattern, "%s/weft/{device/,collectives/%s}*.h", include_path(), host ? "," : "");
  cr_assert_eq(glob(pattern, GLOB_BRACE, NULL, &found), 0);
  for (char **path = found.gl_pathv; *path; path++) {
    const char *name = *path + strlen(include_path()) + 1;
    if (!fnmatch("weft/device/target_@(cpu|cuda|hip|simt|guarded|math_*).h", name, FNM_EXTMATCH)) continue;
    char source[256];
    snprintf(source, sizeof source, "#include <%s>", name);
    check(source);
  }
  globfree(&found);
}
