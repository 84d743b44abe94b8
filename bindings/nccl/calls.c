/* What collectives and messages go through before they join a batch. */
#include "bindings/nccl/calls.h"

#include <string.h>
#include <weft/binding.h>
#include <weft/nccl.h>

#include "bindings/nccl/call_config.h"
#include "bindings/nccl/types.h"

static ncclResult_t ask_selector(operation *op) {
  weft_call call = weft_nccl_call_of(op);
  const char *algorithm;
  TRY_WEFT(weft_library_ask_selector(op->comm->coll, &call, op->stream, &algorithm));
  op->forwarded = algorithm && !strcmp(algorithm, WEFT_NCCL_FALLBACK);
  return ncclSuccess;
}

static ncclResult_t read_arguments(operation *op) {
  ncclComm_t comm = op->comm;
  if (op->refusal) return weft_nccl_recall(op->refusal);
  TRY(weft_nccl_comm_open(comm));
  op->forwarded = comm->forwarded >> (op->phase == MESSAGE ? MESSAGES : op->call.collective) & 1;
  TRY(weft_nccl_read_type(op));
  TRY(weft_nccl_read_operator(op));
  /* The fall-back cannot take some messages alone: a group's must all progress together. */
  if (op->phase == MESSAGE && op->forwarded && !(comm->forwarded >> MESSAGES & 1))
    return FAILURE(ncclInvalidArgument, "type %d is none of NCCL 2.32's; add sendrecv to WEFT_NCCL_FORWARD", op->type);
  int ranks = weft_comm_ranks(comm->comm);
  REQUIRE(op->call.root >= 0 && op->call.root < ranks, "the %s is %d, but ranks are from 0 to %d",
          op->phase == MESSAGE ? "peer" : "root", op->call.root, ranks - 1);
  REQUIRE(op->call.count <= SIZE_MAX >> 16, "a count of %zu is more than any memory holds", op->call.count);
  if (op->arguments) TRY(weft_nccl_call_config_route(op));
  if (comm->selects && op->phase == COLLECTIVE && op->call.count && !op->forwarded) TRY(ask_selector(op));
  op->routed = true;
  return ncclSuccess;
}

/* As in NCCL, an empty collective is dropped. Peers need not make it, so it takes no turn even if it is refused. */
static ncclResult_t drop_empty(operation *op) {
  TRY(read_arguments(op));
  TRY_WEFT(weft_comm_status(op->comm->comm));
  return weft_nccl_result(weft_nccl_announce_launch(op));
}

ncclResult_t weft_nccl_queue(ncclComm_t handle, operation *op) {
  HOLD(comm, handle);
  op->comm = comm;
  TRY(weft_nccl_comm_awake(comm));
  if (op->phase == COLLECTIVE && !op->call.count) return drop_empty(op);
  TRY(weft_nccl_admit(op));
  ncclResult_t result = read_arguments(op);
  return result == ncclSuccess ? weft_nccl_submit(op) : weft_nccl_refuse(op, result);
}
