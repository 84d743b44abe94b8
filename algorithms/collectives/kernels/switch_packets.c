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

WITH_STEWARD(allreduce, allreduce_by_multicast)

/* A call in place copies this rank's own packets over its input. A peer that is in another call could have written to
 * their inbox, so the movers then wait for the steward. */
WEFT_INLINE bool multicast_and_agree(weft_turn t, const char *own_output) {
  bool ok = weft_is_steward() ? weft_turn_agree_and_release(t) : multicast_input(t);
  return t.task->in == own_output ? weft_block_all(ok) : ok;
}

WEFT_INLINE void allgather(weft_turn t) {
  const weft_task *a = t.task;
  bool ok = multicast_and_agree(t, a->out + a->rank * a->stride);
  if (ok && !weft_is_steward()) ok = copy_parts(t, weft_by_rank(t, a->out, a->stride), weft_inboxes_here(t, 0));
  weft_turn_leave_agreed(t, ok);
}

WEFT_INLINE void broadcast(weft_turn t) {
  bool ok = multicast_and_agree(t, t.task->out);
  weft_turn_leave_agreed(t, ok && (weft_is_steward() || receive_from(t, t.task->root)));
}

REDUCING(ANY_RANKS, weft_allreduce_switch_packets, PACKET_THREADS, allreduce)
COPYING(ANY_RANKS, weft_allgather_switch_packets, PACKET_THREADS, allgather)
COPYING(ANY_RANKS, weft_broadcast_switch_packets, PACKET_THREADS, broadcast)
