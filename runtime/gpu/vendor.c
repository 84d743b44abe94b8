/* What CUDA and HIP do alike: streams, events, graphs, pinned memory and legacy IPC. */
#include "runtime/gpu/vendor.h"

#include <ctype.h>
#include <pthread.h>
#include <string.h>
#include <weft/lanes.h>

#include "runtime/base/interrupt.h"

weft_status weft_device_count(int *count) {
  int found;
  GPU_TRY(GPU(GetDeviceCount)(&found), "count the GPUs");
  *count = found;
  return WEFT_OK;
}

weft_status weft_device_get(int *device) { return weft_gpu_check(GPU(GetDevice)(device), "find the current GPU"); }
weft_status weft_device_set(int device) { return weft_gpu_check(GPU(SetDevice)(device), "choose a GPU"); }

/* Describing a device is slow, a comm asks about every neighbour, and the devices that a process sees never change. */
static pthread_once_t uuids_once = PTHREAD_ONCE_INIT;
static uint8_t (*uuids)[16];
static int uuid_count;

static void list_uuids(void) {
  int count = 0;
  weft_device_info info;
  weft_device_count(&count);
  if (!(uuids = calloc(count + 1, sizeof *uuids))) return;
  for (; uuid_count < count; uuid_count++)
    if (weft_device_describe(uuid_count, &info) == WEFT_OK) memcpy(uuids[uuid_count], info.uuid, sizeof info.uuid);
}

int weft_device_with_uuid(const uint8_t uuid[16]) {
  pthread_once(&uuids_once, list_uuids);
  for (int device = 0; device < uuid_count; device++)
    if (!memcmp(uuids[device], uuid, sizeof *uuids)) return device;
  return -1;
}

weft_status weft_device_free_bytes(size_t *bytes) {
  size_t unused, total;
  GPU_TRY(GPU(MemGetInfo)(&unused, &total), "learn how much device memory is free");
  *bytes = unused;
  return WEFT_OK;
}

weft_status weft_gpu_pci_address(int device, char address[WEFT_PCI_ADDRESS_BYTES]) {
  GPU_TRY(GPU(DeviceGetPCIBusId)(address, WEFT_PCI_ADDRESS_BYTES, device), "find a GPU's place on the bus");
  for (char *c = address; *c; c++) *c = (char)tolower(*c);
  return WEFT_OK;
}

char *weft_gpu_host_view(const weft_region *region) { return region->host; }

weft_status weft_stream_create(weft_stream *stream) {
  GPU(Stream_t) made;
  GPU_TRY(GPU(StreamCreateWithFlags)(&made, GPU(StreamNonBlocking)), "make a stream");
  *stream = made;
  return WEFT_OK;
}

static bool is_not_ready(GPU(Error_t) answer) {
  weft_gpu_ignore(answer);
  return answer == GPU(ErrorNotReady);
}

weft_status weft_stream_synchronize(weft_stream stream) {
  WEFT_POLL_WHILE(is_not_ready(GPU(StreamQuery)(stream)));
  return weft_gpu_check(GPU(StreamSynchronize)(stream), "finish a stream's work");
}

weft_status weft_stream_observe(weft_stream stream, const weft_observer *observer) {
  (void)stream, (void)observer;
  return WEFT_ERROR(WEFT_UNSUPPORTED, "a GPU does not report its accesses; build for the CPU target");
}

void weft_stream_destroy(weft_stream stream) {
  if (stream) weft_gpu_ignore(GPU(StreamDestroy)(stream));
}

weft_status weft_memcpy(void *to, const void *from, size_t bytes, weft_stream stream) {
  return weft_gpu_check(GPU(MemcpyAsync)(to, from, bytes, GPU(MemcpyDefault), stream), "copy memory");
}

weft_status weft_memset(void *to, int byte, size_t bytes, weft_stream stream) {
  return weft_gpu_check(GPU(MemsetAsync)(to, byte, bytes, stream), "fill memory");
}

weft_status weft_event_create(weft_event **event) {
  GPU(Event_t) made;
  GPU_TRY(GPU(EventCreateWithFlags)(&made, GPU(EventDisableTiming)), "make an event");
  *event = (weft_event *)made;
  return WEFT_OK;
}

weft_status weft_event_record(weft_event *event, weft_stream stream) {
  return weft_gpu_check(GPU(EventRecord)((GPU(Event_t))event, stream), "record an event");
}

weft_status weft_event_synchronize(weft_event *event) {
  WEFT_POLL_WHILE(is_not_ready(GPU(EventQuery)((GPU(Event_t))event)));
  return weft_gpu_check(GPU(EventSynchronize)((GPU(Event_t))event), "wait for an event");
}

bool weft_event_has_passed(weft_event *event) {
  GPU(Error_t) error = GPU(EventQuery)((GPU(Event_t))event);
  weft_gpu_ignore(error);
  return error == GPU(Success);
}

weft_status weft_stream_wait(weft_stream stream, weft_event *event) {
  return weft_gpu_check(GPU(StreamWaitEvent)(stream, (GPU(Event_t))event, 0), "make a stream wait for an event");
}

void weft_event_destroy(weft_event *event) {
  if (event) weft_gpu_ignore(GPU(EventDestroy)((GPU(Event_t))event));
}

weft_status weft_graph_begin(weft_stream stream) {
  return weft_gpu_check(GPU(StreamBeginCapture)(stream, GPU(StreamCaptureModeThreadLocal)), "begin a capture");
}

