#include "bindings/nccl/variables.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <weft/support.h>

/* Lines are NAME=value, and the first for a name counts. */
static const char *find_in(const char *path, const char *name) {
  static __thread char line[2048];
  FILE *file = fopen(path, "re");
  if (!file) return NULL;
  size_t length = strlen(name);
  bool found = false;
  for (bool at_start = true; !found && fgets(line, sizeof line, file); at_start = strchr(line, '\n'))
    found = at_start && !strncmp(line, name, length) && line[length] == '=';
  fclose(file);
  return found ? line + length + 1 : NULL;
}

/* Nothing is kept between calls, since a program may name its file after it has loaded the library. */
const char *weft_nccl_variable_in_files(const char *name) {
  const char *named = getenv("NCCL_CONF_FILE"), *home = getenv("HOME");
  char path[PATH_MAX] = "";
  if (named && *named) snprintf(path, sizeof path, "%s", named);
  else if (home) snprintf(path, sizeof path, "%s/.nccl.conf", home);
  int before = errno;
  const char *value = find_in(path, name) ?: find_in("/etc/nccl.conf", name);
  errno = before;
  return value;
}

int64_t weft_nccl_number(const char *name, int64_t otherwise) {
  const char *text = weft_setting(name);
  if (!text) return otherwise;
  char *end;
  int64_t number = strtoll(text, &end, 0);
  return end == text || number == INT64_MIN || number == INT64_MAX ? otherwise : number;
}
