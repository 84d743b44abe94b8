/* Until a split or a shrink has returned, its caller knows ranks only by their numbers in the parent. The child's
 * errors travel in its own numbers, since a peer that hears of one may have returned already. */
#pragma once

#include "runtime/bootstrap/rendezvous.h"

/* Copies a child's message, with the parent's numbers in each "rank 3", "ranks 0 and 3" and "ranks 1, 4-7". */
void weft_renumber(const char *message, const weft_rank_info *infos, int ranks, char out[WEFT_MESSAGE_BYTES]);
