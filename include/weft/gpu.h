/* Devices, streams, graphs and launches, spelled alike for CUDA, HIP and the CPU target.
 * A program written for one vendor needs none of this: it passes weft its own streams. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <weft/status.h>

/* A cudaStream_t, a hipStream_t, or a queue of the CPU target, where work on NULL is done when the call returns. */
typedef void *weft_stream;
typedef struct weft_event weft_event;
typedef struct weft_graph weft_graph;

/* "cuda", "hip" or "cpu". */
WEFT_API const char *weft_target(void);

typedef struct weft_device_info {
  char name[256];
  uint8_t uuid[16]; /* equal for ranks that compete for the same SMs */
  int processors;   /* SMs, or on AMD compute units */
  int warp_size;
  int block_threads;     /* a block size that suits this device */
  char architecture[32]; /* such as "sm_90", "gfx942" or "cpu" */
} weft_device_info;

/* How many devices this process sees, as cudaGetDeviceCount. */
WEFT_API weft_status weft_device_count(int *count);

/* This thread's current device. */
WEFT_API weft_status weft_device_get(int *device);

/* Makes `device` this thread's current one. */
WEFT_API weft_status weft_device_set(int device);

/* Any device's name and sizes, whether or not it is current. */
WEFT_API weft_status weft_device_describe(int device, weft_device_info *info);

/* Of the current device, whatever process uses the rest. On the CPU target, of the machine. */
WEFT_API weft_status weft_device_free_bytes(size_t *bytes);

/* Between enter and leave `device` is current, and set-up calls do not disturb a graph capture. */
typedef struct weft_device_scope {
  intptr_t saved[2];
} weft_device_scope;

/* Makes `device` current, and saves in `scope` what was. WEFT_ON_DEVICE of <weft/support.h> pairs it with the next. */
WEFT_API weft_status weft_device_enter(int device, weft_device_scope *scope);

/* Restores what weft_device_enter saved. It follows only one that has succeeded. */
WEFT_API void weft_device_leave(const weft_device_scope *scope);

/* The new stream does not synchronise with the NULL stream. */
WEFT_API weft_status weft_stream_create(weft_stream *stream);

/* Waits for all work on `stream`. To learn whether a kernel's wait has failed, ask weft_comm_status afterwards. */
WEFT_API weft_status weft_stream_synchronize(weft_stream stream);

/* Frees a stream of weft_stream_create. NULL is allowed. */
WEFT_API void weft_stream_destroy(weft_stream stream);

/* Queues a copy within or between host and device memory. Host memory must stay as it is until the stream has been
 * synchronised. */
WEFT_API weft_status weft_memcpy(void *to, const void *from, size_t bytes, weft_stream stream);

/* Queues a fill of device memory with one byte. */
WEFT_API weft_status weft_memset(void *to, int byte, size_t bytes, weft_stream stream);

/* An event of the current device, for ordering only: it keeps no time. */
WEFT_API weft_status weft_event_create(weft_event **event);

/* Marks the end of the work that `stream` has so far. */
WEFT_API weft_status weft_event_record(weft_event *event, weft_stream stream);

/* Waits on the host for the work that the event last marked. */
WEFT_API weft_status weft_event_synchronize(weft_event *event);

/* Makes later work on `stream` wait for the same. The host does not wait. */
WEFT_API weft_status weft_stream_wait(weft_stream stream, weft_event *event);

/* Frees the event. NULL is allowed. */
WEFT_API void weft_event_destroy(weft_event *event);

/* Starts a capture: work queued on `stream` is recorded instead of run. */
WEFT_API weft_status weft_graph_begin(weft_stream stream);

/* Ends the capture, and makes a graph that is ready to launch. */
WEFT_API weft_status weft_graph_end(weft_stream stream, weft_graph **graph);

/* Queues the recorded work on `stream`. A graph may be launched any number of times. */
WEFT_API weft_status weft_graph_launch(weft_graph *graph, weft_stream stream);

/* Frees the graph. NULL is allowed. */
WEFT_API void weft_graph_destroy(weft_graph *graph);

/* A number that identifies the capture that `stream` is in, or 0. */
WEFT_API weft_status weft_stream_capture(weft_stream stream, uint64_t *capture);

/* Has `release` called once the graph that `stream` is capturing has been destroyed and all its launches have ended.
 * That is on any thread, and it must neither wait nor make a GPU call. After an error it is never called. */
WEFT_API weft_status weft_capture_hold(weft_stream stream, void (*release)(void *context), void *context);

/* What WEFT_KERNEL of <weft/device/target.h> defines. Host files declare it as `WEFT_API const weft_kernel name;`. */
typedef struct weft_kernel {
  const char *name;
  void (*entry)(void);
  size_t args_bytes;
} weft_kernel;

typedef struct weft_kernel_info {
  int resident_blocks; /* how many of the size asked about the device can hold at once */
  bool can_start_early;
} weft_kernel_info;

/* Loads the kernel on the current device now: a first launch would wait for kernels that may be waiting for it.
 * `info` may be NULL. */
WEFT_API weft_status weft_kernel_load(const weft_kernel *kernel, int threads, weft_kernel_info *info);

typedef struct weft_shape {
  int blocks;
  int threads;
  bool early;  /* PDL: it may start while the kernel before it ends, and must call weft_await_predecessor */
  bool remote; /* in the remote memory synchronisation domain, so that other kernels' fences do not await its writes */
} weft_shape;

/* `args` points to the kernel's one argument, which is copied before the call returns. */
WEFT_API weft_status weft_launch(const weft_kernel *kernel, weft_shape shape, const void *args, weft_stream stream);
