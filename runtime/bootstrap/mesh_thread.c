/* The mesh's thread: it admits callers, files messages, spreads failures, beats, and says goodbye. */
#include <string.h>
#include <sys/eventfd.h>
#include <sys/param.h>

#include "runtime/base/process.h"
#include "runtime/bootstrap/mesh_state.h"
#include "runtime/bootstrap/renumber.h"

enum { TICK_MS = 50, GOODBYE_MS = 2000 };

static void send_failure(const weft_mesh *mesh, weft_socket *sock) {
  if (!mesh->fails_alone) weft_socket_send_failure(sock, mesh->status, mesh->failure.blamed, mesh->message);
}

void weft_mesh_log(const weft_mesh *mesh, weft_log_level level, const char *message) {
  char renumbered[WEFT_MESSAGE_BYTES];
  bool as_parent = mesh->is_child && !mesh->is_set_up;
  if (as_parent) weft_renumber(message, mesh->infos, mesh->ranks, renumbered);
  weft_log(level, "%s", as_parent ? renumbered : message);
}

/* Losses after the first failure are passed on too, so that the ranks that stay come to the same list. */
void weft_mesh_lose_locked(weft_mesh *mesh, int peer) {
  if (atomic_exchange(&mesh->peers[peer].lost, true) || mesh->status == WEFT_OK || mesh->fails_alone) return;
  for (weft_socket *sock = mesh->server.sockets; sock; sock = sock->next)
    if (sock->peer >= 0) weft_socket_send_failure(sock, WEFT_PEER_LOST, peer, weft_last_error());
}

void weft_mesh_fail_locked(weft_mesh *mesh, weft_status status, int blamed) {
  if (mesh->status != WEFT_OK) return;
  if (status == WEFT_PEER_LOST && blamed >= 0) weft_mesh_lose_locked(mesh, blamed);
  memcpy(mesh->message, weft_last_error(), sizeof mesh->message);
  mesh->failure = (weft_failure){status, blamed, mesh->fails_alone ? WEFT_LOG_INFO : WEFT_LOG_WARN};
  mesh->status = status;
  char line[WEFT_MESSAGE_BYTES + 16];
  snprintf(line, sizeof line, "rank %d: %s", mesh->rank, mesh->message);
  weft_mesh_log(mesh, mesh->failure.level, line);
  for (weft_socket *sock = mesh->server.sockets; sock; sock = sock->next)
    if (sock->peer >= 0) send_failure(mesh, sock);
  pthread_cond_broadcast(&mesh->changed);
  eventfd_write(mesh->server.waker, 1);
}

/* For news from a socket. Whom this rank's calls miss once it has failed may only have gone on to another comm. */
static void hear_failure(weft_mesh *mesh, weft_status status, int blamed) {
  if (status == WEFT_PEER_LOST && blamed >= 0) weft_mesh_lose_locked(mesh, blamed);
  weft_mesh_fail_locked(mesh, status, blamed);
}

static void fail_here(weft_mesh *mesh, weft_status status) {
  weft_set_last_error("rank %d: %s", mesh->rank, weft_last_error());
  weft_mesh_fail_locked(mesh, status, mesh->rank);
}

void weft_mesh_deliver(weft_mesh *mesh, int peer, weft_frame *frame) {
  const weft_mesh_subscriber *subscriber = &mesh->subscriber;
  if (subscriber->take && frame->header.tag == subscriber->tag)
    return subscriber->take(subscriber->context, peer, frame);
  weft_peer *from = &mesh->peers[peer];
  *(from->inbox ? &from->last_in->next : &from->inbox) = frame;
  from->last_in = frame;
}

static void drop(weft_mesh *mesh, weft_socket *sock) {
  if (mesh->peers[sock->peer].sock == sock) mesh->peers[sock->peer].sock = NULL;
  sock->dropped = true;
}

/* Only on the socket that carries this rank's data does a goodbye mean that nothing more is on the way. */
static void send_goodbye(weft_mesh *mesh, weft_socket *sock) {
  weft_socket_send(sock, (weft_header){WEFT_FRAME_GOODBYE, 0, 0, .note = mesh->peers[sock->peer].sock == sock}, NULL);
}

weft_proof weft_mesh_greeting(const weft_mesh *mesh, int from, int to) {
  return weft_prove(mesh->infos[0].key, WEFT_KEY_BYTES, WEFT_TO_GREET, (int[]){from, to}, 2 * sizeof(int));
}

static void greet(weft_mesh *mesh, weft_socket *sock, const weft_frame *frame) {
  weft_header header = frame->header;
  if (header.kind == WEFT_FRAME_INQUIRY && mesh->observer.answer)
    return mesh->observer.answer(mesh->observer.context, sock, frame);
  if (header.kind == WEFT_FRAME_QUESTION && header.bytes == sizeof(weft_question))
    weft_mesh_answer_question(mesh, sock, (const weft_question *)frame->data);
  if (header.kind != WEFT_FRAME_HELLO || header.bytes != WEFT_KEY_BYTES || header.tag >= (uint64_t)mesh->ranks ||
      !weft_same_proof(weft_mesh_greeting(mesh, (int)header.tag, mesh->rank), frame->data)) {
    sock->dropped = true;
    return;
  }
  sock->peer = (int)header.tag;
  if (!mesh->peers[sock->peer].sock) mesh->peers[sock->peer].sock = sock;
  if (mesh->status != WEFT_OK) send_failure(mesh, sock);
  if (mesh->leaving) send_goodbye(mesh, sock);
}

