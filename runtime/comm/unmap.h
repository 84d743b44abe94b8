/* Giving up a mapping on a thread that must not wait for the device. */
#pragma once

#include "runtime/state/comm.h"

/* If the release would wait, the comm's registrar does it once that is safe. NULL is allowed. */
void weft_comm_unmap_soon(const weft_comm *comm, weft_mapping *mapping);
