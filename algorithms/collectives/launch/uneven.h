#pragma once

#include "algorithms/collectives/state/coll.h"

/* Checks a part for each rank, which with `apart` may not overlap, and puts them in bytes. */
weft_status weft_parts_read(weft_parts given, int ranks, weft_type type, bool apart, weft_part *parts);