weft_status weft_graph_end(weft_stream stream, weft_graph **graph) {
  GPU(Graph_t) captured;
  GPU(GraphExec_t) made;
  GPU_TRY(GPU(StreamEndCapture)(stream, &captured), "end a capture");
  weft_status status = weft_gpu_check(GPU(GraphInstantiateWithFlags)(&made, captured, 0), "instantiate a graph");
  weft_gpu_ignore(GPU(GraphDestroy)(captured));
  if (status == WEFT_OK) *graph = (weft_graph *)made;
  return status;
}

weft_status weft_graph_launch(weft_graph *graph, weft_stream stream) {
  return weft_gpu_check(GPU(GraphLaunch)((GPU(GraphExec_t))graph, stream), "launch a graph");
}

void weft_graph_destroy(weft_graph *graph) {
  if (graph) weft_gpu_ignore(GPU(GraphExecDestroy)((GPU(GraphExec_t))graph));
}

#if defined(__HIP_PLATFORM_AMD__) && HIP_VERSION_MAJOR < 6
weft_status weft_capture_hold(weft_stream stream, void (*release)(void *context), void *context) {
  (void)stream, (void)release, (void)context;
  return WEFT_ERROR(WEFT_UNSUPPORTED, "this HIP does not tell when a graph has ended; build with ROCm 6 or later");
}
#else
/* An object that no graph takes is left as it is, since to drop it would call `release`. */
weft_status weft_capture_hold(weft_stream stream, void (*release)(void *context), void *context) {
  GPU(Graph_t) graph = NULL;
  GPU(UserObject_t) object;
  WEFT_TRY(weft_capture_graph(stream, &graph));
  WEFT_REQUIRE(graph, "the stream is not being captured");
  GPU_TRY(GPU(UserObjectCreate)(&object, context, release, 1, GPU(UserObjectNoDestructorSync)), "follow a graph");
  return weft_gpu_check(GPU(GraphRetainUserObject)(graph, object, 1, GPU(GraphUserObjectMove)), "follow a graph");
}
#endif

weft_status weft_gpu_captured_blocks(weft_stream stream, int *blocks) {
  GPU(Graph_t) graph = NULL;
  size_t count;
  WEFT_TRY(weft_capture_graph(stream, &graph));
  WEFT_REQUIRE(graph, "the stream is not being captured");
  GPU_TRY(GPU(GraphGetNodes)(graph, NULL, &count), "examine a graph");
  WEFT_SCOPED GPU(GraphNode_t) *nodes = calloc(count + 1, sizeof(GPU(GraphNode_t)));
  WEFT_ENSURE(nodes, "examine a graph");
  if (count) GPU_TRY(GPU(GraphGetNodes)(graph, nodes, &count), "examine a graph");
  *blocks = 0;
  for (size_t i = 0; i < count; i++) {
    enum GPU(GraphNodeType) type;
    int own = 0;
    GPU_TRY(GPU(GraphNodeGetType)(nodes[i], &type), "examine a graph");
    if (type == GPU(GraphNodeTypeKernel)) WEFT_TRY(weft_node_blocks(nodes[i], &own));
    if (own > *blocks) *blocks = own;
  }
  return WEFT_OK;
}

weft_status weft_gpu_synchronize(void) { return weft_gpu_check(GPU(DeviceSynchronize)(), "wait for the device"); }

weft_status weft_gpu_pin(void *host, size_t bytes, char **base) {
  GPU_TRY(GPU(HostRegister)(host, bytes, GPU(HostRegisterPortable) | GPU(HostRegisterMapped)), "pin host memory");
  weft_status status = weft_gpu_check(GPU(HostGetDevicePointer)((void **)base, host, 0), "map host memory");
  if (status != WEFT_OK) weft_gpu_unpin(host);
  return status;
}

void weft_gpu_unpin(void *host) { weft_gpu_ignore(GPU(HostUnregister)(host)); }

weft_status weft_gpu_alloc_legacy(size_t bytes, weft_region *region) {
  void *base;
  GPU_TRY(GPU(Malloc)(&base, bytes), "allocate device memory");
  *region = (weft_region){.base = base, .bytes = bytes, .origin = WEFT_ALLOCATED, .legacy = true};
  return WEFT_OK;
}

/* Memory that has no handle still serves ranks of the same process. */
void weft_legacy_export(const weft_region *region, weft_ipc_handle *ipc) {
  GPU(IpcMemHandle_t) handle;
  _Static_assert(sizeof handle == sizeof ipc->legacy, "an IPC handle holds a legacy handle");
  if (weft_gpu_check(GPU(IpcGetMemHandle)(&handle, region->base), "export memory") != WEFT_OK) return;
  memcpy(ipc->legacy, &handle, sizeof handle);
  ipc->kinds |= 1U << WEFT_HANDLE_LEGACY;
}

weft_status weft_legacy_open(const weft_ipc_handle *ipc, size_t bytes, weft_region *region) {
  GPU(IpcMemHandle_t) handle;
  void *base;
  memcpy(&handle, ipc->legacy, sizeof handle);
  weft_status status = weft_gpu_check(GPU(IpcOpenMemHandle)(&base, handle, GPU(IpcMemLazyEnablePeerAccess)), "open it");
  if (status == WEFT_GPU)
    return WEFT_ERROR(WEFT_UNSUPPORTED, "%s; such memory is shared only within a machine, so take it from weft_alloc",
                      weft_last_error());
  WEFT_TRY(status);
  *region = (weft_region){.base = base, .bytes = bytes, .origin = WEFT_OPENED, .legacy = true};
  return WEFT_OK;
}

weft_status weft_legacy_grant(const weft_region *region) {
  GPU(Error_t) error = GPU(DeviceEnablePeerAccess)(region->device, 0);
  weft_gpu_ignore(error);
  return error == GPU(ErrorPeerAccessAlreadyEnabled) ? WEFT_OK : weft_gpu_check(error, "enable peer access");
}
