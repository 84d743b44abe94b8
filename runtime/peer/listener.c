/* A listener is a rendezvous that stays open, and has two ranks for each caller: itself as rank 0, and the caller,
 * which joins as any rank does. Each pair is set up on a thread of its own, so a caller that stops delays nobody else.
 */
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "runtime/bootstrap/table_proof.h"
#include "runtime/comm/create.h"
#include "runtime/peer/state.h"

typedef struct arrival {
  struct arrival *next;
  weft_listener *listener;
  weft_rank_table table;
  weft_peer *peer;
} arrival;

struct weft_listener {
  weft_job job;
  weft_transport transport;
  const weft_library_page_kernels *kernels;
  int device;
  uint64_t process;

  weft_socket_server server; /* this and the next two are the thread's */
  uint64_t *challenges;      /* by descriptor; each caller gets its own, so that no join serves twice */
  int descriptors;
  pthread_t thread;
  bool running;
  atomic_bool closing;

  pthread_mutex_t lock;
  pthread_cond_t changed;
  arrival *ready; /* the earliest first */
  int holds;      /* the program's, and one for each set-up */
};

static void release(weft_listener *listener) {
  pthread_mutex_lock(&listener->lock);
  bool last = !--listener->holds;
  pthread_cond_broadcast(&listener->changed);
  pthread_mutex_unlock(&listener->lock);
  if (last) free(listener);
}

static weft_status make_peer(arrival *a) {
  const weft_listener *listener = a->listener;
  weft_bootstrap *bootstrap;
  weft_comm *comm;
  WEFT_ON_DEVICE(listener->device);
  WEFT_TRY(weft_bootstrap_start(&listener->job, &a->table, &bootstrap));
  WEFT_TRY(weft_comm_start(bootstrap, &comm));
  return weft_peer_start(comm, listener->kernels, listener->transport, &a->peer);
}

static void discard(arrival *a) {
  weft_rank_table_free(&a->table);
  weft_peer_destroy(a->peer);
  free(a);
}

static void log_refusal(void) { weft_log(WEFT_LOG_WARN, "a listener could not admit a peer: %s", weft_last_error()); }

static void *set_up(void *argument) {
  arrival *a = argument;
  weft_listener *listener = a->listener;
  if (make_peer(a) != WEFT_OK) log_refusal();
  pthread_mutex_lock(&listener->lock);
  bool wanted = a->peer && !listener->closing;
  arrival **link = &listener->ready;
  while (*link) link = &(*link)->next;
  if (wanted) *link = a;
  pthread_mutex_unlock(&listener->lock);
  if (!wanted) discard(a);
  release(listener);
  return NULL;
}

/* With no interface named, this end of the pair listens where the caller has reached it. */
static weft_status lay_table(const weft_job *job, const weft_socket *sock, const weft_join *join,
                             weft_rank_table *table) {
  WEFT_REQUIRE(join->rank == 1 && join->ranks == 2, "a listener is at this address; call weft_peer_connect");
  WEFT_ENSURE(table->infos = calloc(2, sizeof *table->infos), "admit a peer");
  weft_rank_info *mine = &table->infos[0];
  table->infos[1] = join->info;
  WEFT_TRY(weft_random(mine->key, sizeof mine->key));
  if (*job->interface || job->rendezvous.address.any.sa_family == AF_UNIX)
    WEFT_TRY(weft_address_choose(*job->interface ? job->interface : "=lo", &mine->address));
  else WEFT_TRY(weft_address_route(sock->fd, &mine->address));
  return weft_listen(&mine->address, &table->listener);
}

static weft_status admit(weft_listener *listener, weft_socket *sock, const weft_join *join) {
  const weft_rendezvous_address *rendezvous = &listener->job.rendezvous;
  WEFT_REQUIRE(join->challenge == listener->challenges[sock->fd] &&
                   weft_same_proof(weft_join_proof(rendezvous, join), &join->proof),
               "the listener has another secret; give both the same id or WEFT_SECRET");
  arrival *a = malloc(sizeof *a);
  WEFT_ENSURE(a, "admit a peer");
  *a = (arrival){NULL, listener, {NULL, -1}};
  weft_status status = lay_table(&listener->job, sock, join, &a->table);
  if (status != WEFT_OK) return discard(a), status;
  weft_socket_send(sock, weft_table_header(rendezvous, a->table.infos, 2), a->table.infos);
  weft_table_derive_keys(rendezvous, a->table.infos, 2);
  pthread_t thread;
  pthread_mutex_lock(&listener->lock);
  status = weft_thread_start(&thread, set_up, a);
  listener->holds += status == WEFT_OK;
  pthread_mutex_unlock(&listener->lock);
  if (status == WEFT_OK) pthread_detach(thread);
  else discard(a);
  return status;
}

static weft_status challenge(weft_listener *listener, weft_socket *sock) {
  if (sock->fd >= listener->descriptors) {
    uint64_t *more = realloc(listener->challenges, (sock->fd + 1) * sizeof *more);
    WEFT_ENSURE(more, "admit a peer");
    listener->challenges = more;
    listener->descriptors = sock->fd + 1;
  }
  WEFT_TRY(weft_random(&listener->challenges[sock->fd], sizeof(uint64_t)));
  weft_socket_send(sock, (weft_header){WEFT_FRAME_CHALLENGE, 0, listener->challenges[sock->fd], 0}, NULL);
  return WEFT_OK;
}

