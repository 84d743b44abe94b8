/* Calls that differ. Kernels compare theirs, but across domains only over the channels of their own algorithm. Where
 * two domains run different algorithms, each waits in vain; so does a dispatch that meets a combine. The hosts
 * therefore compare a call that has lasted. */
#pragma once

#include "runtime/state/comm.h"

/* `detail` is that of WEFT_FAULT_MISMATCH. */
weft_status weft_explain_mismatch(const weft_comm *comm, int peer, const uint64_t detail[4]);

/* For the comm's thread. Tells the awaited ranks which call this rank is in. */
void weft_mismatch_tick(weft_comm *comm);

/* What those ranks do with that, as a mesh's observer. */
weft_status weft_mismatch_hear(void *comm, int peer, const weft_frame *notice);
