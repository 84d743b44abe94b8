/* Each rank sends a pattern to each other, over the channel that a job would use. It is timed, and then compared. */
#include "runtime/base/process.h"
#include "tools/cli/job.h"
#include "tools/cli/pattern.h"
#include "tools/cli/shared.h"
#include "tools/doctor/doctor.h"
#include "tools/doctor/kernels.h"

enum {
  PERIOD = 251, /* a prime, so that data in the wrong place shows */
  TIMED_PUTS = 4,
  FEW_RANKS = 16, /* up to this many, one pair is timed at a time, and there is a table */
};

/* The window has a half to send, a half to receive, and this. */
typedef struct key {
  uint64_t pattern[PERIOD], wrong;
} key;

typedef struct rig {
  doctor *d;
  weft_comm *comm;
  weft_window *window;
  weft_stream stream;
  weft_shape grid, block;
  size_t bytes;
} rig;

static void settle(const rig *r) {
  check(weft_stream_synchronize(r->stream));
  check(weft_comm_status(r->comm));
}

/* Runs write_pattern or compare_pattern on a half, with the pattern of `sender`. Returns the wrong words. */
static uint64_t apply_pattern(const rig *r, const weft_kernel *kernel, int half, int sender) {
  char *local = weft_window_local(r->window);
  key k = {.wrong = 0}, *on_device = (key *)(local + 2 * r->bytes);
  for (int i = 0; i < PERIOD; i++)
    k.pattern[i] = (sender * PERIOD + i + 1) * UINT64_C(0x9e3779b97f4a7c15); /* odd, so all differ */
  pattern_args args = {local + half * r->bytes, r->bytes / 8, 8, PERIOD, on_device->pattern, &on_device->wrong};
  check(weft_memcpy(on_device, &k, sizeof k, r->stream));
  check(weft_launch(kernel, r->grid, &args, r->stream));
  check(weft_memcpy(&k.wrong, &on_device->wrong, sizeof k.wrong, r->stream));
  settle(r);
  return k.wrong;
}

/* Returns gigabytes a second. A port channel takes the half as one request. */
static float send_halves(const rig *r, weft_channel channel, int puts) {
  link_args args = {channel, r->bytes};
  int64_t start = weft_now_ns();
  for (int i = 0; i < puts; i++) check(weft_launch(&put_half, channel.remote ? r->grid : r->block, &args, r->stream));
  check(weft_launch(&announce_half, r->block, &args, r->stream));
  settle(r);
  return (float)r->bytes * (float)puts / (float)(weft_now_ns() - start);
}

/* Each rank sends to the one `distance` above it. It fills in the pair that it sends on, and the one it receives on. */
static void run_round(const rig *r, int distance, pair *sent, pair *received) {
  const doctor *d = r->d;
  int above = (d->rank + distance) % d->ranks, below = (d->rank - distance + d->ranks) % d->ranks;
  weft_channel channels[2];
  check(weft_channels_create(r->window, 2, (int[]){above, below}, channels));
  bool crossed = above == below && d->rank > above; /* two channels to one peer pair up in their order */
  weft_channel out = channels[crossed], in = channels[!crossed];
  int turns = d->ranks <= FEW_RANKS ? d->ranks : 1;
  for (int turn = 0; turn < turns; turn++) {
    check(weft_bootstrap_barrier(d->bootstrap));
    if (turn != d->rank % turns) continue;
    send_halves(r, out, 1);
    sent[above] = (pair){send_halves(r, out, TIMED_PUTS), out.transport};
  }
  check(weft_bootstrap_barrier(d->bootstrap));
  for (int i = 0; i < 2; i++) check(weft_launch(&await_half, r->block, &(link_args){in}, r->stream));
  received[below].wrong_words = apply_pattern(r, &compare_pattern, 1, below);
}

static void print_rates(const doctor *d, const pair *pairs) {
  for (int from = 0; from < d->ranks && d->json; from++)
    for (int to = 0; to < d->ranks; to++) {
      pair p = pairs[from * d->ranks + to];
      if (from != to)
        printf("{\"check\": \"pair\", \"from\": %d, \"to\": %d, \"transport\": \"%s\", \"gb_per_s\": %.6g}\n", from, to,
               weft_transport_name(p.transport), p.gbps);
    }
  if (d->json || d->ranks > FEW_RANKS) return;
  printf("%24s%-9s", "", "GB/s, to");
  for (int to = 0; to < d->ranks; to++) printf("%8d", to);
  for (int from = 0; from < d->ranks; from++) {
    printf("\n%24sfrom %-4d", "", from);
    for (int to = 0; to < d->ranks; to++) {
      if (to == from) printf("%8s", "-");
      else printf("%8.1f", pairs[from * d->ranks + to].gbps);
    }
  }
  putchar('\n');
}

static rig make_rig(doctor *d, weft_comm *comm, size_t bytes) {
  weft_device_info device;
  check(weft_device_describe(d->device, &device));
  rig r = {d, comm, .grid = {2 * device.processors, device.block_threads}, {1, device.warp_size}, bytes};
  const weft_kernel *kernels[] = {&write_pattern, &compare_pattern, &put_half, &announce_half, &await_half};
  for (size_t i = 0; i < sizeof kernels / sizeof *kernels; i++)
    check(weft_kernel_load(kernels[i], device.block_threads, NULL));
  check(weft_stream_create(&r.stream));
  check(weft_window_alloc(comm, 2 * bytes + sizeof(key), &r.window));
  return r;
}

void check_links(doctor *d, weft_comm *comm, size_t bytes) {
  rig r = make_rig(d, comm, bytes);
  WEFT_SCOPED pair *sent = allocate(d->ranks, sizeof *sent), *received = allocate(d->ranks, sizeof *received);
  apply_pattern(&r, &write_pattern, 0, d->rank);
  for (int distance = 1; distance < d->ranks; distance++) run_round(&r, distance, sent, received);
  weft_stream_destroy(r.stream);

  WEFT_SCOPED pair *pairs = gather(d, sent, d->ranks * sizeof *sent);
  WEFT_SCOPED pair *by_receiver = gather(d, received, d->ranks * sizeof *received);
  if (d->rank != 0) return;
  for (int from = 0; from < d->ranks; from++)
    for (int to = 0; to < d->ranks; to++)
      pairs[from * d->ranks + to].wrong_words = by_receiver[to * d->ranks + from].wrong_words;
  publish_alone(d, "peer stores", judge_stores(pairs, d->ranks));
  for (weft_transport transport = WEFT_TRANSPORT_MEMORY; transport < WEFT_TRANSPORTS; transport++)
    publish_alone(d, "bandwidth", judge_rates(pairs, d->ranks, transport));
  print_rates(d, pairs);
}
