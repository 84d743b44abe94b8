/* Which of this process's kernels may be unfinished, for threads that must not wait for one. */
#pragma once

#include "runtime/state/comm.h"

/* Lists a comm that has its status page. Removing one that is not listed does nothing. */
void weft_activity_add(weft_comm *comm);
void weft_activity_remove(weft_comm *comm);

/* What weft_library_begin_call was told, if this thread is in a call; otherwise 0. */
uint64_t weft_capture_of_call(void);

/* Whether every eager call that was begun on the comm has ended. It waits for nothing, and may say no when unsure. */
bool weft_eager_calls_have_ended(const weft_comm *comm);

/* Returns true if waiting for the device cannot deadlock, and then keeps calls from starting until the resume.
 * A caller that `knows_replays` vouches for the graphs that have been launched, of which weft sees nothing. */
bool weft_activity_pause(bool knows_replays);
void weft_activity_resume(void);
