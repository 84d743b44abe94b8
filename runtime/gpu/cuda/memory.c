/* CUDA's memory. weft allocates through the virtual memory interface, whose handles keep memory alive after its
 * owner has died; users' memory may be of that kind or of the legacy one. */
#include <fcntl.h>
#include <glob.h>
#include <string.h>
#include <sys/param.h>

#include "runtime/gpu/cuda/device.h"

weft_status weft_cuda_check(CUresult result, const char *what) {
  if (result == CUDA_SUCCESS) return WEFT_OK;
  if (result == CUDA_ERROR_OUT_OF_MEMORY) return weft_gpu_check(cudaErrorMemoryAllocation, what);
  const char *reason = "an unknown error";
  weft_driver.cuGetErrorString(result, &reason);
  return WEFT_ERROR(WEFT_GPU, "cannot %s: %s (CUresult %d)", what, reason, result);
}

bool weft_cuda_has(int device, CUdevice_attribute attribute) {
  CUdevice handle;
  int value = 0;
  if (weft_driver.cuDeviceGet(&handle, device) == CUDA_SUCCESS)
    weft_driver.cuDeviceGetAttribute(&value, attribute, handle);
  return value;
}

/* Fabric handles also need the machine to run NVIDIA's IMEX service, and to give this process a channel to it. */
bool weft_cuda_has_fabric(int device) {
  glob_t channels;
  bool found = glob("/dev/nvidia-caps-imex-channels/channel*", 0, NULL, &channels) == 0;
  globfree(&channels);
  return found && weft_cuda_has(device, CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_FABRIC_SUPPORTED);
}

/* Peer access does not extend to memory pools: each has a list of its own, which is the program's to change. */
static weft_status grant_legacy(const weft_region *region, int device) {
  cudaMemPool_t pool = NULL;
  weft_driver.cuPointerGetAttribute((void *)&pool, CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE, (CUdeviceptr)region->base);
  if (!pool) return weft_legacy_grant(region);
  enum cudaMemAccessFlags access;
  struct cudaMemLocation here = {cudaMemLocationTypeDevice, device};
  GPU_TRY(cudaMemPoolGetAccess(&access, pool, &here), "examine a memory pool");
  if (access == cudaMemAccessFlagsProtReadWrite) return WEFT_OK;
  return WEFT_ERROR(WEFT_UNSUPPORTED,
                    "its memory pool is closed to device %d; call cudaMemPoolSetAccess, or use weft_alloc", device);
}

weft_status weft_gpu_grant(const weft_region *region, int device) {
  if (region->legacy) return grant_legacy(region, device);
  CUmemAccessDesc access = {{CU_MEM_LOCATION_TYPE_DEVICE, device}, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  return weft_cuda_check(weft_driver.cuMemSetAccess((CUdeviceptr)region->base, region->bytes, &access, 1),
                         "get access to memory");
}

weft_status weft_cuda_map(uint64_t handle, size_t bytes, size_t alignment, char **base) {
  int device;
  CUdeviceptr reserved;
  WEFT_TRY(weft_device_get(&device));
  DRIVER_TRY(cuMemAddressReserve(&reserved, bytes, alignment, 0, 0), "reserve addresses");
  *base = (char *)reserved;
  DRIVER_TRY(cuMemMap(reserved, bytes, 0, handle, 0), "map memory");
  return weft_gpu_grant(&(weft_region){.base = *base, .bytes = bytes}, device);
}

/* Takes the handle, also on failure. */
static weft_status map(uint64_t handle, size_t bytes, weft_origin origin, weft_region *mapped) {
  weft_region region = {.bytes = bytes, .origin = origin, .vendor = handle};
  weft_status status = weft_cuda_map(handle, bytes, 0, &region.base);
  if (status == WEFT_OK) *mapped = region;
  else weft_gpu_release(&region);
  return status;
}

weft_status weft_gpu_alloc(size_t bytes, weft_region *region) {
  int device;
  WEFT_TRY(weft_device_get(&device));
  if (!weft_cuda_has(device, CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED))
    return weft_gpu_alloc_legacy(bytes, region);
  CUmemAllocationProp properties = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                    .requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
                                    .location = {CU_MEM_LOCATION_TYPE_DEVICE, device}};
  properties.allocFlags.gpuDirectRDMACapable =
      weft_cuda_has(device, CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED);
  size_t granule;
  DRIVER_TRY(cuMemGetAllocationGranularity(&granule, &properties, CU_MEM_ALLOC_GRANULARITY_RECOMMENDED),
             "learn the granularity of memory");
  bytes = roundup(bytes, granule);

  CUmemAllocationProp with_fabric = properties;
  with_fabric.requestedHandleTypes |= CU_MEM_HANDLE_TYPE_FABRIC;
  CUmemGenericAllocationHandle handle;
  if (!weft_cuda_has_fabric(device) || weft_driver.cuMemCreate(&handle, bytes, &with_fabric, 0) != CUDA_SUCCESS)
    DRIVER_TRY(cuMemCreate(&handle, bytes, &properties, 0), "allocate device memory");
  return map(handle, bytes, WEFT_ALLOCATED, region);
}

