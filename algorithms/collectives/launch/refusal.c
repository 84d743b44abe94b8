/* The turn is the built-in barrier, with a descriptor that has only the name of the refused call. So it matches the
 * same refusal on another rank, whatever the reason there, and nothing else. */
#include "algorithms/collectives/launch/refusal.h"

#include <string.h>

#include "algorithms/collectives/launch/launcher.h"

/* Calls are numbered from 1: the collectives, and then these. The last stands for any other name. */
static const char *const other_calls[] = {"allgatherv",        "reduce_scatterv", "allreduce_rows",
                                          "allreduce_rmsnorm", "sendrecv",        "something unknown"};

enum { CALLS = WEFT_COLLECTIVES + sizeof other_calls / sizeof *other_calls };

const char *weft_refused_name(uint64_t number) {
  uint64_t index = number - 1 < CALLS ? number - 1 : CALLS - 1;
  return index < WEFT_COLLECTIVES ? weft_collective_name(index) : other_calls[index - WEFT_COLLECTIVES];
}

static int number_of(const char *call) {
  int number = 1;
  while (number < CALLS && !(call && strcmp(call, weft_refused_name(number)) == 0)) number++;
  return number;
}

weft_status weft_refusal_launch(weft_coll *coll, const char *call, weft_stream stream) {
  /* An algorithm that is named goes before any setting, selector or table. */
  request barrier = {{WEFT_BARRIER, .type = WEFT_U8},
                     {&coll->site, WEFT_BARRIER, 0, {WEFT_U8}, .wire = WEFT_U8},
                     {sizeof(weft_call_options), coll->site.topology.domains > 1 ? "rails" : "one_shot"},
                     .part_of_uneven = true,
                     .refused = number_of(call)};
  return weft_request_launch(coll, &barrier, stream);
}

typedef struct refused_call {
  weft_coll *coll;
  const char *name;
} refused_call;

static weft_status launch_turn(void *context, weft_stream stream) {
  const refused_call *call = context;
  return weft_refusal_launch(call->coll, call->name, stream);
}

weft_status weft_refuse_if_error(weft_coll *coll, const char *call, weft_status status, weft_stream stream) {
  if (status == WEFT_OK || !coll) return status;
  return weft_stream_order_refuse(&coll->order, stream, status, call ?: "call", launch_turn,
                                  &(refused_call){coll, call});
}
