/* What a library costs besides its kernels: the time and the device memory to make a comm, and the host's time in an
 * eager call. It measures weft, or any library with NCCL's interface. */
#include <dlfcn.h>
#include <err.h>
#include <string.h>
#include <sys/param.h>
#include <weft/coll.h>
#include <weft/weft.h>

#include "examples/check.h"
#include "runtime/base/process.h"
#include "tests/bench/overhead_kernels.h"
#include "tools/bench/bench.h"

static const char usage[] = "usage: weft run -n RANKS overhead [LIBNCCL]\n";

/* A batch is far shorter than a stream's queue, so no call waits for the device. */
enum { COUNT = 256, BATCH = 32, BATCHES = 201, BARE_LAUNCH = -1 };

typedef struct session {
  weft_bootstrap *ranks; /* the benchmark's own, so that nothing of a comm is there beforehand */
  int rank, count;
  int sharers; /* the ranks on this one's device */
  weft_stream stream;
  weft_event *event;
  float *in, *out;
  const char *path;
  nccl *library; /* or else the next two */
  weft_comm *comm;
  weft_coll *coll;
} session;

static double slowest(const session *b, double mine) {
  double all[b->count];
  check(weft_bootstrap_allgather(b->ranks, &mine, all, sizeof mine));
  for (int r = 0; r < b->count; r++) mine = MAX(mine, all[r]);
  return mine;
}

static int count_sharers(const session *b, int device) {
  weft_device_info info;
  uint8_t all[b->count][sizeof info.uuid];
  check(weft_device_describe(device, &info));
  check(weft_bootstrap_allgather(b->ranks, info.uuid, all, sizeof info.uuid));
  int sharers = 0;
  for (int r = 0; r < b->count; r++) sharers += !memcmp(all[r], info.uuid, sizeof info.uuid);
  return sharers;
}

static weft_status call(const session *b, int operation) {
  if (operation == BARE_LAUNCH) {
    WEFT_TRY(weft_launch(&do_nothing, (weft_shape){1, 32}, &(int){0}, b->stream));
    return weft_event_record(b->event, b->stream);
  }
  size_t count = operation == WEFT_ALLGATHER ? COUNT / b->count : COUNT;
  if (b->library) {
    bench_case c = {.operation = operation, .type = WEFT_F32, .op = WEFT_SUM, .count = count, .group = 1};
    return nccl_call(b->library, &c, &(buffers){(char *)b->in, (char *)b->out}, b->stream);
  }
  if (operation == WEFT_ALLGATHER) return weft_allgather(b->coll, b->in, b->out, count, WEFT_F32, b->stream, NULL);
  if (operation == WEFT_BROADCAST) return weft_broadcast(b->coll, b->in, b->out, count, WEFT_F32, 0, b->stream, NULL);
  return weft_allreduce(b->coll, b->in, b->out, count, WEFT_F32, WEFT_SUM, b->stream, NULL);
}

/* Leaves the device's context made and in use, and the library's file read. */
static void prepare(session *b) {
  weft_placement place;
  int devices;
  float ones[COUNT];
  for (int i = 0; i < COUNT; i++) ones[i] = 1;
  if (b->path && !dlopen(b->path, RTLD_NOW)) errx(1, "%s", dlerror());
  check(weft_placement_get(&place));
  check(weft_device_count(&devices));
  check(weft_device_set(place.local_rank % devices));
  check(weft_bootstrap_create(NULL, &b->ranks));
  b->rank = place.rank;
  b->count = place.ranks;
  b->sharers = count_sharers(b, place.local_rank % devices);
  check(weft_stream_create(&b->stream));
  check(weft_event_create(&b->event));
  check(weft_alloc(2 * sizeof ones, (void **)&b->in));
  b->out = b->in + COUNT;
  check(weft_memcpy(b->in, ones, sizeof ones, b->stream));
  check(call(b, BARE_LAUNCH));
  check(weft_stream_synchronize(b->stream));
}

/* By an id, as NCCL's ranks join. */
static void join_weft(session *b) {
  weft_id id;
  if (b->rank == 0) check(weft_id_create(NULL, &id));
  check(weft_bootstrap_broadcast(b->ranks, &id, sizeof id, 0));
  check(weft_comm_create(&(weft_options){sizeof(weft_options), b->rank, b->count, &id}, &b->comm));
  check(weft_coll_create(b->comm, NULL, &b->coll));
}

