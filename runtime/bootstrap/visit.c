#include "runtime/bootstrap/visit.h"

#include <string.h>
#include <sys/param.h>

#include "runtime/bootstrap/socket.h"
#include "runtime/bootstrap/table_proof.h"

/* The host is given a moment to say who is missing, and one that may be the wrong one a moment to show which it is. */
enum { ANSWER_MS = 2000 };

weft_visit weft_visit_begin(const weft_job *job, const weft_shrink *shrink, weft_rank_table *table) {
  return (weft_visit){job, table, shrink, weft_now_ms(), weft_deadline(job->timeout_ms), weft_deadline(job->stall_ms)};
}

/* With no `missing`, it is the host that is awaited. */
static void report_stall(weft_visit *v, const char *missing, int length) {
  const weft_job *job = v->job;
  char whom[600];
  if (missing)
    snprintf(whom, sizeof whom, "%.*s to %s", length, missing, v->shrink ? "shrink the comm" : "join the job");
  else if (v->shrink) snprintf(whom, sizeof whom, "rank %d to shrink the comm", v->shrink->leader);
  else
    snprintf(whom, sizeof whom, "%s to answer %s %s", job->hosted ? "the maker of the id" : "rank 0",
             *job->store_key ? "through torchrun's store at" : "at",
             weft_address_format(*job->store_key ? &job->store : &job->rendezvous.address).text);
  weft_log(WEFT_LOG_ALWAYS, "rank %d has waited %g s for %s", job->rank, (double)job->stall_ms / 1000, whom);
  v->stall = WEFT_NEVER;
}

static void send_join(weft_visit *v, weft_socket *sock, uint64_t challenge) {
  const weft_job *job = v->job;
  weft_join join = {challenge,  v->shrink ? v->shrink->question.exclusion_mark : 0,        job->rank,
                    job->ranks, job->timeout_ms ? MAX(1, v->deadline - weft_now_ms()) : 0, v->table->infos[job->rank]};
  join.proof = weft_join_proof(&job->rendezvous, &join);
  weft_socket_send(sock, (weft_header){WEFT_FRAME_JOIN, sizeof join, 0, 0}, &join);
  v->has_joined = true;
}

/* This rank's own random key shows that the table is new. */
static bool take_table(weft_visit *v, const weft_frame *frame) {
  const weft_job *job = v->job;
  const uint8_t *secret = job->rendezvous.secret;
  const weft_rank_info *given = (const weft_rank_info *)frame->data;
  weft_rank_info *infos = v->table->infos;
  size_t bytes = job->ranks * sizeof *infos;
  if (frame->header.bytes != bytes || memcmp(given[job->rank].key, infos[job->rank].key, WEFT_KEY_BYTES) != 0 ||
      !weft_same_proof(weft_prove(secret, WEFT_SECRET_BYTES, WEFT_TO_HOST, given, bytes),
                       (uint64_t[]){frame->header.tag, frame->header.note}))
    return false;
  memcpy(infos, given, bytes);
  weft_table_derive_keys(&job->rendezvous, infos, job->ranks);
  return true;
}

static void on_frame(void *owner, weft_socket *sock, weft_frame *taken) {
  weft_visit *v = owner;
  WEFT_SCOPED weft_frame *frame = taken;
  weft_header header = frame->header;
  if (header.kind == WEFT_FRAME_CHALLENGE && !v->has_joined && (!v->challenge || v->challenge == header.tag))
    return send_join(v, sock, header.tag);
  if (header.kind == WEFT_FRAME_PRESENT && v->has_joined)
    return v->stall == WEFT_NEVER ? (void)0 : report_stall(v, frame->data, (int)header.bytes);
  sock->dropped = true;
  v->reply = WEFT_VERDICT;
  if (header.kind == WEFT_FRAME_TABLE && take_table(v, frame)) return;
  if (header.kind == WEFT_FRAME_FAILURE) {
    v->status = weft_frame_failure(frame);
    v->lost = weft_frame_blamed(frame, v->job->ranks);
    return;
  }
  v->status = WEFT_ERROR(WEFT_PEER_LOST, "%s: something else answered", weft_address_format(&v->address).text);
  v->reply = header.kind == WEFT_FRAME_REFERRAL && header.bytes == sizeof v->address ? WEFT_REFERRAL : WEFT_SILENCE;
  if (v->reply == WEFT_REFERRAL) memcpy(&v->address, frame->data, sizeof v->address);
}

