/* Packets, which need no signal: every rank tells every other a number, in one hop. The flag comes from an epoch on
 * the device, so the kernel can be launched again, or replayed from a graph, with the same arguments.
 *
 *   weft run -n 4 packets
 */
#include <weft/device/epoch.h>
#include <weft/device/packet.h>
#include <weft/device/window.h>

#include "examples/join.h"

enum { ROUNDS = 5 };

/* Rounds take turns with two rows. Nobody can be two rounds ahead, since each round needs a packet from all. */
typedef struct board {
  uint64_t epoch;
  uint32_t heard[WEFT_MAX_DOMAIN];
  weft_packet8 inboxes[2][WEFT_MAX_DOMAIN];
} board;

typedef struct gossip_args {
  weft_view window;
  weft_watch *watch;
} gossip_args;

/* One thread for each rank. */
WEFT_KERNEL(gossip, gossip_args, a) {
  int peer = (int)weft_thread_index();
  board *mine = (board *)a.window.local, *theirs = (board *)weft_pointer(&a.window, peer, 0);
  uint32_t round = (uint32_t)weft_epoch_next(&mine->epoch);
  weft_packet8_write(&theirs->inboxes[round % 2][a.window.rank], /*data*/ 100 * round + a.window.rank, /*flag*/ round);
  weft_packet8_read(a.watch, peer, &mine->inboxes[round % 2][peer], round, &mine->heard[peer]);
}

int main(void) {
  weft_comm *comm = join();
  weft_window *window;
  check(weft_window_alloc(comm, sizeof(board), &window));
  gossip_args args = {weft_window_view(window), weft_comm_watch(comm)};
  for (int round = 0; round < ROUNDS; round++) launch(&gossip, 1, args.window.ranks, &args);

  board end;
  copy(comm, &end, args.window.local, sizeof end);
  printf("rank %d heard %u from the first and %u from the last\n", args.window.rank, end.heard[0],
         end.heard[args.window.ranks - 1]);
  weft_comm_destroy(comm);
  return 0;
}
