/* Unique ids, and meeting by them. */
#pragma once

#include "bindings/nccl/comm.h"

/* An id at which this process hosts the rendezvous, whatever NCCL_COMM_ID says. */
ncclResult_t weft_nccl_id_create(ncclUniqueId *id);

/* Closes the rendezvous of an id that nobody is to meet at. Its maker would keep a thread and a socket for good. */
void weft_nccl_id_discard(const ncclUniqueId *id);

/* Collective. Makes a weft comm on the current device. `parent` is the one that this rank grows, or NULL. */
ncclResult_t weft_nccl_meet(weft_comm *parent, const ncclUniqueId *id, int rank, int ranks, weft_comm **made);
