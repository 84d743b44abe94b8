/* The real NCCL or RCCL, if WEFT_NCCL_LIBRARY names one. Each comm then has a fall-back comm of the same ranks
 * there. */
#pragma once

#include "bindings/nccl/batch.h"

#define FALLBACK_CALLS(X)     \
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

#define FALLBACK_MEMBER(name) __typeof__(name) *name; /* NOLINT(bugprone-macro-parentheses) */

/* NULL for what the library lacks. */
extern struct fallback {
  FALLBACK_CALLS(FALLBACK_MEMBER)
} weft_nccl_fallback;

/* Calls the library, and takes over its reason for a failure. */
#define FALLBACK(name, ...)                                                                         \
  (weft_nccl_fallback.name ? weft_nccl_fallback_result(#name, weft_nccl_fallback.name(__VA_ARGS__)) \
                           : FAILURE(ncclInvalidUsage, "WEFT_NCCL_LIBRARY has no %s; name a later version", #name))

ncclResult_t weft_nccl_fallback_result(const char *name, ncclResult_t result);

/* Loads the library on the first call, and says whether there is one. */
ncclResult_t weft_nccl_fallback_load(bool *loaded);

/* Reads WEFT_NCCL_FORWARD, and says whether the comm is to have a fall-back comm. */
ncclResult_t weft_nccl_fallback_read(unsigned *forwarded, bool *loaded);

/* The error for something that only the fall-back could do. */
ncclResult_t weft_nccl_lacks(const char *what);

/* Collective. */
ncclResult_t weft_nccl_fallback_create(ncclComm_t comm);

/* The fall-back comm's asynchronous error; ncclSuccess if there is no fall-back comm. */
ncclResult_t weft_nccl_fallback_state(ncclComm_t comm);

/* Waits for the end of a call on the fall-back comm that has returned `result`. */
ncclResult_t weft_nccl_fallback_await(ncclComm_t comm, ncclResult_t result);

/* Gives the operations to the fall-back comms, in one group. With `estimate` it is only simulated. */
ncclResult_t weft_nccl_forward(batch b, ncclSimInfo_t *estimate);

/* For refused operations, whose peers may be waiting in the fall-back, where a refusal has no turn to take. It fails
 * their comms, and aborts the fall-back comms. */
ncclResult_t weft_nccl_refuse_forwarded(batch b);
