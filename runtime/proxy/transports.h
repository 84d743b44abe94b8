/* The table of transports: their names, their calls, and the order in which networks are preferred. */
#pragma once

#include <weft/window.h>

#include "runtime/transport/transport.h"

/* NULL for the two that need no proxy. */
const weft_transport_calls *weft_transport_calls_of(weft_transport transport);

/* The transports that reach other domains, the best first. Every machine has the last. */
enum { WEFT_NETWORKS = 2 };
extern const weft_transport weft_networks[WEFT_NETWORKS];

/* Whether it is one of those, or WEFT_TRANSPORT_AUTO. */
bool weft_is_network(weft_transport transport);

/* What WEFT_NETWORK asks for between domains: a transport, or WEFT_TRANSPORT_AUTO. */
weft_status weft_network_read(weft_transport *network);

/* A bit for each transport. */
typedef uint32_t weft_transport_set;

static inline bool weft_set_has(weft_transport_set set, weft_transport transport) {
  return (unsigned)transport < WEFT_TRANSPORTS && set >> transport & 1;
}

weft_transport weft_network_best(weft_transport_set usable);
