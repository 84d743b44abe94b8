/* Calls a library that has NCCL's interface. */
#include <dlfcn.h>
#include <err.h>
#include <weft/support.h>

#include "bindings/nccl/abi.h"
#include "tools/bench/bench.h"
#include "tools/cli/job.h"

struct nccl {
  void *handle;
  ncclComm_t comm;
};

/* Returns from the calling function unless the library has the call, and it succeeds. */
#define CALL(name, ...)                                                                              \
  do {                                                                                               \
    __typeof__(name) *function = (__typeof__(name) *)dlsym(library->handle, #name);                  \
    if (!function) return WEFT_ERROR(WEFT_UNSUPPORTED, "the library has no %s", #name);              \
    ncclResult_t result = function(__VA_ARGS__);                                                     \
    if (result != ncclSuccess) return WEFT_ERROR(WEFT_UNSUPPORTED, "%s returned %d", #name, result); \
  } while (0)

static weft_status open_comm(nccl *library, weft_bootstrap *ranks) {
  ncclUniqueId id = {{0}};
  if (weft_bootstrap_rank(ranks) == 0) CALL(ncclGetUniqueId, &id);
  WEFT_TRY(weft_bootstrap_broadcast(ranks, &id, sizeof id, 0));
  CALL(ncclCommInitRank, &library->comm, weft_bootstrap_ranks(ranks), id, weft_bootstrap_rank(ranks));
  return WEFT_OK;
}

nccl *nccl_join(const char *path, weft_bootstrap *ranks) {
  static nccl library;
  if (!(library.handle = dlopen(path, RTLD_NOW))) errx(1, "%s", dlerror());
  check(open_comm(&library, ranks));
  return &library;
}

weft_status nccl_leave(nccl *library, char **buffers, int count) {
  CALL(ncclCommDestroy, library->comm);
  for (int i = 0; i < count; i++) CALL(ncclMemFree, buffers[i]);
  return WEFT_OK;
}

weft_status nccl_alloc(nccl *library, size_t bytes, void **buffer) {
  CALL(ncclMemAlloc, buffer, bytes);
  return WEFT_OK;
}

weft_status nccl_register(nccl *library, void *buffer, size_t bytes) {
  ncclWindow_t window = NULL;
  CALL(ncclCommWindowRegister, library->comm, buffer, bytes, &window, /*symmetric*/ 1);
  return window ? WEFT_OK : WEFT_ERROR(WEFT_UNSUPPORTED, "ncclCommWindowRegister made no window");
}

static weft_status nccl_type(weft_type given, ncclDataType_t *type) {
  for (*type = 0; *type <= ncclFloat8e5m2; ++*type)
    if (weft_type_of_nccl[*type] == given) return WEFT_OK;
  return WEFT_ERROR(WEFT_UNSUPPORTED, "NCCL has no %s", weft_type_name(given));
}

static weft_status queue(nccl *library, const bench_case *c, const void *in, void *out, ncclDataType_t type,
                         ncclRedOp_t op, weft_stream stream) {
  ncclComm_t comm = library->comm;
  switch (c->operation) {
    case WEFT_ALLREDUCE: CALL(ncclAllReduce, in, out, c->count, type, op, comm, stream); break;
    case WEFT_ALLGATHER: CALL(ncclAllGather, in, out, c->count, type, comm, stream); break;
    case WEFT_REDUCE_SCATTER: CALL(ncclReduceScatter, in, out, c->count, type, op, comm, stream); break;
    case WEFT_BROADCAST: CALL(ncclBroadcast, in, out, c->count, type, c->root, comm, stream); break;
    case WEFT_REDUCE: CALL(ncclReduce, in, out, c->count, type, op, c->root, comm, stream); break;
    case WEFT_GATHER: CALL(ncclGather, in, out, c->count, type, c->root, comm, stream); break;
    case WEFT_SCATTER: CALL(ncclScatter, in, out, c->count, type, c->root, comm, stream); break;
    case WEFT_ALLTOALL: CALL(ncclAlltoAll, in, out, c->count, type, comm, stream); break;
    case SENDRECV:
      CALL(ncclGroupStart);
      CALL(ncclSend, in, c->count, type, (c->rank + 1) % c->ranks, comm, stream);
      CALL(ncclRecv, out, c->count, type, (c->rank + c->ranks - 1) % c->ranks, comm, stream);
      CALL(ncclGroupEnd);
      break;
    default: return WEFT_ERROR(WEFT_UNSUPPORTED, "NCCL has no %s", weft_collective_name(c->operation));
  }
  return WEFT_OK;
}

weft_status nccl_call(nccl *library, const bench_case *c, const void *in, void *out, weft_stream stream) {
  static const ncclRedOp_t ops[] = {[WEFT_SUM] = ncclSum,
                                    [WEFT_PRODUCT] = ncclProd,
                                    [WEFT_MIN] = ncclMin,
                                    [WEFT_MAX] = ncclMax,
                                    [WEFT_AVERAGE] = ncclAvg};
  ncclDataType_t type;
  WEFT_TRY(nccl_type(c->type, &type));
  if (c->op != WEFT_PREMULTIPLIED_SUM) return queue(library, c, in, out, type, ops[c->op], stream);
  ncclRedOp_t made;
  CALL(ncclRedOpCreatePreMulSum, &made, (void *)c->options.factor, type, ncclScalarHostImmediate, library->comm);
  WEFT_TRY(queue(library, c, in, out, type, made, stream));
  CALL(ncclRedOpDestroy, made, library->comm);
  return WEFT_OK;
}
