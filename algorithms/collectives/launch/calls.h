#pragma once

#include "algorithms/collectives/launch/request.h"

/* Checks all but the buffers. It leaves the query's `captured` to the caller, who has the stream. */
weft_status weft_request_read(const weft_coll *coll, const weft_call *call, const weft_call_options *options,
                              request *asked);

weft_status weft_check_buffer(const void *buffer, size_t bytes, weft_type type);
weft_status weft_check_buffers(const request *asked, int rank); /* of an even call */
weft_status weft_check_factor(const request *asked);
weft_status weft_check_memory_kind(weft_memory_kind memory);
weft_status weft_check_own_tag(const weft_call_options *options, weft_type type, bool reduces);

/* Whether two ranges share a byte. */
static inline bool weft_overlap(uintptr_t a, size_t a_bytes, uintptr_t b, size_t b_bytes) {
  return a_bytes && b_bytes && (b - a < a_bytes || a - b < b_bytes);
}
