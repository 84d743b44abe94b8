#pragma once

#include "bindings/nccl/batch.h"

ncclResult_t weft_nccl_check_type(ncclDataType_t type);

/* These two put the operation's type and operator into weft's terms. A type that weft lacks is for the fall-back. */
ncclResult_t weft_nccl_read_type(operation *op);
ncclResult_t weft_nccl_read_operator(operation *op);

/* A collective as weft is to see it. As in NCCL, one that only copies goes by bytes, so ranks may differ in its type.
 * The fnuz types stay, since a failed call must fill their output with another NaN. */
static inline weft_call weft_nccl_call_of(const operation *op) {
  weft_call call = op->call;
  if (weft_reduces(call.collective) || weft_is_fnuz(call.type)) return call;
  call.count *= weft_type_bytes(call.type);
  call.type = WEFT_U8;
  return call;
}
