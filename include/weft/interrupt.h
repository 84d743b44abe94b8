/* Lets a program end a host wait from the thread that waits, as an interpreter must to answer Ctrl-C. */
#pragma once

#include <stdbool.h>
#include <weft/status.h>

/* Returns whether the wait is to end. It may call weft. */
typedef bool weft_interrupt_fn(void);

/* Has this thread's waits on a port, a stream or an event call `*interrupted` every 50 ms, and stores there the
 * function that was set before. NULL sets none. A wait that it ends returns WEFT_ABORTED, and leaves the comm as it is.
 * Set it only around such calls and weft_coll_synchronize, since set-up and teardown rely on their own waits. */
WEFT_API void weft_interrupt_swap(weft_interrupt_fn **interrupted);
