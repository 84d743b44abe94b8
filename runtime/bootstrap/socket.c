#include "runtime/bootstrap/socket.h"

#include <netinet/tcp.h>
#include <string.h>
#include <sys/eventfd.h>

#include "runtime/base/process.h"

enum { STRANGER_BYTES = 256, STRANGER_MS = 30000, FRAMES_A_ROUND = 64 };

static bool would_block(void) { return errno == EAGAIN || errno == EINTR; }

weft_frame *weft_frame_create(weft_header header, const void *data) {
  weft_frame *frame = malloc(sizeof *frame + header.bytes);
  if (frame) *frame = (weft_frame){.header = header};
  if (frame && data) memcpy(frame->data, data, header.bytes);
  return frame;
}

void weft_frames_free(weft_frame *frames) {
  for (weft_frame *next; frames; frames = next) {
    next = frames->next;
    free(frames);
  }
}

static void write_frames(weft_socket *sock) {
  for (weft_frame *frame; (frame = sock->writing) && !sock->error;) {
    size_t left = sizeof frame->header + frame->header.bytes - frame->done;
    ssize_t sent = send(sock->fd, (char *)frame + offsetof(weft_frame, header) + frame->done, left, MSG_NOSIGNAL);
    if (sent < 0 && !would_block()) sock->error = errno;
    if (sent < 0) return;
    frame->done += sent;
    if ((size_t)sent < left) return;
    sock->writing = frame->next;
    sock->written++;
    free(frame);
  }
}

void weft_socket_send(weft_socket *sock, weft_header header, const void *data) {
  weft_frame *frame = weft_frame_create(header, data);
  sock->queued++;
  if (!frame) {
    sock->error = ENOMEM;
    return;
  }
  *(sock->writing ? &sock->last_writing->next : &sock->writing) = frame;
  sock->last_writing = frame;
  write_frames(sock);
}

void weft_socket_send_failure(weft_socket *sock, weft_status status, int blamed, const char *message) {
  weft_socket_send(sock, (weft_header){WEFT_FRAME_FAILURE, (uint32_t)strlen(message), status, blamed + 1}, message);
}

weft_status weft_socket_error(const weft_socket *sock) {
  errno = sock->error;
  return weft_system_error("use a connection");
}

weft_status weft_frame_failure(const weft_frame *frame) {
  bool known = frame->header.tag > WEFT_OK && frame->header.tag <= WEFT_ABORTED;
  return WEFT_ERROR(known ? (weft_status)frame->header.tag : WEFT_PEER_LOST, "%.*s", (int)frame->header.bytes,
                    frame->data);
}

typedef enum progress { COMPLETE, WAITING, ENDED } progress;

static progress read_bytes(weft_socket *sock, char *to, size_t bytes, size_t *done) {
  if (*done == bytes) return COMPLETE;
  ssize_t got = recv(sock->fd, to + *done, bytes - *done, 0);
  if (got < 0 && would_block()) return WAITING;
  if (got < 0) sock->error = errno;
  if (got <= 0) return ENDED;
  sock->quiet_ms = 0;
  sock->heard = true;
  *done += got;
  return *done == bytes ? COMPLETE : WAITING;
}

static progress read_frame(weft_socket_server *server, weft_socket *sock) {
  if (!sock->reading) {
    progress header = read_bytes(sock, (char *)&sock->header, sizeof sock->header, &sock->header_read);
    if (header != COMPLETE) return header;
    if (sock->header.kind < WEFT_FRAME_JOIN || sock->header.kind > WEFT_FRAME_GOODBYE ||
        sock->header.bytes > (sock->peer < 0 ? STRANGER_BYTES : WEFT_MAX_MESSAGE))
      return sock->error = EPROTO, ENDED;
    if (!(sock->reading = weft_frame_create(sock->header, NULL))) return sock->error = ENOMEM, ENDED;
  }
  weft_frame *frame = sock->reading;
  progress data = read_bytes(sock, frame->data, frame->header.bytes, &frame->done);
  if (data != COMPLETE) return data;
  sock->reading = NULL;
  sock->header_read = 0;
  server->on_frame(server->owner, sock, frame);
  return COMPLETE;
}

