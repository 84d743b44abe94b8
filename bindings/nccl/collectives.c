/* The collectives. Each plain one is its twin with no config. */
#include "bindings/nccl/call_config.h"
#include "bindings/nccl/calls.h"

static ncclResult_t collective(weft_call call, ncclDataType_t type, ncclRedOp_t reduce, ncclComm_t comm, void *stream,
                               const ncclCollConfig_t *given) {
  operation op = {COLLECTIVE, .call = call, .type = type, .op = reduce, .stream = stream};
  if (!given) return weft_nccl_answer(weft_nccl_queue(comm, &op));
  call_config config;
  outcome refusal = {ncclSuccess};
  weft_nccl_keep(&refusal, weft_nccl_call_config_read(given, &config));
  if (refusal.result == ncclSuccess) op.arguments = &config, op.argument_bytes = sizeof config;
  else op.refusal = &refusal;
  return weft_nccl_answer(weft_nccl_queue(comm, &op));
}

ncclResult_t ncclAllReduceConfig(const void *in, void *out, size_t count, ncclDataType_t type, ncclRedOp_t op,
                                 ncclComm_t comm, void *stream, const ncclCollConfig_t *config) {
  return collective((weft_call){WEFT_ALLREDUCE, in, out, count}, type, op, comm, stream, config);
}

ncclResult_t ncclAllReduce(const void *in, void *out, size_t count, ncclDataType_t type, ncclRedOp_t op,
                           ncclComm_t comm, void *stream) {
  return ncclAllReduceConfig(in, out, count, type, op, comm, stream, NULL);
}

ncclResult_t ncclReduceConfig(const void *in, void *out, size_t count, ncclDataType_t type, ncclRedOp_t op, int root,
                              ncclComm_t comm, void *stream, const ncclCollConfig_t *config) {
  return collective((weft_call){WEFT_REDUCE, in, out, count, .root = root}, type, op, comm, stream, config);
}

ncclResult_t ncclReduce(const void *in, void *out, size_t count, ncclDataType_t type, ncclRedOp_t op, int root,
                        ncclComm_t comm, void *stream) {
  return ncclReduceConfig(in, out, count, type, op, root, comm, stream, NULL);
}

ncclResult_t ncclReduceScatterConfig(const void *in, void *out, size_t count, ncclDataType_t type, ncclRedOp_t op,
                                     ncclComm_t comm, void *stream, const ncclCollConfig_t *config) {
  return collective((weft_call){WEFT_REDUCE_SCATTER, in, out, count}, type, op, comm, stream, config);
}

ncclResult_t ncclReduceScatter(const void *in, void *out, size_t count, ncclDataType_t type, ncclRedOp_t op,
                               ncclComm_t comm, void *stream) {
  return ncclReduceScatterConfig(in, out, count, type, op, comm, stream, NULL);
}

ncclResult_t ncclBroadcastConfig(const void *in, void *out, size_t count, ncclDataType_t type, int root,
                                 ncclComm_t comm, void *stream, const ncclCollConfig_t *config) {
  return collective((weft_call){WEFT_BROADCAST, in, out, count, .root = root}, type, ncclSum, comm, stream, config);
}

ncclResult_t ncclBroadcast(const void *in, void *out, size_t count, ncclDataType_t type, int root, ncclComm_t comm,
                           void *stream) {
  return ncclBroadcastConfig(in, out, count, type, root, comm, stream, NULL);
}

ncclResult_t ncclAllGatherConfig(const void *in, void *out, size_t count, ncclDataType_t type, ncclComm_t comm,
                                 void *stream, const ncclCollConfig_t *config) {
  return collective((weft_call){WEFT_ALLGATHER, in, out, count}, type, ncclSum, comm, stream, config);
}

ncclResult_t ncclAllGather(const void *in, void *out, size_t count, ncclDataType_t type, ncclComm_t comm,
                           void *stream) {
  return ncclAllGatherConfig(in, out, count, type, comm, stream, NULL);
}

ncclResult_t ncclAlltoAllConfig(const void *in, void *out, size_t count, ncclDataType_t type, ncclComm_t comm,
                                void *stream, const ncclCollConfig_t *config) {
  return collective((weft_call){WEFT_ALLTOALL, in, out, count}, type, ncclSum, comm, stream, config);
}

ncclResult_t ncclAlltoAll(const void *in, void *out, size_t count, ncclDataType_t type, ncclComm_t comm, void *stream) {
  return ncclAlltoAllConfig(in, out, count, type, comm, stream, NULL);
}

ncclResult_t ncclGatherConfig(const void *in, void *out, size_t count, ncclDataType_t type, int root, ncclComm_t comm,
                              void *stream, const ncclCollConfig_t *config) {
  return collective((weft_call){WEFT_GATHER, in, out, count, .root = root}, type, ncclSum, comm, stream, config);
}

ncclResult_t ncclGather(const void *in, void *out, size_t count, ncclDataType_t type, int root, ncclComm_t comm,
                        void *stream) {
  return ncclGatherConfig(in, out, count, type, root, comm, stream, NULL);
}

ncclResult_t ncclScatterConfig(const void *in, void *out, size_t count, ncclDataType_t type, int root, ncclComm_t comm,
                               void *stream, const ncclCollConfig_t *config) {
  return collective((weft_call){WEFT_SCATTER, in, out, count, .root = root}, type, ncclSum, comm, stream, config);
}

ncclResult_t ncclScatter(const void *in, void *out, size_t count, ncclDataType_t type, int root, ncclComm_t comm,
                         void *stream) {
  return ncclScatterConfig(in, out, count, type, root, comm, stream, NULL);
}

ncclResult_t ncclBcast(void *buffer, size_t count, ncclDataType_t type, int root, ncclComm_t comm, void *stream) {
  return ncclBroadcast(buffer, buffer, count, type, root, comm, stream);
}

ncclResult_t ncclAllToAll(const void *in, void *out, size_t count, ncclDataType_t type, ncclComm_t comm, void *stream) {
  return ncclAlltoAll(in, out, count, type, comm, stream);
}
