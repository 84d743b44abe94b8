/* Registrations: one rank lets its peers read an allocation in place, so that collectives need not stage inputs that
 * lie in it. Nothing here is collective or waits for a peer, and a call is right whether or not one is in effect. */
#pragma once

#include <weft/comm.h>
#include <weft/gpu.h>

typedef struct weft_registration weft_registration;

/* From any thread, also during a capture. Starts to register the whole allocation that holds the range, which peers
 * then map in the background. Memory that cannot be registered is no error: see weft_registration_status. */
WEFT_API weft_status weft_registration_create(weft_comm *comm, void *pointer, size_t bytes,
                                              weft_registration **registration);

/* Sets `in_effect` once every peer has mapped the memory. An error says why that will not happen, or no longer holds;
 * the comm is none the worse for it. */
WEFT_API weft_status weft_registration_status(const weft_registration *registration, bool *in_effect);

/* Waits for nothing, and may follow weft_comm_destroy. Calls under way, and graphs that have captured a call on the
 * memory, keep it registered until they have ended. NULL is allowed. */
WEFT_API void weft_registration_destroy(weft_registration *registration);

/* For a library, with the comm's device current, between the next two calls. Whether a registration holds the whole
 * range, and if so where. If `stream` is being captured the graph keeps it, and one is started if there is none.
 *
 * A kernel may tell peers of `id` only if it finds it in its own rank's span of weft_comm_windows. */
WEFT_API bool weft_library_find_registration(weft_comm *comm, const void *pointer, size_t bytes, weft_stream stream,
                                             uint64_t *id, size_t *offset);

/* These enclose a call's launches and the recording of its tracked event, so that memory is not unmapped meanwhile.
 * `capture` is what weft_stream_capture gives. */
WEFT_API void weft_library_begin_call(weft_comm *comm, weft_stream stream, uint64_t capture);

/* Ends what weft_library_begin_call has begun on this thread. */
WEFT_API void weft_library_end_call(void);

/* For a caller that is about to wait for the device anyway. Ends the registrations that nothing holds, and unmaps those
 * that peers have ended, unless a kernel of this process is known to be unfinished. */
WEFT_API void weft_library_trim_registrations(weft_comm *comm);
