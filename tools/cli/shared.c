#include "tools/cli/shared.h"

#include <err.h>

#include "runtime/base/support.h"

void *allocate(size_t count, size_t size) {
  void *memory = calloc(count ?: 1, size);
  if (!memory) err(1, "cannot allocate memory");
  return memory;
}

void print_json_text(const char *key, const char *text) {
  printf(", \"%s\": ", key);
  weft_json_text(stdout, text);
}
