#include "runtime/base/interrupt.h"

#include <sched.h>
#include <time.h>

enum { CHECK_NS = 50000000, SPIN_NS = 10000000, NAP_NS = 50000 };

static _Thread_local weft_interrupt_fn *current;
static _Thread_local int64_t checked_ns;

void weft_interrupt_swap(weft_interrupt_fn **interrupted) {
  weft_interrupt_fn *before = current;
  current = *interrupted;
  *interrupted = before;
}

bool weft_is_interruptible(void) { return current; }

weft_status weft_interrupt_check(void) {
  if (!current || weft_now_ns() - checked_ns < CHECK_NS) return WEFT_OK;
  weft_interrupt_fn *interrupted = current;
  current = NULL; /* its own calls of weft wait as usual */
  bool ends = interrupted();
  current = interrupted;
  checked_ns = weft_now_ns();
  return ends ? WEFT_ERROR(WEFT_ABORTED, "the program has interrupted a wait") : WEFT_OK;
}

/* It spins until a nap would add no more than 1% to the wait. */
weft_status weft_interrupt_rest(int64_t since_ns) {
  if (weft_now_ns() - since_ns < SPIN_NS) sched_yield();
  else nanosleep(&(struct timespec){.tv_nsec = NAP_NS}, NULL);
  return weft_interrupt_check();
}
