#include "tests/set_up/failing_calls.h"

#include <errno.h>
#include <ifaddrs.h>
#include <netdb.h>
#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/stat.h>

static atomic_long countdown = -1;
static const char *_Atomic failed;

void fail_call_after(int passing) {
  failed = NULL;
  countdown = passing;
}

const char *stop_failing(void) {
  countdown = -1;
  return failed;
}

static bool fails(const char *name, int error) {
  if (countdown-- != 0) return false;
  failed = name;
  errno = error;
  return true;
}

// NOLINTBEGIN(bugprone-macro-parentheses)
#define FAILING(type, name, failure, error, parameters, arguments) \
  type __real_##name parameters;                                   \
  type __wrap_##name parameters { return fails(#name, error) ? failure : __real_##name arguments; }
// NOLINTEND(bugprone-macro-parentheses)

FAILING(void *, malloc, NULL, ENOMEM, (size_t a), (a))
FAILING(void *, calloc, NULL, ENOMEM, (size_t a, size_t b), (a, b))
FAILING(void *, aligned_alloc, NULL, ENOMEM, (size_t a, size_t b), (a, b))
FAILING(void *, realloc, NULL, ENOMEM, (void *a, size_t b), (a, b))
FAILING(void *, reallocarray, NULL, ENOMEM, (void *a, size_t b, size_t c), (a, b, c))
FAILING(char *, strdup, NULL, ENOMEM, (const char *a), (a))
FAILING(void *, mmap, MAP_FAILED, ENOMEM, (void *a, size_t b, int c, int d, int e, off_t f), (a, b, c, d, e, f))
FAILING(int, mprotect, -1, ENOMEM, (void *a, size_t b, int c), (a, b, c))
FAILING(int, memfd_create, -1, EMFILE, (const char *a, unsigned b), (a, b))
FAILING(int, fallocate, -1, ENOSPC, (int a, int b, off_t c, off_t d), (a, b, c, d))
FAILING(int, pthread_create, EAGAIN, EAGAIN, (pthread_t * a, const pthread_attr_t *b, void *(*c)(void *), void *d),
        (a, b, c, d))

FAILING(int, open, -1, EMFILE, (const char *a, int b, mode_t c), (a, b, c))
FAILING(FILE *, fopen, NULL, EMFILE, (const char *a, const char *b), (a, b))
FAILING(int, fcntl, -1, EMFILE, (int a, int b, long c), (a, b, c))
FAILING(int, fstat, -1, ENOMEM, (int a, struct stat *b), (a, b))
FAILING(int, getentropy, -1, EIO, (void *a, size_t b), (a, b))
FAILING(int, eventfd, -1, EMFILE, (unsigned a, int b), (a, b))
FAILING(int, epoll_create1, -1, EMFILE, (int a), (a))
FAILING(int, epoll_ctl, -1, ENOMEM, (int a, int b, int c, struct epoll_event *d), (a, b, c, d))
FAILING(int, poll, -1, ENOMEM, (struct pollfd * a, nfds_t b, int c), (a, b, c))

FAILING(int, getifaddrs, -1, ENOMEM, (struct ifaddrs * *a), (a))
FAILING(int, getaddrinfo, EAI_MEMORY, ENOMEM,
        (const char *a, const char *b, const struct addrinfo *c, struct addrinfo **d), (a, b, c, d))
FAILING(int, socket, -1, EMFILE, (int a, int b, int c), (a, b, c))
FAILING(int, setsockopt, -1, ENOBUFS, (int a, int b, int c, const void *d, socklen_t e), (a, b, c, d, e))
FAILING(int, getsockname, -1, ENOBUFS, (int a, void *b, socklen_t *c), (a, b, c))
FAILING(int, bind, -1, EADDRNOTAVAIL, (int a, const void *b, socklen_t c), (a, b, c))
FAILING(int, listen, -1, EADDRINUSE, (int a, int b), (a, b))
FAILING(int, accept4, -1, EMFILE, (int a, void *b, socklen_t *c, int d), (a, b, c, d))
FAILING(ssize_t, send, -1, ENOBUFS, (int a, const void *b, size_t c, int d), (a, b, c, d))
FAILING(ssize_t, sendmsg, -1, ENOBUFS, (int a, const struct msghdr *b, int c), (a, b, c))
FAILING(ssize_t, recv, -1, ENOMEM, (int a, void *b, size_t c, int d), (a, b, c, d))
FAILING(ssize_t, recvmsg, -1, ENOMEM, (int a, struct msghdr *b, int c), (a, b, c))

static atomic_bool elsewhere;

void leave_the_machine(void) { elsewhere = true; }

// NOLINTBEGIN(bugprone-reserved-identifier): the linker chooses these names
int __real_connect(int socket, const struct sockaddr *address, socklen_t length);

int __wrap_connect(int socket, const struct sockaddr *address, socklen_t length) {
  if (elsewhere && address->sa_family == AF_UNIX) return errno = ECONNREFUSED, -1;
  return fails("connect", EADDRNOTAVAIL) ? -1 : __real_connect(socket, address, length);
}
// NOLINTEND(bugprone-reserved-identifier)
