/* One comm's use of a NIC: the port that was chosen, and the memory that is registered with it. */
#pragma once

#include <stdatomic.h>

#include "runtime/memory/mapping.h"
#include "runtime/transport/rdma/loader.h"
#include "runtime/transport/rdma/select.h"
#include "runtime/transport/transport.h"

/* How the NIC reaches a range. */
typedef enum weft_rdma_path { WEFT_BY_HOST, WEFT_BY_DATA_DIRECT, WEFT_BY_DMABUF, WEFT_BY_PEERMEM } weft_rdma_path;

typedef struct weft_rdma_nic {
  weft_rdma_settings settings;
  weft_rdma_mode mode;
  char name[80]; /* device:port */
  int port_number;
  weft_rdma_gid gid;
  bool atomics;
  int reads; /* and atomics, that one queue pair may have under way */
  struct ibv_context *context;
  struct ibv_port_attr port;
  struct ibv_pd *pd;
  struct ibv_mr *sink; /* a host word for results that nobody wants */
  weft_mapping *probe_mapping;
  weft_registration probe;           /* of a device word, by which GPUDirect was tried and flushes are made */
  struct gdr *gdr;                   /* NULL without GDRCopy */
  struct weft_rdma_flusher *flusher; /* NULL if the GPU needs none */
  atomic_int device_ranges;          /* how many are registered, the probe included */
} weft_rdma_nic;

weft_status weft_rdma_nic_open(int device, int rank, weft_rdma_nic **nic);
void weft_rdma_nic_close(weft_rdma_nic *nic);

/* For a verb that has failed with errno. Lack of memory is nearly always the limit on locking it, and is named so. */
weft_status weft_rdma_error(const weft_rdma_nic *nic, const char *what);

/* A registration's state. Its key is the address and the remote key. */
typedef struct weft_rdma_range {
  struct ibv_mr *mr; /* NULL for counters that only this host writes */
  uint64_t address;
  weft_rdma_path path;
  weft_gdr_pin pin;
  void *mapped; /* by GDRCopy */
  size_t mapped_bytes;
} weft_rdma_range;

enum { WEFT_KEY_ADDRESS, WEFT_KEY_RKEY };

weft_status weft_rdma_register(weft_rdma_nic *nic, weft_registration *registration);
void weft_rdma_deregister(weft_rdma_nic *nic, weft_registration *registration);
