/* HIP's devices, launches and memory, which is shared by legacy IPC. */
#include <hip/hip_version.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>

#include "runtime/gpu/vendor.h"

/* Peers poll this memory, so no cache may keep it. */
#ifdef hipDeviceMallocUncached
#define POLLED_MEMORY hipDeviceMallocUncached
#else
#define POLLED_MEMORY hipDeviceMallocFinegrained
#endif

/* Smaller allocations are cut from shared blocks, which IPC cannot hand out apart. */
enum { GRANULE = 2 << 20 };

WEFT_BUILT_FOR(hip);

const char *weft_target(void) { return "hip"; }

weft_status weft_device_describe(int device, weft_device_info *info) {
  hipDeviceProp_t properties;
  hipUUID uuid;
  GPU_TRY(hipGetDeviceProperties(&properties, device), "describe a GPU");
  GPU_TRY(hipDeviceGetUuid(&uuid, device), "describe a GPU");
  *info = (weft_device_info){
      .processors = properties.multiProcessorCount, .warp_size = properties.warpSize, .block_threads = 512};
  snprintf(info->name, sizeof info->name, "%s", properties.name);
  int length = (int)strcspn(properties.gcnArchName, ":"); /* features follow, as in "gfx942:sramecc+:xnack-" */
  snprintf(info->architecture, sizeof info->architecture, "%.*s", length, properties.gcnArchName);
  memcpy(info->uuid, &uuid, sizeof info->uuid);
  return WEFT_OK;
}

weft_status weft_device_enter(int device, weft_device_scope *scope) {
  int current;
  WEFT_TRY(weft_device_get(&current));
  if (current != device) WEFT_TRY(weft_device_set(device));
  hipStreamCaptureMode mode = hipStreamCaptureModeRelaxed;
  weft_gpu_ignore(hipThreadExchangeStreamCaptureMode(&mode));
  *scope = (weft_device_scope){{current, mode}};
  return WEFT_OK;
}

void weft_device_leave(const weft_device_scope *scope) {
  hipStreamCaptureMode mode = (hipStreamCaptureMode)scope->saved[1];
  weft_gpu_ignore(hipThreadExchangeStreamCaptureMode(&mode));
  weft_gpu_ignore(hipSetDevice((int)scope->saved[0]));
}

weft_status weft_gpu_vacate(weft_region *region) {
  return (void)region, WEFT_ERROR(WEFT_UNSUPPORTED, "HIP's memory cannot get new backing");
}

weft_status weft_gpu_remap(weft_region *region, weft_region *other) { return (void)other, weft_gpu_vacate(region); }

weft_atomics weft_gpu_atomics(int device, const uint8_t uuid[16]) {
  int peer = weft_device_with_uuid(uuid), native = 0;
  if (peer < 0) return WEFT_ATOMICS_UNKNOWN;
  weft_gpu_ignore(hipDeviceGetP2PAttribute(&native, hipDevP2PAttrNativeAtomicSupported, device, peer));
  return native ? WEFT_ATOMICS_PRESENT : WEFT_ATOMICS_ABSENT;
}

uint32_t weft_gpu_ticks_per_ms(int device) {
  int kilohertz = 100000; /* of gfx942, for runtimes that cannot be asked */
#if HIP_VERSION_MAJOR >= 6
  weft_gpu_ignore(hipDeviceGetAttribute(&kilohertz, hipDeviceAttributeWallClockRate, device));
#endif
  (void)device;
  return MAX(kilohertz, 1);
}

weft_status weft_stream_capture(weft_stream stream, uint64_t *capture) {
  hipStreamCaptureStatus state = hipStreamCaptureStatusNone;
  unsigned long long id = 0;
  if (stream) GPU_TRY(hipStreamGetCaptureInfo(stream, &state, &id), "examine a stream");
  *capture = state == hipStreamCaptureStatusNone ? 0 : id + 1;
  return WEFT_OK;
}

weft_status weft_capture_graph(weft_stream stream, hipGraph_t *graph) {
  hipStreamCaptureStatus state;
  return weft_gpu_check(hipStreamGetCaptureInfo_v2(stream, &state, NULL, graph, NULL, NULL), "examine a stream");
}

weft_status weft_node_blocks(hipGraphNode_t node, int *blocks) {
  hipKernelNodeParams kernel;
  GPU_TRY(hipGraphKernelNodeGetParams(node, &kernel), "examine a graph");
  *blocks = (int)(kernel.gridDim.x * kernel.gridDim.y * kernel.gridDim.z);
  return WEFT_OK;
}