weft_status weft_gpu_vacate(weft_region *region) {
  if (!region->vendor) return WEFT_OK;
  DRIVER_TRY(cuMemUnmap((CUdeviceptr)region->base, region->bytes), "unmap memory");
  weft_driver.cuMemRelease(region->vendor);
  region->vendor = 0;
  return WEFT_OK;
}

weft_status weft_gpu_remap(weft_region *region, weft_region *other) {
  WEFT_TRY(weft_gpu_vacate(region));
  DRIVER_TRY(cuMemMap((CUdeviceptr)region->base, region->bytes, 0, other->vendor, 0), "map memory");
  region->vendor = other->vendor;
  other->vendor = 0;
  return weft_gpu_grant(region, region->device);
}

weft_status weft_gpu_adopt(void *pointer, size_t bytes, weft_region *adopted) {
  struct cudaPointerAttributes where;
  GPU_TRY(cudaPointerGetAttributes(&where, pointer), "examine a pointer");
  if (where.type != cudaMemoryTypeDevice)
    return WEFT_ERROR(where.type == cudaMemoryTypeUnregistered ? WEFT_INVALID : WEFT_UNSUPPORTED,
                      "%p is not plain device memory; allocate it with weft_alloc", pointer);
  weft_region region = {.device = where.device, .origin = WEFT_ADOPTED};
  CUdeviceptr base;
  DRIVER_TRY(cuMemGetAddressRange(&base, &region.bytes, (CUdeviceptr)pointer), "find an allocation");
  DRIVER_TRY(cuPointerGetAttribute(&region.id, CU_POINTER_ATTRIBUTE_BUFFER_ID, base), "find an allocation");
  region.base = (char *)base;
  CUmemGenericAllocationHandle handle = 0;
  int legacy = 0;
  weft_driver.cuPointerGetAttribute(&legacy, CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE, base);
  region.legacy = legacy || weft_driver.cuMemRetainAllocationHandle(&handle, region.base) != CUDA_SUCCESS;
  region.vendor = region.legacy ? 0 : handle;
  CUmemAllocationProp properties = {0};
  if (!region.legacy) weft_driver.cuMemGetAllocationPropertiesFromHandle(&properties, handle);
  region.registrable = legacy || properties.requestedHandleTypes;
  if (bytes > (size_t)(region.base + region.bytes - (char *)pointer)) {
    weft_gpu_release(&region);
    return WEFT_ERROR(region.legacy ? WEFT_INVALID : WEFT_UNSUPPORTED,
                      "%zu bytes from %p run past the end of their allocation; share memory from one allocation, or "
                      "pass it to collectives unregistered",
                      bytes, pointer);
  }
  *adopted = region;
  return WEFT_OK;
}

uint64_t weft_gpu_allocation_id(const void *pointer) {
  uint64_t id = 0;
  weft_driver.cuPointerGetAttribute(&id, CU_POINTER_ATTRIBUTE_BUFFER_ID, (CUdeviceptr)pointer);
  return id;
}

