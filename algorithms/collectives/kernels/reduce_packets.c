#include "algorithms/collectives/kernels/packets.h"

WITH_STEWARD(reduce_scatter, reduce_scatter_in_one_shot)
WITH_STEWARD(reduce, reduce_in_one_shot)

REDUCING(BY_RANKS, weft_reduce_scatter_one_shot, PACKET_THREADS, reduce_scatter)
SELDOM_REDUCING(weft_reduce_one_shot, PACKET_THREADS, reduce)
