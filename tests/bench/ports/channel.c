/* Times puts from rank 0 to rank 1, each with a signal that rank 1 answers. The time is that of the whole round trip.
 *
 *   weft run -n 2 channel [--host] TRANSPORT BYTES...
 */
#include <string.h>
#include <weft/device/channel.h>

#include "tests/bench/timing.h"

typedef struct volley_args {
  weft_channel peer;
  size_t bytes;
  int rounds;
} volley_args;

WEFT_KERNEL(volley, volley_args, a) {
  weft_group block = weft_block();
  for (int round = 0; round < a.rounds; round++) {
    if (a.peer.peer == 1) weft_put_signal(block, &a.peer, 0, 0, a.bytes);
    if (!weft_wait(block, &a.peer)) return;
    if (a.peer.peer == 0) weft_signal(block, &a.peer);
  }
}

static int usage(void) { return fputs("usage: weft run -n 2 channel [--host] TRANSPORT BYTES...\n", stderr), 2; }

static void copy_now(void *to, const void *from, size_t bytes, weft_stream stream) {
  check(weft_memcpy(to, from, bytes, stream));
  check(weft_stream_synchronize(stream));
}

static void measure(weft_comm *comm, weft_stream stream, bool on_host, weft_transport transport, size_t bytes) {
  int rank = weft_comm_rank(comm), partner = 1 - rank;
  weft_window *window;
  weft_channel_options options = {sizeof options, transport};
  volley_args args;
  args.bytes = bytes;
  args.rounds = bytes > 16 << 20 ? 1 : bytes > 64 << 10 ? 10 : 100;
  check((on_host ? weft_window_alloc_host : weft_window_alloc)(comm, bytes, &window));
  check(weft_channels_create_with(window, 1, &partner, &options, &args.peer));

  uint8_t *sent = (uint8_t *)malloc(bytes), *found = (uint8_t *)malloc(bytes);
  for (size_t at = 0; at < bytes; at++) sent[at] = (uint8_t)(1 + at % 251);
  if (rank == 0) copy_now(args.peer.local, sent, bytes, stream);
  weft_shape shape = {1, args.peer.remote ? 256 : 1, false};
  check(weft_kernel_load(&volley, shape.threads, NULL));
  check(weft_graph_begin(stream));
  check(weft_launch(&volley, shape, &args, stream));
  double microseconds = time_capture(comm, stream) / args.rounds;
  copy_now(found, args.peer.local, bytes, stream);
  if (memcmp(sent, found, bytes) != 0) fprintf(stderr, "rank %d has the wrong data\n", rank), exit(1);

  if (rank == 0)
    printf("%-9s  %-6s  %10zu  %10.1f  %7.2f\n", weft_transport_name(args.peer.transport), on_host ? "host" : "device",
           bytes, microseconds, (double)bytes / microseconds / 1e3);
  free(sent);
  free(found);
  weft_window_destroy(window);
}

int main(int argc, char **argv) {
  bool on_host = argc > 1 && !strcmp(argv[1], "--host");
  int first = 2 + on_host;
  weft_transport transport;
  if (argc <= first || weft_transport_find(argv[first - 1], &transport) != WEFT_OK) return usage();
  for (int i = first; i < argc; i++)
    if (argv[i][strspn(argv[i], "0123456789")] || !strtoul(argv[i], NULL, 10)) return usage();

  weft_placement place;
  weft_stream stream;
  check(weft_placement_get(&place));
  if (place.ranks != 2) return usage();
  weft_comm *comm = join();
  check(weft_stream_create(&stream));
  if (place.rank == 0) printf("transport  memory       bytes          us     GB/s\n");
  for (int i = first; i < argc; i++) measure(comm, stream, on_host, transport, strtoul(argv[i], NULL, 10));
  weft_comm_destroy(comm);
  weft_stream_destroy(stream);
  return 0;
}
