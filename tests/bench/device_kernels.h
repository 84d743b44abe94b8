/* The kernels of the device library's benchmark. */
#pragma once

#include <weft/gpu.h>
#include <weft/handles.h>

typedef struct trip_args {
  weft_channel peer;
  uint32_t trips;
  bool serves;
} trip_args;

typedef struct put_args {
  weft_channel peer;
  size_t bytes; /* from the start of the window, to as far into it */
} put_args;

/* Each bare loop has the instructions of the library's, without its checks, deadline and counts. */
WEFT_API const weft_kernel bare_signals, signals, bare_stores, packets8, packets16, put_packets;
WEFT_API const weft_kernel put_by_registers, put_in_bulk;
