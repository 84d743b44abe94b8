#include "algorithms/collectives/kernels/packets.h"

WITH_STEWARD(one_shot, allreduce_in_one_shot)
WITH_STEWARD(two_shot, allreduce_in_two_shots)

REDUCING(BY_RANKS, weft_allreduce_one_shot, PACKET_THREADS, one_shot)
REDUCING(BY_RANKS, weft_allreduce_two_shot, PACKET_THREADS, two_shot)
