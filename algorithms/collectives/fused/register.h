#pragma once

#include "algorithms/collectives/state/coll.h"

void weft_epilogues_destroy(weft_coll *coll);
