#pragma once

#include "algorithms/collectives/state/coll.h"

/* Loads the kernels of groups. */
weft_status weft_group_load(int ranks, int threads);
