/* Seeded, nearly right input against what reads descriptors, lists in the bounce buffer, routes' messages and callers.
 */
#include <string.h>
#include <unistd.h>

#include "runtime/peer/state.h"
#include "tests/transfers/fixture.h"

enum { OWN = 40000, THEIRS = 30000 };

/* Mostly `right`; now and then just past `limit`, or any value at all. */
static uint64_t mostly(uint64_t *seed, uint64_t right, uint64_t limit) {
  const uint64_t others[] = {0, limit, limit + 1, -right, mix(*seed)};
  return draw(seed, 12) ? right : others[draw(seed, 5)];
}

Test(fuzz, a_descriptor_with_any_damage_is_refused) {
  weft_segment *segment;
  weft_segment_id id;
  uint64_t seed = 1;
  cr_assert_eq(weft_segment_register_host(&seed, sizeof seed, &segment), WEFT_OK);
  const weft_segment_descriptor right = weft_segment_describe(segment);
  for (int number = 0; number < 20000; number++) {
    weft_segment_descriptor shown = right;
    for (uint64_t flips = draw(&seed, 4); flips; flips--) shown.bytes[draw(&seed, sizeof shown)] ^= 1 << draw(&seed, 8);
    if (weft_segment_read(&shown, &id) != (memcmp(&shown, &right, sizeof right) ? WEFT_INVALID : WEFT_OK))
      cr_assert_fail("case %d went wrong", number);
  }
  weft_segment_destroy(segment);
}

static bool within(uint64_t offset, uint64_t bytes, uint64_t size) { return (unsigned __int128)offset + bytes <= size; }

/* What is allowed is carried out, on heap blocks whose ends AddressSanitizer watches. */
Test(fuzz, a_peers_list_is_carried_out_only_if_all_of_it_is_within_bounds) {
  enum { SLOT = 8192 };
  static weft_library_page_kernels kernels;
  static weft_ports ports = {.kernels = &kernels};
  static weft_conn conn = {.ports = &ports, .bounce.data_bytes = SLOT};
  WEFT_SCOPED char *own = calloc(1, OWN), *theirs = calloc(1, THEIRS);
  WEFT_SCOPED weft_page *list = calloc(1, SLOT);
  weft_window_registration registered = {.registration.memory = {own, own, OWN}};
  int accepted = 0;
  for (uint64_t number = 0, seed = 0; number < 20000; seed = ++number << 32) {
    weft_port port = {&conn, &registered, .remote_bytes = THEIRS};
    if (draw(&seed, 8)) port.remote.base = port.remote.host = theirs;
    weft_bounce_message m = {WEFT_BOUNCE_PUT_PAGES + draw(&seed, 4),
                             .bytes = mostly(&seed, 1 + draw(&seed, 2500), OWN)};
    m.value = mostly(&seed, 1 + draw(&seed, 4), SLOT / sizeof *list);
    bool pull = m.kind == WEFT_BOUNCE_PULL_PAGES, get = m.kind == WEFT_BOUNCE_GET_PAGES;
    uint64_t to = get ? THEIRS : OWN, from = get ? OWN : THEIRS;
    bool allowed = m.kind <= WEFT_BOUNCE_PULL_PAGES && m.bytes && m.value && (!pull || port.remote.base) &&
                   m.value <= SLOT && m.value * ((unsigned __int128)(pull ? 0 : m.bytes) + sizeof *list) <= SLOT;
    for (uint64_t i = 0; i < m.value && i < SLOT / sizeof *list; i++) {
      list[i] =
          (weft_page){mostly(&seed, draw(&seed, to), to - m.bytes), mostly(&seed, draw(&seed, from), from - m.bytes)};
      allowed &= within(list[i].to, m.bytes, to) && within(list[i].from, m.bytes, from);
    }
    weft_copy_op op;
    if (weft_pages_interpret(&port, &m, (weft_dual_address){(char *)list, (char *)list}, &op) != allowed)
      cr_assert_fail("case %lu went wrong", number);
    accepted += allowed && weft_copy_op_try(&op);
  }
  cr_assert(accepted > 2000 && accepted < 15000, "%d", accepted);
}

