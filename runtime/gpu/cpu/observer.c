/* What a kernel on the CPU target tells its stream's observer. */
#include <weft/handles.h>

#include "runtime/gpu/cpu/device.h"

static void tell(weft_access access) { weft_lane.observer->notice(weft_lane.observer->context, access); }

void weft_lane_report(weft_access_kind kind, const void *address, size_t bytes) {
  tell((weft_access){kind, address, -1, bytes});
}

void weft_lane_report_request(uint32_t kind, int peer, size_t bytes) {
  kind &= WEFT_REQUEST_TRANSFER;
  if (kind == WEFT_REQUEST_GET) tell((weft_access){WEFT_ACCESS_PORT_GET, NULL, peer, bytes});
  if (kind == WEFT_REQUEST_PUT || kind == WEFT_REQUEST_PACKETS)
    tell((weft_access){WEFT_ACCESS_PORT_PUT, NULL, peer, bytes});
}
