#include "tests/device/header_list.h"

#include <fnmatch.h>
#include <glob.h>
#include <stdio.h>
#include <string.h>

#include "tests/harness/ranks.h"

const char *include_path(void) {
  static char path[1024];
  if (!*path)
    cr_assert_eq(
        shell(path, sizeof path,
              "d=$(mktemp -d -p \"$TEST_TMPDIR\") && cp -rL include/weft \"$d\" && cp -rL device \"$d/weft\" && "
              "printf %%s \"$d\""),
        0, "%s", path);
  return path;
}

void for_each_header(bool host, void (*check)(const char *source)) {
  glob_t found;
  cr_assert_eq(glob(host ? "{device,include/weft}/*.h" : "device/*.h", GLOB_BRACE, NULL, &found), 0);
  for (char **path = found.gl_pathv; *path; path++) {
    if (!fnmatch("device/target_@(cpu|cuda|hip|simt|guarded|math_*).h", *path, FNM_EXTMATCH)) continue;
    char source[256];
    snprintf(source, sizeof source, "#include <weft/%s>", **path == 'd' ? *path : strrchr(*path, '/') + 1);
    check(source);
  }
  globfree(&found);
}
