/* An allreduce of your own, in place: rank r sums slice r of every rank's buffer, and writes it back to all.
 *
 *   weft run -n 4 own_allreduce
 */
#include <weft/device/barrier.h>
#include <weft/device/path.h>

#include "examples/join.h"

enum { COUNT = 100003, BLOCKS = 4, BYTES = COUNT * sizeof(float), BARRIERS = (BYTES + 127) / 128 * 128 };

WEFT_KERNEL(allreduce, weft_barrier, barrier) {
  WEFT_SHARED char *buffers[WEFT_MAX_DOMAIN];
  weft_group block = weft_block();
  int rank = barrier.window.rank, ranks = barrier.window.ranks;
  for (int r = (int)block.index; r < ranks; r += (int)block.size) buffers[r] = weft_pointer(&barrier.window, r, 0);

  size_t slice = ((size_t)BYTES / ranks / 16 + 1) * 16;
  weft_operands slices = weft_listed(buffers, rank * slice, ranks);
  if (!weft_barrier_sync(block, &barrier, weft_block_index())) return; /* every rank's input is there */
  weft_combine(weft_grid(), slices, slices, weft_slice_bytes(slice, BYTES, rank), weft_sum_of(WEFT_F32), NULL);
  weft_barrier_sync(block, &barrier, weft_block_index()); /* and so is every sum, once all blocks have ended */
}

int main(void) {
  weft_comm *comm = join();
  weft_window *window;
  weft_barrier barrier;
  check(weft_window_alloc(comm, BARRIERS + weft_barrier_bytes(comm, BLOCKS), &window));
  check(weft_barrier_place(window, BARRIERS, BLOCKS, &barrier));

  static float data[COUNT];
  int rank = weft_comm_rank(comm), ranks = weft_comm_ranks(comm), wrong = 0;
  for (int i = 0; i < COUNT; i++) data[i] = (float)(i + 2 * rank);
  copy(comm, weft_window_local(window), data, BYTES);
  launch(&allreduce, BLOCKS, 64, &barrier);
  copy(comm, data, weft_window_local(window), BYTES);

  for (int i = 0; i < COUNT; i++) wrong += data[i] != (float)(ranks * (i + ranks - 1));
  printf("rank %d has %d wrong sums of %d\n", rank, wrong, COUNT);
  weft_comm_destroy(comm);
  return wrong != 0;
}
