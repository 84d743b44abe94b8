/* A kernel of your own: pairs of ranks swap a buffer over a channel. It needs only libweft.a and libc.
 *
 *   weft run -n 2 swap        (or torchrun, mpirun, srun)
 */
#include <weft/device/channel.h>

#include "examples/join.h"

enum { BYTES = 64 };

/* Each rank's part of the window holds what it sends, then room for what it receives. */
WEFT_KERNEL(swap, weft_channel, peer) {
  weft_group block = weft_block();
  weft_put(block, &peer, /*to*/ BYTES, /*from*/ 0, BYTES);
  weft_signal(block, &peer);
  weft_flush(block, &peer);
  weft_wait(block, &peer);
}

int main(void) {
  weft_comm *comm = join();
  weft_window *window;
  weft_channel channel;
  int rank = weft_comm_rank(comm), partner = (rank ^ 1) < weft_comm_ranks(comm) ? rank ^ 1 : rank;
  check(weft_window_alloc(comm, (size_t)2 * BYTES, &window));
  check(weft_channels_create(window, 1, &partner, &channel));

  char *memory = (char *)weft_window_local(window), sent[BYTES] = "", received[BYTES];
  snprintf(sent, sizeof sent, "greetings from rank %d", rank);
  copy(comm, memory, sent, BYTES);
  launch(&swap, /*blocks*/ 1, /*threads*/ 64, &channel);
  copy(comm, received, memory + BYTES, BYTES);

  printf("rank %d received \"%s\"\n", rank, received);
  weft_comm_destroy(comm);
  return 0;
}
