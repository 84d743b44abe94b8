/* A stand-in for GDRCopy, which checks its arguments and maps one range at a time onto itself. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

enum { GPU_PAGE = 65536 };

extern struct gdr {
  int opens, pins, maps;
  char *pinned;
  size_t bytes;
  bool refuses_to_map;
} gdr;

void stand_in_for_gdrcopy(void);
