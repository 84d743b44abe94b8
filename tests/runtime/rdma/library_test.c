/* Loading libibverbs, which needs no device. */
#include "runtime/rdma_library.h"
#include "runtime/transport.h"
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
