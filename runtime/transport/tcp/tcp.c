/* TCP's connections: making them, telling the peer from strangers, and finding out which have something to read. */
#include "runtime/transport/tcp/tcp.h"

#include <netinet/tcp.h>
#include <string.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "runtime/base/process.h"

enum { EVENTS_AT_ONCE = 64 };

typedef struct watcher {
  int epoll;
  uint64_t round;
} watcher;

typedef struct info {
  weft_address address;
  uint8_t key[WEFT_KEY_BYTES];
} info;

_Static_assert(sizeof(info) <= sizeof(weft_connection_info), "a connection's info holds an address and a key");

static void close_endpoint(weft_endpoint *endpoint) {
  watcher *w = endpoint->state;
  close(w->epoll);
  free(w);
}

static weft_status open_endpoint(weft_endpoint *endpoint) {
  int64_t connections = 1;
  WEFT_TRY(weft_setting_number("WEFT_TCP_CONNECTIONS", 1, 64, &connections));
  WEFT_SCOPED watcher *w = calloc(1, sizeof *w);
  WEFT_ENSURE(w && (w->epoll = epoll_create1(EPOLL_CLOEXEC)) >= 0, "watch sockets");
  endpoint->state = w;
  endpoint->connections = (int)connections;
  endpoint->piece_bytes = WEFT_TCP_PIECE_BYTES;
  endpoint->adds = true;
  w = NULL;
  return WEFT_OK;
}

/* A caller that shows the key gives up its socket. The socket server has read nothing past the greeting. */
static void on_frame(void *owner, weft_socket *sock, weft_frame *taken) {
  weft_tcp_link *link = owner;
  WEFT_SCOPED weft_frame *frame = taken;
  sock->dropped = true;
  if (link->receiver.fd >= 0 || frame->header.kind != WEFT_FRAME_HELLO || frame->header.bytes != WEFT_KEY_BYTES ||
      !weft_same_secret(frame->data, link->key, WEFT_KEY_BYTES))
    return;
  link->receiver.fd = sock->fd;
  sock->fd = -1;
}

static weft_status prepare(weft_connection *connection, weft_connection_info *mine) {
  weft_tcp_link *link = connection->state = calloc(1, sizeof *link);
  WEFT_ENSURE(link, "make a connection");
  link->sender.fd = link->receiver.fd = -1;
  link->server = (weft_socket_server){-1, -1, .owner = link, .on_frame = on_frame};
  info own = {connection->endpoint->address};
  WEFT_TRY(weft_random(link->key, sizeof link->key));
  WEFT_TRY(weft_listen(&own.address, &link->server.listener));
  memcpy(own.key, link->key, sizeof own.key);
  memcpy(mine, &own, sizeof own);
  return WEFT_OK;
}

static weft_status dial(weft_connection *connection, const weft_connection_info *theirs) {
  weft_tcp_sender *sender = &((weft_tcp_link *)connection->state)->sender;
  info peer;
  memcpy(&peer, theirs, sizeof peer);
  sender->hello.header = (weft_header){WEFT_FRAME_HELLO, WEFT_KEY_BYTES, 0, 0};
  memcpy(sender->hello.key, peer.key, sizeof peer.key);
  WEFT_TRY(weft_dial(&peer.address, &sender->fd, NULL));
  setsockopt(sender->fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
  return WEFT_OK;
}

/* The peer names memory by what `locate` takes, so there is no key. */
static weft_status register_memory(weft_endpoint *endpoint, weft_registration *registration) {
  (void)endpoint;
  return registration->memory.host ? WEFT_OK : WEFT_ERROR(WEFT_UNSUPPORTED, "sockets cannot reach device memory");
}

static void deregister_memory(weft_endpoint *endpoint, weft_registration *registration) {
  (void)endpoint, (void)registration;
}

static weft_status admit_peer(const watcher *w, weft_tcp_link *link, bool *busy) {
  WEFT_TRY(weft_socket_server_serve(&link->server, 0, NULL));
  if (link->receiver.fd < 0) return WEFT_OK;
  weft_socket_server_close(&link->server);
  struct epoll_event event = {EPOLLIN, {.ptr = &link->receiver}};
  WEFT_ENSURE(epoll_ctl(w->epoll, EPOLL_CTL_ADD, link->receiver.fd, &event) == 0, "watch a socket");
  *busy = true;
  return WEFT_OK;
}

/* One system call serves all connections: the first to get a second turn makes the next. */
static void find_readable(watcher *w, weft_tcp_link *link) {
  if (link->round == w->round) {
    struct epoll_event events[EVENTS_AT_ONCE];
    for (int i = epoll_wait(w->epoll, events, EVENTS_AT_ONCE, 0); i > 0; i--)
      ((weft_tcp_receiver *)events[i - 1].data.ptr)->readable = true;
    w->round++;
  }
  link->round = w->round;
}

static weft_status post(weft_connection *connection) {
  return weft_tcp_send(connection, &((weft_tcp_link *)connection->state)->sender, &(bool){false});
}

static weft_status progress(weft_connection *connection, bool *busy) {
  watcher *w = connection->endpoint->state;
  weft_tcp_link *link = connection->state;
  WEFT_TRY(weft_tcp_send(connection, &link->sender, busy));
  if (link->receiver.fd < 0) return admit_peer(w, link, busy);
  find_readable(w, link);
  return weft_tcp_receive(connection, &link->receiver, busy);
}

static void disconnect(weft_connection *connection) {
  weft_tcp_link *link = connection->state;
  weft_socket_server_close(&link->server);
  weft_fd_close(link->sender.fd);
  weft_fd_close(link->receiver.fd);
  free(link);
}

const weft_transport_calls weft_tcp_transport = {.name = "TCP",
                                                 .open = open_endpoint,
                                                 .prepare = prepare,
                                                 .connect = dial,
                                                 .register_memory = register_memory,
                                                 .deregister_memory = deregister_memory,
                                                 .post = post,
                                                 .progress = progress,
                                                 .disconnect = disconnect,
                                                 .close = close_endpoint};
