#pragma once

#include "bindings/nccl/batch.h"

/* Checks a collective or a message, decides whether weft or the fall-back serves it, and submits it. The operation may
 * come with a `refusal` of the caller's. */
ncclResult_t weft_nccl_queue(ncclComm_t handle, operation *op);
