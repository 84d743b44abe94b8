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

struct weft_courier {
  weft_courier_address address;
  int parcel, socket, stopper;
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

static socklen_t socket_name(const weft_courier_address *address, struct sockaddr_un *name) {
  *name = (struct sockaddr_un){AF_UNIX, ""};
  int length = snprintf(name->sun_path + 1, sizeof name->sun_path - 1, "weft-%016" PRIx64, address->name);
  return offsetof(struct sockaddr_un, sun_path) + 1 + length;
}

/* A wrong token gets an envelope with nothing in it, so that its sender need not wait. */
static void answer(const weft_courier *courier) {
  uint8_t token[sizeof courier->address.token];
  struct sockaddr_un caller;
  socklen_t length = sizeof caller;
  ssize_t got = recvfrom(courier->socket, token, sizeof token, MSG_TRUNC, (struct sockaddr *)&caller, &length);
  if (got != sizeof token) return;
  envelope e;
  prepare(&e);
  e.message.msg_name = &caller;
  e.message.msg_namelen = length;
  if (weft_same_secret(token, courier->address.token, sizeof token)) {
    struct cmsghdr *header = CMSG_FIRSTHDR(&e.message);
    *header = (struct cmsghdr){CMSG_LEN(sizeof(int)), SOL_SOCKET, SCM_RIGHTS};
    memcpy(CMSG_DATA(header), &courier->parcel, sizeof(int));
  } else {
    e.message.msg_controllen = 0;
  }
  sendmsg(courier->socket, &e.message, MSG_NOSIGNAL);
}

static void *serve(void *argument) {
  const weft_courier *courier = argument;
  for (;;) {
    struct pollfd polled[] = {{courier->stopper, POLLIN, 0}, {courier->socket, POLLIN, 0}};
    poll(polled, 2, -1);
    if (polled[0].revents) return NULL;
    answer(courier);
  }
}

static weft_status open_for_business(weft_courier *courier) {
  struct sockaddr_un name;
  WEFT_TRY(weft_random(&courier->address, sizeof courier->address));
  WEFT_ENSURE((courier->stopper = eventfd(0, EFD_CLOEXEC)) >= 0, "open an event descriptor");
  WEFT_ENSURE((courier->socket = weft_socket_open(AF_UNIX, SOCK_DGRAM)) >= 0, "open a Unix socket");
  socklen_t length = socket_name(&courier->address, &name);
  WEFT_ENSURE(bind(courier->socket, (struct sockaddr *)&name, length) == 0, "name a Unix socket");
  WEFT_TRY(weft_thread_start(&courier->thread, serve, courier));
  courier->running = true;
  return WEFT_OK;
}

weft_status weft_courier_start(int fd, weft_courier **started, weft_courier_address *address) {
  weft_courier *courier = malloc(sizeof *courier);
  if (!courier) close(fd);
  WEFT_ENSURE(courier, "offer memory");
  *courier = (weft_courier){.parcel = fd, .socket = -1, .stopper = -1};
  weft_status status = open_for_business(courier);
  if (status != WEFT_OK) return weft_courier_stop(courier), status;
  *address = courier->address;
  *started = courier;
  return WEFT_OK;
}

void weft_courier_stop(weft_courier *courier) {
  if (!courier) return;
  if (courier->running) {
    eventfd_write(courier->stopper, 1);
    pthread_join(courier->thread, NULL);
  }
  weft_socket_close(courier->socket);
  if (courier->stopper >= 0) close(courier->stopper);
  close(courier->parcel);
  free(courier);
}

static weft_status ask(int asker, const weft_courier_address *address, int *fd) {
  struct sockaddr_un name = {AF_UNIX, ""};
  WEFT_ENSURE(bind(asker, (struct sockaddr *)&name, sizeof name.sun_family) == 0, "name a Unix socket");
  socklen_t length = socket_name(address, &name);
  bool there = connect(asker, (struct sockaddr *)&name, length) == 0;
  for (int64_t deadline = weft_deadline(PATIENCE_MS); there && weft_now_ms() < deadline;) {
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

weft_status weft_courier_fetch(const weft_courier_address *address, int *fd) {
  int asker = weft_socket_open(AF_UNIX, SOCK_DGRAM);
  WEFT_ENSURE(asker >= 0, "open a Unix socket");
  weft_status status = ask(asker, address, fd);
  weft_socket_close(asker);
  return status;
}
