/* The CPU target's memory is the host's, which a NIC reaches without help. */
#include "runtime/gpu/dma.h"

weft_status weft_gpu_describe_dma(int device, weft_gpu_dma *dma) {
  (void)device;
  *dma = (weft_gpu_dma){.orders_writes = true};
  return WEFT_OK;
}

weft_status weft_gpu_export_dmabuf(void *pages, size_t bytes, bool by_pcie, int *fd, uint64_t *offset) {
  (void)pages, (void)bytes, (void)by_pcie, (void)fd, (void)offset;
  return WEFT_ERROR(WEFT_UNSUPPORTED, "the CPU target has no DMA-BUF");
}
