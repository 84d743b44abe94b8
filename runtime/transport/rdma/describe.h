/* What `weft doctor` says of RDMA: the machine's ports, and what comes of opening the one that a rank would choose. */
#pragma once

#include "runtime/base/support.h"

typedef struct weft_rdma_description {
  int port_count;
  char ports[WEFT_MESSAGE_BYTES];
  char choice[256]; /* this and the next only on success */
  bool staged;      /* the NIC does not reach device memory, though no setting forbids it to */
} weft_rdma_description;

/* With `device` current. `description` starts as zero, and the ports are listed even if none can be used. */
weft_status weft_rdma_describe(int device, int rank, weft_rdma_description *description);
