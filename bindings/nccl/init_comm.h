#pragma once

#include "bindings/nccl/comm.h"

/* Collective. Takes a weft comm, and gives the draft all else that it needs: a coll, and a fall-back comm if it is to
 * have one. */
ncclResult_t weft_nccl_init_comm(ncclComm_t draft, weft_comm *made);
