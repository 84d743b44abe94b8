/* The words by which ranks compare their calls. */
#pragma once

#include "algorithms/collectives/launch/request.h"

/* An allreduce has no uneven form, so there that bit tells a row-wise call. */
typedef union form {
  struct {
    uint64_t collective : 4, uneven : 1, op : 3, type : 5, accumulator : 5, f32_wire : 1, algorithm : 8;
    uint64_t blocks : 11, threads : 11, root : 15;
  };
  uint64_t word;
} form;

/* The whole form of a refused call, whose count is then its number. */
enum { REFUSED_FORM = 13 };

/* A call that does not reduce has no operator or accumulator, so a type tag of the program's own takes their bits. */
enum { TAG_BITS_IN_ACCUMULATOR = 5 };

static inline int own_tag_of(form f) {
  return weft_reduces(f.collective) || !f.op ? WEFT_UNTAGGED : f.op << TAG_BITS_IN_ACCUMULATOR | f.accumulator;
}

/* An uneven call's count is the sum of its counts, below a hash of them. */
enum { SUM_BITS = 40 };

/* With buffers that are out of reach. */
weft_descriptor weft_call_descriptor(const request *asked, choice chosen);

/* Where peers can find a buffer, or WEFT_OUT_OF_REACH if it is in no window. */
uint64_t weft_buffer_location(weft_comm *comm, const void *buffer, size_t bytes);

/* The same by a registration, which a captured call starts if need be. Peers may only read such a buffer. */
uint64_t weft_registered_location(weft_comm *comm, const void *input, size_t bytes, weft_stream stream);
