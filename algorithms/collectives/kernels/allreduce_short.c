/* An allreduce of raw data that is too short for a pipeline to pay. Rank r reduces slice r, which it reads from every
 * input if all are within reach, and is otherwise sent first. It writes the sums to every output if it can, and
 * otherwise the others fetch them.
 *
 * A unit falls to the same thread in each step, so block b needs to meet only block b of the others. */
#define WEFT_128_REGISTERS 1
#include "algorithms/collectives/kernels/pull.h"

#include "algorithms/collectives/kernels/kernels.h"

/* The whole block publishes what its movers have written, and waits until the peers' blocks have. */
WEFT_INLINE bool publish(weft_turn t, weft_turn_arrival *arrival, bool ok) {
  return weft_block_all(ok) && weft_block_all(!weft_is_steward() || weft_turn_sync(t, arrival, true));
}

/* Sends each peer its slice, and lists the inboxes here in place of the peers' inputs. */
WEFT_INLINE bool stage_slices(weft_turn t) {
  const weft_task *a = t.task;
  weft_group movers = weft_block_movers();
  WEFT_ROLLED
  for (int r = (int)movers.index; r < t.ranks; r += (int)movers.size)
    weft_turn_buffers()->in[r] = r == a->rank ? (char *)a->in : (char *)a->head + a->staging + (r - a->rank) * a->slice;
  return weft_copy_each(weft_grid_movers(),
                        weft_without_own(weft_on_ranks(t, t.scratch, a->staging + a->rank * a->slice), a->rank),
                        weft_short(weft_by_rank(t, a->in, a->slice), true), a->slice, a->bytes, NULL);
}

WEFT_INLINE bool reduce_slice(weft_turn t, bool pushes) {
  const weft_task *a = t.task;
  size_t mine = a->rank * a->slice, bytes = weft_slice_bytes(a->slice, a->bytes, a->rank);
  weft_operands inputs = inputs_at(t, mine, true);
  if (pushes)
    return weft_turn_combine(t, weft_grid_movers(), weft_into_ranks(t, weft_turn_buffers()->out, mine), inputs, bytes);
  weft_operands sums = weft_with_own(weft_strided((char *)a->head + a->results, 0, 2), 1, a->out + mine);
  return weft_turn_combine(t, weft_grid_movers(), weft_unless_failed(sums), inputs, bytes);
}

WEFT_INLINE void fetch_sums(weft_turn t) {
  const weft_task *a = t.task;
  weft_copy_each(weft_grid_movers(), weft_without_own(weft_by_rank(t, a->out, a->slice), a->rank),
                 weft_short(weft_on_ranks(t, t.scratch, a->results), true), a->slice, a->bytes, NULL);
}

WEFT_INLINE void allreduce(weft_turn t) {
  bool at_once = !t.task->call.in && weft_turn_may_stage_at_once(t);
  uint32_t found = at_once ? (uint32_t)WEFT_FOUND_CALLS : weft_turn_find_buffers(t);
  if (t.task->pulls_whole && may_pull_whole(found)) {
    pull_whole_and_leave(t);
    return;
  }
  weft_turn_arrival arrival = weft_turn_prepare_arrival(t);
  bool ok = found, pushes = weft_has_found(found, WEFT_FOUND_INPUTS | WEFT_FOUND_OUTPUTS);
  if (found && !(found & WEFT_FOUND_INPUTS))
    ok = publish(t, &arrival, weft_is_steward() ? !at_once || weft_turn_agree_and_release(t) : stage_slices(t));
  ok = ok && publish(t, &arrival, weft_is_steward() || reduce_slice(t, pushes));
  if (ok && !pushes && !weft_is_steward()) fetch_sums(t);
  weft_turn_leave_agreed(t, ok);
}

DIRECT_SELDOM_REDUCING(weft_allreduce_short_bulk, BULK_THREADS, allreduce)
