/* The words for a verb that has failed. */
#include <stdio.h>
#include <sys/resource.h>

#include "runtime/transport/rdma/nic.h"

weft_status weft_rdma_error(const weft_rdma_nic *nic, const char *what) {
  int code = errno;
  struct rlimit limit;
  if ((code == ENOMEM || code == EPERM) && !getrlimit(RLIMIT_MEMLOCK, &limit) && limit.rlim_cur != RLIM_INFINITY)
    return WEFT_ERROR(WEFT_EXHAUSTED,
                      "cannot %s on %s: %m; this process may lock only %lu KiB of memory, so raise that limit (ulimit "
                      "-l unlimited, or --ulimit memlock=-1 for a container)",
                      what, nic->name, limit.rlim_cur >> 10);
  char where[256];
  snprintf(where, sizeof where, "%s on %s", what, nic->name);
  errno = code;
  return weft_system_error(where);
}