static void on_close(void *owner, weft_socket *sock) {
  weft_visit *v = owner;
  if (sock->error == ECONNREFUSED) v->reply = WEFT_NOBODY_THERE;
  v->status = WEFT_ERROR(WEFT_PEER_LOST, "%s: %s", weft_address_format(&v->address).text,
                         sock->error ? strerror(sock->error) : "the connection was closed");
  if (weft_is_shortage(sock->error)) v->status = weft_socket_error(sock);
}

/* With no interface named, this rank listens on the one that routes to the host. */
static weft_status dial(weft_visit *v, weft_socket_server *server, weft_socket **sock) {
  const char *interface = v->job->interface;
  bool local = v->address.any.sa_family == AF_UNIX;
  weft_address route = {0};
  int fd;
  weft_status status = weft_dial(&v->address, &fd, local ? NULL : &route);
  if (status == WEFT_PEER_LOST && errno == ECONNREFUSED)
    v->reply = WEFT_NOBODY_THERE; /* a Unix socket says so at once */
  WEFT_TRY(status);
  WEFT_TRY(weft_socket_server_add(server, fd, 0, sock));
  if (v->table->listener >= 0) return WEFT_OK;
  if (*interface || local) WEFT_TRY(weft_address_choose(*interface ? interface : "=lo", &route));
  WEFT_TRY(weft_listen(&route, &v->table->listener));
  v->table->infos[v->job->rank].address = route;
  return WEFT_OK;
}

static weft_status give_up(const weft_visit *v) {
  return WEFT_ERROR(WEFT_ABORTED, "rank %d was aborted while it waited for the other ranks", v->job->rank);
}

static weft_status converse(weft_visit *v, weft_socket_server *server, bool asks) {
  weft_socket *sock;
  WEFT_TRY(dial(v, server, &sock));
  if (asks)
    weft_socket_send(sock, (weft_header){WEFT_FRAME_QUESTION, sizeof(weft_question), 0, 0}, &v->shrink->question);
  else weft_socket_send(sock, (weft_header){WEFT_FRAME_CHALLENGE, 0, 0, 0}, NULL);
  for (int64_t dialled = weft_now_ms(), roll_called = 0; server->sockets;) {
    int64_t now = weft_now_ms();
    if (now - ANSWER_MS >= (v->challenge && !v->has_joined ? dialled : v->deadline))
      return WEFT_ERROR(WEFT_PEER_LOST, "%s: no answer", weft_address_format(&v->address).text);
    /* It joins first if it can, since only a rank that leaves makes the host end. */
    if ((v->has_joined || now - ANSWER_MS >= dialled) && weft_gives_up()) return give_up(v);
    if (now >= v->stall && !roll_called && v->has_joined) {
      weft_socket_send(sock, (weft_header){WEFT_FRAME_ROLL_CALL, 0, 0, 0}, NULL);
      roll_called = now;
    }
    if (now >= v->stall && now - ANSWER_MS >= (roll_called ?: dialled)) report_stall(v, NULL, 0);
    WEFT_TRY(weft_socket_server_serve(server, WEFT_NAP_MS, NULL));
  }
  return v->status;
}

weft_status weft_visit_call(weft_visit *v, weft_address address, bool asks) {
  v->address = address;
  v->has_joined = false;
  v->reply = WEFT_SILENCE;
  v->status = WEFT_OK;
  v->lost = -1;
  weft_socket_server server = {-1, -1, .owner = v, .on_frame = on_frame, .on_close = on_close};
  weft_status status = converse(v, &server, asks);
  weft_socket_server_close(&server);
  return status == WEFT_PEER_LOST && v->reply != WEFT_REFERRAL && weft_gives_up() ? give_up(v) : status;
}

/* A pause is a small part of the time waited so far, so it adds little to it. */
bool weft_visit_pause(weft_visit *v) {
  int64_t now = weft_now_ms();
  if (now >= v->deadline) return false;
  if (now >= v->stall) report_stall(v, NULL, 0);
  poll(NULL, 0, weft_poll_ms(v->deadline, (int)MIN(1 + (now - v->began) / 16, WEFT_NAP_MS)));
  return true;
}
