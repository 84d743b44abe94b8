/* The executor for any plan and any reduction. It has loops for the switch and for plain copies, and one for all
 * else. */
#define VARIANT FOR_ALL
#include "algorithms/plan/kernels/execute.h"

WEFT_INLINE bool move_action(const thread_state *t, action a) {
  const weft_task *task = t->turn.task;
  char *const *pointers = t->shared->pointers;
  uint32_t packets = a.flags & (FROM_PACKETS | TO_PACKETS);
  weft_weights weights = {NULL, 0};
  if (a.flags & FROM_SWITCH) {
    weft_operands plain = weft_rolled(targets_of(t, a, 0), true), from = weft_multicast(pointers[a.from]);
    plain.multicast = a.flags & TO_SWITCH;
    return weft_combine_as(t->group, plain, from, a.bytes, task->how, weights, false, task->watch);
  }
  if (a.sources == 1 && !packets)
    return copy_plainly(pointers + a.to, a.targets, a.flags & TO_SWITCH, pointers[a.from], a.bytes, t->group.size,
                        t->plan->shakes_hands ? task->watch : NULL);
  if (a.sources > 1 && t->turn.factors) weights.factors = t->factors + a.from;
  if (a.sources > 1 && a.flags & COMPLETES) weights.divisor = task->divisor;
  weft_operands to = weft_rolled(targets_of(t, a, packets), true);
  to.multicast = a.flags & TO_SWITCH;
  return weft_combine_as(t->group, to, sources_of(t, a, packets), a.bytes, task->how, weights, false, task->watch);
}

WEFT_BOUNDED_KERNEL(weft_plan_in_full, MOST_PLAN_THREADS, plan_task, a) {
  WEFT_SHARED uint64_t factors[SEGMENT_OPERANDS];
  execute(&a, factors);
}
