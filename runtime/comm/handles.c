/* The handles that only describe a part of a window, and so need no word with any peer. */
#include <sys/param.h>

#include "runtime/comm/window.h"

/* Whether every rank of the domain has `bytes` of aligned words at `offset`. */
static weft_status check_room(const weft_window *window, size_t offset, size_t bytes, int count, const char *what) {
  for (int r = 0; r < window->comm->ranks; r++) {
    const weft_span *span = &window->spans[r];
    if (!weft_is_neighbour(window->comm, r)) continue;
    WEFT_REQUIRE(offset <= span->bytes && bytes <= span->bytes - offset,
                 "%d %s take %zu bytes from offset %zu, but rank %d's part of the window has %lu", count, what, bytes,
                 offset, r, span->bytes);
    WEFT_REQUIRE(((uintptr_t)span->base + offset) % sizeof(uint64_t) == 0,
                 "offset %zu in rank %d's part of the window is not aligned to 8 bytes", offset, r);
  }
  return WEFT_OK;
}

/* Each slot has cache lines of its own, since each is polled. */
static size_t slot_bytes(const weft_comm *comm) { return roundup((comm->ranks + 1) * sizeof(uint64_t), 128); }

size_t weft_barrier_bytes(const weft_comm *comm, int slots) { return MAX(slots, 0) * slot_bytes(comm); }

weft_status weft_barrier_place(const weft_window *window, size_t offset, int slots, weft_barrier *barrier) {
  WEFT_REQUIRE(window && barrier && slots > 0, "weft_barrier_place needs a window, a place and at least one slot");
  const weft_comm *comm = window->comm;
  if (comm->topology.domains > 1)
    return WEFT_ERROR(WEFT_UNSUPPORTED, "the ranks form %d domains, and a barrier needs all of them in one",
                      comm->topology.domains);
  WEFT_TRY(check_room(window, offset, weft_barrier_bytes(comm, slots), slots, "barriers"));
  *barrier = (weft_barrier){weft_window_view(window), offset, weft_comm_watch(comm), slots, (uint32_t)slot_bytes(comm)};
  return WEFT_OK;
}

weft_status weft_flags_place(const weft_window *window, size_t offset, int count, weft_flags *flags) {
  WEFT_REQUIRE(window && flags && count > 0, "weft_flags_place needs a window, a place and at least one flag");
  const weft_comm *comm = window->comm;
  WEFT_TRY(check_room(window, offset, count * sizeof(uint64_t), count, "flags"));
  int64_t atomics = 1;
  WEFT_TRY(weft_setting_number("WEFT_ATOMICS", 0, 1, &atomics));
  for (int r = 0; r < comm->ranks; r++) atomics &= !weft_is_neighbour(comm, r) || weft_window_has_atomics(window, r);
  *flags = (weft_flags){weft_window_view(window), offset, weft_comm_watch(comm), count, (int)atomics};
  return WEFT_OK;
}

weft_status weft_switch_create(const weft_window *window, weft_switch *channel) {
  WEFT_REQUIRE(window && channel, "weft_switch_create needs a window and a place for the channel");
  const weft_comm *comm = window->comm;
  if (!window->multicast)
    return WEFT_ERROR(WEFT_UNSUPPORTED, "the window has no multicast address (%s); use memory channels instead",
                      window->multicast_obstacle);
  *channel = (weft_switch){weft_window_local(window), window->multicast, window->multicast_bytes, weft_comm_watch(comm),
                           comm->rank};
  return WEFT_OK;
}
