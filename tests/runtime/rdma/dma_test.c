/* What the GPU tells and gives to a NIC. */
#include <unistd.h>

#include "runtime/gpu/dma.h"
#include "tests/harness/ranks.h"

static void export_pages(rank *r) {
  size_t page = getpagesize();
  char *buffer;
  int fd = -1;
  uint64_t offset;
  weft_gpu_dma dma;
  OK(weft_gpu_describe_dma(weft_comm_device(r->comm), &dma));
  OK(weft_alloc(8 * page, (void **)&buffer));
  weft_status status = weft_gpu_export_dmabuf(buffer + page, 3 * page, false, &fd, &offset);
  weft_log(WEFT_LOG_INFO, "orders writes: %d; two routes: %d; DMA-BUF: %s", dma.orders_writes, dma.two_paths,
           status == WEFT_OK ? "exported" : weft_last_error());
  if (status == WEFT_OK) EXPECT(lseek(fd, 0, SEEK_END) >= (off_t)(offset + 3 * page) && close(fd) == 0);
  else FAILS(status, WEFT_UNSUPPORTED, "DMA-BUF");
  FAILS(weft_gpu_export_dmabuf(NULL, page, false, &fd, &offset), WEFT_UNSUPPORTED, "DMA-BUF");
  OK(weft_free(buffer));
}

Test(dma, device_memory_is_exported_or_the_reason_given) { RUN(export_pages, 1); }
