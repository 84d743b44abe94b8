/* A collective call, once its arguments have been checked. */
#pragma once

#include "algorithms/collectives/select/choice.h"

/* What ranks compare of a call with an epilogue. */
typedef union row_count {
  struct {
    uint64_t rows : 44, units : 12, epilogue : 8;
  };
  uint64_t word;
} row_count;

/* The buffers that this rank has no use for are NULL. */
typedef struct request {
  weft_call call;
  weft_query query;
  weft_call_options options;
  const weft_part *parts; /* by rank, of an uneven call */
  bool part_of_uneven;    /* a broadcast or a reduce that stands for one rank's part of such a call */
  row_count rows;         /* of a row-wise call, whose launches are enqueued as one too, and so set the flag above */
  int refused;            /* the number of the refused call whose turn this barrier takes, or 0 */
} request;
