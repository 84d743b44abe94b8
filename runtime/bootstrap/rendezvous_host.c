/* The host's side of a rendezvous. It serves on a thread of its own, so it can name any rank that fails to come. */
#include <string.h>
#include <sys/param.h>

#include "runtime/base/process.h"
#include "runtime/bootstrap/rendezvous.h"
#include "runtime/bootstrap/socket.h"
#include "runtime/bootstrap/table_proof.h"

enum { FAREWELL_MS = 10000, QUESTION_MS = 250, LIST_BYTES = 512 };

typedef struct host {
  weft_rendezvous_address rendezvous;
  uint64_t challenge;
  weft_socket_server server;
  int ranks, joined; /* the first to join says how many there are, unless this is a shrink */
  bool *excluded;    /* these count as joined */
  weft_rank_info *infos;
  weft_socket **sockets;
  int64_t deadline;
  weft_status status; /* its message is this thread's last error */
  int lost;           /* the rank whose listener has gone, or -1 */

  /* For a shrink; otherwise zero. */
  weft_question question;
  weft_socket *asking; /* the socket on which that is out, or NULL */
  int asked;
  int64_t next_question;
} host;

static weft_status lay_table(host *m, int ranks) {
  m->infos = calloc(ranks, sizeof *m->infos);
  m->sockets = calloc(ranks, sizeof(weft_socket *));
  m->excluded = calloc(ranks, sizeof *m->excluded);
  WEFT_ENSURE(m->infos && m->sockets && m->excluded, "host a rendezvous");
  m->ranks = ranks;
  return WEFT_OK;
}

/* Until a rank joins, its entry says where it listens for the comm that shrinks. */
static weft_status lay_shrinks_table(host *m, const weft_shrink *shrink) {
  WEFT_TRY(lay_table(m, shrink->ranks));
  for (int r = 0; r < m->ranks; r++) {
    m->joined += m->excluded[r] = shrink->excluded[r];
    m->infos[r].address = shrink->infos[r].address;
  }
  m->question = shrink->question;
  m->next_question = weft_deadline(QUESTION_MS);
  return WEFT_OK;
}

static void clear_table(host *m) {
  weft_socket_server_close(&m->server);
  free(m->infos);
  free((void *)m->sockets);
  free(m->excluded);
  free(m);
}

static weft_status refuse_exclusions(const host *m, int rank) {
  char list[LIST_BYTES] = "no rank";
  if (memchr(m->excluded, true, m->ranks)) weft_list_ranks(m->excluded, m->ranks, list, sizeof list);
  return WEFT_ERROR(WEFT_MISMATCH,
                    "the lowest rank that stays excludes %s, but rank %d excludes others; give all the same list", list,
                    rank);
}

static weft_status admit(host *m, weft_socket *sock, const weft_join *join) {
  WEFT_REQUIRE(join->ranks <= WEFT_MAX_RANKS && join->rank >= 0 && join->rank < join->ranks,
               "a process joined as rank %d of %d", join->rank, join->ranks);
  if (!m->ranks) WEFT_TRY(lay_table(m, join->ranks));
  WEFT_REQUIRE(join->ranks == m->ranks, "rank %d expects %d ranks, but another expects %d; give all the same number",
               join->rank, join->ranks, m->ranks);
  if (join->exclusion_mark != m->question.exclusion_mark) return refuse_exclusions(m, join->rank);
  WEFT_REQUIRE(!m->sockets[join->rank], "two processes joined as rank %d; give each a rank of its own", join->rank);
  sock->peer = join->rank;
  m->sockets[join->rank] = sock;
  m->infos[join->rank] = join->info;
  m->joined++;
  m->deadline = MIN(m->deadline, weft_deadline(MIN(MAX(join->patience_ms, 0), INT32_MAX)));
  return WEFT_OK;
}

/* Such a rank is turned away without a word, since it may be early for a later rendezvous that does include it. */
static bool is_excluded(const host *m, int rank) { return rank >= 0 && rank < m->ranks && m->excluded[rank]; }

static bool is_missing(const host *m, int rank) { return !m->sockets[rank] && !m->excluded[rank]; }