weft_status weft_kernel_load(const weft_kernel *kernel, int threads, weft_kernel_info *info) {
  hipFuncAttributes attributes;
  int device, processors, each;
  GPU_TRY(hipFuncGetAttributes(&attributes, (const void *)kernel->entry), "load a kernel");
  if (!info) return WEFT_OK;
  WEFT_TRY(weft_device_get(&device));
  GPU_TRY(hipDeviceGetAttribute(&processors, hipDeviceAttributeMultiprocessorCount, device), "describe a GPU");
  GPU_TRY(hipOccupancyMaxActiveBlocksPerMultiprocessor(&each, (const void *)kernel->entry, threads, 0), "size a grid");
  *info = (weft_kernel_info){each * processors, false};
  return WEFT_OK;
}

weft_status weft_launch(const weft_kernel *kernel, weft_shape shape, const void *args, weft_stream stream) {
  dim3 grid = {shape.blocks, 1, 1}, block = {shape.threads, 1, 1};
  return weft_gpu_check(hipLaunchKernel((const void *)kernel->entry, grid, block, (void *[]){(void *)args}, 0, stream),
                        "launch a kernel");
}

weft_status weft_gpu_alloc(size_t bytes, weft_region *region) {
  void *base;
  bytes = roundup(bytes, (size_t)GRANULE);
  GPU_TRY(hipExtMallocWithFlags(&base, bytes, POLLED_MEMORY), "allocate device memory");
  *region = (weft_region){.base = base, .bytes = bytes, .origin = WEFT_ALLOCATED, .legacy = true};
  return WEFT_OK;
}

weft_status weft_gpu_adopt(void *pointer, size_t bytes, weft_region *adopted) {
  hipPointerAttribute_t where;
  weft_region region = {.origin = WEFT_ADOPTED, .legacy = true, .registrable = true};
  GPU_TRY(hipPointerGetAttributes(&where, pointer), "examine a pointer");
  /* HIP describes pinned, managed and unknown memory too. The field for the type has changed its name. */
  if (!where.devicePointer || where.hostPointer || where.isManaged)
    return WEFT_ERROR(where.devicePointer ? WEFT_UNSUPPORTED : WEFT_INVALID,
                      "%p is not plain device memory; allocate it with weft_alloc", pointer);
  GPU_TRY(hipMemGetAddressRange((hipDeviceptr_t *)&region.base, &region.bytes, pointer), "find an allocation");
  GPU_TRY(hipPointerGetAttribute(&region.id, HIP_POINTER_ATTRIBUTE_BUFFER_ID, pointer), "find an allocation");
  WEFT_REQUIRE(bytes <= (size_t)(region.base + region.bytes - (char *)pointer),
               "%zu bytes from %p run past the end of their allocation", bytes, pointer);
  region.device = where.device;
  *adopted = region;
  return WEFT_OK;
}

uint64_t weft_gpu_allocation_id(const void *pointer) {
  uint64_t id = 0;
  weft_gpu_ignore(hipPointerGetAttribute(&id, HIP_POINTER_ATTRIBUTE_BUFFER_ID, (void *)pointer));
  return id;
}

weft_status weft_gpu_join(const weft_region *const *pieces, int count, weft_region *joined) {
  (void)pieces, (void)count, (void)joined;
  return WEFT_ERROR(WEFT_UNSUPPORTED, "HIP's allocations cannot be mapped side by side");
}

weft_status weft_gpu_export(const weft_region *region, weft_ipc_handle *ipc, int *fd) {
  *fd = -1;
  weft_legacy_export(region, ipc);
  return WEFT_OK;
}

weft_status weft_gpu_open(const weft_ipc_handle *ipc, weft_handle_kind kind, int fd, size_t bytes,
                          weft_region *region) {
  (void)fd;
  if (kind != WEFT_HANDLE_LEGACY) return WEFT_ERROR(WEFT_UNSUPPORTED, "it is not memory of an AMD GPU");
  return weft_legacy_open(ipc, bytes, region);
}

weft_status weft_gpu_grant(const weft_region *region, int device) {
  (void)device;
  return weft_legacy_grant(region);
}

void weft_gpu_release(const weft_region *region) {
  if (region->origin == WEFT_ALLOCATED) weft_gpu_ignore(hipFree(region->base));
  if (region->origin == WEFT_OPENED) weft_gpu_ignore(hipIpcCloseMemHandle(region->base));
}
