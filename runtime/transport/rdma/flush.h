/* Makes the NIC's writes visible to the GPU, with no GPU call: through a queue pair that leads to itself, the NIC
 * writes a word of device memory in strict order, which passes no earlier write, and reads it back. On AMD's GPUs the
 * read alone may pass writes of relaxed order. Only the proxy's thread flushes. */
#pragma once

#include "runtime/transport/rdma/qp.h"

/* One flush is under way at a time, and serves every connection that asked before it began. */
typedef struct weft_rdma_flusher {
  weft_rdma_qp pair;
  uint64_t wanted, begun, done;
} weft_rdma_flusher;

weft_status weft_rdma_flusher_create(const weft_rdma_nic *nic, weft_rdma_flusher **flusher);

/* NULL is allowed. */
void weft_rdma_flusher_destroy(weft_rdma_flusher *flusher);

/* The value of `done` from which kernels see whatever has been reported complete so far. */
static inline uint64_t weft_rdma_flush_ask(weft_rdma_flusher *flusher) { return flusher->wanted = flusher->begun + 1; }

weft_status weft_rdma_flush_progress(const weft_rdma_nic *nic);