static weft_status list_the_missing(const host *m, char list[LIST_BYTES]) {
  WEFT_SCOPED bool *missing = malloc(m->ranks + 1);
  WEFT_ENSURE(missing, "list the missing ranks");
  for (int r = 0; r < m->ranks; r++) missing[r] = is_missing(m, r);
  weft_list_ranks(missing, m->ranks, list, LIST_BYTES);
  return WEFT_OK;
}

/* Returns whether the caller may stay. */
static bool greet(host *m, weft_socket *sock, const weft_frame *frame) {
  const weft_join *join = (const weft_join *)frame->data;
  if (m->rendezvous.address.any.sa_family == AF_UNIX && !weft_is_own_user(sock->fd)) return false;
  if (frame->header.kind == WEFT_FRAME_CHALLENGE && !sock->queued)
    return weft_socket_send(sock, (weft_header){WEFT_FRAME_CHALLENGE, 0, m->challenge, 0}, NULL), true;
  if (frame->header.kind != WEFT_FRAME_JOIN || frame->header.bytes != sizeof *join || is_excluded(m, join->rank))
    return false;
  if (join->challenge != m->challenge || !weft_same_proof(weft_join_proof(&m->rendezvous, join), &join->proof))
    weft_socket_send_failure(sock, WEFT_INVALID, -1,
                             "the job at this address has another secret; give every rank the same "
                             "id or WEFT_SECRET, or give this job an address of its own");
  else if (m->status == WEFT_OK && (m->status = admit(m, sock, join)) == WEFT_OK) return true;
  else weft_socket_send_failure(sock, m->status, -1, weft_last_error());
  return false;
}

static void stop_asking(host *m) {
  if (m->asking) m->asking->dropped = true;
  m->asking = NULL;
}

static void on_frame(void *owner, weft_socket *sock, weft_frame *taken) {
  host *m = owner;
  WEFT_SCOPED weft_frame *frame = taken;
  char list[LIST_BYTES];
  if (sock == m->asking) {
    if (frame->header.kind == WEFT_FRAME_FAILURE && m->status == WEFT_OK && is_missing(m, m->asked))
      m->status = weft_frame_failure(frame);
    stop_asking(m);
  } else if (sock->peer < 0) {
    sock->dropped = !greet(m, sock, frame);
  } else if (frame->header.kind == WEFT_FRAME_ROLL_CALL && m->status == WEFT_OK && m->joined < m->ranks &&
             list_the_missing(m, list) == WEFT_OK) {
    weft_socket_send(sock, (weft_header){WEFT_FRAME_PRESENT, (uint32_t)strlen(list), 0, 0}, list);
  }
}

static void on_close(void *owner, weft_socket *sock) {
  host *m = owner;
  if (sock == m->asking) {
    if (sock->error == ECONNREFUSED && m->status == WEFT_OK && is_missing(m, m->asked)) {
      m->lost = m->asked;
      m->status = WEFT_ERROR(WEFT_PEER_LOST, "rank %d has died or destroyed the comm; exclude it too", m->lost);
    }
    return stop_asking(m);
  }
  m->sockets[sock->peer] = NULL;
  if (m->status == WEFT_OK && weft_is_shortage(sock->error)) m->status = weft_socket_error(sock);
  if (m->status == WEFT_OK)
    m->status = WEFT_ERROR(WEFT_PEER_LOST, "rank %d left before all had joined; look at its output", sock->peer);
}

/* A rank whose shrink was refused, or that looks for another leader, never comes. So each that is missing is asked in
 * turn. A question that cannot be sent is only put off. */
static void ask_the_next(host *m) {
  stop_asking(m);
  m->next_question = weft_deadline(QUESTION_MS);
  do m->asked = (m->asked + 1) % m->ranks;
  while (!is_missing(m, m->asked));
  int fd;
  if (weft_dial(&m->infos[m->asked].address, &fd, NULL) == WEFT_OK &&
      weft_socket_server_add(&m->server, fd, m->asked, &m->asking) == WEFT_OK)
    weft_socket_send(m->asking, (weft_header){WEFT_FRAME_QUESTION, sizeof m->question, 0, 0}, &m->question);
}

