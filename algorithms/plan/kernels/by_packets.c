/* The executor for plans of packets on memory channels, with a fast loop for each usual form of step. */
#define VARIANT FOR_PACKETS
#include "algorithms/plan/kernels/execute.h"

WEFT_INLINE size_t move_by_form(const thread_state *t, action a) {
  const uint32_t packs = PAIRED | TO_PACKETS, unpacks = PAIRED | FROM_PACKETS, relays = FROM_PACKETS | TO_PACKETS;
  switch (a.form) {
    case PACKS + 1: return move_fast(t, a, packs, 1, 0);
    case PACKS + 4: return move_fast(t, a, packs, 4, 0);
    case PACKS + 8: return move_fast(t, a, packs, 8, 0);
    case UNPACKS + 1: return move_fast(t, a, unpacks, 1, 0);
    case UNPACKS + 4: return move_fast(t, a, unpacks, 4, 0);
    case UNPACKS + 8: return move_fast(t, a, unpacks, 8, 0);
    case TO_ONE + 2: return move_fast(t, a, FROM_PACKETS, 2, 1);
    case TO_ONE + 4: return move_fast(t, a, FROM_PACKETS, 4, 1);
    case TO_ONE + 8: return move_fast(t, a, FROM_PACKETS, 8, 1);
    case TO_AS_MANY + 2: return move_fast(t, a, relays, 2, 2);
    case TO_AS_MANY + 4: return move_fast(t, a, relays, 4, 4);
    case TO_AS_MANY + 8: return move_fast(t, a, relays, 8, 8);
    default: break;
  }
  if (a.flags & PAIRED) return a.flags & TO_PACKETS ? move_fast(t, a, packs, 0, 0) : move_fast(t, a, unpacks, 0, 0);
  if (a.flags & FROM_PACKETS) return move_fast(t, a, FROM_PACKETS | (a.flags & TO_PACKETS), 0, 0);
  return move_fast(t, a, TO_PACKETS, 1, 0);
}

WEFT_INLINE bool move_action(const thread_state *t, action a) { return move_rest(t, a, a.flags, move_by_form(t, a)); }

WEFT_BOUNDED_KERNEL(weft_plan_by_packets, MOST_PLAN_THREADS, plan_task, a) { execute(&a, NULL); }
