/* Messages arrive whole and in order however each side groups them. */
#include <string.h>
#include <sys/param.h>

#include "algorithms/collectives/messages/messenger.h"
#include "algorithms/collectives/state/coll.h"
#include "tests/collectives/post.h"
#include "tests/harness/traffic.h"

static void connect_all(const post *p) {
  int peers[MOST_TEST_RANKS];
  for (int i = 0; i < p->r->count; i++) peers[i] = i;
  OK(weft_connect(p->coll, p->r->count, peers));
  meet(p->r);
}

static ring_shape near_ring(const post *p) { return p->coll->messenger->constants.local; }
static size_t ring_bytes(const post *p) { return ring_offset(near_ring(p), 1); }

/* Every rank draws the same list of messages, and groups its own as it likes. That cannot deadlock, since the first
 * message of the list that has not arrived is in the current group of both its ranks. */
static void random_traffic(rank *r) {
  uint64_t shared = (uint64_t)r->argument << 32, own = shared + ((uint64_t)(r->index + 1) << 24);
  post *p = open_post(r, LEAST_SCRATCH << 2 * (r->argument % 2), r->argument % 3 == 0);
  connect_all(p);
  weft_device_info device;
  OK(weft_device_describe(weft_comm_device(r->comm), &device));
  for (int round = 0; round < 6; round++) {
    for (int left = 1 + (int)draw(&shared, 8 * r->count); left--;) {
      int from = (int)draw(&shared, r->count), to = (int)draw(&shared, r->count);
      size_t bytes = draw(&shared, (size_t)1 << draw(&shared, 19));
      add_ends(p, from, to, bytes, mix(++shared), draw(&shared, 3) == 0);
    }
    prepare(p);
    for (int first = 0, count; first < p->count; first += count) {
      count = 1 + (int)draw(&own, draw(&own, 2) ? p->count - first : MIN(2, p->count - first));
      const weft_message *last = &p->messages[first + count - 1];
      count += last->peer == r->index && last->direction == WEFT_SEND;
      weft_call_options options = {sizeof options, .blocks = r->argument % 3 ? (int)draw(&own, 5) : 0};
      if (draw(&own, 2)) options.threads = device.warp_size * (2 + (int)draw(&own, 3));
      OK(weft_sendrecv(p->coll, p->messages + first, count, r->stream, &options));
    }
    verify(p);
    start_afresh(p);
  }
  close_post(p);
}

Test(random_traffic, in_one_domain) {
  for (int ranks = 1; ranks <= 9; ranks++) RUN(random_traffic, ranks, ranks, .settings = {"WEFT_CPU_JITTER_US=200"});
  RUN(random_traffic, 2, 12);
  RUN(random_traffic, 3, 13, .processes = true);
  RUN(random_traffic, 3, 14, .settings = {"WEFT_PEER_ACCESS=0", "WEFT_CPU_WARP_SIZE=32"});
}

Test(random_traffic, across_domains) {
  RUN(random_traffic, 4, 20, .domains = "0011");
  RUN(random_traffic, 4, 21, .domains = "0001", .settings = {"WEFT_STAGE=1"});
  RUN(random_traffic, 6, 22, .domains = "012012");
  RUN(random_traffic, 2, 24, .domains = "01", .processes = true, .settings = {"WEFT_STAGE=1"});
}

static void every_edge(rank *r) {
  post *p = open_post(r, LEAST_SCRATCH, 0);
  for (size_t bytes = 0; bytes <= 257; bytes++) add_ends(p, bytes % 3 == 0, bytes % 3 == 1, bytes, bytes, true);
  prepare(p);
  for (int first = 0, count = 0; first < p->count; first += count) {
    count = MIN(100, p->count - first);
    count += p->messages[first + count - 1].peer == r->index && p->messages[first + count - 1].direction == WEFT_SEND;
    OK(send_group(p, first, count));
  }
  verify(p);
  start_afresh(p);
  ring_shape shape = r->argument ? p->coll->messenger->constants.network : near_ring(p);
  size_t packets = (shape.slot_bytes - sizeof(slot_head) - shape.raw_bytes) / 2;
  size_t edges[] = {2048, MAX(1, packets), MAX(1, 4 * packets), shape.raw_bytes, shape.raw_bytes << shape.slot_bits};
  for (size_t i = 0; i < 3 * sizeof edges / sizeof *edges; i++) {
    add_ring(p, edges[i / 3] + i % 3 - 1, i);
    check_group(p);
  }
  close_post(p);
}

Test(lengths, every_tail_and_each_threshold) {
  RUN(every_edge, 2);
  RUN(every_edge, 2, true, .domains = "01");
}

/* Rank 0 receives from two ranks in one group. The first of them sends only once the second has finished, with more
 * than a ring holds. A block that waited for its peers in any fixed order would hang in one of the two rounds. */
