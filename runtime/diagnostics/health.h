/* The host's side of the error record. */
#pragma once

#include "runtime/state/comm.h"

/* Sets up the watch, publishes the page, and has the mesh's thread carry news between its record and the other
 * ranks. */
weft_status weft_health_start(weft_comm *comm);

/* Between a call with true and one with false, the kernels of any of this process's comms end when it has failed. */
void weft_health_release_holds(bool release);
