/* The CUDA driver, which is found at run time so that a program starts on a machine without one. */
#pragma once

#include <cuda.h>

#include "runtime/gpu_vendor.h"

#define WEFT_DRIVER_CALLS(X)                \
  X(cuCtxGetCurrent)                        \
  X(cuCtxSetCurrent)                        \
  X(cuDeviceGet)                            \
  X(cuDeviceGetAttribute)                   \
  X(cuGetErrorString)                       \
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
  X(cuPointerGetAttribute)

#define WEFT_DRIVER_FIELD(name) __typeof__(name) *(name);

/* Filled in by the first weft_device_enter, within which all of its users run. */
extern struct weft_driver {
  WEFT_DRIVER_CALLS(WEFT_DRIVER_FIELD)
} weft_driver;
