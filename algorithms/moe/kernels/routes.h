/* Reads the routes that a caller gives. */
#pragma once

#include "algorithms/moe/kernels/slots.h"

/* For one thread. A bad route fails the comm. */
WEFT_INLINE bool read_routes(const moe_task *a, const int64_t *given, size_t token, moe_routes *routes) {
  const moe_batch *batch = &a->batch;
  given += token * batch->route_count;
  uint32_t bad = WEFT_MOE_MAX_ROUTES;
  WEFT_UNROLL
  for (uint32_t k = 0; k < WEFT_MOE_MAX_ROUTES; k++) {
    int64_t expert = k < batch->route_count ? given[k] : -1;
    bool good = (uint64_t)expert < batch->experts;
    routes->experts[k] = good ? (uint16_t)expert : (uint16_t)MOE_NO_EXPERT;
    if (!good && expert != -1) bad = k;
  }
  WEFT_UNROLL
  for (uint32_t k = 1; k < WEFT_MOE_MAX_ROUTES; k++) {
    if (routes->experts[k] == MOE_NO_EXPERT) continue;
    WEFT_UNROLL
    for (uint32_t j = 0; j < k; j++) bad = routes->experts[j] == routes->experts[k] ? k : bad;
  }
  if (!WEFT_RARELY(bad < WEFT_MOE_MAX_ROUTES)) return true;
  moe_fault fault = (uint64_t)given[bad] < batch->experts ? MOE_REPEATED_ROUTE : MOE_BAD_ROUTE;
  return fail(&a->constants, fault, a->constants.rank, token, (uint64_t)given[bad], batch->experts);
}

/* The domain that has the expert; or -1 if there is no such expert. */
WEFT_INLINE int domain_of(const moe_task *a, uint64_t expert) {
  return expert < a->batch.experts ? a->constants.sources[(uint32_t)expert / a->batch.local_experts].domain : -1;
}
