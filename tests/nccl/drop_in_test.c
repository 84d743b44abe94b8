/* The drop-in, loaded as its users load it. */
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#include "bindings/nccl/abi.h"
#include "tests/harness/model.h"
#include "tests/harness/ranks.h"

#define LIBRARY "bindings/nccl/libnccl.so.2"

static void *symbol(const char *name) {
  void *library = dlopen(LIBRARY, RTLD_NOW), *found = library ? dlsym(library, name) : NULL;
  EXPECT_THAT(found, "%s", dlerror());
  return found;
}

#define NCCL(name, ...) ((__typeof__(name) *)symbol(#name))(__VA_ARGS__)
#define DONE(name, ...) EXPECT_THAT(NCCL(name, __VA_ARGS__) == ncclSuccess, #name ": %s", NCCL(ncclGetLastError, NULL))

enum { COUNT = 300001 };

static ncclComm_t join(rank *r) {
  ncclUniqueId *id = (ncclUniqueId *)r->board->notes[0];
  ncclComm_t comm;
  int devices;
  OK(weft_device_count(&devices));
  OK(weft_device_set(r->index % devices));
  if (!on_cpu()) OK(weft_stream_create(&r->stream)); /* the CPU target's streams belong to one copy of weft */
  if (r->index == 0) DONE(ncclGetUniqueId, id);
  meet(r);
  DONE(ncclCommInitRank, &comm, r->count, *id, r->index);
  return comm;
}

static void reduce(rank *r) {
  /* In the order of NCCL's numbers. */
  static const weft_type types[] = {WEFT_I8,  WEFT_U8,  WEFT_I32, WEFT_U32,  WEFT_I64,  WEFT_U64,
                                    WEFT_F16, WEFT_F32, WEFT_F64, WEFT_BF16, WEFT_E4M3, WEFT_E5M2};
  static const weft_op ops[] = {WEFT_SUM, WEFT_PRODUCT, WEFT_MAX, WEFT_MIN};
  ncclComm_t comm = join(r);
  ncclWindow_t window = NULL;
  int mappings = shared_mappings();
  void *buffer, *host = malloc(4L * COUNT);
  DONE(ncclMemAlloc, &buffer, 4L * COUNT);
  if (r->argument) DONE(ncclCommWindowRegister, comm, buffer, 4L * COUNT, &window, 1);
  EXPECT(!window == (r->argument != 1));
  for (int round = 0; round < 48; round++) {
    weft_type type = types[round % 12];
    size_t count = (round == 6 || round == 7) && !SANITIZED ? COUNT : 1001;
    for (size_t i = 0; i < count; i++) set_element(host, i, type, random_element(mix(8 * i + r->index), type));
    upload(r, buffer, host, count * weft_type_bytes(type));
    DONE(ncclAllReduce, buffer, buffer, count, round % 12, round / 12, comm, r->stream);
    download(r, host, buffer, count * weft_type_bytes(type));
    for (size_t i = 0; i < count; i++) {
      uint64_t operands[8];
      for (int peer = 0; peer < r->count; peer++) operands[peer] = random_element(mix(8 * i + peer), type);
      EXPECT(element_at(host, i, type) == reduce_in_order(operands, r->count, (weft_reduction){type, ops[round / 12]}));
    }
  }
  meet(r);
  DONE(ncclCommWindowDeregister, comm, window);
  DONE(ncclMemFree, buffer);
  if (r->argument == 1 && on_cpu()) EXPECT_THAT(shared_mappings() == mappings, "the window is still mapped");
  DONE(ncclCommDestroy, comm);
  free(host);
}

Test(drop_in, reduces_plain_memory_between_threads) { RUN(reduce, 4, 0, .bare = true); }
Test(drop_in, reduces_windows_between_processes) { RUN(reduce, 2, 1, .bare = true, .processes = true); }
Test(drop_in, gives_a_null_window_without_peer_access) {
  RUN(reduce, 2, 2, .bare = true, .settings = {"WEFT_PEER_ACCESS=0"});
}

static void errors(rank *r) {
  ncclComm_t comm = join(r);
  ncclResult_t result;
  void *buffer;
  DONE(ncclMemAlloc, &buffer, 4096);
  EXPECT(NCCL(ncclAllReduce, buffer, buffer, 1, (ncclDataType_t)12, ncclSum, comm, r->stream) == ncclInvalidUsage);
  EXPECT(strstr(NCCL(ncclGetLastError, comm), "type 12"));
  EXPECT(NCCL(ncclAllReduce, buffer, buffer, 1, ncclFloat32, (ncclRedOp_t)4, comm, r->stream) == ncclInvalidUsage);
  EXPECT(NCCL(ncclAllReduce, buffer, buffer, 1, ncclFloat32, ncclSum, NULL, r->stream) == ncclInvalidArgument);
  DONE(ncclCommGetAsyncError, comm, &result);
  EXPECT(result == ncclSuccess);
  meet(r);

  result = NCCL(ncclAllReduce, buffer, buffer, 10 + r->index, ncclFloat32, ncclSum, comm, r->stream);
  EXPECT(result == ncclInvalidUsage || !on_cpu());
  OK(weft_stream_synchronize(r->stream));
  DONE(ncclCommGetAsyncError, comm, &result);
  EXPECT(result == ncclInvalidUsage && strstr(NCCL(ncclGetLastError, comm), "11 x f32"));
  meet(r);
  DONE(ncclMemFree, buffer);
  DONE(ncclCommDestroy, comm);
}

Test(drop_in, refuses_what_it_lacks_and_reports_a_mismatch) { RUN(errors, 2, .bare = true); }

Test(drop_in, has_nccls_name_and_exports_nothing_else) {
  char output[4096];
  cr_assert_eq(shell(output, sizeof output, "readelf -d " LIBRARY " | grep SONAME"), 0, "%s", output);
  cr_expect(strstr(output, "[libnccl.so.2]"), "%s", output);
  shell(output, sizeof output, "nm -D --defined-only " LIBRARY " | grep -v ' nccl'");
  cr_expect_str_empty(output);
}
