/* The real NCCL or RCCL, if WEFT_NCCL_LIBRARY names one. Each comm then has a fall-back comm of the same ranks
 * there. */
#pragma once

#include "bindings/nccl/batch.h"

/* Any function of the library, or NULL if it lacks that or there is no library. Each use keeps what it has found. */
#define FALLBACK_FUNCTION(name)                           \
  ({                                                      \
    static void *_Atomic found_;                          \
    if (!found_) found_ = weft_nccl_fallback_find(#name); \
    (__typeof__(name) *)found_;                           \
  })

void *weft_nccl_fallback_find(const char *name);

/* Calls the library, and takes over its reason for a failure. */
#define FALLBACK(name, ...)                                                                                   \
  ({                                                                                                          \
    __typeof__(name) *function_ = FALLBACK_FUNCTION(name);                                                    \
    function_ ? weft_nccl_fallback_result(#name, function_(__VA_ARGS__)) : weft_nccl_fallback_missing(#name); \
  })

/* The whole body of a call that only the fall-back has. */
#define PASS_ON(name, ...) weft_nccl_report(FALLBACK(name, __VA_ARGS__))

ncclResult_t weft_nccl_fallback_missing(const char *name);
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
