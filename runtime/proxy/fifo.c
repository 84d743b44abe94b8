#include "runtime/proxy/fifo.h"

/* Kernels poll the count, so it keeps clear of the cache lines that they write. */
enum { COUNT_BYTES = 256, SLOT_BYTES = 4 * sizeof(uint64_t) };

weft_status weft_fifo_open(const weft_comm *comm, size_t capacity, weft_fifo_end *end) {
  WEFT_TRY(weft_mapping_alloc(COUNT_BYTES + capacity * SLOT_BYTES, true, &end->ring));
  WEFT_TRY(weft_mapping_alloc(sizeof(weft_fifo), false, &end->state));
  const weft_region *ring = &end->ring->region;
  end->device = (weft_fifo *)end->state->region.base;
  end->published = (uint64_t *)ring->host;
  end->slots = (uint64_t *)(ring->host + COUNT_BYTES);
  end->capacity = capacity;
  weft_fifo state = {(uint64_t *)(ring->base + COUNT_BYTES), (uint64_t *)ring->base, weft_comm_watch(comm), capacity};
  return weft_comm_copy(comm, end->device, &state, sizeof state);
}

void weft_fifo_close(const weft_fifo_end *end) {
  weft_mapping_release(end->state);
  weft_mapping_release(end->ring);
}
