/* The host's side of the error record. */
#pragma once

#include "runtime/state/comm.h"

/* Sets up the watch, publishes the page, and has the mesh's thread carry news between its record and the other
 * ranks. */
weft_status weft_health_start(weft_comm *comm);

/* Waits for the comm's eager calls, and for the device. Meanwhile the kernels of any of this process's comms end when
 * it has failed, since they would otherwise hold until an abort that comes after this. */
weft_status weft_health_await_device(const weft_comm *comm);
