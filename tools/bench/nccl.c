/* Calls a library that has NCCL's interface. */
#include <dlfcn.h>
#include <err.h>
#include <weft/support.h>

#include "bindings/nccl/abi.h"
#include "tools/bench/bench.h"
#include "tools/cli/job.h"
#include "tools/cli/shared.h"

#define FUNCTIONS(X)          \
  X(ncclAllGather)            \
  X(ncclAllReduce)            \
  X(ncclAlltoAll)             \
  X(ncclBroadcast)            \
  X(ncclCommDestroy)          \
  X(ncclCommInitRank)         \
  X(ncclCommInitRankConfig)   \
  X(ncclCommRegister)         \
  X(ncclCommWindowRegister)   \
  X(ncclGather)               \
  X(ncclGetUniqueId)          \
  X(ncclGroupEnd)             \
  X(ncclGroupStart)           \
  X(ncclMemAlloc)             \
  X(ncclMemFree)              \
  X(ncclRecv)                 \
  X(ncclRedOpCreatePreMulSum) \
  X(ncclRedOpDestroy)         \
  X(ncclReduce)               \
  X(ncclReduceScatter)        \
  X(ncclScatter)              \
  X(ncclSend)

#define FIELD(name) __typeof__(name) *(name);
#define FIND(name) library->name = (__typeof__(name) *)dlsym(handle, #name);

/* The functions are found once, since a search would count towards the time of an eager call. */
struct nccl {
  ncclComm_t comm;
  FUNCTIONS(FIELD)
};

/* Returns from the calling function unless the library has the call, and it succeeds. */
#define CALL(name, ...)                                                                              \
  do {                                                                                               \
    if (!library->name) return WEFT_ERROR(WEFT_UNSUPPORTED, "the library has no %s", #name);         \
    ncclResult_t result = library->name(__VA_ARGS__);                                                \
    if (result != ncclSuccess) return WEFT_ERROR(WEFT_UNSUPPORTED, "%s returned %d", #name, result); \
  } while (0)

static weft_status open_comm(nccl *library, block_range blocks, weft_bootstrap *job) {
  int rank = weft_bootstrap_rank(job), ranks = weft_bootstrap_ranks(job);
  ncclUniqueId id = {{0}};
  if (rank == 0) CALL(ncclGetUniqueId, &id);
  WEFT_TRY(weft_bootstrap_broadcast(job, &id, sizeof id, 0));
  ncclConfig_t config = weft_nccl_unset_config;
  config.minCTAs = blocks.least ?: NCCL_CONFIG_UNDEF_INT;
  config.maxCTAs = blocks.most;
  if (blocks.most) CALL(ncclCommInitRankConfig, &library->comm, ranks, id, rank, &config);
  else CALL(ncclCommInitRank, &library->comm, ranks, id, rank);
  return WEFT_OK;
}

nccl *nccl_join(const char *path, block_range blocks, weft_bootstrap *ranks) {
  nccl *library = allocate(1, sizeof *library);
  void *handle = dlopen(path, RTLD_NOW);
  if (!handle) errx(1, "%s", dlerror());
  FUNCTIONS(FIND)
  check(open_comm(library, blocks, ranks));
  return library;
}

weft_status nccl_leave(nccl *library, char **memory, int count) {
  CALL(ncclCommDestroy, library->comm);
  for (int i = 0; i < count; i++) CALL(ncclMemFree, memory[i]);
  free(library);
  return WEFT_OK;
}

weft_status nccl_alloc(nccl *library, size_t bytes, void **buffer) {
  CALL(ncclMemAlloc, buffer, bytes);
  return WEFT_OK;
}

weft_status nccl_register(nccl *library, memory_kind memory, void *buffer, size_t bytes) {
  if (memory == LOCAL) {
    CALL(ncclCommRegister, library->comm, buffer, bytes, &(void *){NULL});
    return WEFT_OK;
  }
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
      CALL(ncclSend, in, c->count, type, (c->rank + 1) % c->ranks, comm, stream);
      CALL(ncclRecv, out, c->count, type, (c->rank + c->ranks - 1) % c->ranks, comm, stream);
      break;
    default: return WEFT_ERROR(WEFT_UNSUPPORTED, "NCCL has no %s", weft_collective_name(c->operation));
  }
  return WEFT_OK;
}

static weft_status queue_group(nccl *library, const bench_case *c, const buffers *at, ncclDataType_t type,
                               ncclRedOp_t op, weft_stream stream) {
  if (c->group == 1 && c->operation != SENDRECV) return queue(library, c, at->in, at->out, type, op, stream);
  CALL(ncclGroupStart);
  weft_status status = WEFT_OK;
  for (int i = 0; i < c->group && status == WEFT_OK; i++)
    status = queue(library, c, at[i].in, at[i].out, type, op, stream);
  CALL(ncclGroupEnd);
  return status;
}

weft_status nccl_call(nccl *library, const bench_case *c, const buffers *at, weft_stream stream) {
  static const ncclRedOp_t ops[] = {[WEFT_SUM] = ncclSum,
                                    [WEFT_PRODUCT] = ncclProd,
                                    [WEFT_MIN] = ncclMin,
                                    [WEFT_MAX] = ncclMax,
                                    [WEFT_AVERAGE] = ncclAvg};
  ncclDataType_t type;
  WEFT_TRY(nccl_type(c->type, &type));
  if (c->op != WEFT_PREMULTIPLIED_SUM) return queue_group(library, c, at, type, ops[c->op], stream);
  ncclRedOp_t made;
  CALL(ncclRedOpCreatePreMulSum, &made, (void *)c->options.factor, type, ncclScalarHostImmediate, library->comm);
  WEFT_TRY(queue_group(library, c, at, type, made, stream));
  CALL(ncclRedOpDestroy, made, library->comm);
  return WEFT_OK;
}
