/* The host's side of a rendezvous. It serves on a thread of its own, so it can name any rank that fails to come. */
#include <string.h>
#include <sys/param.h>

#include "runtime/base/process.h"
#include "runtime/bootstrap/rendezvous.h"
#include "runtime/bootstrap/socket.h"

enum { FAREWELL_MS = 10000 };

typedef struct host {
  weft_rendezvous_address rendezvous;
  weft_socket_server server;
  int ranks, joined; /* the first to join says how many there are, unless some are excluded */
  bool *excluded;    /* these count as joined */
  uint64_t exclusion_mark;
  weft_rank_info *infos;
  weft_socket **sockets;
  int64_t deadline;
  weft_status status; /* its message is this thread's last error */
} host;

static weft_status lay_table(host *m, int ranks, const bool *excluded) {
  m->infos = calloc(ranks, sizeof *m->infos);
  m->sockets = calloc(ranks, sizeof(weft_socket *));
  m->excluded = calloc(ranks, sizeof *m->excluded);
  WEFT_ENSURE(m->infos && m->sockets && m->excluded, "host a rendezvous");
  m->ranks = ranks;
  for (int r = 0; excluded && r < ranks; r++) m->joined += m->excluded[r] = excluded[r];
  m->exclusion_mark = weft_exclusion_mark(excluded, ranks);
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
  char list[512] = "no rank";
  if (memchr(m->excluded, true, m->ranks)) weft_list_ranks(m->excluded, m->ranks, list, sizeof list);
  return WEFT_ERROR(WEFT_MISMATCH,
                    "the lowest rank that stays excludes %s, but rank %d excludes others; give all the same list", list,
                    rank);
}

static weft_status admit(host *m, weft_socket *sock, const weft_join *join, uint64_t exclusion_mark) {
  WEFT_REQUIRE(join->ranks <= WEFT_MAX_RANKS && join->rank >= 0 && join->rank < join->ranks,
               "a process joined as rank %d of %d", join->rank, join->ranks);
  if (!m->ranks) WEFT_TRY(lay_table(m, join->ranks, NULL));
  WEFT_REQUIRE(join->ranks == m->ranks, "rank %d expects %d ranks, but another expects %d; give all the same number",
               join->rank, join->ranks, m->ranks);
  if (exclusion_mark != m->exclusion_mark) return refuse_exclusions(m, join->rank);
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

static void on_frame(void *owner, weft_socket *sock, weft_frame *taken) {
  host *m = owner;
  WEFT_SCOPED weft_frame *frame = taken;
  if (sock->peer >= 0) return;
  const weft_join *join = (const weft_join *)frame->data;
  if (frame->header.kind == WEFT_FRAME_JOIN && frame->header.bytes == sizeof *join && !is_excluded(m, join->rank)) {
    if (!weft_same_secret(join->secret, m->rendezvous.secret, WEFT_SECRET_BYTES))
      weft_socket_send_failure(sock, WEFT_INVALID, -1,
                               "the job at this address has another secret; give every rank the same "
                               "id or WEFT_SECRET, or give this job an address of its own");
    else if (m->status == WEFT_OK && (m->status = admit(m, sock, join, frame->header.note)) == WEFT_OK) return;
    else weft_socket_send_failure(sock, m->status, -1, weft_last_error());
  }
  sock->dropped = true;
}

static void on_close(void *owner, weft_socket *sock) {
  host *m = owner;
  m->sockets[sock->peer] = NULL;
  if (m->status == WEFT_OK && weft_is_shortage(sock->error)) m->status = weft_socket_error(sock);
  if (m->status == WEFT_OK)
    m->status = WEFT_ERROR(WEFT_PEER_LOST, "rank %d left before all had joined; look at its output", sock->peer);
}

static weft_status name_the_missing(const host *m) {
  WEFT_SCOPED bool *missing = malloc(m->ranks + 1);
  WEFT_ENSURE(missing, "list the missing ranks");
  for (int r = 0; r < m->ranks; r++) missing[r] = !m->sockets[r] && !m->excluded[r];
  char list[512];
  weft_list_ranks(missing, m->ranks, list, sizeof list);
  if (m->exclusion_mark)
    return WEFT_ERROR(WEFT_TIMEOUT,
                      "%s of %d did not come to shrink the comm before the deadline; exclude any that has failed, "
                      "give the rest the same list, or raise WEFT_TIMEOUT_MS",
                      list, m->ranks);
  return WEFT_ERROR(WEFT_TIMEOUT,
                    "%s of %d did not join at %s before the deadline; check that each has started and can "
                    "reach that address (WEFT_SOCKET_IFNAME), or raise WEFT_TIMEOUT_MS",
                    list, m->ranks, weft_address_format(&m->rendezvous.address).text);
}

static void *serve(void *argument) {
  host *m = argument;
  while (m->status == WEFT_OK && (!m->ranks || m->joined < m->ranks)) {
    weft_status status = weft_socket_server_serve(&m->server, weft_poll_ms(m->deadline, 500), NULL);
    if (m->status == WEFT_OK) m->status = status;
    if (m->status == WEFT_OK && m->joined < MAX(m->ranks, 1) && weft_now_ms() >= m->deadline)
      m->status = name_the_missing(m);
  }
  /* Closed before anyone is answered, or a quick rank's next rendezvous at this address could land here. */
  weft_fd_close(m->server.listener);
  m->server.listener = -1;
  /* Rank 0 is answered last, since it is likely this process, and may exit on a failure. */
  weft_header table = {WEFT_FRAME_TABLE, (uint32_t)(m->ranks * sizeof *m->infos), 0, 0};
  for (int r = m->ranks - 1; r >= 0; r--) {
    if (m->sockets[r] && m->status == WEFT_OK) weft_socket_send(m->sockets[r], table, m->infos);
    else if (m->sockets[r]) weft_socket_send_failure(m->sockets[r], m->status, -1, weft_last_error());
  }
  for (int64_t end = weft_deadline(FAREWELL_MS); weft_socket_server_busy(&m->server) && weft_now_ms() < end;)
    weft_socket_server_serve(&m->server, 100, NULL);
  clear_table(m);
  return NULL;
}

weft_status weft_rendezvous_host(weft_rendezvous_address *rendezvous, int64_t timeout_ms, const bool *excluded,
                                 int ranks) {
  host *m = malloc(sizeof *m);
  WEFT_ENSURE(m, "host a rendezvous");
  *m = (host){.server = {-1, -1, .owner = m, .on_frame = on_frame, .on_close = on_close},
              .deadline = weft_deadline(timeout_ms)};
  weft_status status = excluded ? lay_table(m, ranks, excluded) : WEFT_OK;
  if (status == WEFT_OK) status = weft_listen(&rendezvous->address, &m->server.listener);
  m->rendezvous = *rendezvous;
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
  WEFT_TRY(weft_rendezvous_host(&rendezvous, 0, NULL, 0));
  memcpy(id, &rendezvous, sizeof rendezvous);
  return WEFT_OK;
}
