/* Puts, signals and waits, as programs call them. No call of a peer pairs with one, so a refused one takes no turn. */
#include <weft/window.h>

#include "bindings/nccl/signals.h"
#include "bindings/nccl/types.h"

static ncclResult_t check_signal(const operation *op, const ncclWaitSignalDesc_t *signal) {
  ncclComm_t comm = op->comm;
  int rank = weft_comm_rank(comm->comm), ranks = weft_comm_ranks(comm->comm);
  REQUIRE(signal->peer >= 0 && signal->peer < ranks, "the peer is %d, but ranks are from 0 to %d", signal->peer,
          ranks - 1);
  REQUIRE(signal->ctx >= 0 && signal->ctx < comm->contexts,
          "there is no context %d of %d; raise the config's numRmaCtx", signal->ctx, comm->contexts);
  REQUIRE(signal->sigIdx >= 0 && signal->sigIdx < comm->signals,
          "there is no signal %d of %d; raise the config's numRmaSig", signal->sigIdx, comm->signals);
  REQUIRE(signal->opCnt > 0, "a wait's opCnt is %d; give a positive number", signal->opCnt);
  if (op->forwarded || weft_comm_domain(comm->comm, signal->peer) == weft_comm_domain(comm->comm, rank))
    return ncclSuccess;
  return FAILURE(ncclInvalidUsage,
                 "weft serves puts and signals within an NVLink domain, and ranks %d and %d are in different ones; set "
                 "WEFT_NCCL_LIBRARY to the path of the real NCCL",
                 rank, signal->peer);
}

static ncclResult_t find_destination(operation *op, const put_args *put) {
  TRY(weft_nccl_check_type(op->type));
  TRY(weft_nccl_read_type(op));
  resource t = {WINDOW, (uintptr_t)put->window};
  REQUIRE(put->window && weft_nccl_resource_read(op->comm, &t), "%p is not a window of this comm", (void *)put->window);
  REQUIRE(op->call.in || !op->call.count, "the buffer to put is NULL");
  if (op->forwarded) return ncclSuccess;
  if (!t.window)
    return FAILURE(ncclInvalidUsage,
                   "only the fall-back could share this window's memory; add put_signal to WEFT_NCCL_FORWARD");
  weft_span part = weft_window_span(t.window, put->signal.peer);
  size_t element = weft_type_bytes(op->call.type);
  REQUIRE(put->offset <= part.bytes && op->call.count <= (part.bytes - put->offset) / element,
          "%zu elements of %zu bytes at offset %zu do not fit rank %d's part of the window, which has %zu bytes",
          op->call.count, element, put->offset, put->signal.peer, (size_t)part.bytes);
  op->call.out = part.base + put->offset;
  return ncclSuccess;
}

static ncclResult_t begin(operation *op, ncclComm_t comm) {
  TRY(weft_nccl_comm_open(comm));
  TRY(weft_nccl_comm_awake(comm));
  op->comm = comm;
  op->forwarded = comm->forwarded >> PUTS & 1;
  return ncclSuccess;
}

static ncclResult_t queue_put(ncclComm_t handle, operation op, bool has_data, put_args put, unsigned flags) {
  REQUIRE(!flags, "the flags are %u; give 0", flags);
  HOLD(comm, handle);
  TRY(begin(&op, comm));
  TRY(check_signal(&op, &put.signal));
  if (has_data) TRY(find_destination(&op, &put));
  op.arguments = &put, op.argument_bytes = sizeof put;
  return weft_nccl_submit(&op);
}

ncclResult_t ncclPutSignal(const void *in, size_t count, ncclDataType_t type, int peer, ncclWindow_t window,
                           size_t offset, int signal, int context, unsigned flags, ncclComm_t comm, void *stream) {
  operation op = {ONE_SIDED, .call = {.in = in, .count = count}, .type = type, .stream = stream};
  return weft_nccl_answer(queue_put(comm, op, true, (put_args){{1, peer, signal, context}, window, offset}, flags));
}

ncclResult_t ncclSignal(int peer, int signal, int context, unsigned flags, ncclComm_t comm, void *stream) {
  operation op = {ONE_SIDED, .stream = stream};
  return weft_nccl_answer(queue_put(comm, op, false, (put_args){{1, peer, signal, context}}, flags));
}

static ncclResult_t queue_wait(ncclComm_t handle, const ncclWaitSignalDesc_t *signals, int count, void *stream) {
  REQUIRE(signals && count > 0, "ncclWaitSignal needs at least one descriptor");
  HOLD(comm, handle);
  operation op = {ONE_SIDED, .arguments = signals, .argument_bytes = count * sizeof *signals, .receives = true,
                  .stream = stream};
  TRY(begin(&op, comm));
  for (int i = 0; i < count; i++) TRY(check_signal(&op, &signals[i]));
  return weft_nccl_submit(&op);
}

ncclResult_t ncclWaitSignal(int count, ncclWaitSignalDesc_t *signals, ncclComm_t comm, void *stream) {
  return weft_nccl_answer(queue_wait(comm, signals, count, stream));
}
