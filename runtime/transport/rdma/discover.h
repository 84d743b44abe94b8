/* Gathers the facts that select.h chooses by. */
#pragma once

#include "runtime/transport/rdma/select.h"

struct ibv_context;

/* Every port of every device that this process may open, active or not. The caller frees the list. */
weft_status weft_rdma_discover(weft_rdma_port **ports, int *count);

weft_status weft_rdma_discover_gpu(int device, weft_rdma_gpu *gpu);

/* The caller closes it with ibv_close_device. */
weft_status weft_rdma_open_device(const char *name, struct ibv_context **context);

/* Where the device of a sysfs folder sits. */
weft_pci_location weft_pci_locate(const char *folder);
