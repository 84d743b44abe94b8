/* A rank's side of a rendezvous: at its address, or through the user's allgather. */
#include <string.h>
#include <sys/param.h>

#include "runtime/base/process.h"
#include "runtime/bootstrap/rendezvous.h"
#include "runtime/bootstrap/socket.h"

/* The host is given a moment past the deadline to say who is missing. */
enum { VERDICT_MS = 2000, LONGEST_PAUSE_MS = 200 };

typedef enum reply { SILENCE, NOBODY_THERE, REFERRAL, VERDICT } reply;

typedef struct visit {
  const weft_job *job;
  weft_rank_table *table;
  uint64_t exclusion_mark;
  int64_t began, deadline;
  weft_address address; /* a referral replaces it */
  reply reply;
  weft_status status; /* WEFT_PEER_LOST, with no verdict, if the rendezvous was not there */
} visit;

static void on_frame(void *owner, weft_socket *sock, weft_frame *taken) {
  visit *v = owner;
  WEFT_SCOPED weft_frame *frame = taken;
  weft_header header = frame->header;
  sock->dropped = true;
  v->reply = VERDICT;
  if (header.kind == WEFT_FRAME_TABLE && header.bytes == v->job->ranks * sizeof(weft_rank_info)) {
    memcpy(v->table->infos, frame->data, header.bytes);
  } else if (header.kind == WEFT_FRAME_FAILURE) {
    v->status = weft_frame_failure(frame);
  } else {
    v->reply = header.kind == WEFT_FRAME_REFERRAL && header.bytes == sizeof v->address ? REFERRAL : SILENCE;
    if (v->reply == REFERRAL) memcpy(&v->address, frame->data, sizeof v->address);
    v->status = WEFT_ERROR(WEFT_PEER_LOST, "something else answered");
  }
}

static void on_close(void *owner, weft_socket *sock) {
  visit *v = owner;
  if (sock->error == ECONNREFUSED) v->reply = NOBODY_THERE;
  v->status = WEFT_ERROR(WEFT_PEER_LOST, "%s: %s", weft_address_format(&v->address).text,
                         sock->error ? strerror(sock->error) : "the connection was closed");
  if (weft_is_shortage(sock->error)) v->status = weft_socket_error(sock);
}

/* With no interface named, this rank listens on the one that routes to the host. */
static weft_status converse(visit *v, weft_socket_server *server) {
  const weft_job *job = v->job;
  weft_rank_info *mine = &v->table->infos[job->rank];
  weft_address route = {0};
  weft_socket *sock;
  int fd;
  WEFT_TRY(weft_dial(&v->address, &fd, &route));
  WEFT_TRY(weft_socket_server_add(server, fd, 0, &sock));
  if (v->table->listener < 0) {
    mine->address = route;
    if (*job->interface) WEFT_TRY(weft_address_choose(job->interface, &mine->address));
    WEFT_TRY(weft_listen(&mine->address, &v->table->listener));
  }
  weft_join join;
  memset(&join, 0, sizeof join);
  memcpy(join.secret, job->rendezvous.secret, sizeof join.secret);
  join.rank = job->rank;
  join.ranks = job->ranks;
  join.patience_ms = job->timeout_ms ? MAX(1, v->deadline - weft_now_ms()) : 0;
  join.info = *mine;
  weft_socket_send(sock, (weft_header){WEFT_FRAME_JOIN, sizeof join, 0, v->exclusion_mark}, &join);
  while (server->sockets) {
    if (weft_now_ms() - VERDICT_MS >= v->deadline)
      return WEFT_ERROR(WEFT_PEER_LOST, "%s: no answer", weft_address_format(&v->address).text);
    WEFT_TRY(weft_socket_server_serve(server, 100, NULL));
  }
  return v->status;
}

static weft_status call_at(visit *v, weft_address address) {
  v->address = address;
  v->reply = SILENCE;
  v->status = WEFT_OK;
  weft_socket_server server = {-1, -1, .owner = v, .on_frame = on_frame, .on_close = on_close};
  weft_status status = converse(v, &server);
  weft_socket_server_close(&server);
  return status;
}

/* A pause is a small part of the time waited so far, so it adds little to it. Returns false at the deadline. */
static bool pause_before_calling_again(const visit *v) {
  int64_t now = weft_now_ms();
  if (now >= v->deadline) return false;
  poll(NULL, 0, weft_poll_ms(v->deadline, (int)MIN(1 + (now - v->began) / 16, LONGEST_PAUSE_MS)));
  return true;
}

