/* Comms that change while they live. */
#pragma once

#include <weft/comm.h>

/* Local. Sets the deadline of the host's later waits, and of kernels and replays that are launched afterwards.
 * `timeout_ms` is positive, or WEFT_NO_DEADLINE. */
WEFT_API weft_status weft_comm_set_timeout(weft_comm *comm, int64_t timeout_ms);

/* The ranks that are known to have died, fallen silent, or left while they were needed. Stores up to `capacity` in
 * ascending order, and returns how many there are. The list grows with later news, also after the comm has failed.
 * Makes no GPU call; any thread may ask. */
WEFT_API int weft_comm_lost(const weft_comm *comm, int *ranks, int capacity);

/* For the libraries that come with weft: whether this thread's last error tells of this comm's failure. */
WEFT_API bool weft_library_is_last_error(const weft_comm *comm);
