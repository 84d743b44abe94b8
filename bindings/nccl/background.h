#pragma once

#include <stdbool.h>

#include "bindings/nccl/errors.h"

/* Runs `work` on a thread that nobody joins. The process's exit gives it a moment to end. */
ncclResult_t weft_nccl_in_background(void (*work)(void *argument), void *argument);

/* For work that may first be asked for during the exit, when it is too late to watch for that. */
void weft_nccl_expect_background(void);

/* Whether that moment has come, so that new work would run while the GPU's runtime shuts down. */
bool weft_nccl_is_exiting(void);
