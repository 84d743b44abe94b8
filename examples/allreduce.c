/* Four ranks, here threads of one process, sum their buffers, check the sums, and time the call.
 *
 *   ./bazelw run //examples:allreduce
 */
#include <pthread.h>
#include <string.h>
#include <time.h>
#include <weft/coll.h>
#include <weft/weft.h>

#include "examples/check.h"

enum { RANKS = 4, LARGEST = 4 << 20 };

static weft_id id;
static int devices;

static double microseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec * 1e6 + (double)now.tv_nsec / 1e3;
}

static void check_sums(weft_coll *coll, int rank, float *in, float *out, size_t count, weft_stream stream) {
  float *host = malloc(count * sizeof *host);
  for (size_t i = 0; i < count; i++) host[i] = (float)((rank + 1) * (i % 1000));
  check(weft_memcpy(in, host, count * sizeof *host, stream));
  check(weft_allreduce(coll, in, out, count, WEFT_F32, WEFT_SUM, stream, NULL));
  check(weft_stream_synchronize(stream));
  check(weft_memcpy(host, out, count * sizeof *host, stream));
  check(weft_stream_synchronize(stream));
  for (size_t i = 0; i < count; i++) {
    if (host[i] == (float)((1 + 2 + 3 + 4) * (i % 1000))) continue;
    fprintf(stderr, "rank %d: element %zu of %zu is wrong: %g\n", rank, i, count, host[i]);
    exit(1);
  }
  free(host);
}

/* In a graph, as an inference engine would make the calls. */
static double time_calls(weft_comm *comm, weft_coll *coll, float *in, float *out, size_t count, weft_stream stream) {
  int calls = strcmp(weft_target(), "cpu") != 0 ? 200 : 5;
  weft_graph *graph;
  check(weft_graph_begin(stream));
  for (int i = 0; i < calls; i++) check(weft_allreduce(coll, in, out, count, WEFT_F32, WEFT_SUM, stream, NULL));
  check(weft_graph_end(stream, &graph));
  double elapsed = 0;
  for (int round = 0; round < 2; round++) { /* the first only warms up */
    check(weft_bootstrap_barrier(weft_comm_bootstrap(comm)));
    double start = microseconds();
    check(weft_graph_launch(graph, stream));
    check(weft_stream_synchronize(stream));
    elapsed = microseconds() - start;
  }
  check(weft_comm_status(comm));
  weft_graph_destroy(graph);
  return elapsed / calls;
}

static void *run_rank(void *argument) {
  int rank = *(int *)argument;
  weft_options options = {sizeof options, .rank = rank, .ranks = RANKS, .id = &id};
  weft_comm *comm;
  weft_coll *coll;
  weft_window *window;
  weft_stream stream;
  check(weft_device_set(rank % devices));
  check(weft_stream_create(&stream));
  check(weft_comm_create(&options, &comm));
  check(weft_coll_create(comm, NULL, &coll));

  /* Any device memory would do. In a window, large calls need no copy. */
  check(weft_window_alloc(comm, (size_t)2 * LARGEST, &window));
  float *in = weft_window_local(window), *out = (float *)((char *)in + LARGEST);

  for (size_t bytes = 1024; bytes <= LARGEST; bytes *= 4) {
    check_sums(coll, rank, in, out, bytes / sizeof(float), stream);
    double each = time_calls(comm, coll, in, out, bytes / sizeof(float), stream);
    weft_call_options choice = {.size = sizeof choice};
    check(weft_coll_choice(coll, &(weft_call){WEFT_ALLREDUCE, .count = bytes / sizeof(float), .type = WEFT_F32}, NULL,
                           &choice));
    if (rank == 0) printf("%10zu  %-15s%7d%12.1f\n", bytes, choice.algorithm, choice.blocks, each);
  }

  weft_coll_destroy(coll);
  weft_comm_destroy(comm);
  weft_stream_destroy(stream);
  return NULL;
}

int main(void) {
  /* Threads that share a GPU wait for each other in kernels, so each needs a hardware queue of its own. */
  setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 0);
  weft_device_info device;
  check(weft_device_count(&devices));
  check(weft_device_describe(0, &device));
  if (strcmp(weft_target(), "cpu") == 0) printf("%d ranks on the CPU target\n", RANKS);
  else printf("%d ranks on %d x %s (%s)\n", RANKS, devices < RANKS ? devices : RANKS, device.name, weft_target());
  printf("%10s  %-15s%7s%12s\n", "bytes", "algorithm", "blocks", "us a call");

  check(weft_id_create("lo", &id));
  pthread_t threads[RANKS];
  int ranks[RANKS];
  for (int r = 0; r < RANKS; r++) {
    ranks[r] = r;
    pthread_create(&threads[r], NULL, run_rank, &ranks[r]);
  }
  for (int r = 0; r < RANKS; r++) pthread_join(threads[r], NULL);
  printf("All sums are right.\n");
  return 0;
}
