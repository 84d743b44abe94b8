/* AMD's links have no multicast. After the check has said so, nothing else here is called. */
#include "runtime/gpu/multicast.h"

#define UNUSED __attribute__((unused))

weft_status weft_gpu_multicast_check(void) { return WEFT_ERROR(WEFT_UNSUPPORTED, "AMD GPUs have no multicast"); }

weft_status weft_gpu_multicast_create(UNUSED weft_multicast_object *object, UNUSED weft_ipc_handle *ipc,
                                      UNUSED int *fd) {
  return weft_gpu_multicast_check();
}

weft_status weft_gpu_multicast_open(UNUSED weft_multicast_object *object, UNUSED const weft_ipc_handle *ipc,
                                    UNUSED int fd) {
  return weft_gpu_multicast_check();
}

weft_status weft_gpu_multicast_join(UNUSED const weft_multicast_object *object) { return weft_gpu_multicast_check(); }
weft_status weft_gpu_multicast_map(UNUSED weft_multicast_object *object) { return weft_gpu_multicast_check(); }
void weft_gpu_multicast_release(UNUSED const weft_multicast_object *object) {}

weft_status weft_gpu_multicast_bind(UNUSED const weft_multicast_object *object, UNUSED const weft_binding *binding) {
  return weft_gpu_multicast_check();
}

void weft_gpu_multicast_unbind(UNUSED const weft_multicast_object *object, UNUSED size_t offset, UNUSED size_t bytes) {}

weft_status weft_gpu_multicast_try(UNUSED uint64_t *everywhere, UNUSED uint64_t value, UNUSED const uint64_t *addends,
                                   UNUSED uint64_t *sum, UNUSED weft_stream stream) {
  return weft_gpu_multicast_check();
}
