#include "runtime/base/process.h"

#include <fcntl.h>
#include <signal.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/random.h>
#include <time.h>
#include <unistd.h>

static pthread_once_t once = PTHREAD_ONCE_INIT;
static uint64_t process_id;

/* Held across a fork, so that the child finds every socket that exists listed here. */
static pthread_mutex_t sockets_lock = PTHREAD_MUTEX_INITIALIZER;
static bool *is_socket;
static int socket_limit;

static void lock_sockets(void) { pthread_mutex_lock(&sockets_lock); }
static void unlock_sockets(void) { pthread_mutex_unlock(&sockets_lock); }

static void draw_process_id(void) { weft_random(&process_id, sizeof process_id); }

static void start_afresh_in_child(void) {
  for (int fd = 0; fd < socket_limit; fd++) {
    if (is_socket[fd]) close(fd);
    is_socket[fd] = false;
  }
  draw_process_id();
  unlock_sockets();
}

static void initialise(void) {
  draw_process_id();
  pthread_atfork(lock_sockets, unlock_sockets, start_afresh_in_child);
}

uint64_t weft_process_id(void) {
  pthread_once(&once, initialise);
  return process_id;
}

weft_status weft_random(void *bytes, size_t count) {
  WEFT_ENSURE(getentropy(bytes, count) == 0, "draw random bytes");
  return WEFT_OK;
}

bool weft_same_secret(const void *a, const void *b, size_t bytes) {
  volatile uint8_t difference = 0;
  for (size_t i = 0; i < bytes; i++) difference |= ((const uint8_t *)a)[i] ^ ((const uint8_t *)b)[i];
  return !difference;
}

static __thread bool internal;

bool weft_answers_program(void) { return !internal; }
void weft_internally_end(const bool *before) { internal = *before; }

bool weft_internally_begin(void) {
  bool before = internal;
  internal = true;
  return before;
}

typedef struct thread_body {
  void *(*run)(void *);
  void *argument;
} thread_body;

static void *run_internally(void *given) {
  thread_body body = *(thread_body *)given;
  free(given);
  internal = true;
  return body.run(body.argument);
}

weft_status weft_thread_start(pthread_t *thread, void *(*run)(void *), void *argument) {
  thread_body *body = malloc(sizeof *body);
  WEFT_ENSURE(body, "start a thread");
  *body = (thread_body){run, argument};
  sigset_t all, before;
  sigfillset(&all);
  /* Faults stay deliverable, so that a crash reaches the program's handler. */
  sigdelset(&all, SIGSEGV);
  sigdelset(&all, SIGBUS);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  int code = pthread_create(thread, NULL, run_internally, body);
  pthread_sigmask(SIG_SETMASK, &before, NULL);
  if (code) free(body);
  errno = code;
  WEFT_ENSURE(code == 0, "start a thread");
  return WEFT_OK;
}

static int list_socket(int fd) {
  if (fd >= socket_limit) {
    int limit = 2 * fd + 64;
    bool *grown = realloc(is_socket, limit);
    if (!grown) {
      close(fd);
      errno = ENOMEM;
      return -1;
    }
    memset(grown + socket_limit, 0, limit - socket_limit);
    is_socket = grown;
    socket_limit = limit;
  }
  if (fd >= 0) is_socket[fd] = true;
  return fd;
}

int weft_fd_open_socket(int family, int type) {
  pthread_once(&once, initialise);
  lock_sockets();
  int fd = list_socket(socket(family, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  unlock_sockets();
  return fd;
}

int weft_fd_accept(int listener) {
  lock_sockets();
  int fd = list_socket(accept4(listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC));
  unlock_sockets();
  return fd;
}

int weft_fd_open_memory(const char *name) {
  pthread_once(&once, initialise);
  lock_sockets();
  int fd = list_socket(memfd_create(name, MFD_CLOEXEC));
  unlock_sockets();
  return fd;
}

int weft_fd_open_file(const char *path) {
  pthread_once(&once, initialise);
  lock_sockets();
  int fd = list_socket(open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0666));
  unlock_sockets();
  return fd;
}

void weft_fd_close(int fd) {
  if (fd < 0) return;
  int code = errno;
  lock_sockets();
  is_socket[fd] = false;
  close(fd);
  unlock_sockets();
  errno = code;
}

static int64_t read_clock(clockid_t clock) {
  struct timespec now;
  clock_gettime(clock, &now);
  return now.tv_sec * 1000000000 + now.tv_nsec;
}

int64_t weft_time_of_day_ns(void) { return read_clock(CLOCK_REALTIME); }
int64_t weft_now_ns(void) { return read_clock(CLOCK_MONOTONIC); }

int64_t weft_now_ms(void) {
  enum { LONGEST_GAP_MS = 2 * WEFT_NAP_MS };
  static _Atomic int64_t read_at, ran = 1;
  int64_t before = read_at, now = weft_now_ns() / 1000000;
  if (now > before && atomic_compare_exchange_strong(&read_at, &before, now)) ran += MIN(now - before, LONGEST_GAP_MS);
  return ran;
}

int64_t weft_deadline(int64_t timeout_ms) { return timeout_ms ? weft_now_ms() + timeout_ms : WEFT_NEVER; }

int weft_poll_ms(int64_t deadline, int most_ms) {
  int64_t left = deadline - weft_now_ms();
  return (int)MAX(0, MIN(left, MIN(most_ms, WEFT_NAP_MS)));
}
