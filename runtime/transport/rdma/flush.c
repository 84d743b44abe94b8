#include "runtime/transport/rdma/flush.h"

weft_status weft_rdma_flusher_create(const weft_rdma_nic *nic, weft_rdma_flusher **created) {
  weft_rdma_flusher *flusher = calloc(1, sizeof *flusher);
  WEFT_ENSURE(flusher, "keep track of flushes");
  weft_status status = weft_rdma_qp_create(nic, 2, 0, &flusher->pair);
  weft_rdma_qp_info own = flusher->pair.mine;
  if (status == WEFT_OK) status = weft_rdma_qp_connect(nic, &flusher->pair, &own);
  if (status == WEFT_OK) *created = flusher;
  else weft_rdma_flusher_destroy(flusher);
  return status;
}

void weft_rdma_flusher_destroy(weft_rdma_flusher *flusher) {
  if (flusher) weft_rdma_qp_destroy(&flusher->pair);
  free(flusher);
}

static weft_status begin(const weft_rdma_nic *nic) {
  const uint64_t *key = nic->probe.key.words;
  struct ibv_sge word = {(uintptr_t)nic->sink->addr, sizeof(uint64_t), nic->sink->lkey};
  struct ibv_send_wr read = {.sg_list = &word,
                             .num_sge = 1,
                             .opcode = IBV_WR_RDMA_READ,
                             .send_flags = IBV_SEND_SIGNALED,
                             .wr.rdma = {key[WEFT_KEY_ADDRESS], (uint32_t)key[WEFT_KEY_RKEY]}};
  struct ibv_send_wr *refused,
      write = {.next = &read, .sg_list = &word, .num_sge = 1, .opcode = IBV_WR_RDMA_WRITE, .wr = read.wr};
  WEFT_ENSURE(!(errno = ibv_post_send(nic->flusher->pair.qp, &write, &refused)), "post an RDMA flush");
  nic->flusher->begun++;
  return WEFT_OK;
}

weft_status weft_rdma_flush_progress(const weft_rdma_nic *nic) {
  weft_rdma_flusher *flusher = nic->flusher;
  if (flusher->done < flusher->begun) flusher->done += weft_rdma_qp_poll(&flusher->pair, &(struct ibv_wc){0}, 1);
  WEFT_TRY(weft_rdma_qp_status(&flusher->pair));
  return flusher->done == flusher->begun && flusher->begun < flusher->wanted ? begin(nic) : WEFT_OK;
}
