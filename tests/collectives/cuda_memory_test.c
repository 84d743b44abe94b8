/* Collectives, windows and registrations on memory from CUDA's own allocators. */
#include <cuda.h>
#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <stdlib.h>
#include <sys/param.h>
#include <sys/wait.h>

#include "tests/collectives/registered.h"

#define QUOTE(name) #name
#define DRIVER(name, ...) \
  EXPECT(((__typeof__(name) *)dlsym(dlopen("libcuda.so.1", RTLD_NOW), QUOTE(name)))(__VA_ARGS__) == 0)

enum { SEGMENT = 2 << 20, COUNT = 600000, SKIPPED = 77 };

static void back(const rank *r, CUdeviceptr base, size_t bytes, CUmemAllocationHandleType sharing) {
  CUmemAllocationProp kind = {CU_MEM_ALLOCATION_TYPE_PINNED, sharing,
                              .location = {CU_MEM_LOCATION_TYPE_DEVICE, weft_comm_device(r->comm)}};
  for (size_t at = 0; at < bytes; at += SEGMENT) {
    CUmemGenericAllocationHandle handle;
    DRIVER(cuMemCreate, &handle, SEGMENT, &kind, 0);
    DRIVER(cuMemMap, base + at, SEGMENT, 0, handle, 0);
    DRIVER(cuMemRelease, handle);
  }
  DRIVER(cuMemSetAccess, base, bytes, &(CUmemAccessDesc){kind.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE}, 1);
}

