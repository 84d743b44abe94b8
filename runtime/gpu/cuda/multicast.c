/* Multicast through an NVSwitch. */
#include <fcntl.h>
#include <pthread.h>
#include <sys/param.h>

#include "runtime/gpu/cuda/device.h"
#include "runtime/gpu/multicast.h"

weft_status weft_gpu_multicast_check(void) {
  int device;
  WEFT_TRY(weft_device_get(&device));
  if (weft_cuda_has(device, CU_DEVICE_ATTRIBUTE_MULTICAST_SUPPORTED)) return WEFT_OK;
  return WEFT_ERROR(WEFT_UNSUPPORTED, "its GPU is not on a switch that has multicast");
}

static weft_status create_shared(weft_multicast_object *object, CUmemAllocationHandleType type, void *shared) {
  CUmulticastObjectProp kind = {.numDevices = object->devices, .size = object->bytes, .handleTypes = type};
  CUmemGenericAllocationHandle handle;
  DRIVER_TRY(cuMulticastGetGranularity(&object->granule, &kind, CU_MULTICAST_GRANULARITY_MINIMUM),
             "learn the granularity of multicast");
  DRIVER_TRY(cuMulticastCreate(&handle, &kind), "create a multicast object");
  weft_status status =
      weft_cuda_check(weft_driver.cuMemExportToShareableHandle(shared, handle, type, 0), "share a multicast object");
  if (status == WEFT_OK) object->vendor = handle;
  else weft_driver.cuMemRelease(handle);
  return status;
}

/* The size of an object is fixed, and costs only addresses, so it is that of the device's memory. */
weft_status weft_gpu_multicast_create(weft_multicast_object *object, weft_ipc_handle *ipc, int *fd) {
  int device;
  size_t unused, memory;
  WEFT_TRY(weft_device_get(&device));
  GPU_TRY(cudaMemGetInfo(&unused, &memory), "learn the size of device memory");
  object->bytes = roundup(memory, (size_t)1 << 32);
  /* The machine's IMEX channels may all be other users', and within it a descriptor does as well. */
  if (weft_cuda_has_fabric(device) && create_shared(object, CU_MEM_HANDLE_TYPE_FABRIC, ipc->fabric) == WEFT_OK)
    return ipc->kinds = 1U << WEFT_HANDLE_FABRIC, WEFT_OK;
  WEFT_TRY(create_shared(object, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, fd));
  fcntl(*fd, F_SETFD, FD_CLOEXEC);
  ipc->kinds = 1U << WEFT_HANDLE_DESCRIPTOR;
  return WEFT_OK;
}

weft_status weft_gpu_multicast_open(weft_multicast_object *object, const weft_ipc_handle *ipc, int fd) {
  return weft_cuda_import(ipc, fd >= 0 ? WEFT_HANDLE_DESCRIPTOR : WEFT_HANDLE_FABRIC, fd, &object->vendor);
}

weft_status weft_gpu_multicast_join(const weft_multicast_object *object) {
  CUdevice device;
  DRIVER_TRY(cuCtxGetDevice(&device), "find the current GPU");
  DRIVER_TRY(cuMulticastAddDevice(object->vendor, device), "join a multicast object");
  return WEFT_OK;
}

/* The driver maps an object only from offset 0, so all of it is mapped once, before anything is bound. */
weft_status weft_gpu_multicast_map(weft_multicast_object *object) {
  return weft_cuda_map(object->vendor, object->bytes, object->granule, &object->base);
}

void weft_gpu_multicast_release(const weft_multicast_object *object) {
  if (object->vendor)
    weft_gpu_release(&(weft_region){.base = object->base, .bytes = object->bytes, .vendor = object->vendor});
}

/* A switch whose slots have run out says so only here. */
weft_status weft_gpu_multicast_bind(const weft_multicast_object *object, const weft_binding *binding) {
  const weft_region *region = binding->region;
  if (region->legacy) return WEFT_ERROR(WEFT_UNSUPPORTED, "memory from cudaMalloc cannot be bound; use weft_alloc");
  DRIVER_TRY(cuMulticastBindMem(object->vendor, binding->offset, region->vendor, binding->own - region->base,
                                binding->bytes, 0),
             "bind memory to a multicast object");
  return WEFT_OK;
}

void weft_gpu_multicast_unbind(const weft_multicast_object *object, size_t offset, size_t bytes) {
  CUdevice device;
  if (weft_driver.cuCtxGetDevice(&device) == CUDA_SUCCESS)
    weft_driver.cuMulticastUnbind(object->vendor, device, offset, bytes);
}

/* The runtime is plain C, so the driver compiles its one kernel. */
static const char self_test_ptx[] =
    ".version 8.1\n.target sm_90\n.address_size 64\n"
    ".entry self_test(.param .u64 everywhere, .param .u64 value, .param .u64 addends, .param .u64 sum) {\n"
    "  .reg .u64 a, b;\n"
    "  ld.param.u64 a, [everywhere];\n"
    "  ld.param.u64 b, [value];\n"
    "  multimem.st.relaxed.sys.global.u64 [a], b;\n"
    "  ld.param.u64 a, [addends];\n"
    "  multimem.ld_reduce.relaxed.sys.global.add.u64 b, [a];\n"
    "  ld.param.u64 a, [sum];\n"
    "  st.global.u64 [a], b;\n"
    "  fence.acq_rel.sys;\n"
    "  ret;\n"
    "}\n";

/* Unloading a module waits for the device, so this one stays. A library serves every context. */
static CUkernel self_test_kernel;
static CUresult self_test_loaded;
static pthread_once_t self_test_once = PTHREAD_ONCE_INIT;

static void load_self_test(void) {
  CUlibrary library;
  self_test_loaded = weft_driver.cuLibraryLoadData(&library, self_test_ptx, NULL, NULL, 0, NULL, NULL, 0);
  if (self_test_loaded == CUDA_SUCCESS)
    self_test_loaded = weft_driver.cuLibraryGetKernel(&self_test_kernel, library, "self_test");
}

weft_status weft_gpu_multicast_try(uint64_t *everywhere, uint64_t value, const uint64_t *addends, uint64_t *sum,
                                   weft_stream stream) {
  pthread_once(&self_test_once, load_self_test);
  WEFT_TRY(weft_cuda_check(self_test_loaded, "load the kernel that tries multicast"));
  void *args[] = {(void *)&everywhere, &value, (void *)&addends, (void *)&sum};
  DRIVER_TRY(cuLaunchKernel((CUfunction)self_test_kernel, 1, 1, 1, 1, 1, 1, 0, stream, args, NULL), "try multicast");
  return weft_stream_synchronize(stream);
}