/* While no rank allocates. */
static double free_mib(const session *b) {
  size_t bytes;
  check(weft_bootstrap_barrier(b->ranks));
  check(weft_device_free_bytes(&bytes));
  check(weft_bootstrap_barrier(b->ranks));
  return (double)bytes / (1 << 20);
}

/* A first call is part of it, since a library may leave connecting and loading until then. */
static void measure_creation(session *b, const char *which) {
  float sums[COUNT];
  check(weft_memset(b->out, 0, sizeof sums, b->stream));
  check(weft_stream_synchronize(b->stream));
  double before = free_mib(b);
  int64_t start = weft_now_ns();
  if (b->path) b->library = nccl_join(b->path, (block_range){0}, b->ranks);
  else join_weft(b);
  check(call(b, WEFT_ALLREDUCE));
  check(weft_stream_synchronize(b->stream));
  double milliseconds = slowest(b, (double)(weft_now_ns() - start) / 1e6);
  double mib = slowest(b, (before - free_mib(b)) / b->sharers);
  check(weft_memcpy(sums, b->out, sizeof sums, b->stream));
  check(weft_stream_synchronize(b->stream));
  for (int i = 0; i < COUNT; i++)
    if (sums[i] != (float)b->count) errx(1, "element %d of the sum is %g, not %d", i, sums[i], b->count);
  if (b->rank == 0) printf("%5d  %-26s%10.1f%14.1f\n", b->count, which, milliseconds, mib);
}

/* Microseconds a call. */
static double time_batch(const session *b, int operation) {
  check(weft_bootstrap_barrier(b->ranks));
  check(call(b, operation)); /* the first after a rest finds the processor's caches cold */
  int64_t start = weft_now_ns();
  for (int i = 0; i < BATCH; i++) check(call(b, operation));
  double each = (double)(weft_now_ns() - start) / 1e3 / BATCH;
  check(weft_stream_synchronize(b->stream));
  return each;
}

/* Batches of the two take turns, so that both see the machine in the same state. */
static void measure_call(const session *b, weft_collective collective) {
  const char *name = weft_collective_name(collective);
  if (weft_bootstrap_agree(b->ranks, call(b, collective)) != WEFT_OK) {
    if (!b->library) errx(1, "%s", weft_last_error());
    if (b->rank == 0) printf("%5d  %-26s%s\n", b->count, name, weft_last_error());
    return;
  }
  int batches = strcmp(weft_target(), "cpu") ? BATCHES : 1;
  double bares[BATCHES], calls[BATCHES];
  for (int i = 0; i < batches; i++) {
    bares[i] = time_batch(b, BARE_LAUNCH);
    calls[i] = time_batch(b, collective);
  }
  weft_sort(bares, batches);
  weft_sort(calls, batches);
  double bare = bares[batches / 2], own = calls[batches / 2];
  double more = slowest(b, own - bare);
  bare = slowest(b, bare);
  own = slowest(b, own);
  if (b->rank == 0) printf("%5d  %-26s%10.2f%14.2f%10.2f\n", b->count, name, own, bare, more);
}

static void leave(const session *b) {
  if (b->library) check(nccl_leave(b->library, NULL, 0));
  weft_coll_destroy(b->coll);
  weft_comm_destroy(b->comm);
}

int main(int argc, char **argv) {
  if (argc > 2 || (argc == 2 && *argv[1] == '-')) return fputs(usage, stderr), 2;
  session first = {.path = argv[1]};
  prepare(&first);
  session second = first;
  if (first.rank == 0) printf("%5s  %-26s%10s%14s\n", "ranks", "a comm and one allreduce", "ms", "MiB a rank");
  measure_creation(&first, "the process's first");
  measure_creation(&second, "a second beside it");
  if (first.rank == 0)
    printf("%5s  %-26s%10s%14s%10s\n", "ranks", "the host in a 1 KiB call", "us", "bare launch", "more");
  measure_call(&second, WEFT_ALLREDUCE);
  measure_call(&second, WEFT_ALLGATHER);
  measure_call(&second, WEFT_BROADCAST);
  check(weft_bootstrap_barrier(first.ranks));
  leave(&first);
  leave(&second);
  weft_event_destroy(first.event);
  weft_stream_destroy(first.stream);
  check(weft_free(first.in));
  weft_bootstrap_destroy(first.ranks);
  return 0;
}
