/* Times the device library between two ranks, each call beside what the hardware does without it. */
#include <err.h>
#include <string.h>

#include "tests/bench/device_kernels.h"
#include "tests/bench/timing.h"

typedef struct bench {
  weft_comm *comm;
  weft_stream stream;
  weft_device_info device;
  bool first, on_cpu;
} bench;

static void open_channels(const bench *b, size_t bytes, int count, weft_channel *channels) {
  weft_window *window;
  int peers[count];
  for (int i = 0; i < count; i++) peers[i] = b->first;
  check(weft_window_alloc(b->comm, bytes, &window));
  check(weft_channels_create(window, count, peers, channels));
  if (!channels->remote) errx(1, "the two ranks must be in one domain");
}

enum { MOST_PLACES = 64, PLACE_BYTES = 4096 + 128 };

static double round_trip(const bench *b, const weft_kernel *kernel, const weft_channel *channels, int places) {
  trip_args args = {.trips = b->on_cpu ? 10 : 100, .serves = b->first};
  check(weft_kernel_load(kernel, 1, NULL));
  check(weft_graph_begin(b->stream));
  for (int i = 0; i < places; i++) {
    args.peer = channels[i];
    args.peer.local += (size_t)i * PLACE_BYTES;
    args.peer.remote += (size_t)i * PLACE_BYTES;
    check(weft_launch(kernel, (weft_shape){1, 1}, &args, b->stream));
  }
  return time_capture(b->comm, b->stream) / places / args.trips;
}

/* A round trip depends on how far the polled word lies from the two SMs, so each figure is the mean of the
 * same many places. The first kernel is the bare one. */
static void compare_round_trips(const bench *b, const weft_kernel *const *kernels) {
  int places = b->on_cpu ? 1 : MOST_PLACES;
  weft_channel channels[MOST_PLACES];
  open_channels(b, (size_t)places * PLACE_BYTES, places, channels);
  double bare = 0;
  for (const weft_kernel *const *kernel = kernels; *kernel; kernel++) {
    double each = round_trip(b, *kernel, channels, places);
    if (kernel == kernels) bare = each;
    if (b->first) printf("%-18s%10.3f%10.2f\n", (*kernel)->name, each, each / bare);
  }
}

static uint64_t pattern(size_t index) { return index * 0x9e3779b97f4a7c15; }

/* GB/s from the first rank to the second, by the vendor's copy if there is no `kernel`. */
static double put_rate(const bench *b, put_args args, const weft_kernel *kernel, weft_shape shape) {
  const weft_channel *peer = &args.peer;
  uint64_t *host = malloc(args.bytes);
  for (size_t i = 0; i < args.bytes / 8; i++) host[i] = pattern(i);
  check(weft_memcpy(peer->local, host, args.bytes, b->stream));
  check(weft_memset(peer->local + args.bytes, 0, args.bytes, b->stream));
  check(weft_stream_synchronize(b->stream));
  if (kernel) check(weft_kernel_load(kernel, shape.threads, NULL));
  check(weft_graph_begin(b->stream));
  if (b->first && kernel) check(weft_launch(kernel, shape, &args, b->stream));
  if (b->first && !kernel) check(weft_memcpy(peer->remote + args.bytes, peer->local, args.bytes, b->stream));
  double microseconds = time_capture(b->comm, b->stream);
  check(weft_memcpy(host, peer->local + args.bytes, args.bytes, b->stream));
  check(weft_stream_synchronize(b->stream));
  for (size_t i = 0; i < args.bytes / 8 && !b->first; i++)
    if (host[i] != pattern(i)) errx(1, "word %zu did not arrive", i);
  free(host);
  return (double)args.bytes / microseconds / 1e3;
}

static void compare_puts(const bench *b) {
  put_args args = {.bytes = b->on_cpu ? 1 << 16 : 256 << 20};
  open_channels(b, 2 * args.bytes, 1, &args.peer);
  int threads = b->on_cpu ? b->device.block_threads : 1024, whole = b->device.processors;
  int counts[] = {1, 2, 4, 8, 16, whole, 4 * whole, 16 * whole};
  double copy = put_rate(b, args, NULL, (weft_shape){0});
  if (b->first)
    printf("\nput of %zu bytes, GB/s; the vendor's copy has %.1f\n%6s%12s%12s\n", args.bytes, copy, "blocks",
           "registers", "bulk");
  for (size_t i = 0; i < sizeof counts / sizeof *counts; i++) {
    double by_registers = put_rate(b, args, &put_by_registers, (weft_shape){counts[i], threads});
    double in_bulk = put_rate(b, args, &put_in_bulk, (weft_shape){counts[i], b->device.warp_size});
    if (b->first) printf("%6d%12.1f%12.1f\n", counts[i], by_registers, in_bulk);
  }
  weft_shape fine = {(int)(args.bytes / 32 / 128), 128}; /* as a copy kernel has it: two units a thread */
  double rate = put_rate(b, args, &put_by_registers, b->on_cpu ? (weft_shape){whole, threads} : fine);
  if (b->first) printf("in blocks of 4 KiB: %.1f, %.2f of the copy\n", rate, rate / copy);
}

int main(int argc, char **argv) {
  bench b = {.on_cpu = !strcmp(weft_target(), "cpu")};
  b.comm = join();
  if (argc > 1 || weft_comm_ranks(b.comm) != 2) errx(2, "usage: weft run -n 2 %s", argv[0]);
  check(weft_stream_create(&b.stream));
  check(weft_device_describe(weft_comm_device(b.comm), &b.device));
  b.first = weft_comm_rank(b.comm) == 0;
  if (b.first) printf("%-18s%10s%10s\n", "round trip", "us", "of bare");
  compare_round_trips(&b, (const weft_kernel *[]){&bare_signals, &signals, NULL});
  compare_round_trips(&b, (const weft_kernel *[]){&bare_stores, &packets8, &packets16, &put_packets, NULL});
  compare_puts(&b);
  check(weft_bootstrap_barrier(weft_comm_bootstrap(b.comm)));
  weft_comm_destroy(b.comm);
  return 0;
}
