#pragma once

#include "algorithms/collectives/launch/request.h"

/* weft_stream_order_enqueue, in the coll's order. */
weft_status weft_coll_enqueue(weft_coll *coll, weft_stream stream, weft_launch_fn *launch, void *context);

/* All that weft_request_launch can refuse. A call of several requests asks this of each before it enqueues any. */
weft_status weft_request_choose(const weft_coll *coll, const request *asked, choice *made);

weft_status weft_request_launch(weft_coll *coll, const request *asked, weft_stream stream);
