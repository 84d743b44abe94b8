/* Registration: of host memory, of device memory by DMA-BUF or peermem, and of device counters with GDRCopy. */
#include <sys/param.h>
#include <unistd.h>

#include "runtime/transport/rdma/nic.h"

/* GDRCopy maps whole pages of the GPU. */
enum { GPU_PAGE_BYTES = 64 << 10 };

typedef struct pages {
  char *first;
  size_t bytes;
} pages;

static pages pages_of(const weft_memory *memory, size_t page_bytes) {
  size_t skipped = (uintptr_t)memory->base % page_bytes;
  return (pages){memory->base - skipped, roundup(skipped + memory->bytes, page_bytes)};
}

/* Relaxed ordering lets writes pass each other, but never an atomic or a completion, which is all that signals use.
 * Counters go without it all the same: they have no bandwidth to gain. The probe must, since flushes use it. */
static int access_to(const weft_rdma_nic *nic, const weft_memory *memory) {
  bool relaxed = nic->settings.relaxed_ordering && !memory->counters && memory != &nic->probe.memory;
  return IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ |
         (nic->mode.immediates ? 0 : IBV_ACCESS_REMOTE_ATOMIC) | (relaxed ? IBV_ACCESS_RELAXED_ORDERING : 0);
}

static struct ibv_mr *register_address(const weft_rdma_nic *nic, char *address, const weft_memory *memory) {
  return weft_verbs.ibv_reg_mr_iova2(nic->pd, address, memory->bytes, (uintptr_t)address, access_to(nic, memory));
}

static weft_status register_dmabuf(const weft_rdma_nic *nic, const weft_memory *memory, weft_rdma_range *range) {
  pages whole = pages_of(memory, getpagesize());
  uint64_t offset, iova = (uintptr_t)whole.first;
  int fd, access = access_to(nic, memory);
  bool direct = nic->mode.data_direct;
  WEFT_TRY(weft_gpu_export_dmabuf(whole.first, whole.bytes, direct, &fd, &offset));
  range->path = direct ? WEFT_BY_DATA_DIRECT : WEFT_BY_DMABUF;
  range->mr =
      direct ? weft_mlx5.mlx5dv_reg_dmabuf_mr(nic->pd, offset, whole.bytes, iova, fd, access, WEFT_MLX5_DATA_DIRECT)
             : weft_verbs.ibv_reg_dmabuf_mr(nic->pd, offset, whole.bytes, iova, fd, access);
  weft_status status = range->mr ? WEFT_OK : WEFT_ERROR(WEFT_UNSUPPORTED, "%m");
  close(fd); /* the region has its own reference */
  return status;
}

static bool register_peermem(const weft_rdma_nic *nic, const weft_memory *memory, weft_rdma_range *range) {
  range->path = WEFT_BY_PEERMEM;
  return (range->mr = register_address(nic, memory->base, memory));
}

static weft_status register_device(const weft_rdma_nic *nic, const weft_memory *memory, weft_rdma_range *range) {
  if (!nic->mode.gpu_direct) return WEFT_ERROR(WEFT_UNSUPPORTED, "%s has no GPUDirect", nic->name);
  if (nic->mode.peermem_first && register_peermem(nic, memory, range)) return WEFT_OK;
  if (register_dmabuf(nic, memory, range) == WEFT_OK) return WEFT_OK;
  /* A flush covers only the route that it takes, so there is no other to fall back on. */
  if (nic->mode.data_direct)
    return WEFT_ERROR(WEFT_UNSUPPORTED, "%s cannot reach device memory by data direct (%s)", nic->name,
                      weft_last_error());
  /* Also if it has failed above, for its errno. */
  if (register_peermem(nic, memory, range)) return WEFT_OK;
  return WEFT_ERROR(WEFT_UNSUPPORTED,
                    "%s reaches device memory neither by peermem (%m) nor by DMA-BUF (%s), so it is staged", nic->name,
                    weft_last_error());
}

static weft_status map_counters(const weft_rdma_nic *nic, weft_memory *memory, weft_rdma_range *range) {
  if (!nic->gdr) return WEFT_ERROR(WEFT_UNSUPPORTED, "without GDRCopy the host cannot count in device memory");
  pages whole = pages_of(memory, GPU_PAGE_BYTES);
  int code = weft_gdrcopy.gdr_pin_buffer(nic->gdr, (uintptr_t)whole.first, whole.bytes, 0, 0, &range->pin);
  if (code) return WEFT_ERROR(WEFT_UNSUPPORTED, "GDRCopy cannot pin device memory (error %d)", code);
  if ((code = weft_gdrcopy.gdr_map(nic->gdr, range->pin, &range->mapped, whole.bytes))) {
    weft_gdrcopy.gdr_unpin_buffer(nic->gdr, range->pin);
    return WEFT_ERROR(WEFT_UNSUPPORTED, "GDRCopy cannot map device memory (error %d)", code);
  }
  range->mapped_bytes = whole.bytes;
  memory->host = (char *)range->mapped + (memory->base - whole.first);
  return WEFT_OK;
}

static bool is_device_range(const weft_rdma_range *range) { return range->path != WEFT_BY_HOST; }

static weft_status fill_range(const weft_rdma_nic *nic, weft_memory *memory, weft_rdma_range *range) {
  range->address = (uintptr_t)(memory->host ?: memory->base);
  if (memory->host) {
    range->mr = register_address(nic, memory->host, memory);
    return range->mr ? WEFT_OK : weft_rdma_error(nic, "register memory");
  }
  return memory->counters && nic->mode.immediates ? map_counters(nic, memory, range)
                                                  : register_device(nic, memory, range);
}

weft_status weft_rdma_register(weft_rdma_nic *nic, weft_registration *registration) {
  weft_rdma_range *range = calloc(1, sizeof *range);
  WEFT_ENSURE(range, "keep track of registered memory");
  weft_status status = fill_range(nic, &registration->memory, range);
  if (status != WEFT_OK) return free(range), status;
  nic->device_ranges += is_device_range(range);
  registration->key =
      (weft_key){{[WEFT_KEY_ADDRESS] = range->address, [WEFT_KEY_RKEY] = range->mr ? range->mr->rkey : 0}};
  registration->state = range;
  return WEFT_OK;
}

void weft_rdma_deregister(weft_rdma_nic *nic, weft_registration *registration) {
  weft_rdma_range *range = registration->state;
  if (range->mr) weft_verbs.ibv_dereg_mr(range->mr);
  if (range->mapped) {
    weft_gdrcopy.gdr_unmap(nic->gdr, range->pin, range->mapped, range->mapped_bytes);
    weft_gdrcopy.gdr_unpin_buffer(nic->gdr, range->pin);
  }
  nic->device_ranges -= is_device_range(range);
  free(range);
  registration->state = NULL;
}
