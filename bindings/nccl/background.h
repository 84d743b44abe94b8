#pragma once

#include "bindings/nccl/errors.h"

/* Runs `work` on a thread that nobody joins. The process's exit gives it a moment to end. */
ncclResult_t weft_nccl_in_background(void (*work)(void *argument), void *argument);
