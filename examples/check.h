/* The examples' only error handling: say why, and stop. */
#pragma once

#include <stdio.h>
#include <stdlib.h>
#include <weft/status.h>

static inline void check(weft_status status) {
  if (status == WEFT_OK) return;
  fprintf(stderr, "%s: %s\n", weft_status_name(status), weft_last_error());
  exit(1);
}