/* Even a socket that cannot be written is read to its end: the peer's last words say why it closed. */
static weft_status serve_socket(weft_socket_server *server, weft_socket *sock) {
  write_frames(sock);
  progress state = COMPLETE;
  for (int i = 0; i < FRAMES_A_ROUND && state == COMPLETE && !sock->dropped; i++) state = read_frame(server, sock);
  if (sock->dropped || !(state == ENDED || (state == WAITING && sock->error))) return WEFT_OK;
  if (sock->peer >= 0) server->on_close(server->owner, sock);
  sock->dropped = true;
  /* A caller whose greeting could not be read may be a peer, which takes itself for connected. */
  bool unheard = sock->peer < 0 && !sock->queued && weft_is_shortage(sock->error);
  return unheard ? weft_socket_error(sock) : WEFT_OK;
}

static void close_dropped(weft_socket_server *server) {
  for (weft_socket **link = &server->sockets, *sock; (sock = *link);) {
    if (!sock->dropped) {
      link = &sock->next;
      continue;
    }
    *link = sock->next;
    weft_fd_close(sock->fd);
    weft_frames_free(sock->reading);
    weft_frames_free(sock->writing);
    free(sock);
  }
}

weft_status weft_socket_server_add(weft_socket_server *server, int fd, int peer, weft_socket **added) {
  weft_socket *sock = malloc(sizeof *sock);
  if (!sock) weft_fd_close(fd);
  WEFT_ENSURE(sock, "keep a connection");
  int on = 1;
  setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  *sock = (weft_socket){.next = server->sockets, .fd = fd, .peer = peer};
  *added = server->sockets = sock;
  return WEFT_OK;
}

static weft_status accept_callers(weft_socket_server *server) {
  weft_socket *sock, *oldest_stranger = NULL;
  int fd = weft_fd_accept(server->listener);
  if (fd >= 0) return weft_socket_server_add(server, fd, -1, &sock);
  if (errno != EMFILE && errno != ENFILE) return WEFT_OK;
  for (sock = server->sockets; sock; sock = sock->next)
    if (sock->peer < 0) oldest_stranger = sock;
  WEFT_ENSURE(oldest_stranger, "accept a connection");
  oldest_stranger->dropped = true;
  return WEFT_OK;
}

weft_status weft_socket_server_serve(weft_socket_server *server, int timeout_ms, pthread_mutex_t *lock) {
  /* Other threads add sockets only at the front, so the ones from here on stay as they are polled. */
  weft_socket *first = server->sockets;
  size_t count = 2;
  for (weft_socket *sock = first; sock; sock = sock->next) count++;
  WEFT_SCOPED struct pollfd *polled = calloc(count, sizeof *polled);
  WEFT_ENSURE(polled, "watch the connections");
  struct pollfd *entry = polled;
  *entry++ = (struct pollfd){server->listener, POLLIN, 0};
  *entry++ = (struct pollfd){server->waker, POLLIN, 0};
  for (weft_socket *sock = first; sock; sock = sock->next)
    *entry++ = (struct pollfd){sock->fd, sock->writing ? POLLIN | POLLOUT : POLLIN, 0};

  if (lock) pthread_mutex_unlock(lock);
  poll(polled, count, timeout_ms);
  if (lock) pthread_mutex_lock(lock);

  int64_t now = weft_now_ms(), passed = server->served_ms ? now - server->served_ms : 0;
  server->served_ms = now;
  eventfd_t wakes;
  if (polled[1].revents) eventfd_read(server->waker, &wakes);
  entry = polled + 2;
  weft_status status = WEFT_OK;
  for (weft_socket *sock = first; sock; sock = sock->next, entry++) {
    sock->quiet_ms += passed;
    if (status == WEFT_OK && !sock->dropped && (entry->revents || sock->error)) status = serve_socket(server, sock);
    if (sock->peer < 0 && sock->quiet_ms > STRANGER_MS) sock->dropped = true;
  }
  if (status == WEFT_OK && polled[0].revents) status = accept_callers(server);
  close_dropped(server);
  return status;
}

bool weft_socket_server_busy(const weft_socket_server *server) {
  for (const weft_socket *sock = server->sockets; sock; sock = sock->next)
    if (sock->peer >= 0 && sock->writing) return true;
  return false;
}

void weft_socket_server_close(weft_socket_server *server) {
  weft_fd_close(server->listener);
  server->listener = -1;
  for (weft_socket *sock = server->sockets; sock; sock = sock->next) sock->dropped = true;
  close_dropped(server);
}
