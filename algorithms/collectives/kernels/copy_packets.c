#include "algorithms/collectives/kernels/packets.h"

WITH_STEWARD(allgather, allgather_in_one_shot)
WITH_STEWARD(alltoall, alltoall_in_one_shot)
WITH_STEWARD(broadcast, broadcast_in_one_shot)
WITH_STEWARD(gather, gather_in_one_shot)
WITH_STEWARD(scatter, scatter_in_one_shot)

/* The descriptors that every turn exchanges are a barrier already. */
WEFT_INLINE void barrier(weft_turn t) { weft_turn_leave_agreed(t, weft_turn_take_staging(t)); }

COPYING(BY_RANKS, weft_allgather_one_shot, PACKET_THREADS, allgather)
COPYING(BY_RANKS, weft_alltoall_one_shot, PACKET_THREADS, alltoall)
COPYING(BY_RANKS, weft_broadcast_one_shot, PACKET_THREADS, broadcast)
COPYING(ANY_RANKS, weft_gather_one_shot, PACKET_THREADS, gather)
COPYING(ANY_RANKS, weft_scatter_one_shot, PACKET_THREADS, scatter)
COPYING(ANY_RANKS, weft_barrier_one_shot, PACKET_THREADS, barrier)
