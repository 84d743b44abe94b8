/* One kernel, any transport: two ranks pass a counter back and forth, and each adds one to it.
 *
 *   weft run -n 2 ping_pong tcp        (or memory, copy, rdma)
 */
#include <weft/device/channel.h>
#include <weft/weft.h>

#include "examples/join.h"

enum { ROUNDS = 100 };

/* Each rank's part of the window holds the word that it receives, then the one that it sends. */
WEFT_KERNEL(play, weft_channel, peer) {
  weft_group self = weft_thread();
  uint64_t *words = (uint64_t *)peer.local;
  bool serves = peer.peer == 1;
  for (int round = 0; round < ROUNDS; round++) {
    if (!serves && !weft_wait(self, &peer)) return;
    words[1] = words[0] + 1;
    weft_put_signal_flush(self, &peer, /*to*/ 0, /*from*/ 8, 8); /* after the flush, words[1] may change again */
    if (serves && !weft_wait(self, &peer)) return;
  }
}

int main(int argc, char **argv) {
  weft_placement place;
  weft_transport transport;
  check(weft_placement_get(&place));
  if (argc != 2 || weft_transport_find(argv[1], &transport) != WEFT_OK || place.ranks != 2)
    return fputs("usage: weft run -n 2 ping_pong auto|memory|copy|tcp|rdma\n", stderr), 2;

  weft_comm *comm = join();
  weft_window *window;
  weft_channel channel;
  weft_channel_options options = {sizeof options, transport};
  int partner = 1 - place.rank;
  check(weft_window_alloc(comm, 16, &window));
  check(weft_channels_create_with(window, 1, &partner, &options, &channel));

  uint64_t count;
  launch(&play, /*blocks*/ 1, /*threads*/ 1, &channel);
  check(weft_stream_synchronize(NULL)); /* first: a copy that waits for the kernel could hold up the proxy's */
  copy(comm, &count, weft_window_local(window), sizeof count);

  if (place.rank == 0) printf("counted to %lu over %s\n", count, weft_transport_name(channel.transport));
  weft_comm_destroy(comm);
  return 0;
}
