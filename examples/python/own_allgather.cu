/* An allgather in one hop: each rank posts its part to every peer as packets, and unpacks theirs. */
#include <weft/collectives/steps.h>

WEFT_KERNEL(post_to_all, weft_task, task) {
  weft_turn turn = weft_turn_enter(&task);
  weft_group movers = weft_grid_movers();
  bool ok = true;
  if (!weft_is_steward()) {
    for (int peer = 0; peer < task.ranks && ok; peer++)
      ok = weft_copy(movers, weft_inbox_between(turn, task.rank, peer), weft_buffer(task.in), task.bytes, task.watch);
    for (int peer = 0; peer < task.ranks && ok; peer++) {
      char *part = task.out + peer * task.stride; /* in place, this rank's part is there already */
      ok = part == task.in ||
           weft_copy(movers, weft_buffer(part), weft_inbox_between(turn, peer, task.rank), task.bytes, task.watch);
    }
  }
  weft_turn_leave(turn, ok);
}
