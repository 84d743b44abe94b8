/* Collectives, sends and receives, and the operators that they take. */
#include <string.h>

#include "bindings/nccl/fallback.h"

static const weft_op built_in_ops[] = {[ncclSum] = WEFT_SUM,
                                       [ncclProd] = WEFT_PRODUCT,
                                       [ncclMax] = WEFT_MAX,
                                       [ncclMin] = WEFT_MIN,
                                       [ncclAvg] = WEFT_AVERAGE};

static bool is_known(ncclDataType_t type) { return (unsigned)type < ncclNumTypes; }

static ncclResult_t refuse_type(ncclDataType_t type) {
  return FAILURE(ncclInvalidArgument, "type %d is none of NCCL 2.28's; for a later one, set WEFT_NCCL_LIBRARY", type);
}

static ncclResult_t read_type(operation *op) {
  if (!is_known(op->type)) return op->comm->fallback_comm ? (op->forwarded = true, ncclSuccess) : refuse_type(op->type);
  op->call.type = weft_type_of_nccl[op->type];
  if (op->comm->fnuz && weft_is_fp8(op->call.type))
    op->call.type = op->type == ncclFloat8e4m3 ? WEFT_E4M3_FNUZ : WEFT_E5M2_FNUZ;
  return ncclSuccess;
}

static ncclResult_t refuse_operator(ncclRedOp_t op) {
  return FAILURE(ncclInvalidArgument, "operator %d is not built in, and this comm has not made it or has destroyed it",
                 op);
}

static ncclResult_t read_operator(operation *op) {
  if ((unsigned)op->op < ncclNumOps) return op->call.op = built_in_ops[op->op], ncclSuccess;
  resource made = {OPERATOR, (unsigned)op->op};
  if (!weft_nccl_resource_read(op->comm, &made)) return refuse_operator(op->op);
  REQUIRE(made.type == op->type, "the operator was made for type %d, but the call has type %d", made.type, op->type);
  op->call.op = WEFT_PREMULTIPLIED_SUM;
  op->premultiplied = true;
  op->factor_on_device = made.on_device;
  op->factor = made.factor;
  return ncclSuccess;
}

static ncclResult_t read_arguments(operation *op) {
  ncclComm_t comm = op->comm;
  TRY(weft_nccl_comm_open(comm));
  op->forwarded = comm->forwarded >> (op->phase == MESSAGE ? MESSAGES : op->call.collective) & 1;
  TRY(read_type(op));
  TRY(read_operator(op));
  /* The fall-back cannot take some messages alone: a group's must all progress together. */
  if (op->phase == MESSAGE && op->forwarded && !(comm->forwarded >> MESSAGES & 1))
    return FAILURE(ncclInvalidArgument, "type %d is none of NCCL 2.28's; add sendrecv to WEFT_NCCL_FORWARD", op->type);
  int ranks = weft_comm_ranks(comm->comm);
  REQUIRE(op->call.root >= 0 && op->call.root < ranks, "the %s is %d, but ranks are from 0 to %d",
          op->phase == MESSAGE ? "peer" : "root", op->call.root, ranks - 1);
  REQUIRE(op->call.count <= SIZE_MAX >> 16, "a count of %zu is more than any memory holds", op->call.count);
  return ncclSuccess;
}

/* The operation may come with a `refusal` of the caller's. */
static ncclResult_t queue(ncclComm_t handle, operation *op) {
  HOLD(comm, handle);
  op->comm = comm;
  TRY(weft_nccl_admit(op));
  ncclResult_t result = op->refusal ? weft_nccl_recall(op->refusal) : read_arguments(op);
  return result == ncclSuccess ? weft_nccl_submit(op) : weft_nccl_refuse(op, result);
}

static ncclResult_t collective(weft_call call, ncclDataType_t type, ncclRedOp_t op, ncclComm_t comm, void *stream) {
  return weft_nccl_answer(
      queue(comm, &(operation){COLLECTIVE, .call = call, .type = type, .op = op, .stream = stream}));
}

ncclResult_t ncclAllReduce(const void *in, void *out, size_t count, ncclDataType_t type, ncclRedOp_t op,
                           ncclComm_t comm, void *stream) {
  return collective((weft_call){WEFT_ALLREDUCE, in, out, count}, type, op, comm, stream);
}

ncclResult_t ncclReduce(const void *in, void *out, size_t count, ncclDataType_t type, ncclRedOp_t op, int root,
                        ncclComm_t comm, void *stream) {
  return collective((weft_call){WEFT_REDUCE, in, out, count, .root = root}, type, op, comm, stream);
}

ncclResult_t ncclReduceScatter(const void *in, void *out, size_t count, ncclDataType_t type, ncclRedOp_t op,
                               ncclComm_t comm, void *stream) {
  return collective((weft_call){WEFT_REDUCE_SCATTER, in, out, count}, type, op, comm, stream);
}

ncclResult_t ncclBroadcast(const void *in, void *out, size_t count, ncclDataType_t type, int root, ncclComm_t comm,
                           void *stream) {
  return collective((weft_call){WEFT_BROADCAST, in, out, count, .root = root}, type, ncclSum, comm, stream);
}

ncclResult_t ncclBcast(void *buffer, size_t count, ncclDataType_t type, int root, ncclComm_t comm, void *stream) {
  return ncclBroadcast(buffer, buffer, count, type, root, comm, stream);
}

ncclResult_t ncclAllGather(const void *in, void *out, size_t count, ncclDataType_t type, ncclComm_t comm,
                           void *stream) {
  return collective((weft_call){WEFT_ALLGATHER, in, out, count}, type, ncclSum, comm, stream);
}

