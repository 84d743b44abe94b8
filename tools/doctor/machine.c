/* What each rank can check by itself. */
#include <string.h>
#include <sys/resource.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "runtime/memory/mapping.h"
#include "runtime/transport/rdma/describe.h"
#include "tools/doctor/doctor.h"

enum { ENOUGH_SHM_MIB = 256, TRIAL_BYTES = 16 << 20 };

static finding look_at_device(const doctor *d) {
  weft_device_info device;
  weft_mapping *trial;
  char host[256] = "";
  gethostname(host, sizeof host - 1);
  if (weft_device_describe(d->device, &device) != WEFT_OK || weft_mapping_alloc(TRIAL_BYTES, false, &trial) != WEFT_OK)
    return find(FAILURE, "see what else uses the GPU, and that its driver is as new as this build's toolkit", "%s: %s",
                host, weft_last_error());
  weft_mapping_release(trial);
  return find(FINE, NULL, "%s (%s) on %s", device.name, device.architecture, host);
}

static finding try_host_memory(void) {
  weft_mapping *trial;
  if (weft_mapping_alloc(TRIAL_BYTES, true, &trial) != WEFT_OK)
    return find(FAILURE, "raise the limit on memory, and let a sandbox allow memfd_create", "%s", weft_last_error());
  weft_mapping_release(trial);
  return find(FINE, NULL, "it can be shared and pinned");
}

static finding look_at_shm(void) {
  static const char remedy[] =
      "weft keeps nothing there, but legacy handles, PyTorch's loaders and NCCL do; give a container --shm-size=1g or "
      "--ipc=host";
  struct statvfs shm;
  if (statvfs("/dev/shm", &shm) || access("/dev/shm", W_OK))
    return find(WARNING, remedy, "it cannot be written: %s", strerror(errno));
  unsigned long free_mib = shm.f_bavail * shm.f_frsize >> 20;
  if (shm.f_blocks && free_mib < ENOUGH_SHM_MIB) return find(WARNING, remedy, "only %lu MiB are free", free_mib);
  return find(FINE, NULL, "%d MiB or more are free", ENOUGH_SHM_MIB);
}

static finding look_at_locked_memory(bool has_rdma) {
  struct rlimit limit = {0};
  getrlimit(RLIMIT_MEMLOCK, &limit);
  if (limit.rlim_cur == RLIM_INFINITY) return find(FINE, NULL, "there is no limit");
  return find(has_rdma ? WARNING : NOTE, "for RDMA, set ulimit -l unlimited, or --ulimit memlock=-1 for a container",
              "a process may lock %lu KiB, and RDMA locks all the host memory that it uses", limit.rlim_cur >> 10);
}

static finding judge_rdma(weft_status status, const weft_rdma_description *rdma) {
  if (status == WEFT_OK && !rdma->staged) return find(FINE, NULL, "%s", rdma->choice);
  if (status == WEFT_OK)
    return find(WARNING, "for GPUDirect, use a driver with DMA-BUF or load the GPU's peer-memory module", "%s",
                rdma->choice);
  if (status == WEFT_UNSUPPORTED && !rdma->port_count)
    return find(NOTE, "nothing, unless the job spans machines: it would then use TCP", "%s", weft_last_error());
  return find(status == WEFT_UNSUPPORTED ? WARNING : FAILURE,
              "bring a port up with a routable address, or mend what is named; WEFT_NETWORK=tcp does without", "%s",
              weft_last_error());
}

void check_machine(doctor *d) {
  publish(d, "device", look_at_device(d));
  publish(d, "host memory", try_host_memory());
  publish(d, "/dev/shm", look_at_shm());
  weft_rdma_description rdma = {0};
  finding chosen = judge_rdma(weft_rdma_describe(d->device, d->rank, &rdma), &rdma);
  publish(d, "locked memory", look_at_locked_memory(rdma.port_count));
  publish(d, "RDMA ports", find(rdma.port_count ? FINE : NOTHING, NULL, "%s", rdma.ports));
  publish(d, "RDMA", chosen);
}
