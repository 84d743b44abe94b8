/* The callers' side of the mesh. */
#include <stdio.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "runtime/base/process.h"
#include "runtime/bootstrap/mesh_state.h"
#include "runtime/bootstrap/renumber.h"

enum { ROLL_CALL_MS = 1000 };

/* The meshes that have yet to say goodbye. */
static pthread_mutex_t alive_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_once_t alive_once = PTHREAD_ONCE_INIT;
static weft_mesh *alive;

static void forget_alive_in_child(void) {
  alive_lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
  alive = NULL;
}

static void watch_forks(void) { pthread_atfork(NULL, NULL, forget_alive_in_child); }

static void begin_leaving(weft_mesh *mesh) {
  if (mesh->observer.end) mesh->observer.end(mesh->observer.context);
  pthread_mutex_lock(&mesh->lock);
  mesh->leaving = true;
  pthread_mutex_unlock(&mesh->lock);
  eventfd_write(mesh->server.waker, 1);
}

/* A destructor runs after the program's exit handlers, which may still use or destroy their comms. */
__attribute__((destructor)) static void leave_all(void) {
  pthread_mutex_lock(&alive_lock);
  for (weft_mesh *mesh = alive; mesh; mesh = mesh->next_alive) begin_leaving(mesh);
  for (; alive; alive = alive->next_alive) pthread_join(alive->thread, NULL);
  pthread_mutex_unlock(&alive_lock);
}

static weft_status start(weft_mesh *mesh) {
  WEFT_ENSURE(mesh->peers = calloc(mesh->ranks, sizeof *mesh->peers), "list the ranks");
  WEFT_ENSURE((mesh->server.waker = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC)) >= 0, "open an event descriptor");
  WEFT_TRY(weft_thread_start(&mesh->thread, weft_mesh_serve, mesh));
  pthread_once(&alive_once, watch_forks);
  pthread_mutex_lock(&alive_lock);
  mesh->next_alive = alive;
  alive = mesh;
  pthread_mutex_unlock(&alive_lock);
  return WEFT_OK;
}

weft_status weft_mesh_create(const weft_job *job, weft_rank_table *table, weft_mesh **made) {
  weft_mesh *mesh = malloc(sizeof *mesh);
  WEFT_ENSURE(mesh, "make a bootstrap");
  *mesh = (weft_mesh){.rank = job->rank,
                      .ranks = job->ranks,
                      .is_child = job->is_child,
                      .heartbeat_ms = job->heartbeat_ms,
                      .stall_ms = job->stall_ms,
                      .process = weft_process_id(),
                      .infos = table->infos,
                      .lock = PTHREAD_MUTEX_INITIALIZER,
                      .changed = PTHREAD_COND_INITIALIZER,
                      .server = {table->listener, -1, .owner = mesh}};
  *table = (weft_rank_table){NULL, -1};
  weft_status status = start(mesh);
  if (status == WEFT_OK) *made = mesh;
  else weft_mesh_destroy(mesh);
  return status;
}

bool weft_mesh_inherited(const weft_mesh *mesh) { return mesh->process != weft_process_id(); }

void weft_mesh_destroy(weft_mesh *mesh) {
  if (weft_mesh_inherited(mesh)) return;
  pthread_mutex_lock(&alive_lock);
  weft_mesh **link = &alive;
  while (*link && *link != mesh) link = &(*link)->next_alive;
  bool running = *link;
  if (running) *link = mesh->next_alive;
  pthread_mutex_unlock(&alive_lock);
  if (running) {
    begin_leaving(mesh);
    pthread_join(mesh->thread, NULL);
  }
  weft_socket_server_close(&mesh->server);
  if (mesh->server.waker >= 0) close(mesh->server.waker);
  for (int r = 0; mesh->peers && r < mesh->ranks; r++) weft_frames_free(mesh->peers[r].inbox);
  free(mesh->peers);
  free(mesh->infos);
  free(mesh);
}

weft_status weft_mesh_status(weft_mesh *mesh) {
  weft_status status = mesh->status;
  if (status != WEFT_OK && weft_answers_program()) mesh->failure_read = true;
  if (status != WEFT_OK) return WEFT_ERROR(status, "%s", mesh->message);
  WEFT_REQUIRE(!weft_mesh_inherited(mesh), "a forked child cannot use its parent's comm; let it make its own");
  return WEFT_OK;
}

weft_status weft_mesh_blame(weft_mesh *mesh, weft_status status, int blamed) {
  if (weft_mesh_inherited(mesh)) return weft_mesh_status(mesh);
  pthread_mutex_lock(&mesh->lock);
  weft_mesh_fail_locked(mesh, status, blamed);
  pthread_mutex_unlock(&mesh->lock);
  return weft_mesh_status(mesh);
}

