/* A reliable queue pair, with one completion queue for both of its directions. */
#pragma once

#include "runtime/transport/rdma/nic.h"

/* What one end tells the other. */
typedef struct weft_rdma_qp_info {
  struct in6_addr gid;
  uint32_t number, first_packet;
  uint16_t lid;
  uint8_t mtu, reads;
  bool ethernet, atomics;
  bool immediates; /* this end takes its signals so */
  char name[80];
} weft_rdma_qp_info;

/* Both ends come to the same verdict. */
weft_status weft_rdma_qps_agree(const weft_rdma_qp_info *mine, const weft_rdma_qp_info *theirs);

typedef struct weft_rdma_qp {
  struct ibv_cq *cq;
  struct ibv_qp *qp;
  weft_rdma_qp_info mine, theirs;
  struct ibv_wc failure;
} weft_rdma_qp;

/* The pair starts as zeros, and is to be destroyed also if this fails. */
weft_status weft_rdma_qp_create(const weft_rdma_nic *nic, int sends, int receives, weft_rdma_qp *pair);
weft_status weft_rdma_qp_connect(const weft_rdma_nic *nic, weft_rdma_qp *pair, const weft_rdma_qp_info *theirs);
void weft_rdma_qp_destroy(const weft_rdma_qp *pair);

/* Takes up to `capacity` completions, as far as the first that has failed, and returns how many. */
int weft_rdma_qp_poll(weft_rdma_qp *pair, struct ibv_wc *completions, int capacity);

/* Puts that failure into words, which name its status and both ends. */
weft_status weft_rdma_qp_status(const weft_rdma_qp *pair);
