#pragma once

#include "algorithms/collectives/fused/rules.h"

/* Checks all but the kernel's own arguments. */
weft_status weft_rows_check(const weft_epilogue *epilogue, const weft_rows_call *call);

/* Refuses an input that overlaps an output, unless it has `row_bytes` like that one and is in its very place. */
weft_status weft_check_apart(const weft_rows_call *call, const void *input, size_t bytes, size_t row_bytes);

weft_status weft_rows_launch(const weft_epilogue *epilogue, const weft_rows_call *call, weft_stream stream,
                             const weft_call_options *options);
