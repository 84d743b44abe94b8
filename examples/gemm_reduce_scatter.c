/* A matrix product whose epilogue does the reduce-scatter. Each rank has a part of the inner dimension, and owns
 * some rows of C = A B. A block multiplies one tile, and sends it to its owner while it multiplies the next. The
 * owner adds the tiles in rank order, so the bits do not depend on which came first.
 *
 *   weft run -n 4 gemm_reduce_scatter
 */
#include <weft/device/epoch.h>
#include <weft/device/flags.h>
#include <weft/device/tile.h>

#include "examples/join.h"

enum {
  SIDE = 16,
  TILE = SIDE * SIDE,
  ACROSS = 3,
  DOWN = 2,
  OWNED = ACROSS * DOWN
}; /* a rank owns DOWN rows of tiles */
enum { K = 64, N = ACROSS * SIDE, MOST_RANKS = 8, BLOCKS = 4 };

typedef struct buffers {
  float a[MOST_RANKS * DOWN * SIDE][K], b[K][N];
  float c[OWNED][TILE], inboxes[2][OWNED][MOST_RANKS][TILE]; /* launches take turns with the two */
  uint64_t epoch, flags[OWNED][MOST_RANKS];
} buffers;

/* This thread's element of the tile at (`row`, `column`). */
WEFT_INLINE float multiply(const buffers *mine, int row, int column) {
  WEFT_SHARED float a[SIDE][SIDE], b[SIDE][SIDE];
  uint32_t y = weft_thread_index() / SIDE, x = weft_thread_index() % SIDE;
  float sum = 0;
  for (int k = 0; k < K; k += SIDE) {
    a[y][x] = mine->a[row * SIDE + y][k + x];
    b[y][x] = mine->b[k + y][column * SIDE + x];
    weft_block_sync();
    for (int i = 0; i < SIDE; i++) sum += a[y][i] * b[i][x];
    weft_block_sync();
  }
  return sum;
}

/* Tiles are counted across all ranks: tile t is number t % OWNED of rank t / OWNED. */
WEFT_INLINE void announce(const weft_flags *flags, int t, uint64_t epoch) {
  weft_tile_complete(weft_block());
  weft_flag_set(weft_block(), flags, t / OWNED, t % OWNED * MOST_RANKS + flags->window.rank, epoch);
}

WEFT_BOUNDED_KERNEL(gemm, TILE, weft_flags, flags) {
  WEFT_SHARED __attribute__((aligned(16))) float tile[TILE];
  weft_group block = weft_block();
  buffers *mine = (buffers *)flags.window.local;
  int rank = flags.window.rank, ranks = flags.window.ranks, first = (int)weft_block_index(), sent = -1;
  uint64_t epoch = weft_epoch_next(&mine->epoch);

  for (int t = first; t < ranks * OWNED; sent = t, t += BLOCKS) {
    float element = multiply(mine, t / ACROSS, t % ACROSS);
    if (sent >= 0) announce(&flags, sent, epoch);
    tile[block.index] = element;
    buffers *owner = (buffers *)weft_pointer(&flags.window, t / OWNED, 0);
    weft_tile_put(block, owner->inboxes[epoch % 2][t % OWNED][rank], tile, sizeof tile);
  }
  if (sent >= 0) announce(&flags, sent, epoch);

  for (int t = first; t < OWNED; t += BLOCKS) {
    for (int r = 0; r < ranks; r++)
      if (!weft_flag_wait(block, &flags, t * MOST_RANKS + r, epoch, r)) return;
    weft_operands parts = weft_strided(mine->inboxes[epoch % 2][t], sizeof tile, ranks);
    weft_combine(block, weft_buffer(mine->c[t]), parts, sizeof tile, weft_sum_of(WEFT_F32), NULL);
  }
}

/* Of the whole matrices, in which `k` runs over all ranks' parts. */
static float a_at(int row, int k) { return (float)((row * 7 + k * 3) % 11 - 5); }
static float b_at(int k, int column) { return (float)((k * 5 + column * 2) % 13 - 6); }

int main(void) {
  weft_comm *comm = join();
  int rank = weft_comm_rank(comm), ranks = weft_comm_ranks(comm), wrong = 0;
  if (ranks > MOST_RANKS) return fprintf(stderr, "run at most %d ranks\n", MOST_RANKS), 2;
  weft_window *window;
  weft_flags flags;
  check(weft_window_alloc(comm, sizeof(buffers), &window));
  check(weft_flags_place(window, offsetof(buffers, flags), OWNED * MOST_RANKS, &flags));

  static buffers host;
  for (int k = 0; k < K; k++) {
    for (int row = 0; row < ranks * DOWN * SIDE; row++) host.a[row][k] = a_at(row, rank * K + k);
    for (int column = 0; column < N; column++) host.b[k][column] = b_at(rank * K + k, column);
  }
  copy(comm, weft_window_local(window), &host, offsetof(buffers, c)); /* peers may be writing the rest already */
  for (int again = 0; again < 3; again++) launch(&gemm, BLOCKS, TILE, &flags);
  copy(comm, &host, weft_window_local(window), offsetof(buffers, inboxes));

  for (int i = 0; i < OWNED * TILE; i++) {
    int t = rank * OWNED + i / TILE, row = t / ACROSS * SIDE + i % TILE / SIDE, column = t % ACROSS * SIDE + i % SIDE;
    float exact = 0;
    for (int k = 0; k < ranks * K; k++) exact += a_at(row, k) * b_at(k, column);
    wrong += host.c[i / TILE][i % TILE] != exact;
  }
  printf("rank %d has %d wrong elements of %d\n", rank, wrong, OWNED * TILE);
  weft_comm_destroy(comm);
  return wrong != 0;
}