static void on_frame(void *owner, weft_socket *sock, weft_frame *taken) {
  weft_listener *listener = owner;
  WEFT_SCOPED weft_frame *frame = taken;
  sock->dropped = true;
  if (listener->job.rendezvous.address.any.sa_family == AF_UNIX && !weft_is_own_user(sock->fd)) return;
  if (frame->header.kind == WEFT_FRAME_CHALLENGE && !sock->queued) {
    sock->dropped = challenge(listener, sock) != WEFT_OK;
  } else if (frame->header.kind == WEFT_FRAME_JOIN && frame->header.bytes == sizeof(weft_join) && sock->queued) {
    weft_status status = admit(listener, sock, (const weft_join *)frame->data);
    if (status != WEFT_OK) log_refusal(), weft_socket_send_failure(sock, status, -1, weft_last_error());
  }
}

/* A shortage of descriptors may pass when a peer goes, so the listener outlasts it. */
static void *serve(void *argument) {
  weft_listener *listener = argument;
  while (!listener->closing)
    if (weft_socket_server_serve(&listener->server, WEFT_NAP_MS, NULL) != WEFT_OK)
      log_refusal(), poll(NULL, 0, WEFT_NAP_MS);
  return NULL;
}

static weft_status open_listener(weft_listener *listener, const weft_peer_options *given) {
  weft_options options;
  weft_rendezvous_address own = {WEFT_RENDEZVOUS_MAGIC};
  WEFT_TRY(weft_peer_options_read(given, 0, &options, &listener->transport));
  WEFT_REQUIRE(!options.id, "a listener makes its own id; give it an address, or nothing");
  WEFT_REQUIRE(options.address || !options.secret,
               "a listener without an address draws its own secret; give both or neither");
  if (!options.address) options.id = (const weft_id *)&own;
  weft_job *job = &listener->job;
  WEFT_TRY(weft_job_read(&options, job));
  job->rendezvous.magic = WEFT_RENDEZVOUS_MAGIC;
  if (!options.address) {
    WEFT_TRY(weft_address_choose(job->interface, &job->rendezvous.address));
    WEFT_TRY(weft_random(job->rendezvous.secret, WEFT_SECRET_BYTES));
  }
  WEFT_TRY(weft_device_get(&listener->device));
  WEFT_ENSURE((listener->server.waker = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC)) >= 0, "open an event descriptor");
  WEFT_TRY(weft_listen(&job->rendezvous.address, &listener->server.listener));
  WEFT_TRY(weft_thread_start(&listener->thread, serve, listener));
  listener->running = true;
  return WEFT_OK;
}

weft_status weft_library_listen(const weft_library_page_kernels *kernels, const weft_peer_options *options,
                                weft_listener **made) {
  WEFT_REQUIRE(made, "weft_listener_create needs a place for the listener");
  weft_listener *listener = malloc(sizeof *listener);
  WEFT_ENSURE(listener, "make a listener");
  *listener = (weft_listener){.kernels = kernels,
                              .process = weft_process_id(),
                              .server = {-1, -1, .owner = listener, .on_frame = on_frame},
                              .lock = PTHREAD_MUTEX_INITIALIZER,
                              .changed = PTHREAD_COND_INITIALIZER,
                              .holds = 1};
  weft_status status = open_listener(listener, options);
  if (status == WEFT_OK) *made = listener;
  else weft_listener_destroy(listener);
  return status;
}

weft_id weft_listener_id(const weft_listener *listener) {
  weft_id id;
  memcpy(&id, &listener->job.rendezvous, sizeof id);
  return id;
}

/* Needs the lock. Returns false at the deadline. */
static bool await_change(weft_listener *listener, int64_t deadline) {
  int nap_ms = weft_poll_ms(deadline, WEFT_NAP_MS);
  int64_t end_ns = weft_now_ns() + nap_ms * INT64_C(1000000);
  struct timespec until = {end_ns / 1000000000, end_ns % 1000000000};
  if (nap_ms) pthread_cond_clockwait(&listener->changed, &listener->lock, CLOCK_MONOTONIC, &until);
  return nap_ms;
}

weft_status weft_listener_accept(weft_listener *listener, int64_t wait_ms, weft_peer **peer) {
  WEFT_REQUIRE(listener && peer, "weft_listener_accept needs a listener and a place for the peer");
  WEFT_REQUIRE(wait_ms >= 0 && wait_ms <= INT32_MAX, "cannot wait %ld ms; give from 0 to %d", wait_ms, INT32_MAX);
  WEFT_REQUIRE(listener->process == weft_process_id(), "a forked child cannot use its parent's listener");
  pthread_mutex_lock(&listener->lock);
  for (int64_t deadline = weft_now_ms() + wait_ms; !listener->ready && await_change(listener, deadline);) {
  }
  arrival *a = listener->ready;
  if (a) listener->ready = a->next;
  pthread_mutex_unlock(&listener->lock);
  *peer = a ? a->peer : NULL;
  free(a);
  return WEFT_OK;
}

/* A set-up whose caller has stopped is left to end by itself. */
void weft_listener_destroy(weft_listener *listener) {
  if (!listener || listener->process != weft_process_id()) return;
  listener->closing = true;
  if (listener->running) eventfd_write(listener->server.waker, 1), pthread_join(listener->thread, NULL);
  weft_socket_server_close(&listener->server);
  if (listener->server.waker >= 0) close(listener->server.waker);
  free(listener->challenges);
  pthread_mutex_lock(&listener->lock);
  for (int64_t end = weft_deadline(WEFT_LINGER_MS); listener->holds > 1 && await_change(listener, end);) {
  }
  arrival *ready = listener->ready;
  listener->ready = NULL;
  pthread_mutex_unlock(&listener->lock);
  for (arrival *a; (a = ready); discard(a)) ready = a->next;
  release(listener);
}
