/* Each schedule moves between ranks exactly the bytes that it cannot do without. */
#include <stdlib.h>
#include <string.h>
#include <weft/lanes.h>

#include "algorithms/collectives/state/coll.h"
#include "tests/collectives/fixture.h"
#include "tests/harness/traffic.h"

/* Of a part. Any number of ranks up to 8 cuts it into whole lines. */
enum { BYTES = 840 * 128 };

typedef struct totals {
  uint64_t mapped, multicast, network;
} totals;

/* That this rank has been through, in all blocks. */
static uint64_t barriers_passed(const fixture *f) {
  const weft_barrier *b = &f->coll->constants.barrier;
  uint64_t passed = 0;
  for (size_t slot = 0; slot < b->slots; slot++)
    passed += word_at(f->r, b->window.local + b->offset + slot * b->slot_bytes + b->window.ranks * sizeof(uint64_t));
  return passed;
}

static totals measure_once(const fixture *f, trial t) {
  rank *r = f->r;
  prepare(f, &t);
  uint64_t passed = barriers_passed(f);
  meter *m = start_meter(r);
  OK(start(f, &t, r->stream));
  traffic own = stop_meter(m);
  /* A barrier through a switch is the store of a word, which the meter takes for data. */
  if (!strcmp(t.algorithm, "switch")) own.multicast_stored -= (barriers_passed(f) - passed) * sizeof(uint64_t);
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

/* Over all ranks, and less the descriptors, which a call of nothing has too. The headers of network slots are counted,
 * so that figure may be up to a hundredth more. */
static void expect_bytes(const fixture *f, trial t, double mapped, double multicast, double network) {
  t.root = 1, t.value = one, t.blocks = 2, t.threads = 8 * warp_size(f->r);
  totals idle = measure_once(f, t);
  t.count = BYTES / weft_type_bytes(t.type);
  totals busy = measure_once(f, t);
  double got[] = {(double)(busy.mapped - idle.mapped) / BYTES, (double)busy.multicast / BYTES,
                  (double)busy.network / BYTES};
  EXPECT_THAT(busy.mapped - idle.mapped == (uint64_t)(mapped * BYTES + 0.5) && got[1] == multicast &&
                  got[2] >= network && got[2] <= network * 1.01,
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

/* Whether an allreduce of BYTES would read all of every input, and not just a slice. */
static bool pulls_whole(const fixture *f, const char *name) {
  const weft_algorithm *algorithm = weft_algorithm_find(f->coll, WEFT_ALLREDUCE, name);
  weft_task task = {.bytes = BYTES};
  algorithm->divide(algorithm, &(weft_query){weft_coll_site(f->coll), WEFT_ALLREDUCE, BYTES}, (weft_shape){2, 64},
                    &task);
  return task.pulls_whole;
}

/* Of an allreduce on windows by one of the algorithms that may, out of place and then in place. */
static void expect_pulls(const fixture *f, trial t, double n, double in_slices) {
  expect_bytes(f, t, pulls_whole(f, t.algorithm) ? n * (n - 1) : in_slices, 0, 0);
  t.in_place = true;
  expect_bytes(f, t, in_slices, 0, 0);
}

static void within_a_domain(rank *r) {
  fixture f = set_up(r, (size_t)BYTES * r->count, (weft_coll_options){.any_order = true, .scratch_bytes = 32 << 20});
  double n = r->count;
  FOR_EACH_COLLECTIVE() {
    FOR_EACH_ALGORITHM_OF(f, collective) {
      for (memory m = PLAIN; m <= WINDOW; m++) {
        trial t = {.collective = collective, .algorithm = algorithm, .in = m, .out = m};
        double least = least_within(collective, n), senders = collective == WEFT_BROADCAST ? 1 : n;
        if (collective == WEFT_REDUCE && n == 2 && (m == PLAIN || !strcmp(algorithm, "staged"))) least = 1;
        /* A packet is twice its data. In one shot, whoever wants a reduction makes all of it. */
        double in_one_shot = collective == WEFT_ALLREDUCE ? n * (n - 1) : collective == WEFT_REDUCE ? n - 1 : least;
        bool pulls_or_sends = !strcmp(algorithm, "pull_packets"),
             pulls_sums = m == WINDOW && collective == WEFT_ALLREDUCE;
        if (pulls_or_sends && pulls_sums) expect_pulls(&f, t, n, 1.5 * least);
        else if (pulls_or_sends) expect_bytes(&f, t, m == WINDOW ? least : 2 * least, 0, 0);
        else if (!strcmp(algorithm, "short_bulk") && pulls_sums) expect_pulls(&f, t, n, least);
        else if (!strcmp(algorithm, "one_shot")) expect_bytes(&f, t, 2 * in_one_shot, 0, 0);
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

typedef struct accesses {
  const fixture *f;
  atomic_size_t loaded, stored;
} accesses;

static void count_in_peers_buffers(void *context, weft_access access) {
  accesses *seen = context;
  for (int peer = 0; peer < seen->f->r->count; peer++) {
    weft_span span = weft_window_span(seen->f->windows[READ_ONLY_WINDOW], peer);
    if (peer != seen->f->r->index && (size_t)((const char *)access.address - span.base) < span.bytes)
      *(access.kind == WEFT_ACCESS_LOAD ? &seen->loaded : &seen->stored) += access.bytes;
  }
}

static void only_reading(rank *r) {
  fixture f = set_up(r, 4096 * r->count, (weft_coll_options){.any_order = true});
  FOR_EACH_COLLECTIVE() {
    FOR_EACH_ALGORITHM_OF(f, collective) {
      trial t = {768,          .algorithm = algorithm,  .in = READ_ONLY_WINDOW, .out = READ_ONLY_WINDOW,
                 .value = one, .collective = collective};
      accesses seen = {&f};
      OK(weft_stream_observe(r->stream, &(weft_observer){count_in_peers_buffers, &seen}));
      check_trial(&f, t);
      OK(weft_stream_observe(r->stream, NULL));
      bool pulls = (!strcmp(algorithm, "bulk") || (weft_has_parts(collective) && !strcmp(algorithm, "pull_packets"))) &&
                   (!weft_has_root(collective) || collective == WEFT_REDUCE);
      size_t part = t.count * sizeof(float) / (weft_has_parts(collective) ? 1 : r->count);
      EXPECT_THAT(!seen.stored && (!pulls || seen.loaded == (r->count - 1) * part),
                  "%s by %s stored %zu and loaded %zu", weft_collective_name(collective), algorithm, seen.stored,
                  seen.loaded);
    }
  }
  tear_down(&f);
}

Test(remote_bytes, peers_only_read_a_window_that_cannot_be_revoked) { RUN(only_reading, 3); }

/* One rank reads whole inputs where they lie, and no other reads anything. */
static void reading_for_one(rank *r) {
  enum { COUNT = 768, ROOT = 1 };
  fixture f = set_up(r, 4096 * r->count, (weft_coll_options){0});
  const weft_collective collectives[] = {WEFT_GATHER, WEFT_REDUCE, WEFT_BROADCAST};
  for (int i = 0; i < (r->count == 2 ? 3 : 1); i++) {
    trial t = {COUNT, .algorithm = "bulk", .in = READ_ONLY_WINDOW, .root = ROOT, .collective = collectives[i]};
    accesses seen = {&f};
    OK(weft_stream_observe(r->stream, &(weft_observer){count_in_peers_buffers, &seen}));
    check_trial(&f, t);
    OK(weft_stream_observe(r->stream, NULL));
    bool reads = (r->index == ROOT) == weft_to_root(t.collective);
    EXPECT_THAT(seen.loaded == (reads ? COUNT * sizeof(float) * (r->count - 1) : 0), "%s loaded %zu",
                weft_collective_name(t.collective), (size_t)seen.loaded);
  }
  tear_down(&f);
}

Test(remote_bytes, a_gather_reads_in_place_and_so_do_two_ranks_with_a_root) {
  for (int ranks = 2; ranks <= 3; ranks++) RUN(reading_for_one, ranks);
}

static void uneven_parts(rank *r) {
  fixture f = set_up(r, (size_t)BYTES * r->count, (weft_coll_options){0});
  for (int way = 0; way < 4; way++) {
    trial t = {0, WEFT_F64, .algorithm = way % 2 ? "staged" : "one_shot", .uneven = true,
               .collective = way / 2 ? WEFT_ALLGATHER : WEFT_REDUCE_SCATTER};
    uint64_t idle = measure_once(&f, t).mapped, bytes = 0;
    t.count = 1000;
    for (int owner = 0; owner < r->count; owner++) bytes += count_of(&t, owner) * sizeof(double);
    EXPECT(bytes && measure_once(&f, t).mapped - idle == (way % 2 ? 1 : 2) * bytes * (r->count - 1));
  }
  tear_down(&f);
}

Test(remote_bytes, of_uneven_parts) { RUN(uneven_parts, 4); }

/* d domains of l ranks. A part crosses the network once for each domain that needs it, or needs its sum. Within a
 * domain, all of an input and an output but a rank's own cells go to and come from the rails. */
static void across_domains(rank *r) {
  fixture f = set_up(r, (size_t)BYTES * r->count, (weft_coll_options){.scratch_bytes = 64 << 20, .max_blocks = 2});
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
  for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
    trial t = {.collective = cases[i].collective, .algorithm = cases[i].algorithm};
    expect_bytes(&f, t, away * cases[i].inputs_and_outputs, 0, cases[i].network);
    if (strcmp(t.algorithm, "rails") != 0) continue;
    t.algorithm = "rails_packets";
    expect_bytes(&f, t, 2 * away * cases[i].inputs_and_outputs, 0, cases[i].network);
  }
  expect_bytes(&f, (trial){.type = WEFT_E4M3, .algorithm = "rails"}, away * 2 * n, 0, 2 * d * (d - 1));
  expect_bytes(&f, (trial){.type = WEFT_E4M3, .algorithm = "rails", .f32_wire = true}, away * 2 * n, 0,
               4 * d * (d - 1));
  tear_down(&f);
}

Test(remote_bytes, across_domains) {
  RUN(across_domains, 6, .domains = "001122");
  if (!SANITIZED) RUN(across_domains, 6, .domains = "000111");
}

/* A domain of l ranks has l (n - l) parts to send away, so n - l for each of its links. */
static void every_link_alike(rank *r) {
  fixture f = set_up(r, (size_t)BYTES * r->count, (weft_coll_options){.scratch_bytes = 32 << 20});
  trial t = {BYTES, WEFT_U8, .algorithm = "rails", .blocks = 6, .collective = WEFT_ALLTOALL};
  prepare(&f, &t);
  meter *m = start_meter(r);
  OK(start(&f, &t, r->stream));
  double sent = (double)stop_meter(m).all.put / BYTES, share = r->count - weft_comm_topology(r->comm)->domain_ranks;
  verify(&f, &t);
  EXPECT_THAT(sent >= share && sent <= share * 1.01, "this rank sent %g parts, not %g", sent, share);
  tear_down(&f);
}

Test(remote_bytes, of_unequal_domains_are_shared_by_all_their_ranks) { RUN(every_link_alike, 6, .domains = "000112"); }

/* Whether the call wrote to the staging area of any rank. */
static bool stages(const fixture *f, trial t) {
  rank *r = f->r;
  size_t bytes = f->coll->site.staging_bytes;
  char *area = (char *)f->coll->constants.head + f->coll->constants.staging, *seen = calloc(2, bytes);
  upload(r, area, seen, bytes);
  meet(r);
  check_trial(f, t);
  meet(r);
  download(r, seen, area, bytes);
  bool written = memcmp(seen, seen + bytes, bytes) != 0, all[MOST_TEST_RANKS];
  free(seen);
  OK(weft_bootstrap_allgather(weft_comm_bootstrap(r->comm), &written, all, sizeof written));
  return memchr(all, true, r->count);
}

static void direct_on_windows(rank *r) {
  fixture f = set_up(r, (size_t)4096 * r->count, (weft_coll_options){.any_order = true, .scratch_bytes = 1 << 20});
  FOR_EACH_COLLECTIVE() {
    FOR_EACH_ALGORITHM_OF(f, collective) {
      if (strcmp(algorithm, "bulk") != 0 && strcmp(algorithm, "switch") != 0) continue;
      for (memory m = PLAIN; m <= WINDOW; m++) {
        trial t = {1024, .algorithm = algorithm, .in = m, .out = m, .value = one, .collective = collective};
        EXPECT_THAT(stages(&f, t) == (m == PLAIN), "%s by %s takes the wrong way on memory %d",
                    weft_collective_name(collective), algorithm, m);
      }
    }
  }
  tear_down(&f);
}

Test(local_bytes, only_plain_memory_is_staged) { RUN(direct_on_windows, 3); }

static void misaligned(rank *r) {
  enum { COUNT = 771 };
  fixture f = set_up(r, 4096L * r->count, (weft_coll_options){.any_order = true});
  FOR_EACH_ALGORITHM_OF(f, WEFT_REDUCE_SCATTER) {
    trial t = {COUNT,
               WEFT_F16,
               .algorithm = algorithm,
               .in = READ_ONLY_WINDOW,
               .in_offset = 2 + 4L * r->index,
               .value = one,
               .collective = WEFT_REDUCE_SCATTER};
    accesses seen = {&f};
    OK(weft_stream_observe(r->stream, &(weft_observer){count_in_peers_buffers, &seen}));
    check_trial(&f, t);
    OK(weft_stream_observe(r->stream, NULL));
    bool pulls = !strcmp(algorithm, "bulk") || !strcmp(algorithm, "pull_packets");
    EXPECT_THAT(seen.loaded == (pulls ? 2UL * COUNT * (r->count - 1) : 0), "%s read %zu bytes of peers' inputs",
                algorithm, (size_t)seen.loaded);
  }
  tear_down(&f);
}

Test(remote_bytes, misaligned_inputs_are_read_in_place) { RUN(misaligned, 3); }
