/* Says whom this rank's kernels wait for, once they have waited for WEFT_STALL_MS with no deadline to end that. */
#pragma once

#include "runtime/state/comm.h"

/* Before the first tick. Nothing is logged if the comm's deadline would come first. */
void weft_stall_start(weft_comm *comm);

/* For the comm's thread, after the journals have been updated. */
void weft_stall_tick(weft_comm *comm);
