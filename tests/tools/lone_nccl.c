/* A library with part of NCCL's interface, for the CPU target, whose ranks never hear from each other. So it is right
 * on one rank, and wrong in known ways on more. It works at once, not on the stream, and also during a capture. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "bindings/nccl/abi.h"

static int our_rank;

ncclResult_t ncclGetUniqueId(ncclUniqueId *id) { return memset(id, 0, sizeof *id), ncclSuccess; }

ncclResult_t ncclCommInitRank(ncclComm_t *comm, int ranks, ncclUniqueId id, int rank) {
  (void)ranks, (void)id;
  *comm = NULL;
  our_rank = rank;
  return ncclSuccess;
}

ncclResult_t ncclMemAlloc(void **pointer, size_t bytes) {
  return (*pointer = malloc(bytes)) ? ncclSuccess : ncclSystemError;
}

ncclResult_t ncclMemFree(void *pointer) { return free(pointer), ncclSuccess; }
ncclResult_t ncclCommDestroy(ncclComm_t comm) { return (void)comm, ncclSuccess; }

ncclResult_t ncclGroupStart(void) { return ncclSuccess; }
ncclResult_t ncclGroupEnd(void) { return ncclSuccess; }

static size_t bytes_of(size_t count, ncclDataType_t type) { return count * weft_type_bytes(weft_type_of_nccl[type]); }

/* Of 4,000 elements it drops the last three. Of 5,000 it serves only the first call. Of 6,000 it never
 * returns. Of 7,000 it serves only buffers that are aligned to 16 bytes. */
ncclResult_t ncclAllReduce(const void *in, void *out, size_t count, ncclDataType_t type, ncclRedOp_t op,
                           ncclComm_t comm, void *stream) {
  static int calls_of_5000;
  (void)comm, (void)stream;
  if (op != ncclSum) return ncclInvalidArgument;
  if (count == 6000) pause();
  if (count == 7000 && (uintptr_t)in % 16) return ncclSuccess;
  if (count != 5000 || !calls_of_5000++) memmove(out, in, bytes_of(count == 4000 ? count - 3 : count, type));
  return ncclSuccess;
}

ncclResult_t ncclAllGather(const void *in, void *out, size_t count, ncclDataType_t type, ncclComm_t comm,
                           void *stream) {
  (void)comm, (void)stream;
  memmove((char *)out + our_rank * bytes_of(count, type), in, bytes_of(count, type));
  return ncclSuccess;
}

/* The root keeps the first part, whichever rank it is. */
ncclResult_t ncclScatter(const void *in, void *out, size_t count, ncclDataType_t type, int root, ncclComm_t comm,
                         void *stream) {
  (void)comm, (void)stream;
  if (our_rank == root) memmove(out, in, bytes_of(count, type));
  return ncclSuccess;
}
