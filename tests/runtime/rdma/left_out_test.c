#include "runtime/transport/transport.h"
#include "tests/harness/ranks.h"

static void open_rdma(rank *r) {
  weft_endpoint endpoint = {.rank = r->index};
  FAILS(weft_rdma_transport.open(&endpoint), WEFT_UNSUPPORTED, "built without RDMA");
}

Test(left_out, opening_says_how_to_get_rdma) { RUN(open_rdma, 1, .bare = true); }
