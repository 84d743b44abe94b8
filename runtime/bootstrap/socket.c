#include "runtime/bootstrap/socket.h"

#include <netinet/tcp.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/param.h>

#include "runtime/base/process.h"

enum { STRANGER_BYTES = 256, STRANGER_MS = 30000, LONGEST_ROUND_MS = 500, FRAMES_A_ROUND = 64 };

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

static void write_frames(weft_wire *wire) {
  for (weft_frame *frame; (frame = wire->writing) && !wire->error;) {
    size_t left = sizeof frame->header + frame->header.bytes - frame->done;
    ssize_t sent = send(wire->fd, (char *)frame + offsetof(weft_frame, header) + frame->done, left, MSG_NOSIGNAL);
    if (sent < 0 && !would_block()) wire->error = errno;
    if (sent < 0) return;
    frame->done += sent;
    if ((size_t)sent < left) return;
    wire->writing = frame->next;
    wire->written++;
    free(frame);
  }
}

void weft_wire_send(weft_wire *wire, weft_header header, const void *data) {
  weft_frame *frame = weft_frame_create(header, data);
  wire->queued++;
  if (!frame) {
    wire->error = ENOMEM;
    return;
  }
  *(wire->writing ? &wire->last_writing->next : &wire->writing) = frame;
  wire->last_writing = frame;
  write_frames(wire);
}

void weft_wire_send_failure(weft_wire *wire, weft_status status, int blamed, const char *message) {
  weft_wire_send(wire, (weft_header){WEFT_FRAME_FAILURE, (uint32_t)strlen(message), status, blamed + 1}, message);
}

weft_status weft_wire_error(const weft_wire *wire) {
  errno = wire->error;
  return weft_system_error("use a connection");
}

weft_status weft_frame_failure(const weft_frame *frame) {
  bool known = frame->header.tag > WEFT_OK && frame->header.tag <= WEFT_ABORTED;
  return WEFT_ERROR(known ? (weft_status)frame->header.tag : WEFT_PEER_LOST, "%.*s", (int)frame->header.bytes,
                    frame->data);
}

typedef enum progress { COMPLETE, WAITING, ENDED } progress;

static progress read_bytes(weft_wire *wire, char *to, size_t bytes, size_t *done) {
  if (*done == bytes) return COMPLETE;
  ssize_t got = recv(wire->fd, to + *done, bytes - *done, 0);
  if (got < 0 && would_block()) return WAITING;
  if (got < 0) wire->error = errno;
  if (got <= 0) return ENDED;
  wire->quiet_ms = 0;
  wire->heard = true;
  *done += got;
  return *done == bytes ? COMPLETE : WAITING;
}

static progress read_frame(weft_switchboard *board, weft_wire *wire) {
  if (!wire->reading) {
    progress header = read_bytes(wire, (char *)&wire->header, sizeof wire->header, &wire->header_read);
    if (header != COMPLETE) return header;
    if (wire->header.kind < WEFT_FRAME_JOIN || wire->header.kind > WEFT_FRAME_GOODBYE ||
        wire->header.bytes > (wire->peer < 0 ? STRANGER_BYTES : WEFT_MAX_MESSAGE))
      return wire->error = EPROTO, ENDED;
    if (!(wire->reading = weft_frame_create(wire->header, NULL))) return wire->error = ENOMEM, ENDED;
  }
  weft_frame *frame = wire->reading;
  progress data = read_bytes(wire, frame->data, frame->header.bytes, &frame->done);
  if (data != COMPLETE) return data;
  wire->reading = NULL;
  wire->header_read = 0;
  board->on_frame(board->owner, wire, frame);
  return COMPLETE;
}

/* Even a wire that cannot be written is read to its end: the peer's last words say why it closed. */
static weft_status serve_wire(weft_switchboard *board, weft_wire *wire) {
  write_frames(wire);
  progress state = COMPLETE;
  for (int i = 0; i < FRAMES_A_ROUND && state == COMPLETE && !wire->dropped; i++) state = read_frame(board, wire);
  if (wire->dropped || !(state == ENDED || (state == WAITING && wire->error))) return WEFT_OK;
  if (wire->peer >= 0) board->on_close(board->owner, wire);
  wire->dropped = true;
  /* A caller whose greeting could not be read may be a peer, which takes itself for connected. */
  bool unheard = wire->peer < 0 && !wire->queued && weft_is_shortage(wire->error);
  return unheard ? weft_wire_error(wire) : WEFT_OK;
}

