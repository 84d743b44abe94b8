/* An allgather of your own, round a ring. It is registered with a coll, chosen by a selector, and then called like
 * the built-in ones: it is ordered, checked against the peers' calls, and split if it is too large.
 *
 *   WEFT_LOG=debug weft run -n 4 own_algorithm
 */
#include <weft/algorithm.h>
#include <weft/collectives/steps.h>

#include "examples/join.h"

enum { COUNT = 1000 };

typedef struct ring_args {
  weft_task task;
  int direction; /* 1 or -1; it comes from the call's options */
} ring_args;

WEFT_KERNEL(ring, ring_args, args) {
  const weft_task *task = &args.task;
  weft_turn turn = weft_turn_enter(task);
  weft_group movers = weft_grid_movers();
  int rank = task->rank, ranks = task->ranks, next = (rank + ranks + args.direction) % ranks;
  bool ok = true;
  for (int hop = 0, part = rank; hop < ranks && ok && !weft_is_steward(); hop++) {
    weft_operands from = hop ? weft_inbox_between(turn, part, rank) : weft_buffer(task->in);
    weft_operands onwards = weft_inbox_between(turn, part, next);
    char *out = task->out + part * task->stride; /* in place, this rank's part is there already */
    ok = (hop == ranks - 1 || weft_copy(movers, onwards, from, task->bytes, task->watch)) &&
         (out == task->in || weft_copy(movers, weft_buffer(out), from, task->bytes, task->watch));
    part = (part + ranks - args.direction) % ranks;
  }
  weft_turn_leave(turn, ok);
}

static void select_ring(void *context, const weft_query *query, weft_call_options *choice) {
  (void)context;
  if (query->collective == WEFT_ALLGATHER && !query->uneven && query->bytes < 65536) choice->algorithm = "ring";
}

int main(void) {
  weft_comm *comm = join();
  weft_coll *coll;
  check(weft_coll_create(comm, NULL, &coll));
  weft_algorithm algorithm = {sizeof algorithm, "ring", WEFT_ALLGATHER, &ring, /*extra_bytes*/ sizeof(int)};
  check(weft_algorithm_register(coll, &algorithm));
  weft_coll_select(coll, select_ring, NULL);

  static int data[WEFT_MAX_DOMAIN * COUNT];
  int rank = weft_comm_rank(comm), total = weft_comm_ranks(comm) * COUNT, direction = -1, wrong = 0, *all;
  check(weft_alloc(sizeof data, (void **)&all));
  int *own = all + (size_t)rank * COUNT;
  for (int i = 0; i < COUNT; i++) data[i] = rank * COUNT + i;
  copy(comm, own, data, COUNT * sizeof(int));

  weft_call_options options = {sizeof options};
  options.extra = &direction;
  check(weft_allgather(coll, own, all, COUNT, WEFT_I32, NULL, &options));
  copy(comm, data, all, total * sizeof(int));

  for (int i = 0; i < total; i++) wrong += data[i] != i;
  printf("rank %d has %d wrong elements of %d\n", rank, wrong, total);
  weft_coll_destroy(coll);
  weft_comm_destroy(comm);
  return wrong != 0;
}