static weft_status name_the_missing(const host *m) {
  char list[LIST_BYTES];
  WEFT_TRY(list_the_missing(m, list));
  if (m->question.exclusion_mark)
    return WEFT_ERROR(WEFT_TIMEOUT,
                      "%s of %d did not come to shrink the comm before the deadline; exclude any that has failed, "
                      "give the rest the same list, or raise WEFT_TIMEOUT_MS",
                      list, m->ranks);
  return WEFT_ERROR(
      WEFT_TIMEOUT,
      "%s of %d did not join at %s before the deadline; check that each has started%s, or raise WEFT_TIMEOUT_MS", list,
      m->ranks, weft_address_format(&m->rendezvous.address).text,
      m->rendezvous.address.any.sa_family == AF_UNIX ? ", as this user and in this network namespace"
                                                     : " and can reach that address (WEFT_SOCKET_IFNAME)");
}

static void await_the_ranks(host *m) {
  while (m->status == WEFT_OK && m->joined < MAX(m->ranks, 1)) {
    if (m->next_question && weft_now_ms() >= m->next_question) ask_the_next(m);
    weft_status status = weft_socket_server_serve(&m->server, weft_poll_ms(m->deadline, WEFT_NAP_MS), NULL);
    if (m->status == WEFT_OK) m->status = status;
    if (m->status == WEFT_OK && m->joined < MAX(m->ranks, 1) && weft_now_ms() >= m->deadline)
      m->status = name_the_missing(m);
  }
  stop_asking(m);
}

static void *serve(void *argument) {
  host *m = argument;
  await_the_ranks(m);
  /* Closed before anyone is answered, or a quick rank's next rendezvous at this address could land here. */
  weft_fd_close(m->server.listener);
  m->server.listener = -1;
  /* Rank 0 is answered last, since it is likely this process, and may exit on a failure. */
  weft_header table = m->status == WEFT_OK ? weft_table_header(&m->rendezvous, m->infos, m->ranks) : (weft_header){0};
  for (int r = m->ranks - 1; r >= 0; r--) {
    if (m->sockets[r] && m->status == WEFT_OK) weft_socket_send(m->sockets[r], table, m->infos);
    else if (m->sockets[r]) weft_socket_send_failure(m->sockets[r], m->status, m->lost, weft_last_error());
  }
  for (int64_t end = weft_deadline(FAREWELL_MS); weft_socket_server_busy(&m->server) && weft_now_ms() < end;)
    weft_socket_server_serve(&m->server, WEFT_NAP_MS, NULL);
  clear_table(m);
  return NULL;
}

weft_status weft_rendezvous_host(weft_rendezvous_address *rendezvous, int64_t timeout_ms, const weft_shrink *shrink,
                                 uint64_t *challenge) {
  host *m = malloc(sizeof *m);
  WEFT_ENSURE(m, "host a rendezvous");
  *m = (host){.server = {-1, -1, .owner = m, .on_frame = on_frame, .on_close = on_close},
              .deadline = weft_deadline(timeout_ms),
              .lost = -1};
  weft_status status = weft_random(&m->challenge, sizeof m->challenge);
  if (status == WEFT_OK && shrink) status = lay_shrinks_table(m, shrink);
  if (status == WEFT_OK) status = weft_listen(&rendezvous->address, &m->server.listener);
  m->rendezvous = *rendezvous;
  if (challenge) *challenge = m->challenge;
  pthread_t thread;
  if (status == WEFT_OK) status = weft_thread_start(&thread, serve, m);
  if (status == WEFT_OK) return pthread_detach(thread), WEFT_OK;
  clear_table(m);
  return status;
}

weft_status weft_id_create(const char *interface, weft_id *id) {
  _Static_assert(sizeof(weft_rendezvous_address) == sizeof(weft_id), "an id is a rendezvous address");
  WEFT_REQUIRE(id, "weft_id_create needs a place for the id");
  char interfaces[WEFT_INTERFACE_BYTES];
  weft_rendezvous_address rendezvous = {.magic = WEFT_RENDEZVOUS_MAGIC};
  WEFT_TRY(weft_interface_read(interface, interfaces));
  WEFT_TRY(weft_address_choose(interfaces, &rendezvous.address));
  WEFT_TRY(weft_random(rendezvous.secret, sizeof rendezvous.secret));
  WEFT_TRY(weft_rendezvous_host(&rendezvous, 0, NULL, NULL));
  memcpy(id, &rendezvous, sizeof rendezvous);
  return WEFT_OK;
}
