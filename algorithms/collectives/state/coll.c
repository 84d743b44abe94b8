#include "algorithms/collectives/state/coll.h"

#include <weft/support.h>

weft_status weft_coll_synchronize(weft_coll *coll) {
  WEFT_REQUIRE(coll, "weft_coll_synchronize needs a coll");
  return weft_stream_order_synchronize(&coll->order);
}

weft_comm *weft_coll_comm(const weft_coll *coll) { return coll->comm; }
const weft_site *weft_coll_site(const weft_coll *coll) { return &coll->site; }
