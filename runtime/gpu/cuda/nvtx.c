/* Ranges for NVTX, in a domain of weft's own. */
#include <nvtx3/nvToolsExt.h>

#include "runtime/gpu/gpu.h"

static pthread_once_t once = PTHREAD_ONCE_INIT;
static nvtxDomainHandle_t domain;

static void create_domain(void) { domain = nvtxDomainCreateA("weft"); }

void weft_gpu_range_push(const char *name) {
  pthread_once(&once, create_domain);
  nvtxEventAttributes_t range = {NVTX_VERSION, NVTX_EVENT_ATTRIB_STRUCT_SIZE, .messageType = NVTX_MESSAGE_TYPE_ASCII,
                                 .message.ascii = name};
  nvtxDomainRangePushEx(domain, &range);
}

void weft_gpu_range_pop(void) { nvtxDomainRangePop(domain); }
