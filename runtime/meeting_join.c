/* A rank's side of a meeting: at a venue, or through the user's allgather. */
#include <string.h>
#include <sys/param.h>

#include "runtime/meeting.h"
#include "runtime/process.h"
#include "runtime/wire.h"

/* The venue is given a moment past the deadline to say who is missing. */
enum { VERDICT_MS = 2000, LONGEST_PAUSE_MS = 200 };

typedef struct visit {
  const weft_job *job;
  weft_card *cards;
  bool answered;
  weft_status status; /* WEFT_PEER_LOST, unanswered, if the venue was not there */
} visit;

static void on_frame(void *owner, weft_wire *wire, weft_frame *taken) {
  visit *v = owner;
  WEFT_SCOPED weft_frame *frame = taken;
  bool table = frame->header.kind == WEFT_FRAME_TABLE && frame->header.bytes == v->job->ranks * sizeof *v->cards;
  wire->dropped = true;
  v->answered = table || frame->header.kind == WEFT_FRAME_FAILURE;
  if (table) memcpy(v->cards, frame->data, frame->header.bytes);
  else v->status = v->answered ? weft_frame_failure(frame) : WEFT_ERROR(WEFT_PEER_LOST, "something else answered");
}

static void on_close(void *owner, weft_wire *wire) {
  visit *v = owner;
  v->status = WEFT_ERROR(WEFT_PEER_LOST, "%s: %s", weft_address_format(&v->job->venue.address).text,
                         wire->error ? strerror(wire->error) : "the connection was closed");
}

/* With no interface named, this rank listens on the one that routes to the venue. */
static weft_status call_venue(visit *v, weft_switchboard *board, weft_card *mine, int *listener, int64_t deadline) {
  const weft_job *job = v->job;
  weft_address route = {0};
  weft_wire *wire;
  int fd;
  WEFT_TRY(weft_dial(&job->venue.address, &fd, &route));
  WEFT_TRY(weft_switchboard_add(board, fd, 0, &wire));
  if (*listener < 0) {
    mine->address = route;
    if (*job->interface) WEFT_TRY(weft_address_choose(job->interface, &mine->address));
    WEFT_TRY(weft_listen(&mine->address, listener));
  }
  weft_join join;
  memset(&join, 0, sizeof join);
  memcpy(join.secret, job->venue.secret, sizeof join.secret);
  join.rank = job->rank;
  join.ranks = job->ranks;
  join.patience_ms = job->timeout_ms ? MAX(1, deadline - weft_now_ms()) : 0;
  join.card = *mine;
  weft_wire_send(wire, (weft_header){WEFT_FRAME_JOIN, sizeof join, 0, 0}, &join);
  while (board->wires) {
    if (weft_now_ms() - VERDICT_MS >= deadline)
      return WEFT_ERROR(WEFT_PEER_LOST, "%s: no answer", weft_address_format(&job->venue.address).text);
    WEFT_TRY(weft_switchboard_serve(board, 100, NULL));
  }
  return v->status;
}

static weft_status meet_at_venue(weft_job *job, weft_card *mine, weft_card *cards, int *listener) {
  int64_t deadline = weft_deadline(job->timeout_ms);
  if (!job->hosted && job->rank == 0) WEFT_TRY(weft_meeting_host(&job->venue, job->timeout_ms));
  for (int pause_ms = 1;; pause_ms = MIN(2 * pause_ms, LONGEST_PAUSE_MS)) {
    visit v = {job, cards, false, WEFT_OK};
    weft_switchboard board = {-1, -1, .owner = &v, .on_frame = on_frame, .on_close = on_close};
    weft_status status = call_venue(&v, &board, mine, listener, deadline);
    weft_switchboard_close(&board);
    if (v.answered || status != WEFT_PEER_LOST) return status;
    if (job->hosted)
      return WEFT_ERROR(WEFT_PEER_LOST,
                        "cannot reach the id's meeting (%s); an id serves one meeting, its maker must "
                        "still run, and WEFT_SOCKET_IFNAME there must name an interface that routes here",
                        weft_last_error());
    if (weft_now_ms() >= deadline)
      return WEFT_ERROR(WEFT_TIMEOUT,
                        "rank 0 did not open the meeting before the deadline (%s); check that it has "
                        "started, and that WEFT_ADDRESS and WEFT_SOCKET_IFNAME lead to it",
                        weft_last_error());
    poll(NULL, 0, weft_poll_ms(deadline, pause_ms));
  }
}

/* A rank that cannot listen still takes part, with an empty card, so that the others are not left waiting. */
static weft_status meet_by_callback(weft_job *job, weft_card *mine, weft_card *cards, int *listener) {
  weft_status status = weft_address_choose(job->interface, &mine->address);
  if (status == WEFT_OK) status = weft_listen(&mine->address, listener);
  if (status != WEFT_OK) mine->address.any.sa_family = AF_UNSPEC;
  int code = job->allgather(job->context, mine, cards, sizeof *mine);
  if (code) return WEFT_ERROR(WEFT_SYSTEM, "the allgather callback returned %d", code);
  WEFT_TRY(status);
  WEFT_REQUIRE(weft_same_secret(cards[job->rank].key, mine->key, WEFT_KEY_BYTES),
               "the allgather callback did not put this rank's bytes in place %d; it must keep rank order", job->rank);
  for (int r = 0; r < job->ranks; r++)
    if (cards[r].address.any.sa_family == AF_UNSPEC)
      return WEFT_ERROR(WEFT_PEER_LOST, "rank %d could not open a socket; its own error says why", r);
  return WEFT_OK;
}

weft_status weft_meeting_join(weft_job *job, weft_card *cards, int *listener) {
  weft_card mine;
  memset(&mine, 0, sizeof mine);
  WEFT_TRY(weft_random(mine.key, sizeof mine.key));
  if (job->ranks == 1 && !job->hosted) return *cards = mine, WEFT_OK;
  return (job->allgather ? meet_by_callback : meet_at_venue)(job, &mine, cards, listener);
}
