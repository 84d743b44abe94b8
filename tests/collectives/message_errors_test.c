/* Bad messages are refused, and a failure never looks like a message. */
#include <stdio.h>
#include <string.h>

#include "algorithms/collectives/messages/messenger.h"
#include "algorithms/collectives/state/coll.h"
#include "tests/collectives/post.h"

/* The failure may be known by the time a launch returns, or only later, so the group is captured first. */
static void run_doomed(post *p, bool filled) {
  weft_graph *graph;
  OK(weft_graph_begin(p->r->stream));
  OK(send_group(p, 0, p->count));
  OK(weft_graph_end(p->r->stream, &graph));
  meet(p->r);
  set_receives(p, p->wanted, 0xff);
  for (int replay = 0; replay < 2; replay++) { /* the second shows that the failure is final */
    prepare(p);
    OK(weft_graph_launch(graph, p->r->stream));
    if (filled) compare(p);
  }
  OK(weft_stream_synchronize(p->r->stream));
  weft_graph_destroy(graph);
}

static const size_t mismatches[][2] = {{100, 101}, {0, 1}, {8, 0}, {300000, 64}, {64, 300000}, {300000, 300016}};

static void mismatch(rank *r) {
  post *p = open_post(r, LEAST_SCRATCH, 0);
  const size_t *lengths = mismatches[r->argument];
  add_ends(p, 2, 1, 70000, 1, false);
  add_ends(p, 1, 1, 500, 2, true);
  add_ends(p, 0, 1, 300, 3, false);
  add_ends(p, 0, 1, lengths[r->index == 1], 4, false);
  run_doomed(p, r->index == 1);
  char words[128];
  snprintf(words, sizeof words, "rank 1 called receive(%zu bytes), but rank 0 called send(%zu bytes)", lengths[1],
           lengths[0]);
  FAILS(await_failure(r->comm), WEFT_MISMATCH, words);
  FAILS(send_group(p, 0, p->count), WEFT_MISMATCH, words);
  close_post(p);
}

Test(failures, a_mismatch_names_both_ranks_and_lengths) {
  for (size_t i = 0; i < sizeof mismatches / sizeof *mismatches; i++) RUN(mismatch, 3, (long)i);
  RUN(mismatch, 3, 0, .domains = "011");
  RUN(mismatch, 3, 3, .domains = "011");
}

/* An alltoallv of 4 bytes each, or the group that matches it. */
static weft_status exchange(const post *p, weft_type type, bool as_group) {
  int me = p->r->index;
  char *in = p->arena, *out = p->arena + 64;
  weft_parts parts = {(size_t[]){4 / weft_type_bytes(type), 4 / weft_type_bytes(type)}};
  weft_message group[] = {{!me, in, 4, WEFT_SEND}, {!me, out + 4 * !me, 4, WEFT_RECEIVE}};
  return as_group ? weft_sendrecv(p->coll, group, 2, p->r->stream, NULL)
                  : weft_alltoallv(p->coll, in, parts, out, parts, type, p->r->stream, NULL);
}

static void types(rank *r) {
  post *p = open_post(r, LEAST_SCRATCH, 0);
  upload(r, p->arena, (uint32_t[]){7, 7}, 8);
  OK(exchange(p, WEFT_F32, r->index == 1));
  EXPECT((uint32_t)(word_at(r, p->arena + 64) >> 32 * !r->index) == 7);
  weft_message own[] = {{r->index, p->arena, 4, WEFT_SEND}, {r->index, p->arena + 8, 4, WEFT_RECEIVE}};
#define TAGGED(...)                         \
  weft_sendrecv(p->coll, own, 2, r->stream, \
                &(weft_call_options){sizeof(weft_call_options), .type_tags = (uint8_t[]){__VA_ARGS__}})
  FAILS(TAGGED(WEFT_OWN_TAGS, WEFT_TYPE_TAGS), WEFT_MISMATCH, "sends one type to itself and receives another");
  FAILS(TAGGED(WEFT_UNTAGGED, WEFT_OWN_TAGS - 1), WEFT_INVALID, "message 1: 31 is not a type tag");
#undef TAGGED

  weft_graph *graph;
  OK(weft_graph_begin(r->stream));
  OK(exchange(p, r->index ? WEFT_E4M3_FNUZ : WEFT_F32, false));
  OK(weft_graph_end(r->stream, &graph));
  meet(r);
  OK(weft_graph_launch(graph, r->stream));
  EXPECT(word_at(r, p->arena + 64) == (r->index ? 0x8080808080808080 : UINT64_MAX));
  FAILS(await_failure(r->comm), WEFT_MISMATCH, "(4 bytes of f32)");
  EXPECT(strstr(weft_last_error(), "(4 bytes of e4m3fnuz)"));
  weft_graph_destroy(graph);
  close_post(p);
}