static void held_up_by_a_third(rank *r) {
  post *p = open_post(r, LEAST_SCRATCH, 1);
  for (int early = 1; early <= 2; early++) {
    add_ends(p, early, 0, 600000, 1, false);
    add_ends(p, early, 3 - early, 10, 2, false);
    add_ends(p, 3 - early, 0, 600000, 3, false);
    prepare(p);
    if (r->index == 0) OK(send_group(p, 0, 2));
    for (int i = 0; i < 2 && r->index; i++) OK(send_group(p, i, 1));
    verify(p);
    start_afresh(p);
  }
  close_post(p);
}

Test(one_block, serves_whichever_peer_is_ready) {
  RUN(held_up_by_a_third, 3);
  RUN(held_up_by_a_third, 3, .domains = "001");
}

static void largest_group(rank *r) {
  post *p = open_post(r, LEAST_SCRATCH, 0);
  for (int i = 0; i < 128; i++) add_ring(p, 37 * i, 10 * i);
  check_group(p);
  for (int i = 0; i < 257; i++) add_ends(p, 0, 1, 1, 0, false);
  FAILS(send_group(p, 0, p->count), WEFT_EXHAUSTED, "up to 256 messages, not 257");
  OK(weft_coll_synchronize(p->coll));
  close_post(p);
}

Test(groups, are_served_up_to_the_limit) { RUN(largest_group, 2); }

static void metered(rank *r) {
  post *p = open_post(r, LEAST_SCRATCH, 0);
  for (size_t bytes = 1024; bytes <= 1 << 20; bytes <<= 10) {
    meter *m = start_meter(r);
    add_ring(p, bytes, bytes);
    check_group(p);
    flow all = stop_meter(m).all;
    size_t heads = howmany(bytes, p->coll->messenger->constants.network.raw_bytes ?: 1) * sizeof(slot_head);
    EXPECT(!all.loaded && !all.got);
    if (r->argument) EXPECT(all.put == bytes + heads && !all.stored);
    else EXPECT(all.stored == (bytes == 1024 ? 2 * bytes : bytes) && !all.put);
  }
  close_post(p);
}

Test(traffic, is_each_byte_once_or_a_short_message_as_packets) {
  if (!on_cpu()) cr_skip_test("only the CPU target counts bytes");
  RUN(metered, 3);
  RUN(metered, 2, true, .domains = "01");
}

static size_t uneven_count(int from, int to, int round, int most) {
  uint64_t bits = mix(1000000 * round + 1000 * from + to);
  return bits % 4 ? bits / 4 % most : 0;
}

static void uneven_exchange(rank *r) {
  post *p = open_post(r, LEAST_SCRATCH, r->count > 9);
  connect_all(p);
  int ranks = r->count, me = r->index;
  size_t counts[2][WEFT_MAX_DOMAIN], offsets[2][WEFT_MAX_DOMAIN];
  for (int round = 0; round < (ranks > 9 ? 1 : 3); round++) {
    for (int side = 0; side < 2; side++) {
      for (int peer = ranks - 1; peer >= 0; peer--) {
        int from = side ? peer : me, to = side ? me : peer;
        counts[side][peer] = uneven_count(from, to, round, (int)r->argument);
        add(p, side, peer, 4 * counts[side][peer], 1000 * from + to, 4 * (peer % 4));
        offsets[side][peer] = ((char *)p->messages[p->count - 1].buffer - p->arena) / 4;
      }
    }
    prepare(p);
    OK(weft_alltoallv(p->coll, p->arena, (weft_parts){counts[0], offsets[0]}, p->arena,
                      (weft_parts){counts[1], offsets[1]}, WEFT_F32, r->stream, NULL));
    verify(p);
    start_afresh(p);
  }
  close_post(p);
}

Test(alltoallv, delivers_every_part) {
  RUN(uneven_exchange, 1, 9000);
  RUN(uneven_exchange, 5, 30000);
  RUN(uneven_exchange, 6, 9000, .domains = "000111");
}

Test(alltoallv, serves_a_full_domain_on_one_block_and_the_least_scratch) {
  if (!on_cpu()) cr_skip_test("72 ranks are too many for one GPU");
  RUN(uneven_exchange, WEFT_MAX_DOMAIN, 150);
}

static void packed_parts(rank *r) {
  post *p = open_post(r, LEAST_SCRATCH, 0);
  size_t sent[2][2] = {{1, 3}, {2, 0}}, received[2][2] = {{1, 2}, {3, 0}};
  uint16_t data[2][8] = {{1, 2, 3, 4}, {5, 6}}, wanted[2][8] = {{1, 2, 3, 4, 1, 5, 6}, {5, 6, 0, 0, 2, 3, 4}}, got[8];
  upload(r, p->arena, data[r->index], sizeof got);
  OK(weft_alltoallv(p->coll, p->arena, (weft_parts){sent[r->index]}, p->arena + 8, (weft_parts){received[r->index]},
                    WEFT_F16, r->stream, NULL));
  download(r, got, p->arena, sizeof got);
  EXPECT(!memcmp(got, wanted[r->index], sizeof got));
  close_post(p);
}

