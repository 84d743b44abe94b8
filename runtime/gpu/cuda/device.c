/* CUDA's devices and launches. */
#include "runtime/gpu/cuda/device.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

struct weft_driver weft_driver;

static pthread_once_t driver_once = PTHREAD_ONCE_INIT;
static const char *driver_lacks;

/* Two steps, so that cuda.h can turn the name into that of the version which it declares. */
#define QUOTE(name) #name
#define LOAD(name) \
  if (!(*(void **)&weft_driver.name = dlsym(library, QUOTE(name)))) driver_lacks = QUOTE(name);

static void load_driver(void) {
  void *library = dlopen("libcuda.so.1", RTLD_NOW);
  if (!library) {
    driver_lacks = "libcuda.so.1";
    return;
  }
  WEFT_DRIVER_CALLS(LOAD)
}

WEFT_BUILT_FOR(cuda);

const char *weft_target(void) { return "cuda"; }

weft_status weft_device_describe(int device, weft_device_info *info) {
  struct cudaDeviceProp properties;
  GPU_TRY(cudaGetDeviceProperties(&properties, device), "describe a GPU");
  *info = (weft_device_info){.processors = properties.multiProcessorCount, .warp_size = 32, .block_threads = 512};
  snprintf(info->name, sizeof info->name, "%s", properties.name);
  snprintf(info->architecture, sizeof info->architecture, "sm_%d%d", properties.major, properties.minor);
  memcpy(info->uuid, &properties.uuid, sizeof info->uuid);
  return WEFT_OK;
}

/* It is the context that is saved and restored. Going back to a device would create a context on it, and a thread
 * that has never chosen one is on device 0. */
weft_status weft_device_enter(int device, weft_device_scope *scope) {
  pthread_once(&driver_once, load_driver);
  if (driver_lacks)
    return WEFT_ERROR(WEFT_GPU, "cannot find %s; install a current NVIDIA driver, or use the CPU target", driver_lacks);
  CUcontext context = NULL;
  int current = -1;
  weft_driver.cuCtxGetCurrent(&context);
  if (context) WEFT_TRY(weft_device_get(&current));
  if (current != device) WEFT_TRY(weft_device_set(device));
  enum cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
  weft_gpu_ignore(cudaThreadExchangeStreamCaptureMode(&mode));
  *scope = (weft_device_scope){{(intptr_t)context, mode}};
  return WEFT_OK;
}

void weft_device_leave(const weft_device_scope *scope) {
  enum cudaStreamCaptureMode mode = (enum cudaStreamCaptureMode)scope->saved[1];
  weft_gpu_ignore(cudaThreadExchangeStreamCaptureMode(&mode));
  weft_driver.cuCtxSetCurrent((CUcontext)scope->saved[0]);
}

weft_atomics weft_gpu_atomics(int device, const uint8_t uuid[16]) {
  int peer = weft_device_with_uuid(uuid), native = 0;
  if (peer < 0) return WEFT_ATOMICS_UNKNOWN;
  weft_gpu_ignore(cudaDeviceGetP2PAttribute(&native, cudaDevP2PAttrNativeAtomicSupported, device, peer));
  return native ? WEFT_ATOMICS_PRESENT : WEFT_ATOMICS_ABSENT;
}

uint32_t weft_gpu_ticks_per_ms(int device) {
  (void)device;
  return 1000000;
}

/* `graph` may be NULL. */
static weft_status examine(weft_stream stream, uint64_t *capture, cudaGraph_t *graph) {
  enum cudaStreamCaptureStatus state;
  unsigned long long id = 0;
#if CUDART_VERSION >= 13000
  GPU_TRY(cudaStreamGetCaptureInfo(stream, &state, &id, graph, NULL, NULL, NULL), "examine a stream");
#else
  GPU_TRY(cudaStreamGetCaptureInfo(stream, &state, &id, graph, NULL, NULL), "examine a stream");
#endif
  *capture = state == cudaStreamCaptureStatusNone ? 0 : id + 1;
  return WEFT_OK;
}

weft_status weft_stream_capture(weft_stream stream, uint64_t *capture) { return examine(stream, capture, NULL); }

weft_status weft_capture_graph(weft_stream stream, cudaGraph_t *graph) {
  uint64_t capture;
  return examine(stream, &capture, graph);
}

/* The runtime's own call refuses a kernel that another copy of the runtime has loaded. */
weft_status weft_node_blocks(cudaGraphNode_t node, int *blocks) {
  CUDA_KERNEL_NODE_PARAMS kernel;
  DRIVER_TRY(cuGraphKernelNodeGetParams(node, &kernel), "examine a graph");
  *blocks = (int)(kernel.gridDimX * kernel.gridDimY * kernel.gridDimZ);
  return WEFT_OK;
}

weft_status weft_kernel_load(const weft_kernel *kernel, int threads, weft_kernel_info *info) {
  struct cudaFuncAttributes attributes;
  int device, processors, each;
  GPU_TRY(cudaFuncGetAttributes(&attributes, (const void *)kernel->entry), "load a kernel");
  if (!info) return WEFT_OK;
  WEFT_TRY(weft_device_get(&device));
  GPU_TRY(cudaDeviceGetAttribute(&processors, cudaDevAttrMultiProcessorCount, device), "describe a GPU");
  GPU_TRY(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&each, (const void *)kernel->entry, threads, 0), "size a grid");
  /* Code for an older architecture runs on a newer one, but has no dependency wait in it. */
  *info = (weft_kernel_info){each * processors, attributes.ptxVersion >= 90};
  return WEFT_OK;
}

weft_status weft_launch(const weft_kernel *kernel, weft_shape shape, const void *args, weft_stream stream) {
  cudaLaunchAttribute attributes[2];
  cudaLaunchConfig_t config = {{shape.blocks, 1, 1}, {shape.threads, 1, 1}, 0, stream, attributes, 0};
  if (shape.early)
    attributes[config.numAttrs++] = (cudaLaunchAttribute){.id = cudaLaunchAttributeProgrammaticStreamSerialization,
                                                          .val.programmaticStreamSerializationAllowed = 1};
  if (shape.remote)
    attributes[config.numAttrs++] = (cudaLaunchAttribute){.id = cudaLaunchAttributeMemSyncDomain,
                                                          .val.memSyncDomain = cudaLaunchMemSyncDomainRemote};
  return weft_gpu_check(cudaLaunchKernelExC(&config, (const void *)kernel->entry, (void *[]){(void *)args}),
                        "launch a kernel");
}
