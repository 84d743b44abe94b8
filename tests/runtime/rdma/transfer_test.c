/* Operations and their failures, in both ways of signalling. */
#include "tests/runtime/rdma/ends.h"

static end *const near = &ends[0], *const far = &ends[1];

#define IN_BOTH_MODES(suite, name)                     \
  static void name(const char *signal);                \
  Test(suite, name##_atomic) { name("atomic"); }       \
  Test(suite, name##_immediate) { name("immediate"); } \
  static void name(const char *signal)

TestSuite(transfers, .init = expect_guest, .fini = close_ends);

Test(transfers, writes_and_reads_move_exactly_their_bytes) {
  enum { HALF = 2 << 20 };
  static const size_t sizes[] = {1, 7, 257, 4096, 4097, (1 << 20) + 5};
  open_both("auto", 2 * HALF, false);
  for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++) {
    size_t bytes = sizes[i], at = 3 + i;
    memset(far->bytes, 0, at + bytes + 1);
    memset(near->bytes + HALF, 0, bytes + 2);
    scribble(near->bytes, bytes + 2, i);
    queue_transfer(near, WEFT_VERB_WRITE, 1, at, bytes);
    queue_transfer(near, WEFT_VERB_READ, HALF + 1, at, bytes);
    SERVE_UNTIL(is_drained(near));
    const uint8_t *copies[] = {far->bytes + at, near->bytes + HALF + 1};
    for (int c = 0; c < 2; c++)
      cr_assert(!memcmp(copies[c], near->bytes + 1, bytes) && !copies[c][-1] && !copies[c][bytes], "%zu bytes", bytes);
  }
}

Test(transfers, adds_are_signed_and_64_bits_wide) {
  open_both("auto", 64, false);
  cr_assert(near->endpoint.adds);
  queue_count(near, WEFT_VERB_ADD, 1, INT64_C(1) << 40);
  queue_count(near, WEFT_VERB_ADD, 1, -3);
  queue_count(near, WEFT_VERB_ADD, 2, -1);
  SERVE_UNTIL(is_drained(near));
  cr_assert(count_of(far, 0) == 0 && count_of(far, 1) == (UINT64_C(1) << 40) - 3 && count_of(far, 2) == UINT64_MAX);
}

IN_BOTH_MODES(transfers, every_signal_counts_once_through_full_queues) {
  enum { SIGNALS = 1200 };
  open_both(signal, 64, false);
  for (int i = 0; i < SIGNALS; i++)
    for (int from = 0; from < 2; from++) queue_count(&ends[from], WEFT_VERB_SIGNAL, i % 3, i / 3 + 1);
  SERVE_UNTIL(is_drained(near) && is_drained(far) && count_of(near, 2) >= SIGNALS / 3 &&
              count_of(far, 2) >= SIGNALS / 3);
  for (end *e = ends; e < ends + 2; e++) {
    for (int counter = 0; counter < 3; counter++) cr_assert_eq(count_of(e, counter), SIGNALS / 3);
    cr_assert_eq(e->forwarded, strcmp(signal, "atomic") ? SIGNALS : 0);
  }
}

Test(transfers, a_host_that_is_late_to_forward_holds_its_peer_back) {
  open_both("immediate", 64, false);
  uint64_t sent = 0;
  for (; sent < 300; sent++) {
    while (sent - near->connection.completed == WEFT_QUEUE_DEPTH) SUCCEEDS(serve(near));
    queue_count(near, WEFT_VERB_SIGNAL, 0, 0);
  }
  for (int ms = 0; ms < 200; ms++, sleep_ms(1)) SUCCEEDS(serve(near));
  cr_assert(!is_drained(near) && count_of(far, 0) == 0);
  SERVE_UNTIL(is_drained(near) && count_of(far, 0) == sent);
}

Test(transfers, each_end_takes_signals_in_its_own_way) {
  for (int i = 0; i < 2; i++) {
    setenv("WEFT_RDMA_SIGNAL", i ? "immediate" : "atomic", 1);
    SUCCEEDS(open_end(i, i ? "rxe1" : "rxe0"));
    furnish(&ends[i], 64, false);
  }
  SUCCEEDS(join_ends());
  expect_delivery(near, far);
  expect_delivery(far, near);
  cr_assert(near->forwarded == 0 && far->forwarded == 1 && !far->endpoint.adds);
}

static int (*real_post_send)(struct ibv_qp *, struct ibv_send_wr *, struct ibv_send_wr **);
static int doorbells, reports;

static int count_posts(struct ibv_qp *qp, struct ibv_send_wr *requests, struct ibv_send_wr **refused) {
  doorbells++;
  for (const struct ibv_send_wr *request = requests; request; request = request->next)
    reports += !!(request->send_flags & IBV_SEND_SIGNALED);
  return real_post_send(qp, requests, refused);
}

Test(transfers, a_batch_takes_one_doorbell_and_one_completion) {
  open_both("auto", 64, false);
  real_post_send = nic_of(near)->context->ops.post_send;
  nic_of(near)->context->ops.post_send = count_posts;
  scribble(near->bytes, 64, 0);
  for (int i = 0; i < 50; i++) queue_transfer(near, WEFT_VERB_WRITE, i, i, 1);
  queue_transfer(near, WEFT_VERB_READ, 63, 0, 1);
  SERVE_UNTIL(is_drained(near));
  cr_assert(doorbells == 1 && reports == 1 && !memcmp(far->bytes, near->bytes, 50));
}

TestSuite(puts_that_overtake, .init = expect_guest, .fini = close_ends);

IN_BOTH_MODES(puts_that_overtake, a_signal_follows_its_data) {
  enum { LARGE = 4 << 20, SMALL = 4 << 10, CHUNKS = 4 };
  static const size_t starts[CHUNKS + 1] = {0, LARGE, LARGE + SMALL, 2 * LARGE + SMALL, 2 * (LARGE + SMALL)};
  open_both(signal, starts[CHUNKS], false);
  scribble(near->bytes, starts[CHUNKS], 0);
  for (int k = 0; k < CHUNKS; k++) {
    queue_transfer(near, WEFT_VERB_WRITE, starts[k], starts[k], starts[k + 1] - starts[k]);
    queue_count(near, WEFT_VERB_SIGNAL, 0, k + 1);
  }
  for (uint64_t k = 0; k < CHUNKS; k++) {
    SERVE_UNTIL(count_of(far, 0) > k);
    cr_assert(far->bytes[starts[k + 1] - 1] &&
              !memcmp(far->bytes + starts[k], near->bytes + starts[k], starts[k + 1] - starts[k]));
  }
}

TestSuite(errors, .init = expect_guest, .fini = close_ends);

Test(errors, a_write_past_the_peers_range_changes_nothing) {
  open_both("auto", 4096, false);
  scribble(near->bytes, 16, 0);
  queue_transfer(near, WEFT_VERB_WRITE, 0, 4088, 16);
  expect_error(await_error(near), WEFT_PEER_LOST, "remote access error (status 10");
  expect_error(WEFT_OK, WEFT_OK, "between rxe0:1 at 10.77.0.1 and rxe1:1 at 10.77.0.2");
  cr_assert(near->connection.completed == 0 && !memcmp(far->bytes + 4088, (char[8]){0}, 8));
}

Test(errors, a_signal_for_no_channel_is_refused) {
  open_both("immediate", 64, false);
  queue_count(near, WEFT_VERB_SIGNAL, COUNTERS, 1);
  SUCCEEDS(serve(near));
  expect_error(await_error(far), WEFT_PEER_LOST, "signalled 4, which is no channel");
}

Test(errors, a_signal_that_came_before_a_failure_still_counts) {
  setenv("WEFT_RDMA_ACK_TIMEOUT", "14", 1);
  open_both("immediate", 64, false);
  queue_count(near, WEFT_VERB_SIGNAL, 0, 1);
  while (!is_drained(near)) SUCCEEDS(serve(near));
  weft_rdma_transport.disconnect(&near->connection);
  queue_transfer(far, WEFT_VERB_WRITE, 0, 0, 8);
  SUCCEEDS(weft_rdma_transport.post(&far->connection));
  sleep_ms(1500); /* so that one poll finds both */
  expect_error(await_error(far), WEFT_PEER_LOST, "retry counter exceeded");
  cr_assert_eq(count_of(far, 0), 1);
}