static weft_status join_rendezvous(weft_job *job, weft_rank_table *table) {
  visit v = {job, table, 0, weft_now_ms(), weft_deadline(job->timeout_ms)};
  if (!job->hosted && job->rank == 0) WEFT_TRY(weft_rendezvous_host(&job->rendezvous, job->timeout_ms, NULL, 0));
  do {
    weft_status status = call_at(&v, job->rendezvous.address);
    if (v.reply == VERDICT || status != WEFT_PEER_LOST) return status;
    if (job->hosted)
      return WEFT_ERROR(WEFT_PEER_LOST,
                        "cannot reach the id's rendezvous (%s); an id serves one rendezvous, its maker must "
                        "still run, and WEFT_SOCKET_IFNAME there must name an interface that routes here",
                        weft_last_error());
  } while (pause_before_calling_again(&v));
  return WEFT_ERROR(WEFT_TIMEOUT,
                    "rank 0 did not open the rendezvous before the deadline (%s); check that it has "
                    "started, and that WEFT_ADDRESS and WEFT_SOCKET_IFNAME lead to it",
                    weft_last_error());
}

/* Each round asks for the address afresh, so nothing of an attempt that was given up can mislead a later one. */
weft_status weft_rendezvous_rejoin(const weft_job *job, const bool *excluded, int leader, weft_rank_table *table) {
  visit v = {job, table, weft_exclusion_mark(excluded, job->ranks), weft_now_ms(), weft_deadline(job->timeout_ms)};
  do {
    weft_status status = call_at(&v, job->rendezvous.address);
    if (v.reply == NOBODY_THERE && job->rank != leader)
      return WEFT_ERROR(WEFT_PEER_LOST, "rank %d has died or destroyed the comm (%s); exclude it too", leader,
                        weft_last_error());
    if (v.reply == REFERRAL) status = call_at(&v, v.address);
    if (v.reply == VERDICT || status != WEFT_PEER_LOST) return status;
    if (job->rank == leader) /* another rank was quicker, and has already been refused */
      return WEFT_ERROR(WEFT_MISMATCH,
                        "the rendezvous to shrink the comm ended before rank %d came (%s); give all "
                        "the same list",
                        leader, weft_last_error());
  } while (pause_before_calling_again(&v));
  return WEFT_ERROR(WEFT_TIMEOUT,
                    "rank %d did not shrink the comm together with rank %d before the deadline; exclude it if it has "
                    "failed, give all the same list, or raise WEFT_TIMEOUT_MS",
                    leader, job->rank);
}

/* A rank that cannot listen still takes part, with an empty entry, so that the others are not left waiting. */
static weft_status meet_by_callback(const weft_job *job, weft_rank_table *table) {
  weft_rank_info *infos = table->infos, mine = infos[job->rank];
  weft_status status = weft_address_choose(job->interface, &mine.address);
  if (status == WEFT_OK) status = weft_listen(&mine.address, &table->listener);
  if (status != WEFT_OK) mine.address.any.sa_family = AF_UNSPEC;
  infos[job->rank] = (weft_rank_info){0};
  int code = job->allgather(job->context, &mine, infos, sizeof mine);
  if (code) return WEFT_ERROR(WEFT_SYSTEM, "the allgather callback returned %d", code);
  WEFT_TRY(status);
  WEFT_REQUIRE(weft_same_secret(infos[job->rank].key, mine.key, WEFT_KEY_BYTES),
               "the allgather callback did not put this rank's bytes in place %d; it must keep rank order", job->rank);
  for (int r = 0; r < job->ranks; r++)
    if (infos[r].address.any.sa_family == AF_UNSPEC)
      return WEFT_ERROR(WEFT_PEER_LOST, "rank %d could not open a socket; its own error says why", r);
  return WEFT_OK;
}

weft_status weft_rendezvous_join(weft_job *job, weft_rank_table *table) {
  WEFT_ENSURE(table->infos = calloc(job->ranks, sizeof *table->infos), "list the ranks");
  WEFT_TRY(weft_random(table->infos[job->rank].key, WEFT_KEY_BYTES));
  if (job->ranks == 1 && !job->hosted) return WEFT_OK;
  return job->allgather ? meet_by_callback(job, table) : join_rendezvous(job, table);
}

void weft_rank_table_free(const weft_rank_table *table) {
  weft_fd_close(table->listener);
  free(table->infos);
}