ncclResult_t ncclAlltoAll(const void *in, void *out, size_t count, ncclDataType_t type, ncclComm_t comm, void *stream) {
  return collective((weft_call){WEFT_ALLTOALL, in, out, count}, type, ncclSum, comm, stream);
}

ncclResult_t ncclAllToAll(const void *in, void *out, size_t count, ncclDataType_t type, ncclComm_t comm, void *stream) {
  return ncclAlltoAll(in, out, count, type, comm, stream);
}

ncclResult_t ncclGather(const void *in, void *out, size_t count, ncclDataType_t type, int root, ncclComm_t comm,
                        void *stream) {
  return collective((weft_call){WEFT_GATHER, in, out, count, .root = root}, type, ncclSum, comm, stream);
}

ncclResult_t ncclScatter(const void *in, void *out, size_t count, ncclDataType_t type, int root, ncclComm_t comm,
                         void *stream) {
  return collective((weft_call){WEFT_SCATTER, in, out, count, .root = root}, type, ncclSum, comm, stream);
}

static ncclResult_t message(bool receives, void *buffer, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                            void *stream) {
  operation op = {MESSAGE, .call = {.out = buffer, .count = count, .root = peer}, .type = type, .receives = receives,
                  .stream = stream};
  return weft_nccl_answer(queue(comm, &op));
}

ncclResult_t ncclSend(const void *in, size_t count, ncclDataType_t type, int peer, ncclComm_t comm, void *stream) {
  return message(false, (void *)in, count, type, peer, comm, stream);
}

ncclResult_t ncclRecv(void *out, size_t count, ncclDataType_t type, int peer, ncclComm_t comm, void *stream) {
  return message(true, out, count, type, peer, comm, stream);
}

static ncclResult_t check_parts(bool has_arrays, ncclDataType_t type) {
  REQUIRE(has_arrays, "ncclAllToAllv needs its counts and offsets");
  return is_known(type) ? ncclSuccess : refuse_type(type);
}

ncclResult_t ncclAllToAllv(const void *in, const size_t *in_counts, const size_t *in_offsets, void *out,
                           const size_t *out_counts, const size_t *out_offsets, ncclDataType_t type, ncclComm_t comm,
                           void *stream) {
  outcome refusal = {ncclSuccess};
  ncclResult_t checked = check_parts(in_counts && in_offsets && out_counts && out_offsets, type);
  weft_nccl_keep(&refusal, checked);
  int ranks;
  if (ncclCommCount(comm, &ranks) != ncclSuccess) /* then this is refused for the same reason */
    return message(false, NULL, 0, type, -1, comm, stream);
  ncclResult_t result = ncclGroupStart();
  for (int i = 0; i < 2 * ranks; i++) { /* past a refusal too, since every peer is to hear of that */
    operation op = {MESSAGE, .call.root = i / 2, .type = type, .receives = i % 2, .stream = stream};
    if (checked != ncclSuccess) {
      op.refusal = &refusal;
    } else {
      size_t offset = (op.receives ? out_offsets : in_offsets)[i / 2] * weft_type_bytes(weft_type_of_nccl[type]);
      op.call.out = (void *)((uintptr_t)(op.receives ? out : in) + offset);
      op.call.count = (op.receives ? out_counts : in_counts)[i / 2];
    }
    ncclResult_t queued = weft_nccl_answer(queue(comm, &op));
    result = result ?: queued;
  }
  return ncclGroupEnd() ?: result;
}

/* Numbers do not recur soon, or in another comm, so that a stale one is refused. */
static ncclResult_t create_operator(ncclRedOp_t *op, void *factor, ncclDataType_t type, ncclScalarResidence_t residence,
                                    ncclComm_t handle) {
  static atomic_uint made;
  REQUIRE(op && factor, "ncclRedOpCreatePreMulSum needs a factor, and a place for the operator");
  REQUIRE(residence == ncclScalarDevice || residence == ncclScalarHostImmediate, "%d is not a ncclScalarResidence_t",
          residence);
  if (!is_known(type)) return refuse_type(type);
  HOLD(comm, handle);
  TRY(weft_nccl_comm_open(comm));
  resource t = {OPERATOR, ncclNumOps + made++ % (INT_MAX - ncclNumOps), .type = type,
                .on_device = residence == ncclScalarDevice};
  if (t.on_device) t.factor = (uintptr_t)factor;
  else memcpy(&t.factor, factor, weft_type_bytes(weft_type_of_nccl[type]));
  TRY(weft_nccl_resource_add(comm, &t));
  *op = (ncclRedOp_t)t.key;
  return ncclSuccess;
}

ncclResult_t ncclRedOpCreatePreMulSum(ncclRedOp_t *op, void *factor, ncclDataType_t type,
                                      ncclScalarResidence_t residence, ncclComm_t comm) {
  return weft_nccl_report(create_operator(op, factor, type, residence, comm));
}

static ncclResult_t destroy_operator(ncclRedOp_t op, ncclComm_t handle) {
  REQUIRE((unsigned)op >= ncclNumOps, "operator %d is built in, and cannot be destroyed", op);
  HOLD(comm, handle);
  return weft_nccl_resource_take(comm, &(resource){OPERATOR, (unsigned)op}) ? ncclSuccess : refuse_operator(op);
}

ncclResult_t ncclRedOpDestroy(ncclRedOp_t op, ncclComm_t comm) { return weft_nccl_report(destroy_operator(op, comm)); }
