/* Signals in turn: pairs of ranks hit a number to and fro, and each adds one to it.
 *
 *   weft run -n 2 ping_pong
 */
#include <weft/device/channel.h>

#include "examples/join.h"

enum { RALLIES = 100 };

typedef struct game {
  weft_channel peer;
  bool serves;
} game;

/* The ball is the window's one word. Whoever has been signalled last owns it, on both sides. */
WEFT_KERNEL(play, game, g) {
  weft_group thread = weft_thread();
  uint64_t *ball = (uint64_t *)g.peer.local;
  for (int rally = 0; rally < RALLIES; rally++) {
    if (!g.serves && !weft_wait(thread, &g.peer)) return;
    ++*ball;
    weft_put(thread, &g.peer, /*to*/ 0, /*from*/ 0, sizeof *ball);
    weft_signal(thread, &g.peer);
    if (g.serves && !weft_wait(thread, &g.peer)) return;
  }
}

int main(void) {
  weft_comm *comm = join();
  weft_window *window;
  game g;
  int rank = weft_comm_rank(comm), partner = rank ^ 1;
  uint64_t hits;
  check(weft_window_alloc(comm, sizeof hits, &window));
  check(weft_channels_create(window, 1, &partner, &g.peer));
  g.serves = rank < partner;

  launch(&play, 1, 1, &g);
  copy(comm, &hits, weft_window_local(window), sizeof hits);
  printf("rank %d counted %d hits\n", rank, (int)hits);
  weft_comm_destroy(comm);
  return 0;
}
