#pragma once

#include "algorithms/collectives/state/coll.h"

/* weft_coll_refuse for an alltoallv. */
weft_status weft_alltoallv_refuse(weft_coll *coll, weft_status refusal, weft_stream stream);
