/* CUDA's and HIP's runtimes name most things alike. GPU(StreamCreate) is cudaStreamCreate or hipStreamCreate. */
#pragma once

#include "runtime/gpu/gpu.h"

#ifdef __HIP_PLATFORM_AMD__
#include <hip/hip_runtime_api.h>
#define GPU(name) hip##name
#else
#include <cuda_runtime_api.h>
#define GPU(name) cuda##name
#endif

/* Also clears the vendor's last error, which the program would otherwise find later and take for its own. */
static inline weft_status weft_gpu_check(GPU(Error_t) error, const char *what) {
  if (error == GPU(Success)) return WEFT_OK;
  (void)GPU(GetLastError)();
  if (error == GPU(ErrorMemoryAllocation))
    return WEFT_ERROR(WEFT_EXHAUSTED, "cannot %s: out of memory; free some, or ask for less", what);
  return WEFT_ERROR(WEFT_GPU, "cannot %s: %s (%s)", what, GPU(GetErrorString)(error), GPU(GetErrorName)(error));
}

#define GPU_TRY(call, what) WEFT_TRY(weft_gpu_check(call, what))

/* For teardown, which may come after the vendor's runtime has shut down, and has nobody to report to. */
static inline void weft_gpu_ignore(GPU(Error_t) error) {
  if (error != GPU(Success)) (void)GPU(GetLastError)();
}

/* The graph that `stream` is capturing. If there is none, `graph` stays NULL. */
weft_status weft_capture_graph(weft_stream stream, GPU(Graph_t) * graph);

/* The blocks of a kernel's node. */
weft_status weft_node_blocks(GPU(GraphNode_t) node, int *blocks);

/* Legacy IPC, which both vendors have. */
void weft_legacy_export(const weft_region *region, weft_ipc_handle *ipc);
weft_status weft_legacy_open(const weft_ipc_handle *ipc, size_t bytes, weft_region *region);
weft_status weft_legacy_grant(const weft_region *region);

/* The visible device with this UUID, or -1. */
int weft_device_with_uuid(const uint8_t uuid[16]);
