/* Sends and receives, and RCCL's uneven all-to-all, which is made of them. */
#include "bindings/nccl/calls.h"
#include "bindings/nccl/types.h"

static ncclResult_t message(bool receives, void *buffer, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                            void *stream) {
  operation op = {MESSAGE, .call = {.out = buffer, .count = count, .root = peer}, .type = type, .receives = receives,
                  .stream = stream};
  return weft_nccl_answer(weft_nccl_queue(comm, &op));
}

ncclResult_t ncclSend(const void *in, size_t count, ncclDataType_t type, int peer, ncclComm_t comm, void *stream) {
  return message(false, (void *)in, count, type, peer, comm, stream);
}

ncclResult_t ncclRecv(void *out, size_t count, ncclDataType_t type, int peer, ncclComm_t comm, void *stream) {
  return message(true, out, count, type, peer, comm, stream);
}

static ncclResult_t check_parts(bool has_arrays, ncclDataType_t type) {
  REQUIRE(has_arrays, "ncclAllToAllv needs its counts and offsets");
  return weft_nccl_check_type(type);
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
    ncclResult_t queued = weft_nccl_answer(weft_nccl_queue(comm, &op));
    result = result ?: queued;
  }
  return ncclGroupEnd() ?: result;
}