Test(failures, types_must_match_where_both_ends_have_one) {
  RUN(types, 2);
  RUN(types, 2, .domains = "01");
}

/* Rank 0's first group fails, and sends to rank 1 are queued behind it: a brief group, a usual one and a long one. */
static void queued_behind(rank *r) {
  post *p = open_post(r, LEAST_SCRATCH, 0);
  const group_launch *rings = &p->coll->messenger->constants;
  bool network = r->argument;
  size_t bytes = ring_offset(network ? rings->network : rings->local, 2);
  WEFT_SCOPED char *before = malloc(2 * bytes);
  download(r, before, network ? rings->network_rings : rings->local_rings, bytes);
  add_ends(p, 2, 0, r->index ? 100 : 101, 1, false);
  if (r->index == 0) { /* its own part, in place */
    add(p, WEFT_SEND, 0, 5000, 2, 0);
    p->messages[2] = p->messages[1], p->messages[2].direction = WEFT_RECEIVE;
  }
  prepare(p);
  weft_graph *graph;
  WEFT_SCOPED weft_message *sends = calloc(50, sizeof *sends);
  for (int i = 0; i < 50; i++) sends[i] = (weft_message){1, p->arena, i == 1 ? 300000 : 64};
  OK(weft_graph_begin(r->stream));
  OK(send_group(p, 0, r->index ? p->count : 3));
  for (int i = 0; i < 3 && r->index == 0; i++) OK(weft_sendrecv(p->coll, sends, (int[]){1, 2, 50}[i], r->stream, NULL));
  OK(weft_graph_end(r->stream, &graph));
  meet(r);
  OK(weft_graph_launch(graph, r->stream));
  set_receives(p, p->wanted, 0xff);
  compare(p);
  FAILS(await_failure(r->comm), WEFT_MISMATCH, "receive(101 bytes)");
  meet(r);
  download(r, before + bytes, network ? rings->network_rings : rings->local_rings, bytes);
  EXPECT(r->index != 1 || memcmp(before, before + bytes, bytes) == 0);
  weft_graph_destroy(graph);
  close_post(p);
}

Test(failures, a_failed_rank_sends_nothing_more_and_keeps_its_own_part) {
  RUN(queued_behind, 3, false);
  RUN(queued_behind, 3, true, .domains = "010");
}

/* Rank 0 deals with both others, but rank 2 comes late, and the next time not at all. */
static void late_then_absent(rank *r) {
  post *p = open_post(r, LEAST_SCRATCH, 0);
  bool to_it = r->argument;
  for (int round = 0; round < 2; round++) {
    start_afresh(p);
    add_ends(p, 1, 0, 5000, 1, false);
    add_ends(p, to_it ? 0 : 2, to_it ? 2 : 0, 600000, 2, false);
    if (round) break;
    prepare(p);
    if (r->index == 2) await_flag(r, 1);
    OK(send_group(p, 0, p->count));
    weft_slow_wait waits[4];
    for (bool published = r->index != 0; !published; sleep_ms(1))
      for (int i = 0, count = weft_comm_slow_waits(r->comm, waits, 4); i < count; i++)
        published |= waits[i].peer == 2 && waits[i].kind == (to_it ? WEFT_WAIT_RECEIVE : WEFT_WAIT_SEND);
    if (r->index == 0) r->board->flag = 1;
    verify(p);
    EXPECT(weft_comm_slow_waits(r->comm, waits, 4) == 0);
  }
  if (r->index == 2) start_afresh(p), meet(r);
  else run_doomed(p, r->index == 0);
  FAILS(await_failure(r->comm), WEFT_TIMEOUT,
        to_it ? "for rank 2 to receive a message;" : "for rank 2 to send a message;");
  close_post(p);
}

