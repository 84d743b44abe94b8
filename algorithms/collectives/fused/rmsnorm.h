#pragma once

#include "algorithms/collectives/state/coll.h"

/* Collective. Registers the built-in epilogues. */
weft_status weft_rmsnorm_register(weft_coll *coll);
