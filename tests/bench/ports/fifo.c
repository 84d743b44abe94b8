/* Times a FIFO whose handler only counts: the rate of requests from many threads, and the round trip of one.
 *
 *   fifo [REQUESTS_A_THREAD]
 */
#include <weft/device/fifo.h>

#include "tests/bench/timing.h"

typedef struct push_args {
  weft_fifo *fifo;
  uint64_t requests;
  bool awaits;
} push_args;

WEFT_KERNEL(push, push_args, a) {
  uint64_t ticket = 0;
  for (uint64_t i = 0; i < a.requests; i++) {
    weft_request request = {i, weft_thread_index(), 1, 0, 0, 0};
    if (!weft_fifo_push(a.fifo, request, &ticket) || (a.awaits && !weft_fifo_await(a.fifo, ticket))) return;
  }
  weft_fifo_await(a.fifo, ticket);
}

static weft_status count(void *total, const weft_request *request) {
  *(uint64_t *)total += request->bytes;
  return WEFT_OK;
}

/* Microseconds for each request of a thread. */
static double time_pushes(weft_comm *comm, weft_stream stream, push_args args, int threads, uint64_t *total) {
  weft_shape shape = {1, threads, false};
  *total = 0;
  check(weft_launch(&push, shape, &args, stream));
  check(weft_stream_synchronize(stream));
  check(weft_comm_status(comm));
  if (*total != threads * args.requests) fprintf(stderr, "%lu requests arrived\n", *total), exit(1);
  check(weft_graph_begin(stream));
  check(weft_launch(&push, shape, &args, stream));
  double microseconds = time_capture(comm, stream);
  return microseconds / (double)args.requests;
}

int main(int argc, char **argv) {
  char *end = NULL;
  long requests = argc == 2 ? strtol(argv[1], &end, 10) : 2000;
  if (argc > 2 || (end && *end) || requests < 1) return fputs("usage: fifo [REQUESTS_A_THREAD]\n", stderr), 2;

  uint64_t total;
  weft_proxy *proxy;
  weft_stream stream;
  weft_proxy_options options = {sizeof options, count, NULL, &total, 0};
  weft_comm *comm = join();
  check(weft_stream_create(&stream));
  check(weft_proxy_create(comm, &options, &proxy));
  check(weft_proxy_start(proxy));

  push_args args = {weft_proxy_fifo(proxy), (uint64_t)requests, false};
  static const int counts[] = {1, 16, 128, 1024};
  printf("threads  million requests/s\n");
  for (int i = 0; i < 4; i++)
    printf("%7d  %18.2f\n", counts[i], counts[i] / time_pushes(comm, stream, args, counts[i], &total));
  args.awaits = true;
  printf("round trip: %.2f us\n", time_pushes(comm, stream, args, 1, &total));

  weft_proxy_destroy(proxy);
  weft_comm_destroy(comm);
  weft_stream_destroy(stream);
  return 0;
}
