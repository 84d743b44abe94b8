#include "runtime/proxy/transports.h"

#include <strings.h>

static const struct {
  const char *name;
  const weft_transport_calls *calls;
} transports[WEFT_TRANSPORTS] = {[WEFT_TRANSPORT_AUTO] = {"auto"},
                                 [WEFT_TRANSPORT_MEMORY] = {"memory"},
                                 [WEFT_TRANSPORT_COPY] = {"copy", &weft_copy_transport},
                                 [WEFT_TRANSPORT_TCP] = {"tcp", &weft_tcp_transport},
                                 [WEFT_TRANSPORT_RDMA] = {"rdma", &weft_rdma_transport}};

const weft_transport weft_networks[WEFT_NETWORKS] = {WEFT_TRANSPORT_RDMA, WEFT_TRANSPORT_TCP};

const weft_transport_calls *weft_transport_calls_of(weft_transport transport) { return transports[transport].calls; }

const char *weft_transport_name(weft_transport transport) {
  return (unsigned)transport < WEFT_TRANSPORTS ? transports[transport].name : "an unknown transport";
}

weft_status weft_transport_find(const char *name, weft_transport *named) {
  WEFT_REQUIRE(name && named, "weft_transport_find needs a name and a place for the transport");
  for (weft_transport transport = 0; transport < WEFT_TRANSPORTS; transport++)
    if (!strcasecmp(name, transports[transport].name)) return *named = transport, WEFT_OK;
  return WEFT_ERROR(WEFT_INVALID, "there is no transport \"%s\"; take auto, memory, copy, tcp or rdma", name);
}

bool weft_is_network(weft_transport transport) {
  return transport != WEFT_TRANSPORT_MEMORY && transport != WEFT_TRANSPORT_COPY;
}

weft_status weft_network_read(weft_transport *network) {
  const char *name = weft_setting("WEFT_NETWORK") ?: "auto";
  if (weft_transport_find(name, network) == WEFT_OK && weft_is_network(*network)) return WEFT_OK;
  return WEFT_ERROR(WEFT_INVALID, "WEFT_NETWORK is \"%s\"; set it to auto, tcp or rdma", name);
}

weft_transport weft_network_best(weft_transport_set usable) {
  int i = 0;
  while (i < WEFT_NETWORKS - 1 && !weft_set_has(usable, weft_networks[i])) i++;
  return weft_networks[i];
}