/* As PyTorch's expandable segments are: one range of addresses over several allocations. */
static char *segmented(const rank *r, size_t bytes, CUmemAllocationHandleType sharing) {
  CUdeviceptr base;
  bytes = roundup(bytes, (size_t)SEGMENT);
  DRIVER(cuMemAddressReserve, &base, bytes, 0, 0, 0);
  back(r, base, bytes, sharing);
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

/* Its input spans three segments. */
enum { GATHERED = 2 * SEGMENT + 4096 };

static fixture gathering_fixture(rank *r) { return set_up(r, (size_t)GATHERED * r->count, (weft_coll_options){0}); }

static weft_graph *capture_and_await(const fixture *f, const trial *t) {
  weft_graph *graph = capture_trial(f, t);
  check_replay(f, t, graph);
  EVENTUALLY(registrations(f->r->comm) == 1 && registrations_in_effect(f->r->comm) == 1);
  meet(f->r);
  return graph;
}

/* The allocator hands out the same address again, at times while the graph of the round before is still there. */
static void captured_legacy_memory(rank *r) {
  fixture f = gathering_fixture(r), on_new = f;
  trial t = gathering(GATHERED);
  weft_graph *older = NULL;
  size_t before = 0;
  for (t.seed = 0; t.seed <= 8; t.seed++) {
    EXPECT(cudaMalloc((void **)&on_new.memories[PLAIN], 1 << 30) == cudaSuccess);
    check_replay(&on_new, &t, NULL);
    weft_graph_destroy(older);
    weft_graph *graph = capture_and_await(&on_new, &t);
    EXPECT(reads_in_place(&on_new, &t, graph) && reads_in_place(&on_new, &t, NULL));
    older = t.seed % 2 ? graph : NULL;
    if (!older) weft_graph_destroy(graph);
    if (!t.seed) before = free_bytes(r) + ((size_t)r->count << 30);
    EXPECT(cudaFree(on_new.memories[PLAIN]) == cudaSuccess);
  }
  meet(r);
  size_t available, total;
  EVENTUALLY(cudaMemGetInfo(&available, &total) == cudaSuccess && available + (256 << 20) > before);
  EXPECT(cudaGetLastError() == cudaSuccess);
  tear_down(&f);
}

Test(registrations, follow_cuda_malloc_and_give_its_memory_back) {
  RUN(captured_legacy_memory, 3, .processes = true);
  RUN(captured_legacy_memory, 2);
}

static void back_afresh(const fixture *f) {
  CUdeviceptr middle = (CUdeviceptr)f->memories[PLAIN] + SEGMENT;
  DRIVER(cuMemUnmap, middle, SEGMENT);
  back(f->r, middle, SEGMENT, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
}

static void captured_segments(rank *r) {
  fixture f = gathering_fixture(r), on_segments = f;
  trial t = gathering(GATHERED);
  on_segments.memories[PLAIN] = segmented(r, 2 * f.half, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
  weft_graph *graph = r->argument ? capture_and_await(&on_segments, &t) : capture_trial(&on_segments, &t);
  EXPECT(registrations(r->comm) == r->argument && reads_in_place(&on_segments, &t, graph) == r->argument);

  back_afresh(&on_segments);
  t.seed++;
  check_replay(&on_segments, &t, r->argument ? NULL : graph);
  weft_graph_destroy(graph);
  weft_registration *registration;
  OK(weft_registration_create(r->comm, on_segments.memories[PLAIN], f.half, &registration));
  OK(await_registration(registration));
  meet(r);
  EXPECT(reads_in_place(&on_segments, &t, NULL));
  weft_registration_destroy(registration);
  EVENTUALLY(!registrations(r->comm));
  tear_down(&f);
}

Test(registrations, span_expandable_segments_and_notice_new_backing) {
  RUN(captured_segments, 2, false, .processes = true);
  RUN(captured_segments, 2, true, .processes = true, .settings = {"PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True"});
  RUN(captured_segments, 2, true, .settings = {"WEFT_GRAPH_REGISTER=2"});
}

static void unregistrable(rank *r) {
  fixture f = set_up(r, 4096 * r->count, (weft_coll_options){0}), on_other = f;
  trial t = gathering(4096);
  void *kinds[] = {segmented(r, 2 * f.half, CU_MEM_HANDLE_TYPE_NONE), NULL, NULL, NULL};
  EXPECT(cudaMallocAsync(&kinds[1], 2 * f.half, r->stream) == cudaSuccess);
  EXPECT(cudaMallocHost(&kinds[2], 2 * f.half) == cudaSuccess);
  EXPECT(cudaMallocManaged(&kinds[3], 2 * f.half, cudaMemAttachGlobal) == cudaSuccess);
  for (size_t i = 0; i < sizeof kinds / sizeof *kinds; i++) {
    on_other.memories[PLAIN] = kinds[i];
    weft_graph *graph = capture_trial(&on_other, &t);
    check_replay(&on_other, &t, graph);
    weft_registration *registration;
    OK(weft_registration_create(r->comm, kinds[i], f.half, &registration));
    FAILS(await_registration(registration), WEFT_UNSUPPORTED, "weft_alloc");
    EXPECT(!registrations(r->comm) && cudaGetLastError() == cudaSuccess);
    weft_registration_destroy(registration);
    weft_graph_destroy(graph);
  }
  tear_down(&f);
}

Test(registrations, leave_private_pooled_pinned_and_managed_memory_staged) {
  RUN(unregistrable, 2, .processes = true, .settings = {"WEFT_GRAPH_REGISTER=2"});
}

/* Memory is mapped and unmapped while a capture is open in the mode that forbids most, as PyTorch's is. */
static void during_a_global_capture(rank *r) {
  fixture f = gathering_fixture(r), on_new = f;
  trial t = gathering(GATHERED);
  char *other;
  weft_registration *registration;
  weft_graph *graph;
  EXPECT(cudaMalloc((void **)&other, SEGMENT) == cudaSuccess);
  EXPECT(cudaMalloc((void **)&on_new.memories[PLAIN], 2 * f.half) == cudaSuccess);
  check_replay(&on_new, &t, NULL);
  EXPECT(cudaStreamBeginCapture(r->stream, cudaStreamCaptureModeGlobal) == cudaSuccess);
  meet(r);
  OK(start(&on_new, &t, r->stream));
  OK(weft_registration_create(r->comm, other, SEGMENT, &registration));
  OK(await_registration(registration));
  weft_registration_destroy(registration);
  EVENTUALLY(registrations(r->comm) == 1 && registrations_in_effect(r->comm) == 1);
  meet(r);
  sleep_ms(100);
  OK(weft_graph_end(r->stream, &graph));
  EXPECT(reads_in_place(&on_new, &t, graph));
  weft_graph_destroy(graph);
  tear_down(&f);
}

Test(registrations, spoil_no_capture) { RUN(during_a_global_capture, 2, .processes = true); }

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