weft_status weft_mesh_fail(weft_mesh *mesh, weft_status status) {
  bool of_another = status == WEFT_TIMEOUT || status == WEFT_PEER_LOST || status == WEFT_MISMATCH;
  return weft_mesh_blame(mesh, status, of_another ? -1 : mesh->rank);
}

weft_failure weft_mesh_failure(const weft_mesh *mesh) {
  return mesh->status == WEFT_OK ? (weft_failure){WEFT_OK, -1, WEFT_LOG_WARN} : mesh->failure;
}

bool weft_mesh_failure_is_read(const weft_mesh *mesh) { return mesh->failure_read; }

bool weft_mesh_is_last_error(const weft_mesh *mesh) {
  return mesh->status != WEFT_OK && strstr(weft_last_error(), mesh->message);
}

bool weft_mesh_lost(const weft_mesh *mesh, int peer) { return mesh->peers[peer].lost; }

void weft_mesh_lose(weft_mesh *mesh, int peer) {
  pthread_mutex_lock(&mesh->lock);
  weft_mesh_lose_locked(mesh, peer);
  pthread_mutex_unlock(&mesh->lock);
}

weft_status weft_mesh_leave(weft_mesh *mesh, weft_status status) {
  pthread_mutex_lock(&mesh->lock);
  mesh->leaving = true;
  mesh->fails_alone |= mesh->status == WEFT_OK;
  weft_mesh_fail_locked(mesh, status, mesh->rank);
  pthread_mutex_unlock(&mesh->lock);
  eventfd_write(mesh->server.waker, 1);
  return weft_mesh_status(mesh);
}

/* Returns false at the deadline. */
static bool await_change(weft_mesh *mesh, int64_t deadline) {
  int nap_ms = weft_poll_ms(deadline, WEFT_NAP_MS);
  if (!nap_ms) return false;
  int64_t end_ns = weft_now_ns() + nap_ms * INT64_C(1000000);
  struct timespec until = {end_ns / 1000000000, end_ns % 1000000000};
  pthread_cond_clockwait(&mesh->changed, &mesh->lock, CLOCK_MONOTONIC, &until);
  return true;
}

weft_status weft_mesh_await_failure(weft_mesh *mesh, int64_t deadline) {
  WEFT_TRY(weft_mesh_status(mesh));
  pthread_mutex_lock(&mesh->lock);
  while (mesh->status == WEFT_OK && await_change(mesh, deadline)) {
  }
  pthread_mutex_unlock(&mesh->lock);
  return weft_mesh_status(mesh);
}

static weft_status peer_has_left(weft_mesh *mesh, int peer) {
  weft_set_last_error(
      "rank %d has left the job, but rank %d still needs it; make the same calls on every rank, and "
      "look at that rank's output",
      peer, mesh->rank);
  weft_mesh_fail_locked(mesh, WEFT_PEER_LOST, peer);
  return weft_not_ok(weft_mesh_status(mesh));
}

static weft_status find_socket(weft_mesh *mesh, int peer, weft_socket **sock) {
  weft_peer *to = &mesh->peers[peer];
  if (to->departed) return peer_has_left(mesh, peer);
  WEFT_REQUIRE(!mesh->leaving, "the process is exiting");
  if (!to->sock) {
    int fd;
    weft_status status = weft_dial(&mesh->infos[peer].address, &fd, NULL);
    if (status == WEFT_OK) status = weft_socket_server_add(&mesh->server, fd, peer, &to->sock);
    if (status != WEFT_OK) {
      weft_set_last_error("rank %d cannot connect to rank %d (%s); check WEFT_SOCKET_IFNAME on both", mesh->rank, peer,
                          weft_last_error());
      weft_mesh_fail_locked(mesh, status, -1);
      return status;
    }
    weft_proof greeting = weft_mesh_greeting(mesh, mesh->rank, peer);
    weft_socket_send(to->sock, (weft_header){WEFT_FRAME_HELLO, sizeof greeting, mesh->rank, 0}, &greeting);
    eventfd_write(mesh->server.waker, 1);
  }
  *sock = to->sock;
  return WEFT_OK;
}

void weft_mesh_warn(weft_mesh *mesh, int peer) {
  if (mesh->status == WEFT_OK || peer == mesh->rank) return;
  char error[WEFT_MESSAGE_BYTES];
  snprintf(error, sizeof error, "%s", weft_last_error());
  weft_socket *sock;
  pthread_mutex_lock(&mesh->lock);
  if (!mesh->peers[peer].sock && find_socket(mesh, peer, &sock) == WEFT_OK)
    weft_socket_send_failure(sock, mesh->status, mesh->failure.blamed, mesh->message);
  pthread_mutex_unlock(&mesh->lock);
  weft_set_last_error("%s", error);
}

