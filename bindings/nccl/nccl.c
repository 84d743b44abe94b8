/* NCCL's calls, translated onto weft's public API. */
#include <pthread.h>
#include <stdlib.h>
#include <weft/coll.h>
#include <weft/support.h>
#include <weft/weft.h>

#include "bindings/nccl/abi.h"

struct ncclComm {
  weft_comm *comm;
  weft_coll *coll;
};

_Static_assert(sizeof(ncclUniqueId) == sizeof(weft_id), "one id is the other");

static ncclResult_t result_of(weft_status status) {
  switch (status) {
    case WEFT_OK: return ncclSuccess;
    case WEFT_INVALID: return ncclInvalidArgument;
    case WEFT_UNSUPPORTED:
    case WEFT_MISMATCH: return ncclInvalidUsage;
    case WEFT_EXHAUSTED:
    case WEFT_SYSTEM: return ncclSystemError;
    case WEFT_GPU: return ncclUnhandledCudaError;
    case WEFT_TIMEOUT:
    case WEFT_PEER_LOST:
    case WEFT_ABORTED: return ncclRemoteError;
  }
  return ncclInternalError;
}

#define REQUIRE(condition, ...)                                                \
  do {                                                                         \
    if (!(condition)) return result_of(WEFT_ERROR(WEFT_INVALID, __VA_ARGS__)); \
  } while (0)

/* Deregistering must not wait for the device, so it cannot unmap. Freeing the buffer may, and so does it instead. */
typedef struct leftover {
  ncclComm_t comm;
  void *buffer;
  struct leftover *next;
} leftover;

static pthread_mutex_t leftovers_lock = PTHREAD_MUTEX_INITIALIZER;
static leftover *leftovers;

/* Removes one that has this comm or this buffer, and returns its comm; NULL if there is none. */
static ncclComm_t take_leftover(ncclComm_t comm, const void *buffer) {
  pthread_mutex_lock(&leftovers_lock);
  leftover **link = &leftovers;
  while (*link && (*link)->comm != comm && (*link)->buffer != buffer) link = &(*link)->next;
  leftover *found = *link;
  if (found) *link = found->next;
  pthread_mutex_unlock(&leftovers_lock);
  ncclComm_t owner = found ? found->comm : NULL;
  free(found);
  return owner;
}

static const char *socket_interface(void) {
  const char *own = weft_setting("WEFT_SOCKET_IFNAME");
  return own ? own : weft_setting("NCCL_SOCKET_IFNAME");
}

const char *ncclGetLastError(ncclComm_t comm) {
  if (comm) weft_comm_status(comm->comm); /* a failure of the comm, seen by any thread, becomes the last error */
  return weft_last_error();
}

ncclResult_t ncclGetUniqueId(ncclUniqueId *id) { return result_of(weft_id_create(socket_interface(), (weft_id *)id)); }

ncclResult_t ncclCommInitRank(ncclComm_t *made, int ranks, ncclUniqueId id, int rank) {
  REQUIRE(made && ranks > 0, "ncclCommInitRank needs a place for the comm and at least one rank");
  ncclComm_t comm = calloc(1, sizeof *comm);
  if (!comm) return result_of(WEFT_ERROR(WEFT_EXHAUSTED, "out of host memory for a comm"));
  weft_options options = {sizeof options, rank, ranks, (const weft_id *)&id, .interface = socket_interface()};
  weft_status status = weft_comm_create(&options, &comm->comm);
  if (status == WEFT_OK) status = weft_coll_create(comm->comm, NULL, &comm->coll);
  if (status == WEFT_OK) *made = comm;
  else ncclCommDestroy(comm);
  return result_of(status);
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
  if (!comm) return ncclSuccess;
  while (take_leftover(comm, NULL)) continue;
  weft_coll_destroy(comm->coll);
  weft_comm_destroy(comm->comm);
  free(comm);
  return ncclSuccess;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t *error) {
  REQUIRE(comm && error, "ncclCommGetAsyncError needs a comm and a place for the error");
  *error = result_of(weft_comm_status(comm->comm));
  return ncclSuccess;
}

ncclResult_t ncclMemAlloc(void **pointer, size_t bytes) {
  if (pointer && !bytes) return *pointer = NULL, ncclSuccess;
  return result_of(weft_alloc(bytes, pointer));
}

ncclResult_t ncclMemFree(void *pointer) {
  for (ncclComm_t comm; (comm = take_leftover(NULL, pointer));) weft_comm_trim(comm->comm);
  return result_of(weft_free(pointer));
}

/* No flag is needed: weft does not rely on buffers being placed symmetrically. */
ncclResult_t ncclCommWindowRegister(ncclComm_t comm, void *buffer, size_t bytes, ncclWindow_t *window, int flags) {
  (void)flags;
  REQUIRE(comm && window, "ncclCommWindowRegister needs a comm and a place for the window");
  while (take_leftover(comm, NULL)) continue; /* registering unmaps them */
  weft_window *made = NULL;
  weft_status status = weft_window_register(comm->comm, buffer, bytes, &made);
  /* As in NCCL, memory that cannot be shared gets a NULL window, and collectives still work on it. */
  if (status != WEFT_OK && status != WEFT_UNSUPPORTED) return result_of(status);
  if (!made) weft_log(WEFT_LOG_WARN, "a window stays unregistered: %s", weft_last_error());
  *window = (ncclWindow_t)made;
  return ncclSuccess;
}

ncclResult_t ncclCommWindowDeregister(ncclComm_t comm, ncclWindow_t window) {
  REQUIRE(comm, "ncclCommWindowDeregister needs a comm");
  leftover *entry = window ? malloc(sizeof *entry) : NULL;
  if (entry) {
    pthread_mutex_lock(&leftovers_lock);
    *entry = (leftover){comm, weft_window_local((weft_window *)window), leftovers};
    leftovers = entry;
    pthread_mutex_unlock(&leftovers_lock);
  }
  weft_window_destroy((weft_window *)window);
  return ncclSuccess;
}

static weft_status type_of(ncclDataType_t given, weft_type *type) {
  if ((unsigned)given > ncclFloat8e5m2)
    return WEFT_ERROR(WEFT_UNSUPPORTED, "weft does not know NCCL's type %d; use one of NCCL 2.28", given);
  return *type = weft_type_of_nccl[given], WEFT_OK;
}

static weft_status op_of(ncclRedOp_t given, weft_op *op) {
  switch (given) {
    case ncclSum: return *op = WEFT_SUM, WEFT_OK;
    case ncclProd: return *op = WEFT_PRODUCT, WEFT_OK;
    case ncclMax: return *op = WEFT_MAX, WEFT_OK;
    case ncclMin: return *op = WEFT_MIN, WEFT_OK;
    case ncclAvg: break;
  }
  return WEFT_ERROR(WEFT_UNSUPPORTED, "weft does not have NCCL's operator %d; use sum, product, min or max", given);
}

ncclResult_t ncclAllReduce(const void *in, void *out, size_t count, ncclDataType_t given_type, ncclRedOp_t given_op,
                           ncclComm_t comm, void *stream) {
  REQUIRE(comm, "ncclAllReduce needs a comm");
  weft_type type;
  weft_op op;
  weft_status status = type_of(given_type, &type);
  if (status == WEFT_OK) status = op_of(given_op, &op);
  if (status == WEFT_OK) status = weft_allreduce(comm->coll, in, out, count, type, op, stream, NULL);
  return result_of(status);
}
