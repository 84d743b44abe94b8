#include "runtime/transport/rdma/qp.h"

#include <string.h>
#include <sys/param.h>

#include "runtime/base/process.h"

enum {
  PACKET_NUMBERS = 1 << 24,
  RETRY_FOR_EVER = 7,   /* when the receiver is not ready; one that has stopped is noticed by its heartbeat */
  NOT_READY_PAUSE = 12, /* the code for 0.64 ms */
  SUBNET_PREFIX_BYTES = 8,
};

static weft_status modify(const weft_rdma_nic *nic, const weft_rdma_qp *pair, struct ibv_qp_attr change, int mask) {
  errno = weft_verbs.ibv_modify_qp(pair->qp, &change, IBV_QP_STATE | mask);
  return errno ? weft_rdma_error(nic, "set up a queue pair") : WEFT_OK;
}

weft_status weft_rdma_qp_create(const weft_rdma_nic *nic, int sends, int receives, weft_rdma_qp *pair) {
  /* When a pair fails, every request completes, whether or not it asked to. */
  if (!(pair->cq = weft_verbs.ibv_create_cq(nic->context, sends + receives, NULL, NULL, 0)))
    return weft_rdma_error(nic, "make a completion queue");
  struct ibv_qp_init_attr kind = {
      .send_cq = pair->cq,
      .recv_cq = pair->cq,
      .cap = {.max_send_wr = sends, .max_recv_wr = MAX(receives, 1), .max_send_sge = 1, .max_recv_sge = 1},
      .qp_type = IBV_QPT_RC};
  if (!(pair->qp = weft_verbs.ibv_create_qp(nic->pd, &kind))) return weft_rdma_error(nic, "make a queue pair");

  /* Numbers of pairs are reused. A random start keeps out stray packets that were meant for an earlier one. */
  uint32_t random;
  WEFT_TRY(weft_random(&random, sizeof random));
  pair->mine = (weft_rdma_qp_info){.gid = nic->gid.address,
                                   .number = pair->qp->qp_num,
                                   .first_packet = random % PACKET_NUMBERS,
                                   .lid = nic->port.lid,
                                   .mtu = nic->port.active_mtu,
                                   .reads = nic->reads,
                                   .ethernet = nic->port.link_layer == IBV_LINK_LAYER_ETHERNET,
                                   .atomics = nic->atomics,
                                   .immediates = nic->mode.immediates};
  memcpy(pair->mine.name, nic->name, sizeof pair->mine.name);
  unsigned access = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ;
  if (!nic->mode.immediates) access |= IBV_ACCESS_REMOTE_ATOMIC;
  struct ibv_qp_attr change = {.qp_state = IBV_QPS_INIT,
                               .path_mtu = nic->port.active_mtu,
                               .pkey_index = nic->settings.pkey_index,
                               .port_num = nic->port_number,
                               .qp_access_flags = access};
  return modify(nic, pair, change, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
}

weft_status weft_rdma_qps_agree(const weft_rdma_qp_info *mine, const weft_rdma_qp_info *theirs) {
  WEFT_REQUIRE(mine->ethernet == theirs->ethernet,
               "%s is on %s, but the peer's %s is not; choose ports of one network with WEFT_RDMA_DEVICES", mine->name,
               mine->ethernet ? "Ethernet" : "InfiniBand", theirs->name);
  WEFT_REQUIRE(IN6_IS_ADDR_V4MAPPED(&mine->gid) == IN6_IS_ADDR_V4MAPPED(&theirs->gid),
               "%s has the address %s, but the peer's %s has %s; choose one IP version with WEFT_RDMA_GID_INDEX",
               mine->name, weft_gid_format(&mine->gid).text, theirs->name, weft_gid_format(&theirs->gid).text);
  WEFT_REQUIRE((mine->immediates || theirs->atomics) && (theirs->immediates || mine->atomics),
               "of %s and the peer's %s only one has atomics; set WEFT_RDMA_SIGNAL=immediate on every rank", mine->name,
               theirs->name);
  return WEFT_OK;
}

/* Within an InfiniBand subnet, packets need no global header. */
static struct ibv_ah_attr way_to(const weft_rdma_nic *nic, const weft_rdma_qp_info *theirs) {
  struct ibv_ah_attr way = {
      .grh = {.sgid_index = nic->gid.index, .hop_limit = UINT8_MAX, .traffic_class = nic->settings.traffic_class},
      .dlid = theirs->lid,
      .sl = nic->settings.service_level,
      .is_global = theirs->ethernet || nic->port.flags & IBV_QPF_GRH_REQUIRED ||
                   memcmp(&theirs->gid, &nic->gid.address, SUBNET_PREFIX_BYTES) != 0,
      .port_num = nic->port_number};
  memcpy(way.grh.dgid.raw, &theirs->gid, sizeof theirs->gid);
  return way;
}

weft_status weft_rdma_qp_connect(const weft_rdma_nic *nic, weft_rdma_qp *pair, const weft_rdma_qp_info *theirs) {
  const weft_rdma_qp_info *mine = &pair->mine;
  pair->theirs = *theirs;
  WEFT_TRY(weft_rdma_qps_agree(mine, theirs));
  struct ibv_qp_attr change = {.qp_state = IBV_QPS_RTR,
                               .ah_attr = way_to(nic, theirs),
                               .path_mtu = MIN(mine->mtu, theirs->mtu),
                               .dest_qp_num = theirs->number,
                               .rq_psn = theirs->first_packet,
                               .max_dest_rd_atomic = mine->reads,
                               .min_rnr_timer = NOT_READY_PAUSE,
                               .sq_psn = mine->first_packet,
                               .max_rd_atomic = MIN(mine->reads, theirs->reads),
                               .timeout = nic->settings.ack_timeout,
                               .retry_cnt = nic->settings.retries,
                               .rnr_retry = RETRY_FOR_EVER};
  /* On Ethernet the kernel looks for the peer now, so this is where a wrong address shows first. */
  weft_status status = modify(
      nic, pair, change,
      IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
  if (status != WEFT_OK)
    return WEFT_ERROR(status, "%s; %s may have no route to %s, so check WEFT_RDMA_DEVICES and WEFT_RDMA_GID_INDEX",
                      weft_last_error(), weft_gid_format(&mine->gid).text, weft_gid_format(&theirs->gid).text);
  change.qp_state = IBV_QPS_RTS;
  return modify(nic, pair, change,
                IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY);
}

void weft_rdma_qp_destroy(const weft_rdma_qp *pair) {
  if (pair->qp) weft_verbs.ibv_destroy_qp(pair->qp);
  if (pair->cq) weft_verbs.ibv_destroy_cq(pair->cq);
}

static const char *remedy_for(enum ibv_wc_status status) {
  switch (status) {
    case IBV_WC_RETRY_EXC_ERR:
      return "check the link and the peer; if nothing has ever arrived, WEFT_RDMA_DEVICES and WEFT_RDMA_GID_INDEX; "
             "on a congested network, raise WEFT_RDMA_ACK_TIMEOUT";
    case IBV_WC_REM_ACCESS_ERR: return "keep a window on every rank until the last transfer that uses it";
    case IBV_WC_REM_INV_REQ_ERR: return "if its NIC refuses atomics, set WEFT_RDMA_SIGNAL=immediate";
    case IBV_WC_WR_FLUSH_ERR: return "the NIC refused something that the peer sent, so look at that rank's output";
    default:
      return "check the link and the kernel's log; if ACS or an IOMMU separates NIC and GPU, set "
             "WEFT_RDMA_GPU_DIRECT=0";
  }
}

int weft_rdma_qp_poll(weft_rdma_qp *pair, struct ibv_wc *completions, int capacity) {
  if (pair->failure.status) return 0;
  int count = ibv_poll_cq(pair->cq, capacity, completions), good = 0;
  while (good < count && completions[good].status == IBV_WC_SUCCESS) good++;
  if (good != count) pair->failure = count < 0 ? (struct ibv_wc){.status = IBV_WC_FATAL_ERR} : completions[good];
  return good;
}

weft_status weft_rdma_qp_status(const weft_rdma_qp *pair) {
  enum ibv_wc_status status = pair->failure.status;
  if (status == IBV_WC_SUCCESS) return WEFT_OK;
  return WEFT_ERROR(WEFT_PEER_LOST, "%s (status %d, vendor code %#x) between %s at %s and %s at %s; %s",
                    weft_verbs.ibv_wc_status_str(status), status, pair->failure.vendor_err, pair->mine.name,
                    weft_gid_format(&pair->mine.gid).text, pair->theirs.name, weft_gid_format(&pair->theirs.gid).text,
                    remedy_for(status));
}
