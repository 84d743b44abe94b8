/* Ends the process when a comm fails. It is in C because the thread that has the GIL may be waiting for the very
 * kernel that holds. */
#include <errno.h>
#include <linux/futex.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>
#include <weft/comm.h>
#include <weft/support.h>

enum { LOOK_NS = 100000000, SECOND_NS = 1000000000, GRACE_S = 3 };

/* A weft_failure_fn whose context is the comm. An abort would let later kernels run, and exit handlers wait for the
 * device, so there is neither. */
void weft_python_exit(void *comm, weft_status status) {
  weft_log(WEFT_LOG_ALWAYS, "rank %d ends its process, because its comm has failed. %s: %s", weft_comm_rank(comm),
           weft_status_name(status), weft_last_error());
  _exit(1);
}

static bool goes_on_after(int *ended, int64_t ns) {
  struct timespec until;
  clock_gettime(CLOCK_MONOTONIC, &until);
  ns += until.tv_nsec;
  until = (struct timespec){until.tv_sec + ns / SECOND_NS, ns % SECOND_NS};
  while (!__atomic_load_n(ended, __ATOMIC_RELAXED))
    if (syscall(SYS_futex, ended, FUTEX_WAIT_BITSET_PRIVATE, 0, &until, NULL, FUTEX_BITSET_MATCH_ANY) &&
        errno == ETIMEDOUT)
      return true;
  return false;
}

/* Ends the process three seconds after a failure that no call has raised. It returns once `ended` has been set. */
void weft_python_watch(weft_comm *comm, int *ended) {
  weft_status status = WEFT_OK;
  while (status == WEFT_OK && goes_on_after(ended, LOOK_NS)) status = weft_comm_unread_failure(comm);
  if (goes_on_after(ended, (int64_t)GRACE_S * SECOND_NS)) weft_python_exit(comm, status);
}

void weft_python_end_watch(int *ended) {
  __atomic_store_n(ended, 1, __ATOMIC_RELAXED);
  syscall(SYS_futex, ended, FUTEX_WAKE_PRIVATE, 1);
}
