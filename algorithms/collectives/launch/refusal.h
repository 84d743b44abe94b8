/* The turn of a collective that the host has refused. */
#pragma once

#include "algorithms/collectives/state/coll.h"

/* weft_coll_refuse, always as a collective's turn. It does nothing if `status` is WEFT_OK or `coll` is NULL. */
weft_status weft_refuse_if_error(weft_coll *coll, const char *call, weft_status status, weft_stream stream);

/* Launches the turn alone, for a caller that has been enqueued. */
weft_status weft_refusal_launch(weft_coll *coll, const char *call, weft_stream stream);

/* The name of the call whose refusal has this number in its descriptor. */
const char *weft_refused_name(uint64_t number);