static weft_status send_locked(weft_mesh *mesh, int peer, weft_header header, const void *data, int64_t deadline) {
  if (peer == mesh->rank) {
    weft_frame *frame = weft_frame_create(header, data);
    WEFT_ENSURE(frame, "keep a message");
    weft_mesh_deliver(mesh, peer, frame);
    pthread_cond_broadcast(&mesh->changed);
    return WEFT_OK;
  }
  weft_socket *sock;
  WEFT_TRY(find_socket(mesh, peer, &sock));
  weft_socket_send(sock, header, data);
  uint64_t number = sock->queued;
  if (sock->written < number) eventfd_write(mesh->server.waker, 1);
  /* A socket that has gone took the message or has failed the mesh, unless its peer left without wanting it. */
  while (mesh->peers[peer].sock == sock && sock->written < number) {
    WEFT_TRY(weft_mesh_status(mesh));
    if (!await_change(mesh, deadline)) return WEFT_TIMEOUT;
  }
  return WEFT_OK;
}

weft_status weft_mesh_send(weft_mesh *mesh, int peer, uint64_t tag, uint64_t note, const void *data, size_t bytes,
                           int64_t deadline) {
  WEFT_TRY(weft_mesh_status(mesh));
  pthread_mutex_lock(&mesh->lock);
  weft_status status =
      send_locked(mesh, peer, (weft_header){WEFT_FRAME_DATA, (uint32_t)bytes, tag, note}, data, deadline);
  pthread_mutex_unlock(&mesh->lock);
  return status;
}

void weft_mesh_post(weft_mesh *mesh, int peer, uint64_t tag, const void *data, size_t bytes) {
  pthread_mutex_lock(&mesh->lock);
  weft_socket *sock = mesh->leaving ? NULL : mesh->peers[peer].sock;
  if (sock) weft_socket_send(sock, (weft_header){WEFT_FRAME_DATA, (uint32_t)bytes, tag, 0}, data);
  if (sock && sock->writing) eventfd_write(mesh->server.waker, 1);
  pthread_mutex_unlock(&mesh->lock);
}

void weft_mesh_subscribe(weft_mesh *mesh, weft_mesh_subscriber subscriber) {
  pthread_mutex_lock(&mesh->lock);
  mesh->subscriber = subscriber;
  pthread_mutex_unlock(&mesh->lock);
}

static weft_frame *take(weft_peer *from, uint64_t tag) {
  for (weft_frame *frame = from->inbox, *before = NULL; frame; before = frame, frame = frame->next) {
    if (frame->header.tag != tag) continue;
    *(before ? &before->next : &from->inbox) = frame->next;
    if (from->last_in == frame) from->last_in = before;
    return frame;
  }
  return NULL;
}

static bool awaits_answers(const weft_mesh *mesh) {
  for (int r = 0; r < mesh->ranks; r++)
    if (mesh->peers[r].owes_answer) return true;
  return false;
}

/* Unless it `dials`, it asks only the ranks to which there is a socket. Returns whether it has listed any. */
static bool call_the_roll(weft_mesh *mesh, bool dials, char *missing, size_t capacity) {
  WEFT_SCOPED bool *absent = calloc(mesh->ranks, sizeof *absent);
  for (int r = 0; r < mesh->ranks; r++) {
    weft_peer *peer = &mesh->peers[r];
    weft_socket *sock;
    bool counts = r != mesh->rank && (dials || peer->sock);
    peer->steps = counts ? 0 : mesh->steps;
    peer->owes_answer = counts && !peer->departed && find_socket(mesh, r, &sock) == WEFT_OK;
    if (peer->owes_answer) weft_socket_send(peer->sock, (weft_header){WEFT_FRAME_ROLL_CALL, 0, 0, 0}, NULL);
  }
  int64_t end = weft_deadline(ROLL_CALL_MS);
  while (mesh->status == WEFT_OK && awaits_answers(mesh) && await_change(mesh, end)) {
  }
  bool any = false;
  for (int r = 0; absent && r < mesh->ranks; r++) any |= absent[r] = mesh->peers[r].steps < mesh->steps;
  if (any) weft_list_ranks(absent, mesh->ranks, missing, capacity);
  return any;
}

/* The job may be healthy, and must not get a socket between every two ranks. So only the neighbours of a rank that is
 * late can name it, and the others name the rank that they wait for directly. */
static void report_stall(weft_mesh *mesh, int peer, uint64_t tag, const char *purpose) {
  char whom[512], line[WEFT_MESSAGE_BYTES];
  if (tag != WEFT_TAG_STEP || !call_the_roll(mesh, false, whom, sizeof whom))
    snprintf(whom, sizeof whom, "rank %d", peer);
  snprintf(line, sizeof line, "rank %d has waited %g s for %s to %s", mesh->rank, (double)mesh->stall_ms / 1000, whom,
           purpose);
  if (mesh->status == WEFT_OK) weft_mesh_log(mesh, WEFT_LOG_ALWAYS, line);
}

