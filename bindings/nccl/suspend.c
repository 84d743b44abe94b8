/* Giving a comm's device memory back for a while, and how much that is. A fall-back comm does likewise if it can. */
#include <weft/elastic.h>

#include "bindings/nccl/fallback.h"

/* What weft refuses here is a call in the wrong state. */
static ncclResult_t change(ncclComm_t comm, weft_status (*step)(weft_comm *comm)) {
  weft_nccl_begin_waiting(comm);
  weft_status status = step(comm->comm);
  weft_nccl_end_waiting(comm);
  return status == WEFT_INVALID ? ncclInvalidUsage : weft_nccl_result(status);
}

static bool fallback_can_suspend(ncclComm_t comm) { return comm->fallback_comm && FALLBACK_FUNCTION(ncclCommSuspend); }

static ncclResult_t suspend(const operation *op) {
  ncclComm_t comm = op->comm;
  TRY(change(comm, weft_comm_suspend));
  if (!fallback_can_suspend(comm)) return ncclSuccess;
  return weft_nccl_fallback_await(comm, FALLBACK(ncclCommSuspend, comm->fallback_comm, NCCL_SUSPEND_MEM));
}

static ncclResult_t resume(const operation *op) {
  ncclComm_t comm = op->comm;
  TRY(change(comm, weft_comm_resume));
  if (!fallback_can_suspend(comm)) return ncclSuccess;
  return weft_nccl_fallback_await(comm, FALLBACK(ncclCommResume, comm->fallback_comm));
}

/* Both block on any comm, since PyTorch takes ncclInProgress from them for an error. */
static ncclResult_t queue_change(ncclComm_t handle, operation op, bool has_effect) {
  HOLD(comm, handle);
  if (!has_effect) return weft_nccl_comm_ready(comm);
  op.comm = comm, op.votes = op.blocks = true;
  TRY(weft_nccl_admit(&op));
  return weft_nccl_submit(&op);
}

ncclResult_t ncclCommSuspend(ncclComm_t comm, int flags) {
  return weft_nccl_answer(queue_change(comm, (operation){TEAR_DOWN, .run = suspend}, flags & NCCL_SUSPEND_MEM));
}

ncclResult_t ncclCommResume(ncclComm_t comm) {
  return weft_nccl_answer(queue_change(comm, (operation){SET_UP, .run = resume}, true));
}

static ncclResult_t count_memory(ncclComm_t handle, ncclCommMemStat_t statistic, uint64_t *value) {
  REQUIRE(value, "ncclCommMemStats needs a place for the value");
  REQUIRE((unsigned)statistic <= ncclStatGpuMemTotal, "%d is not a ncclCommMemStat_t", statistic);
  HOLD(comm, handle);
  TRY(weft_nccl_comm_ready(comm));
  if (statistic == ncclStatGpuMemSuspended) return *value = weft_comm_suspended(comm->comm), ncclSuccess;
  uint64_t bytes = 0;
  if (fallback_can_suspend(comm)) TRY(FALLBACK(ncclCommMemStats, comm->fallback_comm, statistic, &bytes));
  weft_memory_use own = weft_comm_memory(comm->comm);
  if (statistic != ncclStatGpuMemPersist) bytes += own.suspendable_bytes;
  if (statistic != ncclStatGpuMemSuspend) bytes += own.resident_bytes;
  *value = bytes;
  return ncclSuccess;
}

ncclResult_t ncclCommMemStats(ncclComm_t comm, ncclCommMemStat_t statistic, uint64_t *value) {
  return weft_nccl_report(count_memory(comm, statistic, value));
}
