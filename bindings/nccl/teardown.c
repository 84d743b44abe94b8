/* The ways in which a comm ends. */

#include "bindings/nccl/fallback.h"

static ncclResult_t abort_handle(ncclComm_t handle) {
  HOLD(comm, handle);
  weft_nccl_comm_abort(comm);
  return ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t comm) { return comm ? weft_nccl_report(abort_handle(comm)) : ncclSuccess; }

static weft_status await_kernels(ncclComm_t comm) {
  weft_nccl_begin_waiting(comm);
  weft_status status = weft_coll_synchronize(comm->coll);
  weft_nccl_end_waiting(comm);
  return status;
}

void weft_nccl_comm_revoke(ncclComm_t comm) {
  comm->revoked = true;
  weft_comm_abort(comm->comm);
  weft_nccl_fallback_abort(comm);
  pthread_mutex_lock(&comm->lock);
  comm->deferred.result = ncclSuccess;
  pthread_mutex_unlock(&comm->lock);
}

static ncclResult_t revoke(const operation *op) {
  weft_nccl_comm_revoke(op->comm);
  return await_kernels(op->comm) == WEFT_GPU ? ncclUnhandledCudaError : ncclSuccess;
}

static ncclResult_t come_to_rest(ncclComm_t comm) {
  TRY_WEFT(await_kernels(comm));
  return comm->fallback_comm ? weft_nccl_unmap_windows(comm) : ncclSuccess;
}

/* The fall-back comm is finalized only if weft's calls have ended well, since it would wait for every rank. */
static ncclResult_t finalize(const operation *op) {
  ncclComm_t comm = op->comm;
  comm->finalized = true;
  TRY(come_to_rest(comm));
  return comm->fallback_comm ? weft_nccl_fallback_await(comm, FALLBACK(ncclCommFinalize, comm->fallback_comm))
                             : ncclSuccess;
}

/* A failure does not keep a comm from being destroyed. It has been printed. The fall-back comm is not finalized, for
 * that would wait until its graphs are gone. */
static ncclResult_t destroy(const operation *op) {
  ncclComm_t comm = op->comm;
  if (comm->made) weft_nccl_begin_waiting(comm); /* for good: a graph may yet fail, and nobody could abort it */
  weft_nccl_begin_destroying();
  bool at_rest = comm->made && come_to_rest(comm) == ncclSuccess;
  weft_nccl_end_destroying();
  if (!at_rest || weft_nccl_fallback_state(comm) != ncclSuccess) {
    weft_comm_abort(comm->comm);
    weft_nccl_fallback_abort(comm);
  }
  weft_nccl_comm_unlist(comm, op->arguments);
  return ncclSuccess;
}

static ncclResult_t queue_end(ncclComm_t handle, ncclResult_t (*end)(const operation *op)) {
  HOLD(comm, handle);
  if (end != destroy) TRY(weft_nccl_comm_open(comm));
  else if (comm->in_progress) TRY(weft_nccl_comm_ready(comm));
  pthread_t caller = pthread_self(); /* a group of several comms runs on other threads */
  return weft_nccl_submit(&(operation){TEAR_DOWN, comm, .run = end, &caller, sizeof caller, .blocks = end == destroy});
}

ncclResult_t ncclCommFinalize(ncclComm_t comm) {
  return comm ? weft_nccl_answer(queue_end(comm, finalize)) : ncclSuccess;
}
ncclResult_t ncclCommDestroy(ncclComm_t comm) {
  return comm ? weft_nccl_answer(queue_end(comm, destroy)) : ncclSuccess;
}

ncclResult_t ncclCommRevoke(ncclComm_t comm, int flags) {
  if (flags) return weft_nccl_answer(FAILURE(ncclInvalidArgument, "the flags are %d; give NCCL_REVOKE_DEFAULT", flags));
  return comm ? weft_nccl_answer(queue_end(comm, revoke)) : ncclSuccess;
}
