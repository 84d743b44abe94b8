/* Comms that change while they live: ranks that are lost and replaced, and memory that is given back for a while. */
#pragma once

#include <weft/comm.h>

/* Local. Sets the deadline of the host's later waits, and of kernels and replays that are launched afterwards.
 * `timeout_ms` is positive, or WEFT_NO_DEADLINE. */
WEFT_API weft_status weft_comm_set_timeout(weft_comm *comm, int64_t timeout_ms);

/* The ranks that are known to have died, fallen silent, or left while they were needed. Stores up to `capacity` in
 * ascending order, and returns how many there are. The list grows with later news, also after the comm has failed.
 * Makes no GPU call; any thread may ask. */
WEFT_API int weft_comm_lost(const weft_comm *comm, int *ranks, int capacity);

/* Collective over the ranks of the child. The parent's ranks that stay call this, and newcomers call weft_comm_create.
 * The options are those of that call. Without `ranks`, this rank keeps its number and the comm its size. The device,
 * `secret`, `interface`, `timeout_ms`, `hold` and `host_id` default to the parent's. That takes no part, so it may have
 * failed. Its ranks that do not come are excluded, as by weft_comm_shrink. After an error it may be called again. */
WEFT_API weft_status weft_comm_grow(weft_comm *parent, const weft_options *options, weft_comm **child);

/* Collective. Waits for the device, moves the contents of the comm's device memory to the host, and gives that memory
 * back. This is the memory of its colls, plans and moes, and of the windows that weft has allocated. Until the resume,
 * calls that need it are refused, and no kernel, graph or copy of yours may use it. After an error the comm is not
 * suspended. WEFT_UNSUPPORTED on AMD GPUs. */
WEFT_API weft_status weft_comm_suspend(weft_comm *comm);

/* Collective. Restores that memory and its contents, at the same addresses. If memory is short, the comm stays
 * suspended, and the call may be made again. If the comm has failed, this rank still gets its own parts back. */
WEFT_API weft_status weft_comm_resume(weft_comm *comm);

/* Whether the comm is suspended. Any thread may ask. */
WEFT_API bool weft_comm_suspended(const weft_comm *comm);

/* The device memory that this rank has allocated for a comm. A suspension changes neither number. */
typedef struct weft_memory_use {
  size_t suspendable_bytes;
  size_t resident_bytes; /* that a suspension leaves in place */
} weft_memory_use;

/* Local. */
WEFT_API weft_memory_use weft_comm_memory(weft_comm *comm);

/* For the libraries that come with weft: weft_comm_status, or WEFT_INVALID while the comm is suspended. */
WEFT_API weft_status weft_library_usable(weft_comm *comm);

/* For those libraries too: weft_alloc on the comm's device, for memory that is suspended with the comm. It must be
 * freed before the comm is destroyed. */
WEFT_API weft_status weft_library_alloc(weft_comm *comm, size_t bytes, void **pointer);

/* For those libraries too: whether this thread's last error tells of this comm's failure. */
WEFT_API bool weft_library_is_last_error(const weft_comm *comm);
