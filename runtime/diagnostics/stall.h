/* Says whom this rank's kernels wait for, once they have waited for WEFT_STALL_MS with no deadline to end that. */
#pragma once

#include "runtime/state/comm.h"

/* For the comm's thread, after the journals have been updated. Nothing is logged if the deadline comes first. */
void weft_stall_tick(weft_comm *comm);
