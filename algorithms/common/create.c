#include "algorithms/common/create.h"

#include <string.h>
#include <weft/elastic.h>

static weft_status begin(weft_creation *creation) {
  creation->configs = calloc(weft_comm_ranks(creation->comm), creation->config_bytes);
  WEFT_ENSURE(creation->configs, "list the ranks");
  WEFT_TRY(weft_device_enter(weft_comm_device(creation->comm), &creation->scope));
  creation->on_device = true;
  return weft_library_usable(creation->comm);
}

weft_creation weft_creation_begin(weft_comm *comm, size_t config_bytes) {
  weft_creation creation = {comm, .config_bytes = config_bytes};
  creation.status = begin(&creation);
  return creation;
}

void weft_creation_end(weft_creation *creation) {
  weft_stream_destroy(creation->stream);
  if (creation->on_device) weft_device_leave(&creation->scope);
  free(creation->configs);
}

int weft_creation_odd_rank(const weft_creation *creation, size_t bytes) {
  const char *configs = creation->configs;
  for (int r = 1; r < weft_comm_ranks(creation->comm); r++)
    if (memcmp(configs + r * creation->config_bytes, configs, bytes) != 0) return r;
  return 0;
}

weft_status weft_upload(void *device, const void *host, size_t bytes, weft_stream stream) {
  WEFT_TRY(weft_memcpy(device, host, bytes, stream));
  return weft_stream_synchronize(stream);
}
