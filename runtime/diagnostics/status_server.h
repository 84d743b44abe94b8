/* What a comm's thread does so that others can tell how the rank fares: it keeps the page up to date, answers
 * `weft status` from other machines, and logs the last calls after a failure. */
#pragma once

#include "runtime/state/comm.h"

/* `last` says that the thread is about to end. */
void weft_status_server_tick(weft_comm *comm, bool last);

/* A weft_mesh_observer's `answer`, with the comm as its context. */
void weft_status_server_answer(void *comm, weft_socket *sock, const weft_frame *inquiry);
