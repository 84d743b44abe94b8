/* A kernel of your own: pairs of ranks swap a buffer over a channel. It needs only libweft.a and libc.
 *
 *   weft run -n 2 swap        (or torchrun, mpirun, srun)
 */
#include <weft/device/channel.h>
#include <weft/weft.h>

#include "examples/check.h"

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
  weft_placement place;
  int devices;
  check(weft_placement_get(&place));
  check(weft_device_count(&devices));
  check(weft_device_set(place.local_rank % devices));

  weft_comm *comm;
  weft_window *window;
  weft_channel channel;
  int partner = (place.rank ^ 1) < place.ranks ? place.rank ^ 1 : place.rank;
  check(weft_comm_create(NULL, &comm));
  check(weft_window_alloc(comm, (size_t)2 * BYTES, &window));
  check(weft_channels_create(window, 1, &partner, &channel));

  char *memory = (char *)weft_window_local(window), sent[BYTES] = "", received[BYTES];
  snprintf(sent, sizeof sent, "greetings from rank %d", place.rank);
  weft_shape shape = {/*blocks*/ 1, /*threads*/ 64, /*early*/ false};
  check(weft_memcpy(memory, sent, BYTES, NULL));
  check(weft_launch(&swap, shape, &channel, NULL));
  check(weft_memcpy(received, memory + BYTES, BYTES, NULL));
  check(weft_stream_synchronize(NULL));
  check(weft_comm_status(comm)); /* had the wait failed, this would say why */

  printf("rank %d received \"%s\"\n", place.rank, received);
  weft_comm_destroy(comm);
  return 0;
}
