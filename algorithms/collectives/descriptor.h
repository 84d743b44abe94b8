/* The words by which ranks compare their calls, and their reading for an error message. */
#pragma once

#include <weft/comm.h>
#include <weft/types.h>

/* Everything about a call, but for its count, that must be the same on all ranks. */
uint64_t weft_call_form(weft_reduction how, int algorithm, int blocks, int threads);

/* Where peers can find a buffer, or 0 if it is misaligned or in no window. */
uint64_t weft_buffer_place(weft_comm *comm, const void *buffer, size_t bytes);

weft_describe_fn weft_describe_call;
