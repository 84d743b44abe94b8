/* Seeded streams of nearly right messages, cut at random, against the parsers of TCP, the bounce buffer and the
 * bootstrap. */
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "runtime/bootstrap/mesh_state.h"
#include "runtime/proxy/state.h"
#include "runtime/transport/tcp/tcp.h"
#include "tests/runtime/rig.h"

enum { WINDOW = 40000, GUARD = 64, STREAM = 1 << 18, TARGET = 7 };

/* Mostly `right`; now and then a value at or around a limit, or any value at all. */
static uint64_t nearly(uint64_t *seed, uint64_t right, uint64_t limit, int one_in) {
  if (draw(seed, one_in)) return right;
  const uint64_t wrong[] = {0, right + 1, limit, limit + 1, limit - right, -right, UINT32_MAX + right + 1, mix(*seed)};
  return wrong[draw(seed, sizeof wrong / sizeof *wrong)];
}

static bool fits(uint64_t offset, uint64_t bytes) { return (unsigned __int128)offset + bytes <= WINDOW; }

typedef struct stream {
  char bytes[STREAM];
  size_t size;
} stream;

static char *append(stream *s, const void *data, size_t bytes, uint64_t *seed) {
  char *at = s->bytes + s->size;
  if (data) memcpy(at, data, bytes);
  for (size_t i = 0, noise = mix(++*seed); !data && i < bytes; i++) at[i] = (char)(noise + i * 7);
  s->size += bytes;
  return at;
}

/* What a TCP receiver has, or should have. */
typedef struct outcome {
  _Alignas(8) char memory[GUARD + WINDOW + GUARD];
  stream replies;
  int signals;
  bool refused;
} outcome;

static outcome got, wanted;
static stream input;

static const weft_memory *locate(weft_connection *connection, uint32_t target) {
  static weft_memory window = {.host = got.memory + GUARD, .bytes = WINDOW};
  return (void)connection, target == TARGET ? &window : NULL;
}

static bool signalled(weft_connection *connection, uint32_t target) {
  got.signals += target == TARGET;
  return (void)connection, target == TARGET;
}

static void draw_tcp_message(uint64_t *seed) {
  uint64_t bytes = 1 + draw(seed, draw(seed, 4) ? 100 : WINDOW / 2), offset = draw(seed, WINDOW - bytes) / 8 * 8;
  weft_tcp_header h = {nearly(seed, draw(seed, 4), 3, 40), nearly(seed, TARGET, 0, 40),
                       nearly(seed, offset, WINDOW, 10), nearly(seed, bytes, WINDOW, 10)};
  append(&input, &h, sizeof h, seed);
  char *place = wanted.memory + GUARD + MIN(h.offset, WINDOW);
  bool moves = h.verb == WEFT_VERB_WRITE || h.verb == WEFT_VERB_READ;
  wanted.refused = h.target != TARGET || h.verb > WEFT_VERB_SIGNAL ||
                   (moves && (!h.amount || !fits(h.offset, h.amount))) ||
                   (h.verb == WEFT_VERB_ADD && (h.offset % 8 || !fits(h.offset, 8)));
  if (wanted.refused) append(&input, NULL, 100, seed);
  else if (h.verb == WEFT_VERB_WRITE) memcpy(place, append(&input, NULL, h.amount, seed), h.amount);
  else if (h.verb == WEFT_VERB_READ) append(&wanted.replies, place, h.amount, seed);
  else if (h.verb == WEFT_VERB_ADD) *(uint64_t *)place += h.amount;
  else wanted.signals++;
}

static size_t feed(int fd, size_t fed, uint64_t *seed) {
  size_t bytes = 1 + draw(seed, draw(seed, 2) ? 30 : 30000);
  ssize_t sent = send(fd, input.bytes + fed, MIN(bytes, input.size - fed), MSG_NOSIGNAL);
  return fed + MAX(sent, 0);
}

