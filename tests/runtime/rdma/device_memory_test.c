/* Device memory: its paths, flushes and GDRCopy. Soft-RoCE has no DMA-BUF and the guest has no GPU, so those calls,
 * libmlx5's and GDRCopy's have stand-ins that check their arguments. Queue pairs and transfers are real. */
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tests/runtime/rdma/ends.h"
#include "tests/runtime/rdma/gdrcopy.h"

enum { PAGE = 4096, DMABUF_OFFSET = 5 * PAGE };

static weft_gpu_dma gpu = {.orders_writes = true};
static bool exports, exported_by_pcie;
static int exported_fd = -1;

// NOLINTBEGIN(bugprone-reserved-identifier)
weft_status __wrap_weft_gpu_describe_dma(int device, weft_gpu_dma *dma) { return (void)device, *dma = gpu, WEFT_OK; }

weft_status __wrap_weft_gpu_export_dmabuf(void *pages, size_t bytes, bool by_pcie, int *fd, uint64_t *offset) {
  if (!exports) return WEFT_ERROR(WEFT_UNSUPPORTED, "no export");
  cr_assert((uintptr_t)pages % PAGE == 0 && bytes % PAGE == 0);
  exported_by_pcie = by_pcie;
  *fd = exported_fd = memfd_create("dmabuf", 0);
  *offset = DMABUF_OFFSET;
  return WEFT_OK;
}
// NOLINTEND(bugprone-reserved-identifier)

static __typeof__(&ibv_reg_mr_iova2) real_register;

static struct ibv_mr *take_dmabuf(struct ibv_pd *pd, uint64_t offset, size_t bytes, uint64_t iova, int fd, int access) {
  cr_assert(fd == exported_fd && offset == DMABUF_OFFSET);
  return real_register(pd, (void *)iova, bytes, iova, access);
}

static struct ibv_mr *take_data_direct(struct ibv_pd *pd, uint64_t offset, size_t bytes, uint64_t iova, int fd,
                                       int access, int mlx5_access) {
  cr_assert(exported_by_pcie && mlx5_access == 1);
  return take_dmabuf(pd, offset, bytes, iova, fd, access);
}

/* As without peermem. Only the NIC's own host word has no remote access. */
static struct ibv_mr *refuse_address(struct ibv_pd *pd, void *address, size_t bytes, uint64_t iova, unsigned access) {
  errno = EFAULT;
  return access & IBV_ACCESS_REMOTE_WRITE ? NULL : real_register(pd, address, bytes, iova, access);
}

static void start(void) {
  expect_guest();
  SUCCEEDS(weft_verbs_load());
  real_register = weft_verbs.ibv_reg_mr_iova2;
}

static weft_rdma_path path_of(const weft_registration *registration) {
  return ((const weft_rdma_range *)registration->state)->path;
}

/* Replaces a registration of the end by one of device memory that starts and ends within pages. */
static weft_status register_askew(end *e, weft_registration *registration) {
  static _Alignas(GPU_PAGE) char memory[2 * GPU_PAGE];
  if (registration->state) weft_rdma_transport.deregister_memory(&e->endpoint, registration);
  registration->memory = (weft_memory){memory + GPU_PAGE - 8, NULL, 32, .counters = registration == &e->counters};
  if (registration == &e->counters) e->counts = (uint64_t *)registration->memory.base;
  else e->bytes = (uint8_t *)registration->memory.base;
  WEFT_TRY(weft_rdma_transport.register_memory(&e->endpoint, registration));
  ends[e == ends].far_data.key = e->data.key;
  ends[e == ends].far_counters.key = e->counters.key;
  return WEFT_OK;
}

TestSuite(paths, .init = start, .fini = close_ends);

Test(paths, dmabuf_comes_first) {
  exports = true;
  weft_verbs.ibv_reg_dmabuf_mr = take_dmabuf;
  open_both("auto", 64, true);
  SUCCEEDS(register_askew(&ends[1], &ends[1].data));
  cr_assert(path_of(&ends[1].data) == WEFT_BY_DMABUF && !exported_by_pcie && fcntl(exported_fd, F_GETFD) < 0);
  expect_delivery(&ends[0], &ends[1]);
  expect_delivery(&ends[1], &ends[0]);
}

Test(paths, peermem_comes_when_the_card_refuses_a_dmabuf) {
  exports = true;
  open_both("auto", 64, true);
  cr_assert(path_of(&ends[1].data) == WEFT_BY_PEERMEM && fcntl(exported_fd, F_GETFD) < 0);
  SUCCEEDS(register_askew(&ends[1], &ends[1].counters));
  expect_delivery(&ends[0], &ends[1]);
}

Test(paths, dmabuf_comes_last_where_it_may_move_memory) {
  exports = gpu.dmabuf_may_move = true;
  weft_verbs.ibv_reg_dmabuf_mr = take_dmabuf;
  open_both("auto", 64, true);
  cr_assert(path_of(&ends[1].data) == WEFT_BY_PEERMEM && exported_fd < 0);
  weft_verbs.ibv_reg_mr_iova2 = refuse_address;
  SUCCEEDS(register_askew(&ends[1], &ends[1].data));
  cr_assert_eq(path_of(&ends[1].data), WEFT_BY_DMABUF);
  expect_delivery(&ends[0], &ends[1]);
  exports = false;
  expect_error(register_askew(&ends[1], &ends[1].data), WEFT_UNSUPPORTED,
               "peermem (Bad address) nor by DMA-BUF (no export)");
}

