#include "algorithms/plan/loaded.h"

#include <stdlib.h>
#include <weft/elastic.h>
#include <weft/memory.h>

#include "algorithms/common/create.h"

void weft_plan_release(void *plan) {
  loaded_plan *p = plan;
  if (!p) return;
  weft_free((void *)p->arguments.segments);
  weft_free(p->channels);
  for (int w = DOMAIN_WINDOW; w < WINDOWS; w++) weft_window_destroy(p->windows[w]);
  weft_window_destroy(p->descriptor_window);
  free(p->channel_starts);
  free(p->members);
  free(p->channels_used);
  free(p->buffers);
  free(p->file.header);
  free(p);
}

weft_status weft_plan_upload(weft_comm *comm, const void *data, size_t bytes, weft_stream stream, void **device) {
  WEFT_TRY(weft_library_alloc(comm, bytes, device));
  return weft_upload(*device, data, bytes, stream);
}
