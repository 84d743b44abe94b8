/* Cutting the ranks that a shrink excludes off from this rank's memory. One that was only stopped still has the windows
 * mapped, and stores under way. So this rank's parts get new backing at the same addresses. */
#pragma once

#include "runtime/state/comm.h"

/* Lists a new window, if its memory can get new backing. One allocation may lie in the windows of several comms. */
void weft_revocable_add(weft_window *window);
void weft_revocable_remove(weft_window *window);

/* Whether a window that has been destroyed must stay: its comm has failed, and the program still has its memory. */
bool weft_awaits_revocation(const weft_window *window);

/* The two steps, each of which all ranks that stay must end before any goes on. The first fails the comm if the
 * program has memory in its windows, and waits for this rank's calls. The second revokes that memory. */
weft_status weft_comm_settle(weft_comm *comm, const bool *excluded);
weft_status weft_comm_revoke(weft_comm *comm, const bool *excluded);
