#include "bindings/nccl/errors.h"

#include <pthread.h>
#include <stdio.h>
#include <strings.h>

static pthread_mutex_t latest_lock = PTHREAD_MUTEX_INITIALIZER;
static outcome latest;
static __thread outcome own;

static void unlock_in_child(void) { latest_lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER; }

__attribute__((constructor)) static void watch_forks(void) { pthread_atfork(NULL, NULL, unlock_in_child); }

bool weft_nccl_logs(void) { return strcasecmp(weft_setting("WEFT_LOG") ?: "off", "off") != 0; }

ncclResult_t weft_nccl_result(weft_status status) {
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

void weft_nccl_keep(outcome *kept, ncclResult_t result) {
  if (result == ncclSuccess || kept->result != ncclSuccess) return;
  kept->result = result;
  snprintf(kept->reason, sizeof kept->reason, "%s", weft_last_error());
}

ncclResult_t weft_nccl_recall(const outcome *kept) {
  return kept->result == ncclSuccess ? ncclSuccess : FAILURE(kept->result, "%s", kept->reason);
}

static bool is_failure(ncclResult_t result) { return result != ncclSuccess && result != ncclInProgress; }

ncclResult_t weft_nccl_remember(ncclResult_t result) {
  if (!is_failure(result)) return result;
  own.result = ncclSuccess;
  weft_nccl_keep(&own, result);
  pthread_mutex_lock(&latest_lock);
  latest = own;
  pthread_mutex_unlock(&latest_lock);
  return result;
}

ncclResult_t weft_nccl_report(ncclResult_t result) {
  if (is_failure(result)) weft_log(WEFT_LOG_WARN, "a call of the NCCL drop-in has failed: %s", weft_last_error());
  return weft_nccl_remember(result);
}

const char *weft_nccl_last_reason(void) {
  if (own.result != ncclSuccess) return own.reason;
  pthread_mutex_lock(&latest_lock);
  own = latest;
  pthread_mutex_unlock(&latest_lock);
  own.result = ncclSuccess; /* it is only borrowed */
  return own.reason;
}

const char *ncclGetErrorString(ncclResult_t result) {
  static const char *const words[] = {"no error",
                                      "the GPU's runtime refused a call (ncclGetLastError says which)",
                                      "the system refused a call (ncclGetLastError says which)",
                                      "internal error",
                                      "invalid argument (ncclGetLastError says which)",
                                      "invalid usage (ncclGetLastError says how)",
                                      "another rank has failed or cannot be reached (ncclGetLastError says which)",
                                      "still in progress",
                                      "a deadline has passed"};
  return (unsigned)result <= ncclTimeout ? words[result] : "unknown result code";
}
