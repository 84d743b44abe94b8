/* The CUDA driver, which is found at run time so that a program starts on a machine without one. */
#pragma once

#include <cuda.h>

#include "runtime/gpu/vendor.h"

#define WEFT_DRIVER_CALLS(X)                \
  X(cuCtxGetCurrent)                        \
  X(cuCtxGetDevice)                         \
  X(cuCtxSetCurrent)                        \
  X(cuDeviceGet)                            \
  X(cuDeviceGetAttribute)                   \
  X(cuGetErrorString)                       \
  X(cuGraphKernelNodeGetParams)             \
  X(cuLaunchKernel)                         \
  X(cuLibraryGetKernel)                     \
  X(cuLibraryLoadData)                      \
  X(cuMemAddressFree)                       \
  X(cuMemAddressReserve)                    \
  X(cuMemCreate)                            \
  X(cuMemExportToShareableHandle)           \
  X(cuMemGetAddressRange)                   \
  X(cuMemGetAllocationGranularity)          \
  X(cuMemGetAllocationPropertiesFromHandle) \
  X(cuMemImportFromShareableHandle)         \
  X(cuMemMap)                               \
  X(cuMemRelease)                           \
  X(cuMemRetainAllocationHandle)            \
  X(cuMemSetAccess)                         \
  X(cuMemUnmap)                             \
  X(cuMulticastAddDevice)                   \
  X(cuMulticastBindMem)                     \
  X(cuMulticastCreate)                      \
  X(cuMulticastGetGranularity)              \
  X(cuMulticastUnbind)                      \
  X(cuPointerGetAttribute)

#define WEFT_DRIVER_FIELD(name) __typeof__(name) *(name);

/* Filled in by the first weft_device_enter, within which all of its users run. */
extern struct weft_driver {
  WEFT_DRIVER_CALLS(WEFT_DRIVER_FIELD)
} weft_driver;

weft_status weft_cuda_check(CUresult result, const char *what);
#define DRIVER_TRY(call, what) WEFT_TRY(weft_cuda_check(weft_driver.call, what))

bool weft_cuda_has(int device, CUdevice_attribute attribute);
bool weft_cuda_has_fabric(int device);

/* The handle of memory or of a multicast object that another rank has exported. */
weft_status weft_cuda_import(const weft_ipc_handle *ipc, weft_handle_kind kind, int fd, uint64_t *handle);

/* Maps all of it for the current device. `base` is set as soon as there is something for weft_gpu_release to undo. */
weft_status weft_cuda_map(uint64_t handle, size_t bytes, size_t alignment, char **base);
