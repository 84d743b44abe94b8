/* A port channel, driven from the host: by a proxy of your own, or by any other thread. These calls mirror those of
 * <weft/device/channel.h>, use the same connection, and come after all that kernels have asked of it so far.
 * A range outside the window is refused with WEFT_INVALID, and does not fail the comm. */
#pragma once

#include <weft/comm.h>
#include <weft/handles.h>

typedef struct weft_port weft_port;

/* The port lasts until the channel's window is destroyed. A memory channel has none. */
WEFT_API weft_status weft_port_of(weft_comm *comm, const weft_channel *channel, weft_port **port);

/* Queues a copy from this rank's part of the window to the peer's. Like the next three, it waits only if too much is
 * queued already. */
WEFT_API weft_status weft_port_put(weft_port *port, size_t to, size_t from, size_t bytes);

/* Queues a copy from the peer's part to this rank's. The data may be used after a flush. */
WEFT_API weft_status weft_port_get(weft_port *port, size_t to, size_t from, size_t bytes);

/* Queues an atomic add to the aligned 64-bit word at `to` in the peer's part. */
WEFT_API weft_status weft_port_atomic_add(weft_port *port, size_t to, int64_t value);

/* Queues a signal, which the peer sees after all earlier puts and adds. */
WEFT_API weft_status weft_port_signal(weft_port *port);

/* Waits until the sources of all earlier puts may be changed, and the data of all earlier gets used. */
WEFT_API weft_status weft_port_flush(weft_port *port);

/* Waits for the peer's next signal; one thread at a time. The host counts its waits apart from kernels', so leave a
 * channel's waiting to one or the other. */
WEFT_API weft_status weft_port_wait(weft_port *port);

/* Whether a signal is there for weft_port_wait. */
WEFT_API weft_status weft_port_poll(weft_port *port, bool *signalled);

/* A kernel cannot wake a proxy that has begun to nap. Call this before a launch that follows a pause, and the proxy
 * is awake for it. It costs next to nothing, and nothing at all on a comm without port channels. */
WEFT_API void weft_comm_wake(weft_comm *comm);