Test(failures, a_late_peer_is_awaited_and_an_absent_one_named) {
  RUN(late_then_absent, 3, false, .settings = {"WEFT_TIMEOUT_MS=2000"});
  RUN(late_then_absent, 3, true, .domains = "001", .settings = {"WEFT_TIMEOUT_MS=2000"});
}

static void connecting(rank *r) {
  post *p = open_post(r, LEAST_SCRATCH, 0);
  for (int peer = -1; peer <= 8; peer++) {
    int apart = (peer - r->index + 8) % 8;
    bool at_first = peer / 4 == r->index / 4 || apart == 1 || apart == 4 || apart == 7;
    EXPECT(weft_connected(p->coll, peer) == (peer >= 0 && peer < 8 && at_first));
  }
  /* Rank 0 has ranks 4 and 7, and room for one more. */
  add_ends(p, 0, 5, 100000, 1, false);
  add_ends(p, 5, 0, 3, 2, false);
  if (r->index == 0) {
    FAILS(send_group(p, 0, 2), WEFT_INVALID, "ranks 0 and 5 are not connected; call weft_connect");
    FAILS(weft_connect(p->coll, 2, (int[]){5, 8}), WEFT_INVALID, "no rank 8");
    OK(weft_connect(p->coll, 5, (int[]){5, 0, 1, 4, 5}));
    OK(weft_connect(p->coll, 1, (int[]){5}));
    FAILS(weft_connect(p->coll, 1, (int[]){6}), WEFT_EXHAUSTED, "room for 3 ranks of other domains, is connected to 3");
  }
  if (r->index == 5)
    FAILS(weft_connect(p->coll, 1, (int[]){0}), WEFT_MISMATCH, "rank 0 called connect, which was refused");
  if (r->index == 5) OK(weft_connect(p->coll, 1, (int[]){0}));
  if (r->index == 3) OK(weft_connect(p->coll, 1, (int[]){6}));
  if (r->index == 6) FAILS(weft_connect(p->coll, 2, (int[]){0, 3}), WEFT_EXHAUSTED, "rank 0 has no room");
  EXPECT(weft_connected(p->coll, 6) == (r->index >= 2));
  meet(r);
  add_ends(p, 6, 3, 5000, 3, false);
  check_group(p);
  close_post(p);
}

Test(connections, are_made_by_pairs_up_to_the_limit) {
  RUN(connecting, 8, .domains = "00001111", .settings = {"WEFT_NETWORK_PEERS=3"});
}

