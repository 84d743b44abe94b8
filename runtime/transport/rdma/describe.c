#include "runtime/transport/rdma/describe.h"

#include <string.h>

#include "runtime/transport/rdma/discover.h"
#include "runtime/transport/rdma/nic.h"

static void list_port(const weft_rdma_port *port, char *text, size_t capacity) {
  size_t used = strlen(text);
  snprintf(text + used, capacity - used, "%s%s:%d %s, %s, %d Gb/s, %d GIDs", used ? "; " : "", port->device,
           port->number, port->active ? "active" : "down", port->ethernet ? "Ethernet" : "InfiniBand", port->gbps,
           port->gid_count);
}

weft_status weft_rdma_describe(int device, int rank, weft_rdma_description *description) {
  WEFT_SCOPED weft_rdma_port *ports = NULL;
  weft_rdma_settings settings;
  weft_rdma_nic *nic;
  WEFT_TRY(weft_rdma_settings_read(&settings));
  WEFT_TRY(weft_rdma_discover(&ports, &description->port_count));
  for (int i = 0; i < description->port_count; i++) list_port(&ports[i], description->ports, sizeof description->ports);
  WEFT_TRY(weft_rdma_nic_open(device, rank, &nic));
  description->staged = settings.gpu_direct && !nic->mode.gpu_direct;
  snprintf(description->choice, sizeof description->choice, "%s with GID %d (%s); device memory is %s", nic->name,
           nic->gid.index, weft_gid_format(&nic->gid.address).text,
           nic->mode.gpu_direct ? "reached directly" : "staged through the host");
  weft_rdma_nic_close(nic);
  return WEFT_OK;
}
