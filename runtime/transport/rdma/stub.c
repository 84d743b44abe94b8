/* Takes the place of the other rdma files in a build without them. */
#include "runtime/transport/rdma/describe.h"
#include "runtime/transport/transport.h"

static weft_status refuse(weft_endpoint *endpoint) {
  (void)endpoint;
  return WEFT_ERROR(WEFT_UNSUPPORTED,
                    "this weft was built without RDMA; install libibverbs-dev, and build it without --config=no_rdma");
}

const weft_transport_calls weft_rdma_transport = {.name = "RDMA", .open = refuse};

weft_status weft_rdma_describe(int device, int rank, weft_rdma_description *description) {
  (void)device, (void)rank, (void)description;
  return refuse(NULL);
}
