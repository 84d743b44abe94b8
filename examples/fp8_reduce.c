/* A sum that sends a quarter of the bytes: each rank stores its f32 values as e4m3, with a scale for each 128, and
 * then adds up all ranks' in f32.
 *
 *   weft run -n 4 fp8_reduce
 */
#include <math.h>
#include <weft/device/barrier.h>
#include <weft/device/scale.h>

#include "examples/join.h"

enum { BLOCKS = 4, THREADS = 128, EACH = 16, LANES = 128 / EACH, ALL = BLOCKS * THREADS, COUNT = ALL * EACH };

typedef struct buffers {
  float values[ALL][EACH], scales[ALL / LANES];
  weft_pair codes[ALL];
} buffers;

WEFT_BOUNDED_KERNEL(sum_in_fp8, THREADS, weft_barrier, barrier) {
  buffers *mine = (buffers *)barrier.window.local;
  uint32_t me = weft_grid().index;
  float values[EACH], sums[EACH] = {0};
  weft_pair codes;
  for (int i = 0; i < EACH; i++) values[i] = mine->values[me][i];
  weft_scaling scaling = weft_scaling_for(weft_absolute_max(weft_lanes(LANES), values, EACH), WEFT_E4M3, false);
  weft_quantize(&codes, WEFT_E4M3, values, EACH, scaling);
  mine->codes[me] = codes;
  if (me % LANES == 0) mine->scales[me / LANES] = scaling.scale;

  if (!weft_barrier_sync(weft_block(), &barrier, weft_block_index())) return;
  for (int r = 0; r < barrier.window.ranks; r++) {
    const buffers *theirs = (const buffers *)weft_pointer(&barrier.window, r, 0);
    codes = theirs->codes[me];
    weft_dequantize(values, &codes, WEFT_E4M3, EACH, theirs->scales[me / LANES]);
    for (int i = 0; i < EACH; i++) sums[i] += values[i];
  }
  for (int i = 0; i < EACH; i++) mine->values[me][i] = sums[i];
  weft_barrier_sync(weft_block(), &barrier, weft_block_index()); /* nobody reads the codes any more */
}

/* Runs of 128 differ in size by up to 2^60, which no single scale could span. */
static float value(int rank, int i) { return ldexpf(1.5F + sinf((float)(i + 7 * rank)), i / 128 % 61 - 30); }

int main(void) {
  weft_comm *comm = join();
  weft_window *window;
  weft_barrier barrier;
  check(weft_window_alloc(comm, sizeof(buffers) + weft_barrier_bytes(comm, BLOCKS), &window));
  check(weft_barrier_place(window, sizeof(buffers), BLOCKS, &barrier));

  static float data[COUNT];
  for (int i = 0; i < COUNT; i++) data[i] = value(weft_comm_rank(comm), i);
  copy(comm, weft_window_local(window), data, sizeof data);
  launch(&sum_in_fp8, BLOCKS, THREADS, &barrier);
  copy(comm, data, weft_window_local(window), sizeof data);

  int near = 0; /* e4m3 has four significant bits */
  for (int i = 0; i < COUNT; i++) {
    float exact = 0;
    for (int r = 0; r < weft_comm_ranks(comm); r++) exact += value(r, i);
    near += fabsf(data[i] - exact) <= exact / 16;
  }
  printf("rank %d has %d of %d sums within a sixteenth\n", weft_comm_rank(comm), near, COUNT);
  weft_comm_destroy(comm);
  return near != COUNT;
}
