#pragma once

#include "algorithms/collectives/state/coll.h"

/* Lays slots over the first `network_bytes` of the network window, and connects this rank's rails, with its peers. */
weft_status weft_rails_create(weft_coll *coll, weft_stream stream);
void weft_rails_destroy(weft_coll *coll);
