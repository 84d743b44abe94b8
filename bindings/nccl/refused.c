/* Calls that weft refuses. */
#include "bindings/nccl/fallback.h"

static ncclResult_t refuse(const char *name) {
  return weft_nccl_answer(FAILURE(ncclInvalidUsage, "weft does not have %s; run this program on NCCL", name));
}

ncclResult_t ncclCommGetUniqueId(ncclComm_t comm, ncclUniqueId *id) {
  (void)comm, (void)id;
  return refuse(__func__);
}

ncclResult_t ncclCommGrow(ncclComm_t parent, int ranks, const ncclUniqueId *id, int rank, ncclComm_t *child,
                          ncclConfig_t *config) {
  (void)parent, (void)ranks, (void)id, (void)rank, (void)child, (void)config;
  return refuse(__func__);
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

ncclResult_t ncclPutSignal(const void *in, size_t count, ncclDataType_t type, int peer, ncclWindow_t window,
                           size_t offset, int signal, int context, unsigned flags, ncclComm_t comm,
                           weft_nccl_stream stream) {
  (void)in, (void)count, (void)type, (void)peer, (void)window, (void)offset, (void)signal, (void)context, (void)flags,
      (void)comm, (void)stream;
  return refuse(__func__);
}

ncclResult_t ncclSignal(int peer, int signal, int context, unsigned flags, ncclComm_t comm, weft_nccl_stream stream) {
  (void)peer, (void)signal, (void)context, (void)flags, (void)comm, (void)stream;
  return refuse(__func__);
}

ncclResult_t ncclWaitSignal(int count, ncclWaitSignalDesc_t *signals, ncclComm_t comm, weft_nccl_stream stream) {
  (void)count, (void)signals, (void)comm, (void)stream;
  return refuse(__func__);
}
