/* The words by which ranks compare their calls, and their reading for an error message. */
#pragma once

#include "algorithms/collectives/coll.h"

/* With buffers that are out of reach. */
weft_descriptor weft_call_descriptor(const request *asked, choice chosen);

/* Where peers can find a buffer, or WEFT_OUT_OF_REACH if it is misaligned or in no window. */
uint64_t weft_buffer_place(weft_comm *comm, const void *buffer, size_t bytes);

weft_describe_fn weft_describe_call;
