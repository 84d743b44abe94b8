/* How a comm's failure reaches the program. Nothing here makes a GPU call. */
#include <stdio.h>

#include "bindings/nccl/fallback.h"

static void on_failure(void *context, weft_status status) {
  ncclComm_t comm = context;
  bool asked_for = status == WEFT_ABORTED && (comm->aborted || comm->revoked);
  /* The program may never ask, and would then hang without a word. */
  if (!asked_for && !weft_nccl_logs())
    fprintf(stderr, "weft: rank %d: %s\n", weft_comm_rank(comm->comm), weft_last_error());
  if (comm->waiters || weft_nccl_is_destroying()) weft_comm_abort(comm->comm);
}

/* Here and below, each side stores before it loads, so at least one sees the other. */
void weft_nccl_comm_watch(ncclComm_t comm, weft_comm *made) {
  comm->comm = made;
  weft_comm_on_failure(made, on_failure, comm);
  if (comm->aborted) weft_comm_leave(made);
}

weft_status weft_nccl_comm_fail(ncclComm_t comm, weft_status status) {
  if (!comm->comm || status == WEFT_OK) return status;
  weft_set_last_error("rank %d could not launch a call: %s", weft_comm_rank(comm->comm), weft_last_error());
  weft_library_fail(comm->comm, status);
  return status;
}

void weft_nccl_begin_waiting(ncclComm_t comm) {
  comm->waiters++;
  if (weft_comm_status(comm->comm) != WEFT_OK) weft_comm_abort(comm->comm);
}

void weft_nccl_end_waiting(ncclComm_t comm) { comm->waiters--; }

static ncclResult_t state_of(ncclComm_t comm) {
  if (comm->in_progress) return ncclInProgress;
  pthread_mutex_lock(&comm->lock);
  ncclResult_t deferred = weft_nccl_recall(&comm->deferred);
  pthread_mutex_unlock(&comm->lock);
  if (deferred != ncclSuccess || comm->revoked) return deferred;
  TRY_WEFT(weft_comm_status(comm->comm));
  return weft_nccl_fallback_state(comm);
}

static ncclResult_t get_async_error(ncclComm_t handle, ncclResult_t *error) {
  REQUIRE(error, "ncclCommGetAsyncError needs a place for the error");
  HOLD(comm, handle);
  *error = weft_nccl_remember(state_of(comm));
  return ncclSuccess;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t *error) {
  return weft_nccl_report(get_async_error(comm, error));
}

const char *ncclGetLastError(ncclComm_t comm) {
  ncclResult_t error;
  if (comm) get_async_error(comm, &error); /* if the comm has failed, that becomes the last error */
  return weft_nccl_last_reason();
}
