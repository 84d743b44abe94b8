#include "runtime/gpu/host_memory.h"

#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <sys/sysinfo.h>
#include <unistd.h>

weft_status weft_host_open(int fd, size_t bytes, weft_region *region) {
  struct stat file;
  WEFT_ENSURE(fstat(fd, &file) == 0, "examine shared memory");
  WEFT_REQUIRE((size_t)file.st_size >= bytes, "a handle claims %zu bytes of memory that has %ld", bytes, file.st_size);
  char *host = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0), *base;
  WEFT_ENSURE(host != MAP_FAILED, "map shared memory");
  weft_status status = weft_gpu_pin(host, bytes, &base);
  if (status != WEFT_OK) munmap(host, bytes);
  else *region = (weft_region){.base = base, .bytes = bytes, .host = host, .fd = -1, .origin = WEFT_OPENED};
  return status;
}

/* The pages are taken now, so that a shortage is an error here and not a SIGBUS later. */
weft_status weft_host_fill(int fd, size_t bytes, weft_region *region) {
  bytes = roundup(bytes, (size_t)getpagesize());
  while (fallocate(fd, 0, 0, (off_t)bytes)) WEFT_ENSURE(errno == EINTR, "reserve shared memory");
  return weft_host_open(fd, bytes, region);
}

weft_status weft_host_alloc(size_t bytes, weft_region *region) {
  struct sysinfo machine;
  WEFT_ENSURE(sysinfo(&machine) == 0, "learn the size of memory");
  if (bytes / machine.mem_unit > machine.totalram)
    return WEFT_ERROR(WEFT_EXHAUSTED, "%zu bytes are more than this machine's memory; ask for less", bytes);
  int fd = memfd_create("weft", MFD_CLOEXEC);
  WEFT_ENSURE(fd >= 0, "create shared memory");
  weft_status status = weft_host_fill(fd, bytes, region);
  if (status != WEFT_OK) return close(fd), status;
  region->fd = fd;
  region->origin = WEFT_ALLOCATED;
  return WEFT_OK;
}

weft_status weft_host_vacate(weft_region *region) {
  weft_gpu_unpin(region->host);
  int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED;
  WEFT_ENSURE(mmap(region->host, region->bytes, PROT_NONE, flags, -1, 0) != MAP_FAILED, "unmap shared memory");
  if (region->fd >= 0) close(region->fd);
  region->fd = -1;
  return WEFT_OK;
}

/* With an old size of 0, mremap maps the same pages once more. A region that was opened has no file to map. */
weft_status weft_host_remap(weft_region *region, weft_region *other) {
  char *base;
  weft_gpu_unpin(region->host);
  WEFT_ENSURE(mremap(other->host, 0, region->bytes, MREMAP_MAYMOVE | MREMAP_FIXED, region->host) != MAP_FAILED,
              "map shared memory");
  int old = region->fd;
  region->fd = other->fd;
  other->fd = old;
  WEFT_TRY(weft_gpu_pin(region->host, region->bytes, &base));
  return base == region->base ? WEFT_OK : WEFT_ERROR(WEFT_UNSUPPORTED, "pinned memory has moved to another address");
}

void weft_host_release(const weft_region *region) {
  weft_gpu_unpin(region->host);
  munmap(region->host, region->bytes);
  if (region->fd >= 0) close(region->fd);
}
