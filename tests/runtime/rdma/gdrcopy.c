#include "tests/runtime/rdma/gdrcopy.h"

#include "runtime/transport/rdma/loader.h"
#include "tests/harness/ranks.h"

struct gdr gdr;

static struct gdr *gdr_open(void) { return gdr.opens++, &gdr; }
static int gdr_close(struct gdr *g) { return (void)g, gdr.opens--, 0; }

static int gdr_pin(struct gdr *g, unsigned long address, size_t bytes, uint64_t token, uint32_t space,
                   weft_gdr_pin *pin) {
  EXPECT(g && address % GPU_PAGE == 0 && !token && !space);
  gdr.pinned = (char *)address;
  gdr.bytes = bytes;
  pin->handle = ++gdr.pins;
  return 0;
}

static int gdr_unpin(struct gdr *g, weft_gdr_pin pin) {
  EXPECT(g && pin.handle == 1 && gdr.maps == 0);
  return gdr.pins--, 0;
}

static int gdr_map(struct gdr *g, weft_gdr_pin pin, void **mapped, size_t bytes) {
  EXPECT(g && pin.handle == 1 && bytes == gdr.bytes);
  if (gdr.refuses_to_map) return EINVAL;
  *mapped = gdr.pinned;
  return gdr.maps++, 0;
}

static int gdr_unmap(struct gdr *g, weft_gdr_pin pin, void *mapped, size_t bytes) {
  EXPECT(g && pin.handle == 1 && mapped == gdr.pinned && bytes == gdr.bytes);
  return gdr.maps--, 0;
}

void stand_in_for_gdrcopy(void) {
  OK(weft_verbs_load());
  weft_gdrcopy = (struct weft_gdrcopy){gdr_open, gdr_close, gdr_pin, gdr_unpin, gdr_map, gdr_unmap};
}