weft_status weft_mesh_receive(weft_mesh *mesh, int peer, uint64_t tag, weft_mesh_wait *wait, weft_frame **frame) {
  if (weft_mesh_inherited(mesh)) return weft_not_ok(weft_mesh_status(mesh));
  weft_status status = WEFT_OK;
  pthread_mutex_lock(&mesh->lock);
  mesh->peers[peer].awaited_since = weft_now_ms();
  while (status == WEFT_OK && !(*frame = take(&mesh->peers[peer], tag))) {
    status = mesh->peers[peer].departed ? peer_has_left(mesh, peer) : weft_mesh_status(mesh);
    if (status == WEFT_OK && weft_now_ms() >= wait->stall && wait->stall < wait->deadline) {
      wait->stall = WEFT_NEVER;
      report_stall(mesh, peer, tag, wait->purpose);
    } else if (status == WEFT_OK && !await_change(mesh, wait->deadline)) {
      status = WEFT_TIMEOUT;
    }
  }
  mesh->peers[peer].awaited_since = 0;
  pthread_mutex_unlock(&mesh->lock);
  return status;
}

void weft_mesh_put_back(weft_mesh *mesh, int peer, weft_frame *frame) {
  pthread_mutex_lock(&mesh->lock);
  weft_peer *from = &mesh->peers[peer];
  if (!from->inbox) from->last_in = frame;
  frame->next = from->inbox;
  from->inbox = frame;
  pthread_mutex_unlock(&mesh->lock);
}

void weft_mesh_begin_step(weft_mesh *mesh) {
  pthread_mutex_lock(&mesh->lock);
  mesh->steps++;
  pthread_mutex_unlock(&mesh->lock);
}

void weft_mesh_roll_call(weft_mesh *mesh, char *missing, size_t capacity) {
  pthread_mutex_lock(&mesh->lock);
  call_the_roll(mesh, true, missing, capacity);
  pthread_mutex_unlock(&mesh->lock);
}

void weft_mesh_end_set_up(weft_mesh *mesh) {
  pthread_mutex_lock(&mesh->lock);
  mesh->is_set_up = true;
  pthread_mutex_unlock(&mesh->lock);
}

int weft_mesh_parent_rank(const weft_mesh *mesh, int rank) { return mesh->infos[rank].parent_rank; }

void weft_mesh_renumber_error(const weft_mesh *mesh) {
  char message[WEFT_MESSAGE_BYTES];
  if (!mesh->is_child) return;
  weft_renumber(weft_last_error(), mesh->infos, mesh->ranks, message);
  weft_set_last_error("%s", message);
}

weft_address weft_mesh_address(const weft_mesh *mesh) {
  weft_address address = mesh->infos[mesh->rank].address;
  if (address.any.sa_family == AF_UNSPEC) /* a rank that is alone does not listen */
    address.v4 = (struct sockaddr_in){.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
  address.v4.sin_port = 0; /* both families keep it in the same place */
  return address;
}

weft_rendezvous_address weft_mesh_rendezvous(const weft_mesh *mesh, int peer) {
  weft_rendezvous_address rendezvous = {WEFT_RENDEZVOUS_MAGIC, mesh->infos[peer].address};
  memcpy(rendezvous.secret, mesh->infos[0].key, WEFT_KEY_BYTES);
  return rendezvous;
}

bool weft_mesh_connected(weft_mesh *mesh, int peer) {
  pthread_mutex_lock(&mesh->lock);
  bool connected = mesh->peers[peer].sock;
  pthread_mutex_unlock(&mesh->lock);
  return connected;
}

bool weft_mesh_departed(const weft_mesh *mesh, int peer) { return mesh->peers[peer].departed; }
int64_t weft_mesh_awaited_since(const weft_mesh *mesh, int peer) { return mesh->peers[peer].awaited_since; }

void weft_mesh_notify(weft_mesh *mesh, int peer, const void *data, uint32_t bytes) {
  pthread_mutex_lock(&mesh->lock);
  weft_socket *sock;
  if (!mesh->peers[peer].departed && find_socket(mesh, peer, &sock) == WEFT_OK && !sock->writing)
    weft_socket_send(sock, (weft_header){WEFT_FRAME_NOTICE, bytes, 0, 0}, data);
  pthread_mutex_unlock(&mesh->lock);
}

void weft_mesh_observe(weft_mesh *mesh, weft_mesh_observer observer) {
  pthread_mutex_lock(&mesh->lock);
  mesh->observer = observer;
  pthread_mutex_unlock(&mesh->lock);
}
