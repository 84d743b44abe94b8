/* The calls of <weft/transfers.h> that make peers, and so give the runtime its kernels. */
#include <weft/transfers.h>

#include "algorithms/transfers/kernels.h"

static const weft_library_page_kernels kernels = {&weft_copy_pages, &weft_await_ticket, WEFT_PAGE_PART_BYTES};

weft_status weft_listener_create(const weft_peer_options *options, weft_listener **listener) {
  return weft_library_listen(&kernels, options, listener);
}

weft_status weft_peer_connect(const weft_peer_options *options, weft_peer **peer) {
  return weft_library_connect(&kernels, options, peer);
}

weft_status weft_peer_create(weft_comm *comm, int rank, const weft_peer_options *options, weft_peer **peer) {
  return weft_library_pair(&kernels, comm, rank, options, peer);
}
