/* What weft holds on behalf of the whole process, and how that survives a fork. */
#pragma once

#include <pthread.h>
#include <sys/socket.h>

#include "runtime/base/support.h"

/* Random, and drawn afresh in a forked child. Host names and PIDs repeat across containers; this does not. */
uint64_t weft_process_id(void);

weft_status weft_random(void *bytes, size_t count);

/* Compares in constant time. */
bool weft_same_secret(const void *a, const void *b, size_t bytes);

/* Non-blocking sockets that a forked child closes at once: kept open, they would hide this process's death.
 * Both return -1 and set errno on failure. */
int weft_fd_open_socket(int family, int type);
int weft_fd_accept(int listener);
void weft_fd_close(int fd);

/* Files that a forked child closes likewise, so that it keeps neither their memory nor their locks. The second is made
 * if it is missing. weft_fd_close closes them too. */
int weft_fd_open_memory(const char *name);
int weft_fd_open_file(const char *path);

/* Whether an error that this thread meets now is on its way to the program. It is not on a thread of weft's, nor in
 * the rest of a block that has WEFT_INTERNALLY. */
bool weft_answers_program(void);

#define WEFT_INTERNALLY \
  __attribute__((cleanup(weft_internally_end), unused)) const bool weft_was_internal_ = weft_internally_begin()
bool weft_internally_begin(void);
void weft_internally_end(const bool *before);

int64_t weft_time_of_day_ns(void);

/* The monotonic clock, for measuring. */
int64_t weft_now_ns(void);

/* The clock of deadlines, which is never 0. It skips the time for which this process was stopped, and tells that by
 * a long gap between two readings on any threads. So a thread that waits must read it every WEFT_NAP_MS. */
int64_t weft_now_ms(void);

enum { WEFT_NAP_MS = 100 };

#define WEFT_NEVER INT64_MAX

/* The time `timeout_ms` from now, or WEFT_NEVER for 0. */
int64_t weft_deadline(int64_t timeout_ms);

/* A timeout for poll that ends by `deadline`, and after `most_ms` or WEFT_NAP_MS at the latest. */
int weft_poll_ms(int64_t deadline, int most_ms);
