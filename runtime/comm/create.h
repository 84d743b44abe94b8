/* Making a comm of ranks that have met already. */
#pragma once

#include "runtime/state/comm.h"

/* Collective. Makes a comm on the current device. It takes the bootstrap, also on failure. */
weft_status weft_comm_start(weft_bootstrap *bootstrap, weft_comm **comm);
