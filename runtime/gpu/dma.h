/* What each target supplies so that a NIC can reach its memory. */
#pragma once

#include "runtime/gpu/gpu.h"

typedef struct weft_gpu_dma {
  bool orders_writes;   /* a running kernel sees a NIC's writes in the order in which they came */
  bool two_paths;       /* writes reach it by a coherent link as well as by PCIe, and neither waits for the other */
  bool dmabuf_may_move; /* registering a DMA-BUF can succeed by moving the allocation to host memory */
} weft_gpu_dma;

weft_status weft_gpu_describe_dma(int device, weft_gpu_dma *dma);

/* Exports whole host pages of the current device's memory, which start at `offset` in the DMA-BUF.
 * `by_pcie` picks that route where there are two. */
weft_status weft_gpu_export_dmabuf(void *pages, size_t bytes, bool by_pcie, int *fd, uint64_t *offset);