static void close_dropped(weft_switchboard *board) {
  for (weft_wire **link = &board->wires, *wire; (wire = *link);) {
    if (!wire->dropped) {
      link = &wire->next;
      continue;
    }
    *link = wire->next;
    weft_socket_close(wire->fd);
    weft_frames_free(wire->reading);
    weft_frames_free(wire->writing);
    free(wire);
  }
}

weft_status weft_switchboard_add(weft_switchboard *board, int fd, int peer, weft_wire **added) {
  weft_wire *wire = malloc(sizeof *wire);
  if (!wire) weft_socket_close(fd);
  WEFT_ENSURE(wire, "keep a connection");
  int on = 1;
  setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  *wire = (weft_wire){.next = board->wires, .fd = fd, .peer = peer};
  *added = board->wires = wire;
  return WEFT_OK;
}

static weft_status accept_callers(weft_switchboard *board) {
  weft_wire *wire, *oldest_stranger = NULL;
  int fd = weft_socket_accept(board->listener);
  if (fd >= 0) return weft_switchboard_add(board, fd, -1, &wire);
  if (errno != EMFILE && errno != ENFILE) return WEFT_OK;
  for (wire = board->wires; wire; wire = wire->next)
    if (wire->peer < 0) oldest_stranger = wire;
  WEFT_ENSURE(oldest_stranger, "accept a connection");
  oldest_stranger->dropped = true;
  return WEFT_OK;
}

weft_status weft_switchboard_serve(weft_switchboard *board, int timeout_ms, pthread_mutex_t *lock) {
  /* Other threads add wires only at the front, so the ones from here on stay as they are polled. */
  weft_wire *first = board->wires;
  size_t count = 2;
  for (weft_wire *wire = first; wire; wire = wire->next) count++;
  WEFT_SCOPED struct pollfd *polled = calloc(count, sizeof *polled);
  WEFT_ENSURE(polled, "watch the connections");
  struct pollfd *entry = polled;
  *entry++ = (struct pollfd){board->listener, POLLIN, 0};
  *entry++ = (struct pollfd){board->waker, POLLIN, 0};
  for (weft_wire *wire = first; wire; wire = wire->next)
    *entry++ = (struct pollfd){wire->fd, wire->writing ? POLLIN | POLLOUT : POLLIN, 0};

  if (lock) pthread_mutex_unlock(lock);
  poll(polled, count, timeout_ms);
  if (lock) pthread_mutex_lock(lock);

  int64_t now = weft_now_ms(), passed = board->served_ms ? MIN(now - board->served_ms, LONGEST_ROUND_MS) : 0;
  board->served_ms = now;
  eventfd_t wakes;
  if (polled[1].revents) eventfd_read(board->waker, &wakes);
  entry = polled + 2;
  weft_status status = WEFT_OK;
  for (weft_wire *wire = first; wire; wire = wire->next, entry++) {
    wire->quiet_ms += passed;
    if (status == WEFT_OK && !wire->dropped && (entry->revents || wire->error)) status = serve_wire(board, wire);
    if (wire->peer < 0 && wire->quiet_ms > STRANGER_MS) wire->dropped = true;
  }
  if (status == WEFT_OK && polled[0].revents) status = accept_callers(board);
  close_dropped(board);
  return status;
}

bool weft_switchboard_busy(const weft_switchboard *board) {
  for (const weft_wire *wire = board->wires; wire; wire = wire->next)
    if (wire->peer >= 0 && wire->writing) return true;
  return false;
}

void weft_switchboard_close(weft_switchboard *board) {
  weft_socket_close(board->listener);
  board->listener = -1;
  for (weft_wire *wire = board->wires; wire; wire = wire->next) wire->dropped = true;
  close_dropped(board);
}
