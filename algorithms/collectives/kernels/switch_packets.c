/* Packets by multicast: one store reaches a rank's inbox everywhere. Each rank reduces for itself, in rank order.
 * It also waits for its own packets, or they might land in a later turn. */
#include "algorithms/collectives/kernels/packets.h"

WEFT_INLINE bool multicast_input(weft_turn t) {
  const weft_task *a = t.task;
  weft_fence_alias(); /* the inboxes are written by one address, and read by the other */
  bool sent = (weft_from_root(a->collective) && a->rank != a->root) ||
              send_to_all(t, weft_as_packets(weft_multicast(a->multicast + weft_inbox(t, 0, a->rank)), t.flag, 0));
  weft_fence_alias();
  return sent;
}

WEFT_INLINE bool allreduce_by_multicast(weft_turn t) {
  return multicast_input(t) &&
         weft_turn_combine(t, weft_grid_movers(), weft_buffer(t.task->out), weft_inboxes_here(t, 0), t.task->bytes);
}

WEFT_INLINE bool allgather_by_multicast(weft_turn t) {
  return multicast_input(t) && copy_parts(t, weft_by_rank(t, t.task->out, t.task->stride), weft_inboxes_here(t, 0));
}

WEFT_INLINE bool broadcast_by_multicast(weft_turn t) { return multicast_input(t) && receive_from(t, t.task->root); }

WITH_STEWARD(allreduce, allreduce_by_multicast)
WITH_STEWARD(allgather, allgather_by_multicast)
WITH_STEWARD(broadcast, broadcast_by_multicast)

REDUCING(ANY_RANKS, weft_allreduce_switch_packets, PACKET_THREADS, allreduce)
COPYING(ANY_RANKS, weft_allgather_switch_packets, PACKET_THREADS, allgather)
COPYING(ANY_RANKS, weft_broadcast_switch_packets, PACKET_THREADS, broadcast)