static void bad_arguments(rank *r) {
  post *p = open_post(r, LEAST_SCRATCH, 2);
  char *data = p->arena;
  int me = r->index, peer = !me;
#define GROUP(...)                                                                                                    \
  weft_sendrecv(p->coll, (weft_message[]){__VA_ARGS__}, sizeof((weft_message[]){__VA_ARGS__}) / sizeof(weft_message), \
                r->stream, NULL)
  FAILS(GROUP({peer, data, 1}, {2, data, 1}), WEFT_INVALID, "message 1 names rank 2, but there are 2");
  FAILS(GROUP({-1, data, 1}), WEFT_INVALID, "names rank -1");
  FAILS(GROUP({peer, data, 1, (weft_direction)3}), WEFT_INVALID, "3 is not a weft_direction");
  weft_direction way = me ? WEFT_RECEIVE : WEFT_SEND, back = me ? WEFT_SEND : WEFT_RECEIVE; /* refused ends match too */
  FAILS(GROUP({peer, NULL, 1, way}), WEFT_INVALID, "is NULL");
  FAILS(GROUP({peer, data, SIZE_MAX, back}), WEFT_INVALID, "at most 256 GiB");
  FAILS(GROUP({me, data, 1}), WEFT_INVALID, "sends 1 messages to itself and receives 0");
  FAILS(GROUP({me, data, 1, WEFT_RECEIVE}), WEFT_INVALID, "sends 0 messages to itself and receives 1");
  FAILS(GROUP({me, data, 1}, {me, data + 8, 2, WEFT_RECEIVE}), WEFT_MISMATCH, "sends 1 bytes to itself and receives 2");
  FAILS(GROUP({peer, data, 100}, {me, data + 1, 1}, {peer, data + 99, 9, WEFT_RECEIVE},
              {me, data + 200, 1, WEFT_RECEIVE}),
        WEFT_INVALID, "messages 0 and 2 overlap");
  FAILS(GROUP({peer, data + 8, 1}, {peer, data, 9, WEFT_RECEIVE}), WEFT_INVALID, "messages 0 and 1 overlap");
  FAILS(weft_sendrecv(p->coll, NULL, 1, r->stream, NULL), WEFT_INVALID, "that many messages");
  FAILS(weft_sendrecv(NULL, NULL, 0, r->stream, NULL), WEFT_INVALID, "needs a coll");
  OK(weft_sendrecv(p->coll, NULL, 0, r->stream, NULL));
  OK(GROUP({me, data, 8}, {me, data, 8, WEFT_RECEIVE}, {peer, data, 8}, {peer, data + 8, 8, WEFT_RECEIVE}));
  OK(GROUP({peer, data, 0}, {peer, NULL, 0, WEFT_RECEIVE}));
  OK(GROUP({peer, data, 8}, {peer, data, 8}, {peer, data + 8, 8, WEFT_RECEIVE},
           {peer, data + 8, 8, WEFT_RECEIVE_UNCHECKED}));
#undef GROUP

  weft_message one = {peer, data, 1, way};
#define WITH(...) \
  weft_sendrecv(p->coll, &one, 1, r->stream, &(weft_call_options){sizeof(weft_call_options), __VA_ARGS__})
  FAILS(WITH("ring"), WEFT_INVALID, "no algorithm \"ring\"");
  FAILS(WITH(.blocks = 3), WEFT_INVALID, "from 1 to 2 blocks");
  FAILS(WITH(.blocks = -1), WEFT_INVALID, "blocks is -1");
  FAILS(WITH(.threads = 33), WEFT_INVALID, "threads is 33");
#undef WITH

  weft_parts ones = {(size_t[]){1, 1}}, huge = {ones.counts, (size_t[]){0, SIZE_MAX / 2}};
#define EXCHANGE(in, in_parts, out, type) weft_alltoallv(p->coll, in, in_parts, out, ones, type, r->stream, NULL)
  FAILS(EXCHANGE(data, (weft_parts){0}, data + 64, WEFT_F32), WEFT_INVALID, "a count for each rank");
  FAILS(EXCHANGE(data, huge, data + 64, WEFT_F32), WEFT_INVALID, "more than any memory");
  FAILS(EXCHANGE(data, ones, NULL, WEFT_F32), WEFT_INVALID, "a buffer is NULL");
  FAILS(EXCHANGE(data + 2, ones, data + 64, WEFT_F32), WEFT_INVALID, "aligned");
  FAILS(EXCHANGE(data, ones, data, WEFT_F32), WEFT_INVALID, "overlap");
  FAILS(EXCHANGE(data, ones, data + 64, (weft_type)99), WEFT_INVALID, "99 is not a weft_type");
#undef EXCHANGE
  add_ring(p, 1000, 1);
  check_group(p);
  close_post(p);
}

Test(arguments, bad_ones_are_refused_and_harm_nothing) { RUN(bad_arguments, 2); }
