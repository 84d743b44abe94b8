/* Loading libibverbs and placing the GPU, which need no RDMA device. */
#include <string.h>
#include <unistd.h>

#include "runtime/transport/rdma/discover.h"
#include "runtime/transport/transport.h"
#include "tests/harness/ranks.h"

static void open_rdma(rank *r) {
  weft_endpoint endpoint = {.rank = r->index};
  FAILS(weft_rdma_transport.open(&endpoint), WEFT_INVALID, r->argument ? "_ibv_query_gid_table" : "/no/such/verbs.so");
  FAILS(weft_rdma_transport.open(&endpoint), WEFT_INVALID, "WEFT_RDMA_LIBRARY");
}

Test(library, a_wrong_path_is_named) {
  RUN(open_rdma, 1, .bare = true, .settings = {"WEFT_RDMA_LIBRARY=/no/such/verbs.so"});
}

Test(library, a_missing_call_is_named) {
  RUN(open_rdma, 1, .argument = 1, .bare = true, .settings = {"WEFT_RDMA_LIBRARY=libm.so.6"});
}

static void locate_gpu(rank *r) {
  weft_rdma_gpu gpu;
  char pci[WEFT_PCI_ADDRESS_BYTES];
  OK(weft_gpu_pci_address(weft_comm_device(r->comm), pci));
  OK(weft_rdma_discover_gpu(weft_comm_device(r->comm), &gpu));
  weft_log(WEFT_LOG_INFO, "%s is at \"%s\", on node %d", pci, gpu.location.path, gpu.location.numa_node);
  if (on_cpu()) EXPECT(!*gpu.location.path && gpu.location.numa_node == -1);
  else if (access("/sys/bus/pci/devices", F_OK) == 0) EXPECT(*pci && strstr(gpu.location.path, pci));
}

Test(survey, a_gpu_has_a_place_on_pci_and_the_cpu_target_none) { RUN(locate_gpu, 1); }
