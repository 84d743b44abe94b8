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
  uint8_t uuid[16]; /* equal for ranks that compete for the same processors */
  int processors;
  int warp_size;
  int block_threads;     /* a block size that suits this device */
  char architecture[32]; /* such as "sm_90", "gfx942" or "cpu" */
} weft_device_info;

WEFT_API weft_status weft_device_count(int *count);
WEFT_API weft_status weft_device_get(int *device);
WEFT_API weft_status weft_device_set(int device);
WEFT_API weft_status weft_device_describe(int device, weft_device_info *info);

/* Of the current device, whatever process uses the rest. On the CPU target, of the machine. */
WEFT_API weft_status weft_device_free_bytes(size_t *bytes);

/* Between enter and leave `device` is current, and set-up calls do not disturb a graph capture. */
typedef struct weft_device_scope {
  intptr_t saved[2];
} weft_device_scope;

WEFT_API weft_status weft_device_enter(int device, weft_device_scope *scope);
WEFT_API void weft_device_leave(const weft_device_scope *scope);

/* The new stream does not synchronise with the NULL stream. */
WEFT_API weft_status weft_stream_create(weft_stream *stream);
WEFT_API weft_status weft_stream_synchronize(weft_stream stream);
WEFT_API void weft_stream_destroy(weft_stream stream);

/* Both are queued on `stream`. Host memory must stay as it is until the stream has been synchronised. */
WEFT_API weft_status weft_memcpy(void *to, const void *from, size_t bytes, weft_stream stream);
WEFT_API weft_status weft_memset(void *to, int byte, size_t bytes, weft_stream stream);

WEFT_API weft_status weft_event_create(weft_event **event);
WEFT_API weft_status weft_event_record(weft_event *event, weft_stream stream);
WEFT_API weft_status weft_event_synchronize(weft_event *event);
WEFT_API weft_status weft_stream_wait(weft_stream stream, weft_event *event);
WEFT_API void weft_event_destroy(weft_event *event);

/* Work queued on `stream` between begin and end is recorded instead of run. */
WEFT_API weft_status weft_graph_begin(weft_stream stream);
WEFT_API weft_status weft_graph_end(weft_stream stream, weft_graph **graph);
WEFT_API weft_status weft_graph_launch(weft_graph *graph, weft_stream stream);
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
  bool early; /* may start while the kernel before it ends, if it can; it must call weft_await_predecessor */
} weft_shape;

/* `args` points to the kernel's one argument, which is copied before the call returns. */
WEFT_API weft_status weft_launch(const weft_kernel *kernel, weft_shape shape, const void *args, weft_stream stream);
