/* Two machines and no launcher. weft finds out that they share no memory, and takes RDMA if both have it, or else TCP.
 *
 *   node0$ openssl rand -hex 16 >secret && scp secret node1:
 *   node0$ WEFT_SECRET=$(cat secret) two_hosts 0 node0:29400
 *   node1$ WEFT_SECRET=$(cat secret) two_hosts 1 node0:29400
 */
#include <string.h>
#include <weft/device/channel.h>
#include <weft/weft.h>

#include "examples/join.h"

enum { WORDS = 1 << 18 };

#define BYTES (WORDS * sizeof(uint64_t))

/* Each rank's part of the window holds what it sends, what it receives, and then the sum of that. */
WEFT_KERNEL(swap_and_sum, weft_channel, peer) {
  weft_group block = weft_block();
  uint64_t *out = (uint64_t *)peer.local, *in = out + WORDS, sum = 0;
  for (uint32_t i = block.index; i < WORDS; i += block.size) out[i] = i + peer.peer;
  weft_sync(block);
  weft_put_signal(block, &peer, /*to*/ BYTES, /*from*/ 0, BYTES);
  if (!weft_wait(block, &peer)) return;
  for (uint32_t i = block.index; i < WORDS; i += block.size) sum += in[i];
  weft_add_relaxed(&in[WORDS], sum);
}

int main(int argc, char **argv) {
  if (argc != 3 || (strcmp(argv[1], "0") != 0 && strcmp(argv[1], "1") != 0))
    return fputs("usage: two_hosts 0|1 HOST:PORT, where rank 0 is to listen\n", stderr), 2;
  weft_options options;
  memset(&options, 0, sizeof options);
  options.size = sizeof options;
  options.rank = argv[1][0] - '0';
  options.ranks = 2;
  options.address = argv[2];

  weft_comm *comm;
  weft_window *window;
  weft_channel channel;
  int partner = 1 - options.rank;
  check(weft_comm_create(&options, &comm));
  check(weft_window_alloc(comm, 2 * BYTES + sizeof(uint64_t), &window));
  check(weft_channels_create(window, 1, &partner, &channel));

  uint64_t sum;
  launch(&swap_and_sum, /*blocks*/ 1, /*threads*/ 64, &channel);
  check(weft_stream_synchronize(NULL));
  copy(comm, &sum, channel.local + 2 * BYTES, sizeof sum);

  printf("rank %d received the sum %lu over %s\n", options.rank, sum, weft_transport_name(channel.transport));
  weft_comm_destroy(comm); /* delivers what the peer has yet to receive */
  return 0;
}
