/* GPUDirect RDMA on HIP. */
#include <dlfcn.h>

#include "runtime/gpu/dma.h"

/* HIP makes no promise about the order of a NIC's writes. The driver pins a DMA-BUF in host memory if it is old, if
 * the kernel lacks CONFIG_DMABUF_MOVE_NOTIFY, or if the kernel allows NIC and GPU no peer-to-peer transfers. */
weft_status weft_gpu_describe_dma(int device, weft_gpu_dma *dma) {
  (void)device;
  *dma = (weft_gpu_dma){.orders_writes = false, .dmabuf_may_move = true};
  return WEFT_OK;
}

/* The runtime beneath HIP has had this call for much longer than HIP has had its own. */
weft_status weft_gpu_export_dmabuf(void *pages, size_t bytes, bool by_pcie, int *fd, uint64_t *offset) {
  (void)by_pcie;
  int (*export_dmabuf)(const void *pointer, size_t bytes, int *fd, uint64_t *offset);
  *(void **)&export_dmabuf = dlsym(dlopen("libhsa-runtime64.so.1", RTLD_NOW), "hsa_amd_portable_export_dmabuf");
  if (!export_dmabuf) return WEFT_ERROR(WEFT_UNSUPPORTED, "this ROCm is too old to export a DMA-BUF");
  int result = export_dmabuf(pages, bytes, fd, offset);
  return result ? WEFT_ERROR(WEFT_UNSUPPORTED, "the driver exports no DMA-BUF (HSA status %#x)", result) : WEFT_OK;
}
