/* The host's end of a FIFO, for one thread at a time. <weft/device/fifo.h> is the other. */
#pragma once

#include "runtime/state/comm.h"

enum { WEFT_FIFO_CAPACITY = 4096 };

typedef struct weft_fifo_end {
  weft_fifo *device;
  uint64_t *slots, *published; /* as the CPU sees them */
  uint64_t capacity, popped;
  weft_mapping *state, *ring;
} weft_fifo_end;

/* On the current device. `end` starts as zero, and is to be closed even if this fails. */
weft_status weft_fifo_open(const weft_comm *comm, size_t capacity, weft_fifo_end *end);
void weft_fifo_close(const weft_fifo_end *end);

/* Takes the next request if all of it has arrived. Its ticket is `popped` - 1. */
static inline bool weft_fifo_pop(weft_fifo_end *end, weft_request *request) {
  const uint64_t top = UINT64_C(1) << 63, lap = end->popped & end->capacity ? 0 : top;
  const uint64_t *slot = end->slots + 4 * (end->popped & (end->capacity - 1));
  uint64_t words[4];
  for (int i = 3; i >= 0; i--) {
    words[i] = __atomic_load_n(&slot[i], __ATOMIC_ACQUIRE) ^ lap;
    if (words[i] & top) return false;
  }
  uint64_t rest = words[3];
  *request = (weft_request){.to = words[0] | rest >> 56 << 63,
                            .from = words[1] | rest >> 57 << 63,
                            .bytes = words[2] | rest >> 58 << 63,
                            .value = (uint32_t)rest,
                            .port = (uint16_t)(rest >> 32),
                            .kind = (uint8_t)(rest >> 48)};
  end->popped++;
  return true;
}

/* Gives the popped slots back to the kernels. */
static inline void weft_fifo_publish(const weft_fifo_end *end) {
  __atomic_store_n(end->published, end->popped, __ATOMIC_RELEASE);
}
