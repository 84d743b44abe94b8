#include "runtime/transport/rdma/nic.h"

#include <stdio.h>
#include <sys/mman.h>
#include <sys/param.h>

#include "runtime/transport/rdma/discover.h"
#include "runtime/transport/rdma/flush.h"

enum { MOST_READS = 16 };

static weft_status make_sink(weft_rdma_nic *nic) {
  void *word = mmap(NULL, sizeof(uint64_t), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  WEFT_ENSURE(word != MAP_FAILED, "map a page");
  nic->sink = weft_verbs.ibv_reg_mr_iova2(nic->pd, word, sizeof(uint64_t), (uintptr_t)word, IBV_ACCESS_LOCAL_WRITE);
  if (nic->sink) return WEFT_OK;
  weft_status status = weft_rdma_error(nic, "register memory");
  munmap(word, sizeof(uint64_t));
  return weft_not_ok(status);
}

static weft_status open_port(weft_rdma_nic *nic, const weft_rdma_port *port) {
  struct ibv_device_attr abilities;
  snprintf(nic->name, sizeof nic->name, "%s:%d", port->device, port->number);
  WEFT_TRY(weft_rdma_open_device(port->device, &nic->context));
  WEFT_ENSURE(!(errno = weft_verbs.ibv_query_device(nic->context, &abilities)), "describe an RDMA device");
  WEFT_TRY(weft_verbs_query_port(nic->context, port->number, &nic->port));
  nic->port_number = port->number;
  nic->atomics = port->atomics;
  nic->reads = MIN(MOST_READS, MIN(abilities.max_qp_rd_atom, abilities.max_qp_init_rd_atom));
  if (!(nic->pd = weft_verbs.ibv_alloc_pd(nic->context))) return weft_rdma_error(nic, "make a protection domain");
  return make_sink(nic);
}

/* Whether the NIC reaches the GPU is found by trying, since it takes the right drivers on both sides. */
static weft_status choose_mode(weft_rdma_nic *nic, const weft_rdma_port *port, const weft_rdma_gpu *gpu) {
  for (;;) {
    nic->mode = weft_rdma_choose_mode(port, gpu, &nic->settings);
    if (!nic->mode.gpu_direct) return WEFT_OK;
    if (!nic->probe_mapping) WEFT_TRY(weft_mapping_alloc(sizeof(uint64_t), false, &nic->probe_mapping));
    const weft_region *region = &nic->probe_mapping->region;
    nic->probe.memory = (weft_memory){.base = region->base, .bytes = sizeof(uint64_t), .region = region};
    weft_status status = weft_rdma_register(nic, &nic->probe);
    if (status != WEFT_UNSUPPORTED) return status;
    weft_log(WEFT_LOG_WARN, "%s", weft_last_error());
    if (nic->mode.data_direct) nic->settings.data_direct = 0;
    else nic->settings.gpu_direct = 0;
  }
}

static void log_choice(const weft_rdma_nic *nic, int rank) {
  static const char *const paths[] = {[WEFT_BY_HOST] = "staged",
                                      [WEFT_BY_DATA_DIRECT] = "by data direct",
                                      [WEFT_BY_DMABUF] = "by DMA-BUF",
                                      [WEFT_BY_PEERMEM] = "by address (peermem)"};
  const weft_rdma_range *probe = nic->probe.state;
  weft_log(WEFT_LOG_INFO, "rank %d uses %s, GID %d (%s); device memory %s; signals by %s%s%s", rank, nic->name,
           nic->gid.index, weft_gid_format(&nic->gid.address).text, paths[probe ? probe->path : WEFT_BY_HOST],
           nic->mode.immediates ? "immediates" : "atomics", nic->gdr ? " and GDRCopy" : "",
           nic->mode.flushes && nic->mode.immediates ? ", after a flush" : "");
}

static weft_status set_up(weft_rdma_nic *nic, int device, int rank) {
  WEFT_SCOPED weft_rdma_port *ports = NULL;
  int count;
  weft_rdma_gpu gpu;
  weft_rdma_choice choice;
  WEFT_TRY(weft_rdma_settings_read(&nic->settings));
  WEFT_TRY(weft_rdma_discover(&ports, &count));
  WEFT_TRY(weft_rdma_discover_gpu(device, &gpu));
  WEFT_TRY(weft_rdma_choose(ports, count, &gpu, rank, &nic->settings, &choice));
  nic->gid = choice.gid;
  WEFT_TRY(open_port(nic, &ports[choice.port]));
  WEFT_TRY(choose_mode(nic, &ports[choice.port], &gpu));
  if (nic->mode.flushes) WEFT_TRY(weft_rdma_flusher_create(nic, &nic->flusher));
  if (nic->mode.immediates && nic->mode.gpu_direct && nic->settings.gdrcopy && weft_gdrcopy.gdr_open)
    nic->gdr = weft_gdrcopy.gdr_open();
  log_choice(nic, rank);
  return WEFT_OK;
}

weft_status weft_rdma_nic_open(int device, int rank, weft_rdma_nic **opened) {
  weft_rdma_nic *nic = calloc(1, sizeof *nic);
  WEFT_ENSURE(nic, "keep track of an RDMA device");
  weft_status status = set_up(nic, device, rank);
  if (status == WEFT_OK) *opened = nic;
  else weft_rdma_nic_close(nic);
  return status;
}

void weft_rdma_nic_close(weft_rdma_nic *nic) {
  if (nic->gdr) weft_gdrcopy.gdr_close(nic->gdr);
  weft_rdma_flusher_destroy(nic->flusher);
  if (nic->probe.state) weft_rdma_deregister(nic, &nic->probe);
  weft_mapping_release(nic->probe_mapping);
  if (nic->sink) {
    void *word = nic->sink->addr;
    weft_verbs.ibv_dereg_mr(nic->sink);
    munmap(word, sizeof(uint64_t));
  }
  if (nic->pd) weft_verbs.ibv_dealloc_pd(nic->pd);
  if (nic->context) weft_verbs.ibv_close_device(nic->context);
  free(nic);
}