static void tcp_streams(rank *r) {
  (void)r;
  static weft_endpoint endpoint = {.locate = locate, .signalled = signalled};
  static weft_connection connection = {&endpoint};
  static weft_tcp_receiver receiver;
  int refusals = 0, cases = is_small() ? 300 : 2000;
  for (int number = 0; number < cases; number++) {
    uint64_t seed = (uint64_t)number << 32;
    int ends[2];
    EXPECT(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) == 0);
    setsockopt(ends[0], SOL_SOCKET, SO_SNDBUF, &(int){4096}, sizeof(int)); /* so that replies have to wait */
    receiver = (weft_tcp_receiver){ends[0]};
    input.size = got.replies.size = wanted.replies.size = 0;
    got.refused = wanted.refused = false;
    for (int i = 0; i < 6 && !wanted.refused; i++) draw_tcp_message(&seed);

    for (size_t fed = 0, quiet = 0; quiet < 2;) {
      bool busy = fed < input.size && !got.refused;
      fed = feed(ends[1], fed, &seed);
      receiver.readable = true;
      got.refused = got.refused || weft_tcp_receive(&connection, &receiver, &busy) != WEFT_OK;
      ssize_t replied = recv(ends[1], got.replies.bytes + got.replies.size, STREAM - got.replies.size, 0);
      got.replies.size += MAX(replied, 0);
      quiet = busy || replied > 0 ? 0 : quiet + 1;
    }
    EXPECT_THAT(got.refused == wanted.refused && got.signals == wanted.signals &&
                    !memcmp(got.memory, wanted.memory, sizeof got.memory) && got.replies.size == wanted.replies.size &&
                    !memcmp(got.replies.bytes, wanted.replies.bytes, got.replies.size),
                "case %d went wrong", number);
    refusals += got.refused;
    close(ends[0]);
    close(ends[1]);
  }
  EXPECT(refusals > cases / 5 && refusals < cases * 4 / 5);
}

Test(fuzz, tcp_does_what_a_model_does_and_refuses_before_it_writes) { RUN(tcp_streams, 1, .bare = true); }

static bool is_allowed(const weft_bounce_message *m, uint32_t port, size_t most) {
  bool plain = m->kind == WEFT_REQUEST_PUT || m->kind == WEFT_REQUEST_GET;
  if (m->port != port || m->bytes > most) return false;
  if (m->kind == WEFT_REQUEST_PACKETS) return m->offset % 16 == 0 && fits(m->offset, (m->bytes + 7) / 8 * 16);
  return (plain || (m->kind == WEFT_REQUEST_ADD && m->bytes == 8 && m->offset % 8 == 0)) && fits(m->offset, m->bytes);
}

/* Messages are put in a rank's mailbox as its peer would put them. Each refusal costs a comm. */
static void bounced_messages(rank *r) {
  static char before[WINDOW + GUARD];
  uint64_t seed = 1, accepted = 0;
  for (int comms = 0; comms < (is_small() || !on_cpu() ? 15 : 100); comms++) {
    rig g = rig_up(r, WINDOW);
    weft_ports *ports = r->comm->ports;
    weft_bounce_buffer *bounce = &ports->conns->bounce;
    weft_bounce_mailbox *mailbox = (weft_bounce_mailbox *)bounce->own.memory.host;
    for (uint64_t sent = 0; weft_comm_status(r->comm) == WEFT_OK; sent++) {
      uint32_t kind = 1 + draw(&seed, 4);
      uint64_t bytes = kind == WEFT_REQUEST_ADD ? 8 : 1 + draw(&seed, bounce->data_bytes);
      weft_bounce_message m = {nearly(&seed, kind, 8, 12), nearly(&seed, g.channel.port, WEFT_MAX_CHANNELS, 12),
                               nearly(&seed, draw(&seed, WINDOW / 16) * 16, WINDOW, 6),
                               nearly(&seed, bytes, bounce->data_bytes, 6), 1};
      char *slot = (char *)(mailbox + 1) + sent % WEFT_BOUNCE_SLOTS * (sizeof m + bounce->data_bytes);
      weft_ports_lock(ports);
      memcpy(before, g.memory, sizeof before); /* the allocation is whole pages, so there is room for a guard */
      memcpy(slot, &m, sizeof m);
      memset(slot + sizeof m, 1 + (int)(sent % 200), bounce->data_bytes);
      mailbox->filled++;
      while (bounce->finished == sent && !ports->failed) weft_ports_serve(ports);
      bool allowed = is_allowed(&m, g.channel.port, bounce->data_bytes);
      EXPECT_THAT(ports->failed == !allowed, "kind %u, %lu bytes at %lu", m.kind, m.bytes, m.offset);
      EXPECT(!memcmp(before + WINDOW, g.memory + WINDOW, GUARD) && (allowed || !memcmp(before, g.memory, WINDOW)));
      accepted += allowed;
      weft_ports_unlock(ports);
    }
    rejoin(r);
  }
  EXPECT(accepted > 10);
}

Test(fuzz, the_relay_refuses_before_it_writes) { RUN(bounced_messages, 1, .settings = {"WEFT_TEST_WAY=tcp:host"}); }

/* Returns whether a socket must end at the frame, or wait for ever. */
static bool draw_frame(uint64_t *seed, uint32_t most) {
  uint32_t kinds = WEFT_FRAME_GOODBYE - WEFT_FRAME_JOIN + 1;
  const uint64_t sizes[] = {
      0, WEFT_KEY_BYTES, sizeof(weft_join), sizeof(weft_question), draw(seed, 257), draw(seed, 3000)};
  weft_header h = {nearly(seed, WEFT_FRAME_JOIN + draw(seed, kinds), WEFT_FRAME_GOODBYE, 12),
                   nearly(seed, sizes[draw(seed, 6)], most, 12), nearly(seed, draw(seed, 12), 1 << 20, 4),
                   draw(seed, 2)};
  if (h.bytes > 3000 && h.bytes <= most) h.bytes = most + 1; /* or it would be allocated, and never come */
  append(&input, &h, sizeof h, seed);
  append(&input, NULL, MIN(h.bytes, 3000), seed);
  return h.kind - WEFT_FRAME_JOIN >= kinds || h.bytes > most;
}