/* `mapped` counts the bytes that there are to undo. */
static weft_status map_side_by_side(const weft_region *const *pieces, int count, CUdeviceptr base, size_t *mapped) {
  int device;
  WEFT_TRY(weft_device_get(&device));
  for (int i = 0; i < count; *mapped += pieces[i++]->bytes)
    DRIVER_TRY(cuMemMap(base + *mapped, pieces[i]->bytes, 0, pieces[i]->vendor, 0), "map memory");
  return weft_gpu_grant(&(weft_region){.base = (char *)base, .bytes = *mapped}, device);
}

weft_status weft_gpu_join(const weft_region *const *pieces, int count, weft_region *joined) {
  size_t bytes = 0, mapped = 0;
  for (int i = 0; i < count; i++) bytes += pieces[i]->bytes;
  CUdeviceptr base;
  DRIVER_TRY(cuMemAddressReserve(&base, bytes, 0, 0, 0), "reserve addresses");
  weft_status status = map_side_by_side(pieces, count, base, &mapped);
  if (status == WEFT_OK) return *joined = (weft_region){(char *)base, bytes, .origin = WEFT_OPENED}, WEFT_OK;
  if (mapped) weft_driver.cuMemUnmap(base, mapped);
  weft_driver.cuMemAddressFree(base, bytes);
  return status;
}

weft_status weft_gpu_export(const weft_region *region, weft_ipc_handle *ipc, int *fd) {
  _Static_assert(sizeof(CUmemFabricHandle) == sizeof ipc->fabric, "an IPC handle holds a fabric handle");
  if (region->legacy) return weft_legacy_export(region, ipc), WEFT_OK;
  CUmemAllocationProp properties;
  DRIVER_TRY(cuMemGetAllocationPropertiesFromHandle(&properties, region->vendor), "examine an allocation");
  if (properties.requestedHandleTypes & CU_MEM_HANDLE_TYPE_FABRIC &&
      weft_driver.cuMemExportToShareableHandle(ipc->fabric, region->vendor, CU_MEM_HANDLE_TYPE_FABRIC, 0) ==
          CUDA_SUCCESS)
    ipc->kinds |= 1U << WEFT_HANDLE_FABRIC;
  if (properties.requestedHandleTypes & CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR) {
    DRIVER_TRY(cuMemExportToShareableHandle(fd, region->vendor, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0),
               "export memory as a file descriptor (see ulimit -n)");
    fcntl(*fd, F_SETFD, FD_CLOEXEC);
    ipc->kinds |= 1U << WEFT_HANDLE_DESCRIPTOR;
  }
  return WEFT_OK;
}

weft_status weft_cuda_import(const weft_ipc_handle *ipc, weft_handle_kind kind, int fd, uint64_t *handle) {
  bool fabric = kind == WEFT_HANDLE_FABRIC;
  CUmemGenericAllocationHandle imported;
  DRIVER_TRY(
      cuMemImportFromShareableHandle(&imported, fabric ? (void *)ipc->fabric : (void *)(intptr_t)fd,
                                     fabric ? CU_MEM_HANDLE_TYPE_FABRIC : CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR),
      "import it");
  *handle = imported;
  return WEFT_OK;
}

weft_status weft_gpu_open(const weft_ipc_handle *ipc, weft_handle_kind kind, int fd, size_t bytes,
                          weft_region *region) {
  if (kind == WEFT_HANDLE_LEGACY) return weft_legacy_open(ipc, bytes, region);
  uint64_t handle;
  WEFT_TRY(weft_cuda_import(ipc, kind, fd, &handle));
  return map(handle, bytes, WEFT_OPENED, region);
}

void weft_gpu_release(const weft_region *region) {
  if (region->legacy) {
    if (region->origin == WEFT_ALLOCATED) weft_gpu_ignore(cudaFree(region->base));
    if (region->origin == WEFT_OPENED) weft_gpu_ignore(cudaIpcCloseMemHandle(region->base));
    return;
  }
  if (region->origin != WEFT_ADOPTED && region->base) {
    weft_driver.cuMemUnmap((CUdeviceptr)region->base, region->bytes);
    weft_driver.cuMemAddressFree((CUdeviceptr)region->base, region->bytes);
  }
  if (region->vendor) weft_driver.cuMemRelease(region->vendor);
}
