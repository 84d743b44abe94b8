/* Each rank reads its peers' inputs if all are within reach, and otherwise they send packets. */
#include "algorithms/collectives/kernels/packets.h"
#include "algorithms/collectives/kernels/pull.h"

/* A rank whose own input is out of reach knows that the call goes by packets, and starts on them at once. */
WEFT_INLINE uint32_t find_inputs(weft_turn t) {
  return t.task->call.in ? weft_turn_find_buffers(t) : (uint32_t)WEFT_FOUND_CALLS;
}

/* Its steward then has the peers' calls to check. */
WEFT_INLINE bool agree_if_unheard(weft_turn t) { return t.task->call.in || weft_turn_agree_and_release(t); }

#define PULL_OR_SEND(body, pulling, sending)                                                         \
  THEN_LEAVE_TOGETHER(pulling##_and_leave, pulling)                                                  \
  WEFT_INLINE void body(weft_turn t) {                                                               \
    uint32_t found = find_inputs(t);                                                                 \
    if (found & WEFT_FOUND_INPUTS) pulling##_and_leave(t);                                           \
    else weft_turn_leave_agreed(t, found && (weft_is_steward() ? agree_if_unheard(t) : sending(t))); \
  }

WEFT_INLINE void pull_own_part(weft_turn t) {
  pull_and_reduce(t, weft_grid_movers(), weft_buffer(t.task->out), t.task->rank * t.task->stride, true);
}

WEFT_INLINE void pull_inputs(weft_turn t) { pull_parts(t, weft_grid_movers(), 0, true); }
WEFT_INLINE void pull_own_parts(weft_turn t) { pull_parts(t, weft_grid_movers(), t.task->rank * t.task->stride, true); }

PULL_OR_SEND(reduce_scatter, pull_own_part, reduce_scatter_in_one_shot)
PULL_OR_SEND(allgather, pull_inputs, allgather_in_one_shot)
PULL_OR_SEND(alltoall, pull_own_parts, alltoall_in_one_shot)

/* The two shots of packets, but rank r reads slice r instead of being sent it. The sums that come back show that every
 * peer has finished reading, so no barrier follows, and they may overwrite the input. */
WEFT_INLINE bool pull_slice_and_send(weft_turn t) {
  const weft_task *a = t.task;
  size_t mine = a->rank * a->direct_slice;
  weft_depend_for_sanitizer();
  return weft_turn_combine(t, weft_grid_movers(), weft_unless_failed(to_peers_and(t, 0, a->out + mine)),
                           inputs_at(t, mine, true), weft_slice_bytes(a->direct_slice, a->bytes, a->rank)) &&
         receive_slices(t, 0, a->direct_slice);
}

/* Between two ranks, a second shot would save no bytes. */
WEFT_INLINE bool send_allreduce(weft_turn t) {
  return t.ranks == 2 ? allreduce_in_one_shot(t) : allreduce_in_two_shots(t);
}

WEFT_INLINE void allreduce(weft_turn t) {
  uint32_t found = find_inputs(t);
  if (t.task->pulls_whole && may_pull_whole(found)) {
    pull_whole_and_leave(t);
    return;
  }
  bool ok = found;
  if (ok && weft_is_steward()) ok = agree_if_unheard(t);
  else if (ok) ok = found & WEFT_FOUND_INPUTS ? pull_slice_and_send(t) : send_allreduce(t);
  weft_turn_leave_agreed(t, ok);
}

DIRECT_SELDOM_REDUCING(weft_allreduce_pull_packets, PACKET_THREADS, allreduce)
DIRECT_SELDOM_REDUCING(weft_reduce_scatter_pull_packets, PACKET_THREADS, reduce_scatter)
COPYING(DIRECT_BY_RANKS, weft_allgather_pull_packets, PACKET_THREADS, allgather)
COPYING(DIRECT_BY_RANKS, weft_alltoall_pull_packets, PACKET_THREADS, alltoall)
