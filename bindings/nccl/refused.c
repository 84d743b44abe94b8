/* Calls that weft refuses. */
#include "bindings/nccl/fallback.h"

static ncclResult_t refuse(const char *name) {
  return weft_nccl_answer(FAILURE(ncclInvalidUsage, "weft does not have %s; run this program on NCCL", name));
}

ncclResult_t ncclCommSuspend(ncclComm_t comm, int flags) {
  (void)comm, (void)flags;
  return refuse(__func__);
}

ncclResult_t ncclCommResume(ncclComm_t comm) {
  (void)comm;
  return refuse(__func__);
}

ncclResult_t ncclCommMemStats(ncclComm_t comm, ncclCommMemStat_t statistic, uint64_t *value) {
  (void)comm, (void)statistic, (void)value;
  return refuse(__func__);
}