static void collect_frame(void *owner, weft_socket *sock, weft_frame *frame) {
  (void)sock;
  append(owner, &frame->header, sizeof frame->header, &(uint64_t){0});
  append(owner, frame->data, frame->header.bytes, &(uint64_t){0});
  free(frame);
}

static void ignore_close(void *owner, weft_socket *sock) { (void)owner, (void)sock; }

static void framed_streams(rank *r) {
  (void)r;
  for (int number = 0; number < (is_small() ? 300 : 2000); number++) {
    uint64_t seed = (uint64_t)number << 32;
    int ends[2], peer = number % 2 - 1;
    size_t valid = input.size = got.replies.size = 0;
    for (int i = 0; i < 5 && !draw_frame(&seed, peer < 0 ? 256 : WEFT_MAX_MESSAGE); i++) valid = input.size;
    weft_socket_server server = {-1, -1, .owner = &got.replies, .on_frame = collect_frame, .on_close = ignore_close};
    weft_socket *sock;
    weft_fd_close(weft_fd_open_socket(AF_UNIX, SOCK_STREAM)); /* makes room in the list of sockets for the next */
    EXPECT(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) == 0);
    OK(weft_socket_server_add(&server, ends[0], peer, &sock));
    for (size_t fed = 0; fed < input.size && server.sockets;) {
      fed = feed(ends[1], fed, &seed);
      OK(weft_socket_server_serve(&server, 0, NULL));
    }
    EXPECT_THAT(got.replies.size == valid && !memcmp(got.replies.bytes, input.bytes, valid) &&
                    !server.sockets == (valid < input.size),
                "case %d went wrong", number);
    weft_socket_server_close(&server);
    close(ends[1]);
  }
}

Test(fuzz, frames_arrive_whole_until_the_first_bad_header) { RUN(framed_streams, 1, .bare = true); }

/* Sends the input, and waits until the other side has closed, and so has dealt with it. */
static void call_on(const weft_address *address) {
  int fd = socket(AF_INET, SOCK_STREAM, 0);
  EXPECT(fd >= 0 && connect(fd, &address->any, sizeof address->v4) == 0);
  send(fd, input.bytes, input.size, MSG_NOSIGNAL);
  shutdown(fd, SHUT_WR);
  while (recv(fd, got.replies.bytes, STREAM, 0) > 0) {
  }
  close(fd);
}

static void strangers_call_on(const weft_address *address, uint64_t *seed) {
  for (int number = 0; number < 200; number++) {
    input.size = 0;
    for (int i = 0; i < 3; i++) draw_frame(seed, 256);
    call_on(address);
  }
}

/* Strangers change nothing. One who has the key can fail the job, but only with a status and a message. */
static void bootstrap_callers(rank *r) {
  uint64_t seed = 1;
  weft_id id;
  weft_rendezvous_address rendezvous;
  weft_bootstrap *b;
  OK(weft_id_create("lo", &id));
  memcpy(&rendezvous, &id, sizeof rendezvous);
  strangers_call_on(&rendezvous.address, &seed);
  OK(weft_bootstrap_create(&(weft_options){sizeof(weft_options), 0, 1, &id}, &b));
  const weft_rank_info *info = &b->mesh->infos[0];
  weft_proof greeting = weft_mesh_greeting(b->mesh, 0, 0);
  strangers_call_on(&info->address, &seed);
  OK(weft_bootstrap_send(b, 0, 1, &r->count, sizeof r->count));
  for (int number = 0; number < 300; number++) {
    input.size = 0;
    append(&input, &(weft_header){WEFT_FRAME_HELLO, WEFT_KEY_BYTES, nearly(&seed, 0, 1, 8), 0}, sizeof(weft_header),
           &seed);
    append(&input, &greeting, sizeof greeting, &seed);
    for (int i = 0; i < 4; i++) draw_frame(&seed, WEFT_MAX_MESSAGE);
    call_on(&info->address);
  }
  weft_status status = weft_bootstrap_barrier(b);
  EXPECT(status > WEFT_OK && status <= WEFT_ABORTED && strlen(weft_last_error()) < WEFT_MESSAGE_BYTES);
  weft_bootstrap_destroy(b);
}

Test(fuzz, the_bootstrap_survives_any_caller) { RUN(bootstrap_callers, 1, .bare = true); }
