#pragma once

#include "algorithms/collectives/state/coll.h"

typedef struct choice {
  const algorithm_entry *entry;
  weft_shape shape;
  const char *reason;
} choice;

weft_status weft_overrides_read(weft_coll *coll);

/* The most bytes of each part that one launch takes. */
size_t weft_entry_capacity(const algorithm_entry *e, const weft_query *query);

/* In microseconds, for all of the launches that the call takes. */
double weft_entry_cost(const algorithm_entry *e, const weft_query *query);

/* Until the shape is `complete`, zeros pass, as does any number of blocks. */
weft_status weft_check_grid(const weft_algorithm *algorithm, const weft_site *site, weft_shape shape, bool complete);

weft_status weft_choose(const weft_coll *coll, const weft_query *query, const weft_call_options *options, choice *made);
