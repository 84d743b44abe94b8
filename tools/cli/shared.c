#include "tools/cli/shared.h"

#include <err.h>

#include "runtime/base/support.h"

void *allocate(size_t count, size_t size) {
  void *memory = calloc(count ?: 1, size);
  if (!memory) err(1, "cannot allocate memory");
  return memory;
}

int status_after_output(int status) {
  if (fflush(stdout)) warn("cannot write the output");
  else if (ferror(stdout)) warnx("cannot write the output: a part of it is lost");
  else return status;
  return 1;
}

void print_json_text(const char *key, const char *text) {
  printf(", \"%s\": ", key);
  weft_json_text(stdout, text);
}
