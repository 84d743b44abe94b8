/* Asking ranks for their reports, all at once, where their meshes listen. */
#include <err.h>
#include <sys/resource.h>

#include "runtime/base/process.h"
#include "runtime/bootstrap/socket.h"
#include "tools/status/status.h"

enum { ANSWER_MS = 1500 }; /* allows for one lost packet at the start of a connection */

typedef struct asked {
  comm_view *comm;
  int rank;
} asked;

/* Whatever else has taken a rank's port since hangs up, or talks nonsense. */
static void note_silence(asked who, int error) {
  if (!error || error == ECONNREFUSED || error == ECONNRESET || error == EPROTO)
    who.comm->views[who.rank].presence = GONE;
}

static void on_close(void *owner, weft_socket *sock) { note_silence(((asked *)owner)[sock->peer], sock->error); }

static void on_frame(void *owner, weft_socket *sock, weft_frame *frame) {
  asked who = ((asked *)owner)[sock->peer];
  if (frame->header.kind != WEFT_FRAME_REPORT || !accept_report(who.comm, who.rank, frame->data, frame->header.bytes))
    note_silence(who, EPROTO);
  sock->dropped = true;
  free(frame);
}

static void ask(weft_socket_server *server, int index) {
  asked who = ((asked *)server->owner)[index];
  const weft_identity *identity = &who.comm->identities[who.rank];
  int fd;
  weft_socket *sock;
  weft_status status = weft_dial(&identity->address, &fd, NULL);
  if (status == WEFT_OK) status = weft_socket_server_add(server, fd, index, &sock);
  if (status == WEFT_EXHAUSTED) errx(1, "%s", weft_last_error());
  if (status != WEFT_OK) note_silence(who, errno);
  else weft_socket_send(sock, (weft_header){WEFT_FRAME_INQUIRY, WEFT_PASS_BYTES, 0, 0}, identity->pass);
}

void ask_the_rest(comm_view *comms) {
  struct rlimit files;
  if (!getrlimit(RLIMIT_NOFILE, &files)) setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
  int ranks = 0, count = 0;
  for (const comm_view *comm = comms; comm; comm = comm->next) ranks += comm->ranks;
  WEFT_SCOPED asked *all = allocate(ranks, sizeof *all);
  weft_socket_server server = {-1, -1, .owner = all, .on_frame = on_frame, .on_close = on_close};
  for (comm_view *comm = comms; comm; comm = comm->next) {
    for (int r = 0; r < comm->ranks; r++) {
      if (comm->views[r].report) continue;
      all[count] = (asked){comm, r};
      ask(&server, count++);
    }
  }
  for (int64_t end = weft_deadline(ANSWER_MS); server.sockets && weft_now_ms() < end;)
    if (weft_socket_server_serve(&server, weft_poll_ms(end, 50), NULL) != WEFT_OK) errx(1, "%s", weft_last_error());
  weft_socket_server_close(&server);
}
