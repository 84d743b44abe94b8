/* Which port, address and way of signalling suit a GPU. These are functions of the facts alone. */
#pragma once

#include <netinet/in.h>

#include "runtime/gpu/dma.h"

typedef enum weft_rdma_signal { WEFT_SIGNAL_AUTO, WEFT_SIGNAL_ATOMIC, WEFT_SIGNAL_IMMEDIATE } weft_rdma_signal;

/* The WEFT_RDMA_ variables, as docs/rdma.md describes them. */
typedef struct weft_rdma_settings {
  const char *devices; /* or NULL */
  int64_t gid_index;   /* or -1 */
  weft_rdma_signal signal;
  int64_t queue_pairs, traffic_class, service_level, ack_timeout, retries, pkey_index;
  int64_t relaxed_ordering, gpu_direct, flush, gdrcopy, data_direct;
  bool are_nccls; /* the devices and the GID are a binding's defaults, by which a machine with no such port uses TCP */
} weft_rdma_settings;

weft_status weft_rdma_settings_read(weft_rdma_settings *settings);

typedef struct weft_pci_location {
  char path[256]; /* from the host bridge down, as in pci0000:00/0000:00:01.0/0000:01:00.0; empty if not on PCI */
  int numa_node;  /* or -1 */
} weft_pci_location;

typedef struct weft_rdma_gid {
  int index;
  bool over_ip; /* RoCE v2 */
  struct in6_addr address;
} weft_rdma_gid;

enum { WEFT_RDMA_MAX_GIDS = 256 };

typedef struct weft_rdma_port {
  char device[64];
  int number;
  bool active, ethernet, atomics;
  bool reliable; /* it has InfiniBand's reliable connections, as iWARP and EFA do not */
  int gbps;
  weft_pci_location location;
  weft_pci_location data_direct; /* of the NIC's second PCI function, by which it can reach a GPU past the CPU */
  int gid_count;
  weft_rdma_gid gids[WEFT_RDMA_MAX_GIDS];
} weft_rdma_port;

typedef struct weft_rdma_gpu {
  weft_gpu_dma dma;
  weft_pci_location location;
} weft_rdma_gpu;

typedef struct weft_rdma_choice {
  int port; /* its place in the list */
  weft_rdma_gid gid;
} weft_rdma_choice;

/* Ranks take turns among equally good ports. If none will do, the error says why of each; it is WEFT_UNSUPPORTED
 * unless a setting asked for something that is not there. */
weft_status weft_rdma_choose(const weft_rdma_port *ports, int count, const weft_rdma_gpu *gpu, int rank,
                             const weft_rdma_settings *settings, weft_rdma_choice *choice);

typedef struct weft_rdma_mode {
  bool gpu_direct;    /* device memory is registered, not staged */
  bool data_direct;   /* by the NIC's second function */
  bool peermem_first; /* and DMA-BUF only if that fails */
  bool flushes;       /* the NIC's writes to the GPU must be flushed before anything announces them */
  bool immediates;    /* signals to this rank come as immediates, for its host to forward */
} weft_rdma_mode;

weft_rdma_mode weft_rdma_choose_mode(const weft_rdma_port *port, const weft_rdma_gpu *gpu,
                                     const weft_rdma_settings *settings);

typedef struct weft_gid_text {
  char text[INET6_ADDRSTRLEN];
} weft_gid_text;

/* An IPv4 address is shown as one. */
weft_gid_text weft_gid_format(const struct in6_addr *gid);