Test(paths, without_either_memory_is_staged_and_needs_no_flush) {
  gpu.orders_writes = false;
  weft_verbs.ibv_reg_mr_iova2 = refuse_address;
  SUCCEEDS(open_end(0, "rxe0"));
  cr_assert(ends[0].endpoint.adds && !nic_of(&ends[0])->flusher);
  expect_error(register_askew(&ends[0], &ends[0].data), WEFT_UNSUPPORTED, "no GPUDirect");
}

Test(paths, gpu_direct_can_be_turned_off) {
  setenv("WEFT_RDMA_GPU_DIRECT", "0", 1);
  SUCCEEDS(open_end(0, "rxe0"));
  expect_error(register_askew(&ends[0], &ends[0].data), WEFT_UNSUPPORTED, "no GPUDirect");
}

Test(paths, data_direct_has_no_fall_back) {
  exports = true;
  weft_mlx5.mlx5dv_reg_dmabuf_mr = take_data_direct;
  open_both("immediate", 64, true);
  nic_of(&ends[1])->mode.data_direct = true; /* no NIC of the guest is on PCI */
  SUCCEEDS(register_askew(&ends[1], &ends[1].data));
  cr_assert_eq(path_of(&ends[1].data), WEFT_BY_DATA_DIRECT);
  expect_delivery(&ends[0], &ends[1]);
  exports = false;
  expect_error(register_askew(&ends[1], &ends[1].data), WEFT_UNSUPPORTED, "by data direct");
}

TestSuite(flushes, .init = start, .fini = close_ends);

Test(flushes, one_comes_before_each_signal_where_the_gpu_keeps_no_order) {
  gpu.orders_writes = false;
  open_both("auto", 64, true);
  for (uint64_t round = 1; round <= 3; round++) {
    expect_delivery(&ends[0], &ends[1]);
    cr_assert_eq(ends[1].flushes_before_last, round);
  }
  cr_assert_eq(nic_of(&ends[0])->flusher->done, 0, "the sender has nothing to flush");

  queue_transfer(&ends[0], WEFT_VERB_READ, 32, 8, 3);
  SERVE_UNTIL(is_drained(&ends[0]));
  cr_assert(nic_of(&ends[0])->flusher->done == 1 && !memcmp(ends[0].bytes + 32, ends[0].bytes, 3));

  for (int i = 0; i < 600; i++) queue_count(&ends[0], WEFT_VERB_SIGNAL, 1, 0);
  SERVE_UNTIL(count_of(&ends[1], 1) == 600);
}

static const void *relaxed;

static struct ibv_mr *note_relaxed(struct ibv_pd *pd, void *address, size_t bytes, uint64_t iova, unsigned access) {
  if (access & IBV_ACCESS_RELAXED_ORDERING) relaxed = address;
  return real_register(pd, address, bytes, iova, access);
}

Test(flushes, go_through_memory_that_keeps_its_order) {
  gpu.orders_writes = false;
  weft_verbs.ibv_reg_mr_iova2 = note_relaxed;
  SUCCEEDS(open_end(0, "rxe0"));
  cr_assert(nic_of(&ends[0])->flusher && !relaxed);
  furnish(&ends[0], 64, true);
  cr_assert_eq(relaxed, ends[0].bytes);
}

Test(flushes, write_before_they_read) {
  gpu.orders_writes = false;
  open_both("auto", 64, true);
  const weft_rdma_nic *nic = nic_of(&ends[1]);
  uint64_t *sink = nic->sink->addr, *probe = (uint64_t *)nic->probe.memory.base;
  *sink = 7, *probe = 0;
  expect_delivery(&ends[0], &ends[1]);
  cr_assert(*probe == 7 && *sink == 7);
}

Test(flushes, host_memory_needs_none) {
  gpu.two_paths = true;
  open_both("auto", 64, false);
  expect_delivery(&ends[0], &ends[1]);
  cr_assert(ends[1].forwarded == 1 && nic_of(&ends[1])->flusher->begun == 0);
}

static void start_with_gdrcopy(void) {
  start();
  stand_in_for_gdrcopy();
}

TestSuite(gdrcopy, .init = start_with_gdrcopy, .fini = close_ends);

Test(gdrcopy, lets_the_host_count_in_device_memory) {
  open_both("immediate", 64, true);
  gdr.refuses_to_map = true;
  expect_error(register_askew(&ends[1], &ends[1].counters), WEFT_UNSUPPORTED, "cannot map");
  gdr.refuses_to_map = false;
  SUCCEEDS(register_askew(&ends[1], &ends[1].counters));
  cr_assert_eq(gdr.bytes, 2 * GPU_PAGE);
  expect_delivery(&ends[0], &ends[1]);
  close_ends();
  cr_assert(gdr.opens == 0 && gdr.pins == 0 && gdr.maps == 0);
}

Test(gdrcopy, can_be_turned_off) {
  setenv("WEFT_RDMA_GDRCOPY", "0", 1);
  open_both("immediate", 64, true);
  expect_error(register_askew(&ends[1], &ends[1].counters), WEFT_UNSUPPORTED, "without GDRCopy");
  cr_assert_eq(gdr.opens, 0);
}
