/* Cutting the ranks that a shrink excludes off from this rank's memory. One that was only stopped still has the windows
 * mapped, and stores under way. So this rank's parts get new backing at the same addresses. */
#pragma once

#include "runtime/state/comm.h"

/* Lists a new window, if its memory can get new backing. One allocation may lie in the windows of several comms. */
void weft_revocable_add(weft_window *window);
void weft_revocable_remove(weft_window *window);

/* Whether a window that has been destroyed must stay: its comm has failed, and the program still has its memory. */
bool weft_awaits_revocation(const weft_window *window);

/* Waits until this rank's calls on the comm have ended, well or not. */
weft_status weft_comm_settle(weft_comm *comm);

/* Follows that on every rank that stays. A comm that is still healthy keeps all its ranks. */
weft_status weft_comm_revoke(weft_comm *comm, const bool *excluded);
