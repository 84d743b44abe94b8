/* The executor for plans of plain data on memory channels, with a fast loop for each usual form of step. */
#define VARIANT FOR_BULK
#include "algorithms/plan/kernels/execute.h"

WEFT_INLINE size_t move_by_form(const thread_state *t, action a) {
  switch (a.form) {
    case PAIRS + 2: return move_fast(t, a, PAIRED, 2, 0);
    case PAIRS + 4: return move_fast(t, a, PAIRED, 4, 0);
    case PAIRS + 8: return move_fast(t, a, PAIRED, 8, 0);
    case TO_AS_MANY + 8: return move_fast(t, a, 0, 8, 8);
    case TO_ANY + 1: return move_fast(t, a, 0, 1, 0);
    case TO_ANY + 2: return move_fast(t, a, 0, 2, 0);
    case TO_ANY + 4: return move_fast(t, a, 0, 4, 0);
    case TO_ANY + 8: return move_fast(t, a, 0, 8, 0);
    default: return a.flags & PAIRED ? move_fast(t, a, PAIRED, 0, 0) : move_fast(t, a, 0, 0, 0);
  }
}

WEFT_INLINE bool move_action(const thread_state *t, action a) {
  return move_rest(t, a, a.flags & PAIRED, move_by_form(t, a));
}

WEFT_BOUNDED_KERNEL(weft_plan_in_bulk, MOST_PLAN_THREADS, plan_task, a) { execute(&a, NULL); }
