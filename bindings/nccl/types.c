/* The types of elements, and the operators that reduce them. */
#include "bindings/nccl/types.h"

#include <string.h>

ncclResult_t weft_nccl_check_type(ncclDataType_t type) {
  REQUIRE((unsigned)type < ncclNumTypes, "type %d is none of NCCL 2.32's; for a later one, set WEFT_NCCL_LIBRARY",
          type);
  return ncclSuccess;
}

ncclResult_t weft_nccl_read_type(operation *op) {
  if ((unsigned)op->type >= ncclNumTypes && op->comm->fallback_comm) return op->forwarded = true, ncclSuccess;
  TRY(weft_nccl_check_type(op->type));
  op->call.type = weft_type_of_nccl[op->type];
  if (op->comm->fnuz && weft_is_fp8(op->call.type))
    op->call.type = op->type == ncclFloat8e4m3 ? WEFT_E4M3_FNUZ : WEFT_E5M2_FNUZ;
  return ncclSuccess;
}

static const weft_op built_in_ops[] = {[ncclSum] = WEFT_SUM,
                                       [ncclProd] = WEFT_PRODUCT,
                                       [ncclMax] = WEFT_MAX,
                                       [ncclMin] = WEFT_MIN,
                                       [ncclAvg] = WEFT_AVERAGE};

static ncclResult_t refuse_operator(ncclRedOp_t op) {
  return FAILURE(ncclInvalidArgument, "operator %d is not built in, and this comm has not made it or has destroyed it",
                 op);
}

ncclResult_t weft_nccl_read_operator(operation *op) {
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

/* Numbers do not recur soon, or in another comm, so that a stale one is refused. */
static ncclResult_t create_operator(ncclRedOp_t *op, void *factor, ncclDataType_t type, ncclScalarResidence_t residence,
                                    ncclComm_t handle) {
  static atomic_uint made;
  REQUIRE(op && factor, "ncclRedOpCreatePreMulSum needs a factor, and a place for the operator");
  REQUIRE(residence == ncclScalarDevice || residence == ncclScalarHostImmediate, "%d is not a ncclScalarResidence_t",
          residence);
  TRY(weft_nccl_check_type(type));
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
