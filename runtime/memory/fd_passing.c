#include "runtime/memory/fd_passing.h"

#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/un.h>
#include <unistd.h>

#include "runtime/base/process.h"

enum { PATIENCE_MS = 30000, ASK_AGAIN_MS = 100 };

struct weft_fd_server {
  weft_fd_server_address address;
  int passed_fd, socket, stopper;
  bool running;
  pthread_t thread;
};

/* A message of one byte, with room for a descriptor. */
typedef struct envelope {
  char byte;
  struct iovec part;
  _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
  struct msghdr message;
} envelope;

static void prepare(envelope *e) {
  memset(e, 0, sizeof *e);
  e->part = (struct iovec){&e->byte, 1};
  e->message = (struct msghdr){
      .msg_iov = &e->part, .msg_iovlen = 1, .msg_control = e->control, .msg_controllen = sizeof e->control};
}

static socklen_t socket_name(const weft_fd_server_address *address, struct sockaddr_un *name) {
  *name = (struct sockaddr_un){AF_UNIX, ""};
  int length = snprintf(name->sun_path + 1, sizeof name->sun_path - 1, "weft-%016" PRIx64, address->name);
  return offsetof(struct sockaddr_un, sun_path) + 1 + length;
}

/* A wrong token gets an envelope with nothing in it, so that its sender need not wait. */
static void answer(const weft_fd_server *fd_server) {
  uint8_t token[sizeof fd_server->address.token];
  struct sockaddr_un caller;
  socklen_t length = sizeof caller;
  ssize_t got = recvfrom(fd_server->socket, token, sizeof token, MSG_TRUNC, (struct sockaddr *)&caller, &length);
  if (got != sizeof token) return;
  envelope e;
  prepare(&e);
  e.message.msg_name = &caller;
  e.message.msg_namelen = length;
  if (weft_same_secret(token, fd_server->address.token, sizeof token)) {
    struct cmsghdr *header = CMSG_FIRSTHDR(&e.message);
    *header = (struct cmsghdr){CMSG_LEN(sizeof(int)), SOL_SOCKET, SCM_RIGHTS};
    memcpy(CMSG_DATA(header), &fd_server->passed_fd, sizeof(int));
  } else {
    e.message.msg_controllen = 0;
  }
  sendmsg(fd_server->socket, &e.message, MSG_NOSIGNAL);
}

static void *serve(void *argument) {
  const weft_fd_server *fd_server = argument;
  for (;;) {
    struct pollfd polled[] = {{fd_server->stopper, POLLIN, 0}, {fd_server->socket, POLLIN, 0}};
    poll(polled, 2, -1);
    if (polled[0].revents) return NULL;
    answer(fd_server);
  }
}

static weft_status open_for_business(weft_fd_server *fd_server) {
  struct sockaddr_un name;
  WEFT_TRY(weft_random(&fd_server->address, sizeof fd_server->address));
  WEFT_ENSURE((fd_server->stopper = eventfd(0, EFD_CLOEXEC)) >= 0, "open an event descriptor");
  WEFT_ENSURE((fd_server->socket = weft_fd_open_socket(AF_UNIX, SOCK_DGRAM)) >= 0, "open a Unix socket");
  socklen_t length = socket_name(&fd_server->address, &name);
  WEFT_ENSURE(bind(fd_server->socket, (struct sockaddr *)&name, length) == 0, "name a Unix socket");
  WEFT_TRY(weft_thread_start(&fd_server->thread, serve, fd_server));
  fd_server->running = true;
  return WEFT_OK;
}

weft_status weft_fd_server_start(int fd, weft_fd_server **started, weft_fd_server_address *address) {
  weft_fd_server *fd_server = malloc(sizeof *fd_server);
  if (!fd_server) close(fd);
  WEFT_ENSURE(fd_server, "offer memory");
  *fd_server = (weft_fd_server){.passed_fd = fd, .socket = -1, .stopper = -1};
  weft_status status = open_for_business(fd_server);
  if (status != WEFT_OK) return weft_fd_server_stop(fd_server), status;
  *address = fd_server->address;
  *started = fd_server;
  return WEFT_OK;
}

void weft_fd_server_stop(weft_fd_server *fd_server) {
  if (!fd_server) return;
  if (fd_server->running) {
    eventfd_write(fd_server->stopper, 1);
    pthread_join(fd_server->thread, NULL);
  }
  weft_fd_close(fd_server->socket);
  if (fd_server->stopper >= 0) close(fd_server->stopper);
  close(fd_server->passed_fd);
  free(fd_server);
}

static __thread const atomic_bool *stop_fetching;

void weft_fd_fetch_until(const atomic_bool *stop) { stop_fetching = stop; }

static weft_status ask(int asker, const weft_fd_server_address *address, int *fd) {
  struct sockaddr_un name = {AF_UNIX, ""};
  WEFT_ENSURE(bind(asker, (struct sockaddr *)&name, sizeof name.sun_family) == 0, "name a Unix socket");
  socklen_t length = socket_name(address, &name);
  bool there = connect(asker, (struct sockaddr *)&name, length) == 0;
  for (int64_t deadline = weft_deadline(PATIENCE_MS); there && weft_now_ms() < deadline;) {
    if (stop_fetching && *stop_fetching) break;
    bool sent = send(asker, address->token, sizeof address->token, MSG_NOSIGNAL) >= 0;
    there = sent || errno == EAGAIN; /* its queue holds only about ten requests */
    poll(&(struct pollfd){asker, sent ? POLLIN : POLLIN | POLLOUT, 0}, 1, there ? ASK_AGAIN_MS : 0);
    envelope e;
    prepare(&e);
    if (recvmsg(asker, &e.message, MSG_CMSG_CLOEXEC) < 0) continue;
    errno = EMFILE;
    WEFT_ENSURE(!(e.message.msg_flags & MSG_CTRUNC), "receive a file descriptor");
    struct cmsghdr *header = CMSG_FIRSTHDR(&e.message);
    WEFT_REQUIRE(header && header->cmsg_type == SCM_RIGHTS, "its owner does not accept the handle");
    memcpy(fd, CMSG_DATA(header), sizeof *fd);
    return WEFT_OK;
  }
  if (there) return WEFT_ERROR(WEFT_TIMEOUT, "its owner did not answer within %d ms", PATIENCE_MS);
  return WEFT_ERROR(WEFT_UNSUPPORTED, "its owner has withdrawn it, or is on another machine or network namespace");
}

weft_status weft_fd_server_fetch(const weft_fd_server_address *address, int *fd) {
  int asker = weft_fd_open_socket(AF_UNIX, SOCK_DGRAM);
  WEFT_ENSURE(asker >= 0, "open a Unix socket");
  weft_status status = ask(asker, address, fd);
  weft_fd_close(asker);
  return status;
}
