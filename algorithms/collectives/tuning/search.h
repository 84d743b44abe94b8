/* The tuner's search for one collective and size. All ranks see the same timings, and so take the same steps. */
#pragma once

#include <weft/tune.h>

typedef struct tuning_bench {
  weft_coll *coll;
  weft_stream stream;
  const weft_tune_options *options;
} tuning_bench;

/* Collective. Fills in what `found` says of trials. `choice` comes in as that of the size before, and goes out as the
 * one to keep; what it leaves at zero is the model's. */
weft_status weft_tuning_search(const tuning_bench *bench, const weft_call *call, weft_call_options *choice,
                               weft_tuned *found);
