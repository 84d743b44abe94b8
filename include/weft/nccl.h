/* For an NCCL drop-in with algorithms or a selector of your own: see the macro weft_drop_in. */
#pragma once

#include <weft/coll.h>

/* A selector that names this as the algorithm passes the call to the fall-back, WEFT_NCCL_LIBRARY. */
#define WEFT_NCCL_FALLBACK "fallback"

/* Yours to define. Every rank calls it for each new comm, before the comm's first collective, with the comm's device
 * current. It may run on any thread, and for several comms at once. An error fails the comm's creation on all ranks. */
WEFT_API weft_status weft_nccl_extend(weft_coll *coll);