/* Rank 1 sends what its thread never would. Rank 0 must refuse the route or fail the peer, and then still close. */
static void route_messages(rank *r) {
  uint64_t seed = 1;
  int failures = 0;
  for (int number = 0; number < (is_small() || !on_cpu() ? 8 : 30); number++) {
    end e = open_end(r, (way){{REGISTERED, REGISTERED}, .taken = WEFT_TRANSPORT_COPY}, 64);
    weft_segment_id known = e.route->remote;
    for (int i = 0; r->index == 1 && i < 6; i++) {
      weft_route_message m;
      for (size_t at = 0; at < sizeof m; at++) ((uint8_t *)&m)[at] = draw(&seed, 3) ? 0 : draw(&seed, 256);
      m.step = mostly(&seed, i % 3, WEFT_ROUTE_CLOSE);
      m.sender = (weft_segment_id){{i / 3}};
      if (draw(&seed, 6)) m.receiver = known;
      if (m.step == WEFT_ROUTE_END)
        m.end.number = mostly(&seed, 5, WEFT_MAX_CHANNELS - 1), m.end.offered = !draw(&seed, 3);
      weft_mesh_post(weft_peer_mesh(e.peer), 0, WEFT_TAG_ROUTE, &m, mostly(&seed, sizeof m, 8) % (sizeof m + 1));
    }
    if (r->index == 1) weft_peer_send(e.peer, "sent", 4);
    else weft_peer_receive(e.peer, PATIENCE_MS, (char[4]){0}, 4, &(size_t){0}), sleep_ms(20);
    meet(r);
    failures += weft_peer_status(e.peer) != WEFT_OK;
    expect_filled(&e, 0);
    meet(r);
    weft_peer_abort(e.peer);
    close_end(&e);
  }
  EXPECT(failures);
}

Test(fuzz, a_peers_thread_survives_any_messages) { RUN(route_messages, 2); }

static void send_frame(int fd, uint32_t kind, const weft_join *join, uint32_t bytes, uint64_t *seed) {
  weft_header header = {mostly(seed, kind, WEFT_FRAME_JOIN), mostly(seed, bytes, sizeof *join - 1)};
  char frame[sizeof header + sizeof *join];
  memcpy(frame, &header, sizeof header);
  memcpy(frame + sizeof header, join, sizeof *join);
  send(fd, frame, sizeof header + (header.bytes < sizeof *join ? header.bytes : sizeof *join), MSG_NOSIGNAL);
}

/* It answers the right challenge, but cannot prove the secret. Returns whether it has been told so. */
static bool call_without_the_secret(const weft_address *address, uint64_t *seed) {
  int fd = socket(AF_INET, SOCK_STREAM, 0);
  EXPECT(fd >= 0 && connect(fd, &address->any, sizeof address->v4) == 0);
  weft_header reply = {0};
  weft_join join = {.rank = 1, .ranks = 2, .proof = {{draw(seed, 256)}}};
  send_frame(fd, WEFT_FRAME_CHALLENGE, &join, 0, seed);
  if (poll(&(struct pollfd){fd, POLLIN}, 1, 100) > 0) recv(fd, &reply, sizeof reply, MSG_WAITALL);
  join.challenge = reply.tag;
  send_frame(fd, WEFT_FRAME_JOIN, &join, sizeof join, seed);
  shutdown(fd, SHUT_WR);
  recv(fd, &reply, sizeof reply, MSG_WAITALL);
  EXPECT(reply.kind != WEFT_FRAME_TABLE);
  close(fd);
  return reply.kind == WEFT_FRAME_FAILURE;
}

/* One more caller says nothing at all, and stays. */
static void strangers(rank *r) {
  (void)r;
  weft_peer_options options = {sizeof options, .interface = "lo"};
  weft_listener *listener;
  weft_peer *peers[2];
  weft_rendezvous_address rendezvous;
  OK(weft_listener_create(&options, &listener));
  weft_id id = weft_listener_id(listener);
  memcpy(&rendezvous, &id, sizeof id);
  int silent = socket(AF_INET, SOCK_STREAM, 0);
  EXPECT(silent >= 0 && connect(silent, &rendezvous.address.any, sizeof rendezvous.address.v4) == 0);
  int refusals = 0;
  for (uint64_t number = 0, seed = 1; number < 300; number++)
    refusals += call_without_the_secret(&rendezvous.address, &seed);
  EXPECT(refusals);
  OK(weft_listener_accept(listener, 0, &peers[0]));
  EXPECT(!peers[0]);
  options.id = &id;
  OK(weft_peer_connect(&options, &peers[1]));
  OK(weft_listener_accept(listener, PATIENCE_MS, &peers[0]));
  OK(weft_peer_send(peers[0], "hello", 5));
  expect_message(peers[1], "hello");
  close(silent);
  weft_peer_destroy(peers[0]), weft_peer_destroy(peers[1]);
  weft_listener_destroy(listener);
}

Test(fuzz, a_listener_survives_any_caller) { RUN(strangers, 1, .bare = true); }
