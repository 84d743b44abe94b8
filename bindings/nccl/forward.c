/* The calls that the fall-back serves. */
#include "bindings/nccl/fall_back.h"

static ncclResult_t call_twin(const operation *op, ncclComm_t twin, ncclRedOp_t reduce) {
  const weft_call *c = &op->call;
  if (op->phase == MESSAGE)
    return op->receives ? TWIN(ncclRecv, c->out, c->count, op->type, c->root, twin, op->stream)
                        : TWIN(ncclSend, c->out, c->count, op->type, c->root, twin, op->stream);
  switch (c->collective) {
    case WEFT_ALLREDUCE: return TWIN(ncclAllReduce, c->in, c->out, c->count, op->type, reduce, twin, op->stream);
    case WEFT_REDUCE: return TWIN(ncclReduce, c->in, c->out, c->count, op->type, reduce, c->root, twin, op->stream);
    case WEFT_REDUCE_SCATTER:
      return TWIN(ncclReduceScatter, c->in, c->out, c->count, op->type, reduce, twin, op->stream);
    case WEFT_BROADCAST: return TWIN(ncclBroadcast, c->in, c->out, c->count, op->type, c->root, twin, op->stream);
    case WEFT_ALLGATHER: return TWIN(ncclAllGather, c->in, c->out, c->count, op->type, twin, op->stream);
    case WEFT_GATHER: return TWIN(ncclGather, c->in, c->out, c->count, op->type, c->root, twin, op->stream);
    case WEFT_SCATTER: return TWIN(ncclScatter, c->in, c->out, c->count, op->type, c->root, twin, op->stream);
    default: return TWIN(ncclAlltoAll, c->in, c->out, c->count, op->type, twin, op->stream);
  }
}

static ncclResult_t forward_one(const operation *op) {
  ncclComm_t twin = op->comm->twin;
  if (!op->premultiplied) return call_twin(op, twin, op->op);
  ncclRedOp_t made;
  uint64_t factor = op->factor;
  TRY(TWIN(ncclRedOpCreatePreMulSum, &made, op->factor_on_device ? (void *)factor : &factor, op->type,
           op->factor_on_device ? ncclScalarDevice : ncclScalarHostImmediate, twin));
  ncclResult_t called = call_twin(op, twin, made), destroyed = TWIN(ncclRedOpDestroy, made, twin);
  return called ?: destroyed;
}

/* NCCL's own ncclCommDestroy would wait until the graph is gone. */
static weft_status hold_for_graph(const operation *op) {
  WEFT_ON_DEVICE(op->comm->device);
  return weft_nccl_comm_hold_for_graph(op->comm, op->stream);
}

ncclResult_t weft_nccl_forward(batch b, ncclSimInfo_t *estimate) {
  for (const operation *op = b.begin; op < b.end && !estimate; op++) TRY_WEFT(hold_for_graph(op));
  outcome first = {ncclSuccess};
  TRY(TWIN(ncclGroupStart));
  for (const operation *op = b.begin; op < b.end && first.result == ncclSuccess; op++)
    weft_nccl_keep(&first, forward_one(op));
  ncclResult_t ended = estimate ? TWIN(ncclGroupSimulateEnd, estimate) : TWIN(ncclGroupEnd);
  TRY(weft_nccl_recall(&first));
  for (const operation *op = b.begin; op < b.end; op++) {
    TRY(weft_nccl_twin_await(op->comm, ended));
    op->comm->forwarded_calls += !estimate;
  }
  return ncclSuccess;
}
