/* The host's side of the error record. */
#pragma once

#include "runtime/state/comm.h"

/* Sets up the watch, publishes the page, and has the mesh's thread carry news between its record and the other
 * ranks. */
weft_status weft_health_start(weft_comm *comm);
