#pragma once

#include "bindings/nccl/abi.h"

/* Says whose set-up this thread does from now on; either may be NULL. The config of `child`, or else of `comm`, then
 * counts among the settings, and an abort of either ends a wait at a rendezvous. */
void weft_nccl_work_for(ncclComm_t comm, ncclComm_t child);

/* For a comm of so many ranks. 0 stands for the setting or its default. */
size_t weft_nccl_scratch_bytes(int ranks);
