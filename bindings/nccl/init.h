#pragma once

#include "bindings/nccl/batch.h"

/* Submits an operation that makes a comm on `device`, and stores its handle in `place`. With no `op.comm`, the new comm
 * has no parent. */
ncclResult_t weft_nccl_submit_with_child(operation op, const ncclConfig_t *config, int device, ncclComm_t *place);
