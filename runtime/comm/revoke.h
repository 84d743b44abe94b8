/* Cutting the ranks that a shrink excludes off from this rank's memory. One that was only stopped still has the windows
 * mapped, and stores under way. So this rank's parts get new backing at the same addresses. */
#pragma once

#include "runtime/state/comm.h"

/* Lists a new window, if its memory can get new backing. One allocation may lie in the windows of several comms. */
void weft_revocable_add(weft_window *window);
void weft_revocable_remove(weft_window *window);

/* Whether a window that has been destroyed must stay: its comm has failed, and the program still has its memory. */
bool weft_awaits_revocation(const weft_window *window);

/* Collective over the child, whose newcomers have no parent. It fails the parent if the program has memory in its
 * windows, waits for this rank's calls, and revokes that memory. The child is only handed over after this, when no rank
 * that it lacks can write to the memory of any that it has. */
weft_status weft_comm_cut_off(weft_comm *parent, const bool *excluded, const weft_comm *child);

/* Makes later kernels of `rank`, of this domain, find that the comm has failed before they touch a peer's memory. */
weft_status weft_comm_stop_kernels(const weft_comm *comm, int rank);
