/* A kernel that moves `bytes` from the start of a window to twice as far in, by other means than a channel's own. */
#pragma once

#include <weft/gpu.h>
#include <weft/handles.h>

typedef enum means { BULK_PUT, BULK_GET, SWITCH_PUT, SWITCH_REDUCE, SWITCH_ADD } means;

typedef struct means_args {
  weft_channel peer;
  weft_switch all;
  means by;
  size_t bytes;
} means_args;

WEFT_API const weft_kernel move_by_other_means;
