#pragma once

#include "bindings/nccl/comm.h"

/* Collective. Takes a weft comm, and gives the draft all else that it needs: a coll, and a twin if it is to have one.
 */
ncclResult_t weft_nccl_equip(ncclComm_t draft, weft_comm *made);
