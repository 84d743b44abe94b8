/* Threads that poll memory for work, which no interrupt announces: where they run, and how they rest. */
#pragma once

#include <semaphore.h>

#include "runtime/base/process.h"

/* Starts a thread on the CPUs nearest to `device`, as far as the caller itself may use them. */
weft_status weft_poller_start(int device, const char *name, pthread_t *thread, void *(*run)(void *), void *argument);

/* Confines a thread to those of its CPUs that a file lists as "0-3,8", if there are any. */
void weft_thread_confine(pthread_t thread, const char *list_path);

/* How long a thread has had nothing to do. Zero is a fresh one that spins for no time. */
typedef struct weft_idle {
  int64_t spin_ns;
  int64_t since_ns; /* set it to 0 after any work */
} weft_idle;

/* Reads WEFT_PROXY_SPIN_US. */
weft_status weft_idle_create(weft_idle *idle);

/* For a round that found nothing. It spins at first, and then naps for a small part of the time idle so far, so the
 * delay that a nap adds stays in proportion to the pause before it. `bell`, unless NULL, ends a nap. */
void weft_idle_rest(weft_idle *idle, sem_t *bell);

void weft_bell_ring(sem_t *bell);
