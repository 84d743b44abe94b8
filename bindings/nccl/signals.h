/* How weft serves puts and signals. */
#pragma once

#include "bindings/nccl/batch.h"

/* The arguments of an operation that sends. Those of one that waits are its ncclWaitSignalDesc_t. */
typedef struct put_args {
  ncclWaitSignalDesc_t signal;
  ncclWindow_t window; /* NULL for a signal alone */
  size_t offset;
} put_args;

weft_status weft_nccl_signals_load(void);

/* Whether the comm has yet to get the counts of its signals. Most never use them, so that waits for its first window
 * or its first signal, as in NCCL. */
bool weft_nccl_signals_are_lacking(ncclComm_t comm);

/* Collective, if they are lacking. It begins with a vote. */
weft_status weft_nccl_signals_create(ncclComm_t comm);

weft_status weft_nccl_signals_launch(const operation *op);
