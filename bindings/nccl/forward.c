/* The calls that the fall-back serves. */
#include "bindings/nccl/call_config.h"
#include "bindings/nccl/fallback.h"
#include "bindings/nccl/signals.h"

static ncclResult_t forward_one_sided(const operation *op, ncclComm_t fallback_comm) {
  if (op->receives)
    return FALLBACK(ncclWaitSignal, (int)(op->argument_bytes / sizeof(ncclWaitSignalDesc_t)),
                    (ncclWaitSignalDesc_t *)op->arguments, fallback_comm, op->stream);
  const put_args *put = op->arguments;
  ncclWaitSignalDesc_t to = put->signal;
  if (!put->window) return FALLBACK(ncclSignal, to.peer, to.sigIdx, to.ctx, 0, fallback_comm, op->stream);
  return FALLBACK(ncclPutSignal, op->call.in, op->call.count, op->type, to.peer, put->window, put->offset, to.sigIdx,
                  to.ctx, 0, fallback_comm, op->stream);
}

static ncclResult_t call_fallback(const operation *op, ncclComm_t fallback_comm, ncclRedOp_t reduce) {
  const weft_call *c = &op->call;
  if (op->phase == MESSAGE)
    return op->receives ? FALLBACK(ncclRecv, c->out, c->count, op->type, c->root, fallback_comm, op->stream)
                        : FALLBACK(ncclSend, c->out, c->count, op->type, c->root, fallback_comm, op->stream);
  ncclCollConfig_t config;
  bool has_config = weft_nccl_call_config_for_fallback(op, &config);
#define CALL(name, ...)                                                                                     \
  (has_config ? FALLBACK(name##Config, c->in, c->out, c->count, op->type, __VA_ARGS__, op->stream, &config) \
              : FALLBACK(name, c->in, c->out, c->count, op->type, __VA_ARGS__, op->stream))
  switch (c->collective) {
    case WEFT_ALLREDUCE: return CALL(ncclAllReduce, reduce, fallback_comm);
    case WEFT_REDUCE: return CALL(ncclReduce, reduce, c->root, fallback_comm);
    case WEFT_REDUCE_SCATTER: return CALL(ncclReduceScatter, reduce, fallback_comm);
    case WEFT_BROADCAST: return CALL(ncclBroadcast, c->root, fallback_comm);
    case WEFT_ALLGATHER: return CALL(ncclAllGather, fallback_comm);
    case WEFT_GATHER: return CALL(ncclGather, c->root, fallback_comm);
    case WEFT_SCATTER: return CALL(ncclScatter, c->root, fallback_comm);
    default: return CALL(ncclAlltoAll, fallback_comm);
  }
}

static ncclResult_t forward_one(const operation *op) {
  ncclComm_t fallback_comm = op->comm->fallback_comm;
  if (op->phase == ONE_SIDED) return forward_one_sided(op, fallback_comm);
  if (!op->premultiplied) return call_fallback(op, fallback_comm, op->op);
  ncclRedOp_t made = ncclSum;
  uint64_t factor = op->factor;
  TRY(FALLBACK(ncclRedOpCreatePreMulSum, &made, op->factor_on_device ? (void *)factor : &factor, op->type,
               op->factor_on_device ? ncclScalarDevice : ncclScalarHostImmediate, fallback_comm));
  ncclResult_t called = call_fallback(op, fallback_comm, made),
               destroyed = FALLBACK(ncclRedOpDestroy, made, fallback_comm);
  return called ?: destroyed;
}

/* Without the hold, NCCL's own ncclCommDestroy would wait until the graph is gone. */
static weft_status prepare(const operation *op) {
  WEFT_ON_DEVICE(op->comm->device);
  WEFT_TRY(weft_nccl_comm_hold_for_graph(op->comm, op->stream));
  return weft_nccl_announce_launch(op);
}

ncclResult_t weft_nccl_refuse_forwarded(batch b) {
  for (const operation *op = b.begin; op < b.end; op++) {
    const char *message = op->receives ? "receive" : "send";
    weft_set_last_error("rank %d called %s, which was refused, and the fall-back cannot pass over a call: %s",
                        weft_comm_rank(op->comm->comm),
                        op->phase == MESSAGE ? message : weft_collective_name(op->call.collective),
                        op->refusal->reason);
    weft_library_fail(op->comm->comm, WEFT_MISMATCH);
    weft_nccl_fallback_give_up(op->comm);
  }
  return weft_nccl_recall(b.begin->refusal);
}

ncclResult_t weft_nccl_forward(batch b, ncclSimInfo_t *estimate) {
  for (const operation *op = b.begin; op < b.end; op++) {
    TRY_WEFT(weft_comm_status(op->comm->comm));
    if (!estimate) TRY_WEFT(prepare(op));
  }
  outcome first = {ncclSuccess};
  TRY(FALLBACK(ncclGroupStart));
  for (const operation *op = b.begin; op < b.end && first.result == ncclSuccess; op++)
    weft_nccl_keep(&first, forward_one(op));
  ncclResult_t ended = estimate ? FALLBACK(ncclGroupSimulateEnd, estimate) : FALLBACK(ncclGroupEnd);
  TRY(weft_nccl_recall(&first));
  for (const operation *op = b.begin; op < b.end; op++) {
    TRY(weft_nccl_fallback_await(op->comm, ended));
    op->comm->forwarded_calls += !estimate;
  }
  return ncclSuccess;
}
