/* Each schedule moves between ranks exactly the bytes that it cannot do without. */
#include <string.h>

#include "tests/collectives/fixture.h"
#include "tests/harness/traffic.h"

/* Of a part. Any number of ranks up to 8 cuts it into whole lines. */
enum { BYTES = 840 * 128 };

typedef struct totals {
  uint64_t mapped, multicast, network;
} totals;

static totals measure_once(const fixture *f, trial t) {
  rank *r = f->r;
  prepare(f, &t);
  meter *m = start_meter(r);
  OK(start(f, &t, r->stream));
  traffic own = stop_meter(m);
  verify(f, &t);
  totals all[MOST_TEST_RANKS], sum = {0};
  totals mine = {own.all.stored + own.all.loaded, own.multicast_stored + own.multicast_loaded,
                 own.all.put + own.all.got};
  OK(weft_bootstrap_allgather(weft_comm_bootstrap(r->comm), &mine, all, sizeof mine));
  for (int i = 0; i < r->count; i++)
    sum.mapped += all[i].mapped, sum.multicast += all[i].multicast, sum.network += all[i].network;
  return sum;
}

static uint64_t one(const trial *t, int owner, size_t index) { return (void)owner, (void)index, encode(1, t->type); }

/* Over all ranks, and less the descriptors, which a call of nothing has too. Barriers through a switch and the headers
 * of network slots are counted, so those two may be up to a hundredth more. */
static void expect_bytes(const fixture *f, trial t, double mapped, double multicast, double network) {
  t.root = 1, t.value = one, t.blocks = 2, t.threads = 8 * warp_size(f->r);
  totals idle = measure_once(f, t);
  t.count = BYTES / weft_type_bytes(t.type);
  totals busy = measure_once(f, t);
  double got[] = {(double)(busy.mapped - idle.mapped) / BYTES, (double)busy.multicast / BYTES,
                  (double)busy.network / BYTES};
  EXPECT_THAT(busy.mapped - idle.mapped == (uint64_t)(mapped * BYTES + 0.5) && got[1] >= multicast &&
                  got[1] <= multicast * 1.01 && got[2] >= network && got[2] <= network * 1.01,
              "%s by %s moved %g parts by memory, %g by multicast and %g by network, not %g, %g and %g",
              weft_collective_name(t.collective), t.algorithm, got[0], got[1], got[2], mapped, multicast, network);
}

/* In parts. With raw data, what each receiver lacks reaches it once, and a reduction goes by way of slices' owners. */
static double least_within(weft_collective collective, double n) {
  switch (collective) {
    case WEFT_ALLREDUCE: return 2 * (n - 1);
    case WEFT_REDUCE: return (n - 1) + (n - 1) / n;
    case WEFT_BROADCAST:
    case WEFT_GATHER:
    case WEFT_SCATTER: return n - 1;
    case WEFT_BARRIER: return 0;
    default: return n * (n - 1);
  }
}

static void within_a_domain(rank *r) {
  fixture f = set_up(r, (size_t)BYTES * r->count, (weft_coll_options){.any_order = true, .scratch_bytes = 32 << 20});
  double n = r->count;
  FOR_EACH_COLLECTIVE() {
    FOR_EACH_ALGORITHM_OF(f, collective) {
      for (memory m = PLAIN; m <= WINDOW; m++) {
        trial t = {.collective = collective, .algorithm = algorithm, .in = m, .out = m};
        double least = least_within(collective, n), senders = collective == WEFT_BROADCAST ? 1 : n;
        /* A packet is twice its data. In one shot, whoever wants a reduction makes all of it. */
        double in_one_shot = collective == WEFT_ALLREDUCE ? n * (n - 1) : collective == WEFT_REDUCE ? n - 1 : least;
        if (!strcmp(algorithm, "one_shot")) expect_bytes(&f, t, 2 * in_one_shot, 0, 0);
        else if (!strcmp(algorithm, "two_shot")) expect_bytes(&f, t, 2 * least, 0, 0);
        else if (!strcmp(algorithm, "switch_packets")) expect_bytes(&f, t, 0, 2 * senders, 0);
        else if (!strcmp(algorithm, "switch")) expect_bytes(&f, t, 0, collective == WEFT_ALLREDUCE ? 2 : senders, 0);
        else expect_bytes(&f, t, least, 0, 0);
      }
    }
  }
  tear_down(&f);
}

static void needs_the_cpu_target(void) {
  if (!on_cpu()) cr_skip_test("only the CPU target counts bytes");
}

TestSuite(remote_bytes, .init = needs_the_cpu_target);

Test(remote_bytes, within_a_domain) {
  for (int ranks = 2; ranks <= (SANITIZED ? 3 : 5); ranks++) RUN(within_a_domain, ranks);
}

/* d domains of l ranks. A part crosses the network once for each domain that needs it, or needs its sum. Within a
 * domain, all of an input and an output but a rank's own cells go to and come from the rails. */
static void across_domains(rank *r) {
  fixture f = set_up(r, (size_t)BYTES * r->count, (weft_coll_options){.scratch_bytes = 32 << 20});
  double n = r->count, d = weft_comm_topology(r->comm)->domains, l = n / d, away = (l - 1) / l;
  const struct {
    weft_collective collective;
    const char *algorithm;
    double inputs_and_outputs, network;
  } cases[] = {
      {WEFT_ALLREDUCE, "rails", 2 * n, d * (d - 1)},
      {WEFT_ALLREDUCE, "rails_two_hops", 2 * n, 2 * (d - 1)},
      {WEFT_REDUCE, "rails", n + 1, d - 1},
      {WEFT_REDUCE, "rails_two_hops", n + 1, (d - 1) + (d - 1) / d},
      {WEFT_BROADCAST, "rails", 1 + n, d - 1},
      {WEFT_BROADCAST, "rails_two_hops", 1 + n, (d - 1) / d + (d - 1)},
      {WEFT_ALLGATHER, "rails", n + n * n, n * (d - 1)},
      {WEFT_REDUCE_SCATTER, "rails", n * n + n, n * (d - 1)},
      {WEFT_GATHER, "rails", 2 * n, n - l},
      {WEFT_SCATTER, "rails", 2 * n, n - l},
      {WEFT_ALLTOALL, "rails", 2 * n * n, n * (n - l)},
  };
  for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)
    expect_bytes(&f, (trial){.collective = cases[i].collective, .algorithm = cases[i].algorithm},
                 away * cases[i].inputs_and_outputs, 0, cases[i].network);
  expect_bytes(&f, (trial){.type = WEFT_E4M3, .algorithm = "rails"}, away * 2 * n, 0, 2 * d * (d - 1));
  expect_bytes(&f, (trial){.type = WEFT_E4M3, .algorithm = "rails", .f32_wire = true}, away * 2 * n, 0,
               4 * d * (d - 1));
  tear_down(&f);
}

Test(remote_bytes, across_domains) {
  RUN(across_domains, 6, .domains = "001122");
  if (!SANITIZED) RUN(across_domains, 6, .domains = "000111");
}
