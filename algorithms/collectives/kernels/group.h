/* The kernels that make several collectives in one launch, and their argument. */
#pragma once

#include "algorithms/collectives/kernels/kernels.h"

enum { MOST_GROUPED_CALLS = 64 };

/* One call of a group. No call writes what another of the same launch reads or writes. */
typedef struct grouped_call {
  const char *in; /* NULL, like `out`, on a rank that has no use for it */
  char *out;
  uint64_t form;    /* of the descriptor that it has alone */
  uint32_t bytes;   /* of each part */
  uint32_t slice;   /* the bytes of data that one of its inboxes takes */
  uint32_t inboxes; /* the bytes of data that the inboxes before its own take */
  uint32_t collective : 4, type : 5, op : 3, root : 8;
  uint32_t common : 1;                         /* it is a sum that weft_is_common tells */
  uint32_t two_shots : 1, two_shots_alone : 1; /* the schedule of an allreduce, in this group and outside one */
} grouped_call;

/* The first call has the schedule and the inboxes that it has alone, and the task has its descriptor. That descriptor's
 * `out` is a hash of all the calls, by which ranks see whether they have the same group. If the task has a factor,
 * every call is a pre-multiplied sum of its type. */
typedef struct group_task {
  weft_task task;
  int count;
  bool two_shots, gathers; /* some call has two shots; some call has those, or reduces nothing */
  /* The calls' slices end to end, each rounded up to what a warp moves at once. Warps take equal shares of that. */
  uint32_t starts[MOST_GROUPED_CALLS + 1];
  grouped_call calls[MOST_GROUPED_CALLS];
} group_task;

/* In the journal, the number of calls that follow the first lies above that one's count. */
enum { GROUP_COUNT_SHIFT = 56 };

/* The bytes that a thread moves at once. */
WEFT_ANYWHERE uint32_t group_unit(bool packets) { return packets ? 8 : 16; }

DECLARE_BY_RANKS(weft_group_packets);
DECLARE_BY_RANKS(weft_group_staged);
