/* The real NCCL or RCCL, if WEFT_NCCL_LIBRARY names one. Each comm then has a twin in it. */
#pragma once

#include "bindings/nccl/batch.h"

#define FALL_BACK_CALLS(X)    \
  X(ncclGetLastError)         \
  X(ncclGetUniqueId)          \
  X(ncclCommInitRankConfig)   \
  X(ncclCommFinalize)         \
  X(ncclCommDestroy)          \
  X(ncclCommAbort)            \
  X(ncclCommGetAsyncError)    \
  X(ncclMemAlloc)             \
  X(ncclMemFree)              \
  X(ncclCommRegister)         \
  X(ncclCommDeregister)       \
  X(ncclCommWindowRegister)   \
  X(ncclCommWindowDeregister) \
  X(ncclRedOpCreatePreMulSum) \
  X(ncclRedOpDestroy)         \
  X(ncclAllReduce)            \
  X(ncclReduce)               \
  X(ncclReduceScatter)        \
  X(ncclBroadcast)            \
  X(ncclAllGather)            \
  X(ncclAlltoAll)             \
  X(ncclGather)               \
  X(ncclScatter)              \
  X(ncclSend)                 \
  X(ncclRecv)                 \
  X(ncclGroupStart)           \
  X(ncclGroupEnd)             \
  X(ncclGroupSimulateEnd)     \
  X(ncclDevCommCreate)        \
  X(ncclDevCommDestroy)

#define FALL_BACK_MEMBER(name) __typeof__(name) *name; /* NOLINT(bugprone-macro-parentheses) */

/* NULL for what the library lacks. */
extern struct fall_back {
  FALL_BACK_CALLS(FALL_BACK_MEMBER)
} weft_nccl_fall_back;

/* Calls the library, and takes over its reason for a failure. */
#define TWIN(name, ...)                                                                           \
  (weft_nccl_fall_back.name ? weft_nccl_twin_result(#name, weft_nccl_fall_back.name(__VA_ARGS__)) \
                            : FAILURE(ncclInvalidUsage, "WEFT_NCCL_LIBRARY has no %s; name a later version", #name))

ncclResult_t weft_nccl_twin_result(const char *name, ncclResult_t result);

/* Loads the library on the first call, and says whether there is one. */
ncclResult_t weft_nccl_fall_back_load(bool *loaded);

/* Reads WEFT_NCCL_FORWARD, and says whether the comm is to have a twin. */
ncclResult_t weft_nccl_fall_back_read(unsigned *forwarded, bool *loaded);

/* The error for something that only the fall-back could do. */
ncclResult_t weft_nccl_lacks(const char *what);

/* Collective. */
ncclResult_t weft_nccl_twin_create(ncclComm_t comm);

/* The twin's asynchronous error; ncclSuccess if there is no twin. */
ncclResult_t weft_nccl_twin_state(ncclComm_t comm);

/* Waits for the end of a call on the twin that has returned `result`. */
ncclResult_t weft_nccl_twin_await(ncclComm_t comm, ncclResult_t result);

/* Gives the operations to the twins, in one group. With `estimate` it is only simulated. */
ncclResult_t weft_nccl_forward(batch b, ncclSimInfo_t *estimate);
