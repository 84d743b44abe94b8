/* Comes before a long call, and waits in one small block until every rank has come. The call's own grid would keep many
 * SMs from other kernels for as long as the slowest rank takes.
 *
 * It posts what ranks compare of the call, which the call's kernel then posts again, and does not advance the epoch. If
 * the comm fails, that kernel cleans up. */
#include <weft/collectives/turn.h>

#include "algorithms/collectives/kernels/kernels.h"

WEFT_KERNEL(weft_gate, weft_task, a) {
  weft_turn t = weft_turn_read(&a, weft_turn_await(&a, a.ranks), a.ranks, false, true);
  if (!weft_is_steward()) return;
  weft_turn_post(t, WEFT_FORM_WORD, 0);
  weft_turn_agree(t);
}