static void pass_on_notice(weft_mesh *mesh, int peer, const weft_frame *notice) {
  weft_status status = mesh->observer.hear ? mesh->observer.hear(mesh->observer.context, peer, notice) : WEFT_OK;
  if (status != WEFT_OK) weft_mesh_fail_locked(mesh, status, -1);
}

static void on_frame(void *owner, weft_socket *sock, weft_frame *frame) {
  weft_mesh *mesh = owner;
  switch (sock->peer < 0 ? WEFT_FRAME_HELLO : frame->header.kind) {
    case WEFT_FRAME_HELLO:
      if (sock->peer < 0) greet(mesh, sock, frame);
      break;
    case WEFT_FRAME_DATA: weft_mesh_deliver(mesh, sock->peer, frame); return;
    case WEFT_FRAME_FAILURE:
      hear_failure(mesh, weft_frame_failure(frame), weft_frame_blamed(frame, mesh->ranks));
      break;
    case WEFT_FRAME_ROLL_CALL:
      weft_socket_send(sock, (weft_header){WEFT_FRAME_PRESENT, 0, mesh->steps, 0}, NULL);
      break;
    case WEFT_FRAME_NOTICE: pass_on_notice(mesh, sock->peer, frame); break;
    case WEFT_FRAME_PRESENT:
      mesh->peers[sock->peer].steps = frame->header.tag;
      mesh->peers[sock->peer].owes_answer = false;
      break;
    case WEFT_FRAME_GOODBYE:
      if (frame->header.note) mesh->peers[sock->peer].departed = true;
      drop(mesh, sock);
      break;
    default: break;
  }
  free(frame);
}

static void on_close(void *owner, weft_socket *sock) {
  weft_mesh *mesh = owner;
  drop(mesh, sock);
  if (mesh->leaving || mesh->peers[sock->peer].departed) return;
  if (weft_is_shortage(sock->error)) return fail_here(mesh, weft_socket_error(sock));
  weft_set_last_error(
      sock->heard || sock->written
          ? "rank %d (%s) has died: its connection to rank %d ended with no goodbye (%s); look at that rank's output"
          : "rank %d (%s) cannot be reached from rank %d (%s); if it is still running, set WEFT_SOCKET_IFNAME there to "
            "an interface that routes to the other ranks",
      sock->peer, weft_address_format(&mesh->infos[sock->peer].address).text, mesh->rank,
      sock->error ? strerror(sock->error) : "closed");
  hear_failure(mesh, WEFT_PEER_LOST, sock->peer);
}

/* Beats go out whatever this rank's own limit is, since a peer's may be stricter. */
static void beat(weft_mesh *mesh) {
  for (weft_socket *sock = mesh->server.sockets; sock; sock = sock->next) {
    if (sock->peer < 0) continue;
    if (!sock->writing) weft_socket_send(sock, (weft_header){WEFT_FRAME_BEAT, 0, 0, 0}, NULL);
    if (!mesh->heartbeat_ms || sock->quiet_ms <= mesh->heartbeat_ms) continue;
    weft_set_last_error(
        "rank %d (%s) has been silent to rank %d for %ld ms: it is stopped or cut off; check its machine "
        "and WEFT_SOCKET_IFNAME, or raise WEFT_HEARTBEAT_MS",
        sock->peer, weft_address_format(&mesh->infos[sock->peer].address).text, mesh->rank, sock->quiet_ms);
    hear_failure(mesh, WEFT_PEER_LOST, sock->peer);
  }
}

static void tick(weft_mesh *mesh, bool last) {
  weft_mesh_observer observer = mesh->observer;
  pthread_mutex_unlock(&mesh->lock);
  if (observer.tick) observer.tick(observer.context, last);
  pthread_mutex_lock(&mesh->lock);
}

static bool has_peers(const weft_mesh *mesh) {
  for (const weft_socket *sock = mesh->server.sockets; sock; sock = sock->next)
    if (sock->peer >= 0) return true;
  return false;
}

/* The peer closes first. Closing a socket that has unread data would reset it, and could lose the last frames. */
static void say_goodbye(weft_mesh *mesh) {
  for (weft_socket *sock = mesh->server.sockets; sock; sock = sock->next)
    if (sock->peer >= 0) send_goodbye(mesh, sock);
  for (int64_t end = weft_deadline(GOODBYE_MS); has_peers(mesh) && weft_now_ms() < end;)
    weft_socket_server_serve(&mesh->server, TICK_MS, &mesh->lock);
  for (int r = 0; r < mesh->ranks; r++) mesh->peers[r].sock = NULL;
  weft_socket_server_close(&mesh->server);
}

void *weft_mesh_serve(void *argument) {
  weft_mesh *mesh = argument;
  int64_t interval = mesh->heartbeat_ms ? MIN(mesh->heartbeat_ms / 4, 1000) : 1000, next_beat = 0;
  pthread_mutex_lock(&mesh->lock);
  mesh->server.on_frame = on_frame;
  mesh->server.on_close = on_close;
  while (!mesh->leaving) {
    weft_status status = weft_socket_server_serve(&mesh->server, TICK_MS, &mesh->lock);
    if (status != WEFT_OK) {
      fail_here(mesh, status);
      weft_fd_close(mesh->server.listener); /* or the caller that cannot be accepted would keep this thread busy */
      mesh->server.listener = -1;
    }
    if (weft_now_ms() >= next_beat) {
      beat(mesh);
      next_beat = weft_now_ms() + interval;
    }
    pthread_cond_broadcast(&mesh->changed);
    tick(mesh, false);
  }
  tick(mesh, true); /* a kernel's last failure goes out ahead of the goodbye */
  say_goodbye(mesh);
  pthread_cond_broadcast(&mesh->changed);
  pthread_mutex_unlock(&mesh->lock);
  return NULL;
}
