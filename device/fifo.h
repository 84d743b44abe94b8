/* A FIFO carries requests from any number of threads to one proxy on the host. These calls are each for one thread,
 * and return false if the comm fails while they wait. */
#pragma once

#include <weft/device/wait.h>
#include <weft/handles.h>

/* Waits until the proxy is through with the request that had this ticket, and then sees what the proxy wrote. */
WEFT_INLINE bool weft_fifo_await(weft_fifo *fifo, uint64_t ticket) {
  /* A look that reaches the host before the proxy can have answered costs a whole crossing of the bus. */
  enum { PATIENCE_NS = 600 };
  uint64_t start = weft_ticks();
  weft_watch *watch = fifo->watch;
  while ((weft_ticks() - start) * 1000000 < (uint64_t)PATIENCE_NS * watch->ticks_per_ms) weft_pause();
  return weft_wait_for(watch, fifo->popped, ticket + 1, WEFT_WAIT_PROXY, watch->rank, true);
}

/* weft_fifo_push, unless `stop`, loaded from the watch, says that the comm has failed. All loads travel together with
 * the add, since none depends on another. */
WEFT_INLINE bool weft_fifo_push_unless(uint64_t stop, weft_fifo *fifo, weft_request request, uint64_t *ticket) {
  uint64_t *slots = fifo->slots, capacity = fifo->capacity, popped = weft_load_relaxed(&fifo->popped_seen);
  uint64_t mine = *ticket = weft_fetch_add(&fifo->pushed, 1);
  weft_fence(); /* releases the data that the request speaks of, and acquires the slot if `popped_seen` frees it */
  /* A ticket that is given up blocks all later ones, which is as it should be after a failure. */
  if (WEFT_RARELY(stop)) return weft_healthy(fifo->watch, stop);
  if (WEFT_RARELY((int64_t)(mine - popped) >= (int64_t)capacity)) {
    if (!weft_fifo_await(fifo, mine - capacity)) return false;
    weft_store_relaxed(&fifo->popped_seen, weft_load_relaxed(fifo->popped));
  }

  /* Nothing orders the four words on their way, so each gives its top bit to say which lap of the ring it is of. */
  const uint64_t top = (uint64_t)1 << 63, lap = mine & capacity ? 0 : top;
  uint64_t rest = request.value | (uint64_t)request.port << 32 | (uint64_t)request.kind << 48 | request.to >> 63 << 56 |
                  request.from >> 63 << 57 | request.bytes >> 63 << 58;
  weft_pair first = {(request.to & ~top) | lap, (request.from & ~top) | lap};
  weft_pair second = {(request.bytes & ~top) | lap, rest | lap};
  weft_pair *slot = (weft_pair *)slots + 2 * (mine & (capacity - 1));
  weft_store_pair_if(true, slot, first);
  weft_store_pair_if(true, slot + 1, second);
  return true;
}

/* Queues a request, waiting for room if need be. The proxy sees what this thread had written or seen by then, and
 * takes requests in the order of their tickets. It takes none once the comm has failed. */
WEFT_INLINE bool weft_fifo_push(weft_fifo *fifo, weft_request request, uint64_t *ticket) {
  return weft_fifo_push_unless(0, fifo, request, ticket);
}
