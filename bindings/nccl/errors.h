/* Inside the drop-in an error is a result, with weft_last_error for its reason. It is reported as it leaves. */
#pragma once

#include <weft/support.h>

#include "bindings/nccl/abi.h"

typedef struct outcome {
  ncclResult_t result;
  char reason[1024];
} outcome;

/* Whether the user has asked for a log. */
bool weft_nccl_logs(void);

ncclResult_t weft_nccl_result(weft_status status);

/* Stores a failure with the last error, unless `kept` has one already. */
void weft_nccl_keep(outcome *kept, ncclResult_t result);

/* Returns what was kept, and makes its reason the last error again. */
ncclResult_t weft_nccl_recall(const outcome *kept);

/* For what a call returns to the program: a failure is stored for ncclGetLastError, and logged. */
ncclResult_t weft_nccl_report(ncclResult_t result);

/* The same without the log, for a failure that may be asked about again and again. */
ncclResult_t weft_nccl_remember(ncclResult_t result);

/* The reason of this thread's latest failure, or else of the process's. */
const char *weft_nccl_last_reason(void);

#define FAILURE(result, ...) (weft_set_last_error(__VA_ARGS__), (result))
#define OUT_OF_MEMORY FAILURE(ncclSystemError, "out of host memory; free some, or raise its limit")

#define TRY(call)                             \
  do {                                        \
    ncclResult_t tried_ = (call);             \
    if (tried_ != ncclSuccess) return tried_; \
  } while (0)

#define TRY_WEFT(call) TRY(weft_nccl_result(call))

#define REQUIRE(condition, ...)                                         \
  do {                                                                  \
    if (!(condition)) return FAILURE(ncclInvalidArgument, __VA_ARGS__); \
  } while (0)
