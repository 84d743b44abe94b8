/* What makes libextended.so of the drop-in: an allreduce called "borrowed", and a selector that chooses it,
 * and that passes large broadcasts to the fall-back. */
#include <weft/algorithm.h>
#include <weft/nccl.h>
#include <weft/support.h>

#include "algorithms/collectives/kernels/kernels.h"

static void select_borrowed(void *context, const weft_query *query, weft_call_options *choice) {
  (void)context;
  if (query->collective == WEFT_ALLREDUCE && query->site->topology.domains == 1) choice->algorithm = "borrowed";
  if (query->collective == WEFT_BROADCAST && query->bytes > 1024) choice->algorithm = WEFT_NCCL_FALLBACK;
}

weft_status weft_nccl_extend(weft_coll *coll) {
  weft_algorithm borrowed = {sizeof borrowed, "borrowed", WEFT_ALLREDUCE, &weft_allreduce_one_shot_any};
  WEFT_TRY(weft_algorithm_register(coll, &borrowed));
  weft_coll_select(coll, select_borrowed, NULL);
  return WEFT_OK;
}