Test(alltoallv, parts_without_offsets_follow_each_other) { RUN(packed_parts, 2); }

static void add_mixture(post *p, uint64_t seed) {
  start_afresh(p);
  add_ring(p, 100, seed);
  add_ring(p, 200000, seed + 10);
  for (int i = 0; i < 25; i++) add_ring(p, 50 + i, seed + 20 + 10 * i); /* more than one launch's arguments hold */
}

static void replayed(rank *r) {
  post *p = open_post(r, LEAST_SCRATCH, 0);
  weft_graph *graph;
  weft_stream other;
  int32_t *sum = (int32_t *)(p->arena + ARENA) - 4, value;
  OK(weft_stream_create(&other));
  add_mixture(p, 0);
  OK(weft_graph_begin(r->stream));
  OK(send_group(p, 0, 4));
  OK(weft_allreduce(p->coll, sum, sum, 1, WEFT_I32, WEFT_SUM, r->stream, NULL));
  OK(send_group(p, 4, p->count - 4));
  OK(weft_graph_end(r->stream, &graph));
  meet(r);
  for (int replay = 1; replay <= 8; replay++) {
    add_mixture(p, 1000 * replay);
    prepare(p);
    upload(r, sum, &replay, sizeof replay);
    OK(weft_graph_launch(graph, r->stream));
    verify(p);
    download(r, &value, sum, sizeof value);
    EXPECT(value == replay * r->count);

    /* Between replays two of the ranks go on alone, on two streams. */
    start_afresh(p);
    add_ends(p, 0, 1, 40000 * replay, replay, false);
    add_ends(p, 0, 1, 40000 * replay, replay + 1, false);
    prepare(p);
    if (p->count) OK(weft_sendrecv(p->coll, p->messages, 1, other, NULL));
    if (p->count) OK(send_group(p, 1, 1));
    verify(p);
  }
  weft_graph_destroy(graph);
  weft_stream_destroy(other);
  close_post(p);
}

Test(graphs, replay_among_collectives_and_eager_groups) {
  RUN(replayed, 3);
  RUN(replayed, 3, .domains = "011");
}

/* Puts an idle pair where it would be after `laps` laps of both its rings. Its packets stay as they are. */
static void skip_to_lap(const post *p, uint64_t laps) {
  const group_launch *at = &p->coll->messenger->constants;
  uint64_t pieces = laps << at->local.slot_bits << 32, stamp = laps << STAMP_SHIFT;
  OK(weft_stream_synchronize(p->r->stream));
  meet(p->r);
  for (int direction = 0; direction < 2; direction++)
    upload(p->r, &at->head->counters[0][direction].word, &pieces, sizeof pieces);
  for (size_t slot = 0; slot < ring_bytes(p); slot += at->local.slot_bytes)
    upload(p->r, at->local_rings + slot, &(slot_head){.header = stamp, .credit = stamp}, sizeof(slot_head));
  meet(p->r);
}

static void wrapping(rank *r) {
  post *p = open_post(r, LEAST_SCRATCH, 0);
  const group_launch *at = &p->coll->messenger->constants;
  uint32_t bits = at->local.slot_bits;
  upload(r, &at->head->epoch, &(uint64_t){UINT64_MAX << WEFT_EPOCH_SHIFT << 1}, sizeof(uint64_t));
  uint64_t edges[] = {1 << 15, 1 << 16, 1ULL << 31 >> bits, 1ULL << 32 >> bits};
  for (size_t i = 0; i < sizeof edges / sizeof *edges; i++) {
    skip_to_lap(p, edges[i] - 1);
    for (int k = 0; k < 1 << bits; k++) add_ring(p, 1000, 100 * i + 2 * k);
    add_ring(p, 2 * ring_bytes(p), i);
    check_group(p);
  }

  /* Packets of the first lap bear the flags of the lap 2^31 pieces on, so the empty messages between must clear
   * them. */
  for (int round = 0; round < 2; round++) {
    skip_to_lap(p, round ? (1ULL << 31 >> bits) - 1 : 0);
    for (int k = 0; k < 1 << bits; k++) add_ring(p, round ? 0 : 1000, k);
    check_group(p);
    meet(r);
    for (size_t slot = 0; slot < ring_bytes(p); slot += at->local.slot_bytes)
      EXPECT((word_at(r, at->local_rings + slot + sizeof(slot_head) + at->local.raw_bytes) == 0) == round);
  }
  close_post(p);
}

Test(counters, wrap_and_stale_packets_are_cleared) { RUN(wrapping, 2); }
