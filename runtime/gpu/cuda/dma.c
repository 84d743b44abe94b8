/* GPUDirect RDMA on CUDA. */
#include <dlfcn.h>

#include "runtime/gpu/cuda/device.h"
#include "runtime/gpu/dma.h"

/* CU_MEM_RANGE_FLAG_DMA_BUF_MAPPING_TYPE_PCIE, which toolkits before 12.8 lack. */
enum { MAPPING_BY_PCIE = 1 };

weft_status weft_gpu_describe_dma(int device, weft_gpu_dma *dma) {
  int ordering, coherent;
  GPU_TRY(cudaDeviceGetAttribute(&ordering, cudaDevAttrGPUDirectRDMAWritesOrdering, device), "describe a GPU");
  GPU_TRY(cudaDeviceGetAttribute(&coherent, cudaDevAttrPageableMemoryAccessUsesHostPageTables, device),
          "describe a GPU");
  *dma = (weft_gpu_dma){.orders_writes = ordering >= cudaGPUDirectRDMAWritesOrderingOwner, .two_paths = coherent};
  return WEFT_OK;
}

weft_status weft_gpu_export_dmabuf(void *pages, size_t bytes, bool by_pcie, int *fd, uint64_t *offset) {
  /* It is not among the calls that weft cannot do without. */
  __typeof__(&cuMemGetHandleForAddressRange) get_handle;
  *(void **)&get_handle = dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuMemGetHandleForAddressRange");
  CUresult result = get_handle ? get_handle(fd, (CUdeviceptr)pages, bytes, CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD,
                                            by_pcie ? MAPPING_BY_PCIE : 0)
                               : CUDA_ERROR_NOT_SUPPORTED;
  if (result != CUDA_SUCCESS)
    return WEFT_ERROR(WEFT_UNSUPPORTED,
                      "the driver exports no DMA-BUF (CUresult %d), as only the open kernel modules do", result);
  *offset = 0;
  return WEFT_OK;
}
