/* Windows, as the rest of the runtime sees them. */
#pragma once

#include "runtime/state/comm.h"

/* Releases the window's mappings and frees it. NULL is allowed. */
void weft_window_unmap(weft_window *window);

/* Collective. The vote on whether each rank has mapped its peers' parts. */
weft_status weft_vote_on_parts(const weft_comm *comm, weft_status mine);

/* Whether this rank's adds to `peer`'s part are atomic. In host memory they are so only among one device's threads. */
static inline bool weft_window_has_atomics(const weft_window *window, int peer) {
  const weft_comm *comm = window->comm;
  bool on_link =
      comm->members[peer].atomics || comm->topology.multicast; /* a switch shows it for GPUs that are hidden */
  return on_link && (!window->in_host_memory || comm->topology.link == WEFT_LINK_LOCAL);
}
