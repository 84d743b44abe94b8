/* Allreduce and windows on memory from CUDA's own allocators. */
#include <cuda.h>
#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <stdlib.h>
#include <sys/param.h>
#include <sys/wait.h>

#include "tests/collectives/fixture.h"

#define QUOTE(name) #name
#define DRIVER(name, ...) \
  EXPECT(((__typeof__(name) *)dlsym(dlopen("libcuda.so.1", RTLD_NOW), QUOTE(name)))(__VA_ARGS__) == 0)

enum { SEGMENT = 2 << 20, COUNT = 600000, SKIPPED = 77 };

/* As PyTorch's expandable segments are: one range of addresses over several allocations. */
static char *segmented(const rank *r, size_t bytes, CUmemAllocationHandleType sharing) {
  CUmemAllocationProp kind = {CU_MEM_ALLOCATION_TYPE_PINNED, sharing,
                              .location = {CU_MEM_LOCATION_TYPE_DEVICE, weft_comm_device(r->comm)}};
  CUdeviceptr base;
  bytes = roundup(bytes, (size_t)SEGMENT);
  DRIVER(cuMemAddressReserve, &base, bytes, 0, 0, 0);
  for (size_t at = 0; at < bytes; at += SEGMENT) {
    CUmemGenericAllocationHandle handle;
    DRIVER(cuMemCreate, &handle, SEGMENT, &kind, 0);
    DRIVER(cuMemMap, base + at, SEGMENT, 0, handle, 0);
  }
  DRIVER(cuMemSetAccess, base, bytes, &(CUmemAccessDesc){kind.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE}, 1);
  return (char *)base;
}

static void reduce_in(fixture f, char *buffer, size_t count) {
  f.memories[PLAIN] = buffer;
  FOR_EACH_ALGORITHM(f) check_trial(&f, (trial){count, WEFT_F32, .algorithm = algorithm, .in_place = true});
}

static void expandable_segments(rank *r) {
  fixture f = set_up(r, (size_t)4 * COUNT, (weft_coll_options){0}), during = f;
  char *before = segmented(r, 2 * f.half, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
  weft_window *window;
  FAILS(weft_window_register(r->comm, before, f.half, &window), WEFT_UNSUPPORTED, "unregistered");
  reduce_in(f, before, COUNT);
  OK(weft_window_register(r->comm, before + SEGMENT + 4096, SEGMENT - 4096, &window));
  reduce_in(f, before + SEGMENT + 4096, COUNT / 2);

  weft_graph *graph;
  trial t = {COUNT, WEFT_F32};
  OK(weft_graph_begin(r->stream));
  during.memories[PLAIN] = segmented(r, 2 * f.half, CU_MEM_HANDLE_TYPE_NONE);
  OK(start(&during, &t, r->stream));
  OK(weft_graph_end(r->stream, &graph));
  prepare(&during, &t);
  OK(weft_graph_launch(graph, r->stream));
  verify(&during, &t);
  FAILS(weft_window_register(r->comm, during.memories[PLAIN], 4096, &window), WEFT_UNSUPPORTED, "weft_alloc");
  weft_graph_destroy(graph);
  tear_down(&f);
}

Test(allocators, expandable_segments_before_and_during_capture) { RUN(expandable_segments, 2, .processes = true); }

static void legacy_memory(rank *r) {
  fixture f = set_up(r, (size_t)4 * COUNT, (weft_coll_options){0});
  char *pooled, *pinned, *legacy;
  EXPECT(cudaMallocAsync((void **)&pooled, f.half, r->stream) == cudaSuccess);
  EXPECT(cudaMallocHost((void **)&pinned, f.half) == cudaSuccess);
  meet(r);
  reduce_in(f, pooled, COUNT);
  reduce_in(f, pinned, COUNT / 10);
  weft_window *windows[2];
  FAILS(weft_window_register(r->comm, pinned, 4096, windows), WEFT_UNSUPPORTED, "not plain device memory");
  for (int round = 0; round < 3; round++) { /* the allocator hands out the same address again */
    EXPECT(cudaMalloc((void **)&legacy, 2 * f.half + 4096) == cudaSuccess);
    FAILS(weft_window_register(r->comm, legacy, 64 << 20, windows), WEFT_INVALID, "past the end");
    for (int i = 0; i < 2; i++) OK(weft_window_register(r->comm, legacy + 4096 + i * f.half, f.half, &windows[i]));
    reduce_in(f, legacy + 4096 + f.half, COUNT);
    meet(r);
    for (int i = 0; i < 2; i++) weft_window_destroy(windows[i]);
    OK(weft_comm_trim(r->comm));
    meet(r);
    EXPECT(cudaFree(legacy) == cudaSuccess);
  }
  EXPECT(cudaGetLastError() == cudaSuccess);
  tear_down(&f);
}

Test(allocators, legacy_pooled_and_pinned_memory) {
  RUN(legacy_memory, 2, .processes = true);
  RUN(legacy_memory, 2);
}

static size_t free_bytes(rank *r) {
  size_t available, total;
  meet(r);
  EXPECT(cudaMemGetInfo(&available, &total) == cudaSuccess);
  meet(r);
  return available;
}

static void device_memory_rounds(rank *r) {
  size_t before = 0;
  for (int round = 0; round <= 200; round++) {
    void *buffer;
    weft_window *window;
    if (round % 2) OK(weft_alloc(1 << 30, &buffer));
    else EXPECT(cudaMalloc(&buffer, 1 << 30) == cudaSuccess);
    OK(weft_window_register(r->comm, buffer, 1 << 30, &window));
    weft_window_destroy(window);
    OK(weft_comm_trim(r->comm));
    meet(r);
    if (round % 2) OK(weft_free(buffer));
    else EXPECT(cudaFree(buffer) == cudaSuccess);
    if (round == 1) before = free_bytes(r);
  }
  size_t after = free_bytes(r);
  EXPECT_THAT(after + (64 << 20) > before, "free device memory fell from %zu to %zu bytes", before, after);
}

Test(leaks, device_memory_returns) { RUN(device_memory_rounds, 2, .processes = true); }

static void on_the_last_device(rank *r) {
  int devices, active;
  unsigned flags;
  OK(weft_device_count(&devices));
  if (devices < 2) _Exit(SKIPPED);
  OK(weft_device_set(devices - 1));
  OK(weft_stream_create(&r->stream));
  OK(weft_comm_create(&r->options, &r->comm));
  fixture f = set_up(r, 4096, (weft_coll_options){0});
  check_trial(&f, (trial){1000, WEFT_F32});
  tear_down(&f);
  DRIVER(cuDevicePrimaryCtxGetState, 0, &flags, &active);
  EXPECT(!active);
}

Test(costly_background_threads, no_context_appears_on_device_0) {
  int status = try_job((job){on_the_last_device, 2, .bare = true});
  if (WEXITSTATUS(status) == SKIPPED) cr_skip_test("this needs two GPUs");
  cr_assert_eq(status, 0);
}
