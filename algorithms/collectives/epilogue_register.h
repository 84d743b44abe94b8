#pragma once

#include "algorithms/collectives/coll.h"

void weft_epilogues_destroy(weft_coll *coll);
