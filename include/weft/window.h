/* Windows, or symmetric memory: memory that ranks register together and address as (window, peer, offset). Channels and
 * barriers are made on them. Calls that create something are made by one thread of a rank at a time. */
#pragma once

#include <weft/comm.h>
#include <weft/gpu.h>
#include <weft/handles.h>

typedef struct weft_window weft_window;

/* Collective. Allocates zeroed memory, which the window owns. Sizes may differ between ranks. */
WEFT_API weft_status weft_window_alloc(weft_comm *comm, size_t bytes, weft_window **window);

/* Collective. The same, in pinned host memory. Port channels on it need neither GPUDirect nor any GPU runtime call. */
WEFT_API weft_status weft_window_alloc_host(weft_comm *comm, size_t bytes, weft_window **window);

/* Collective. The same, for port channels between domains, whose puts and signals then need no GPU runtime call:
 * in device memory if every rank's network reaches that directly, and otherwise in pinned host memory on all. */
WEFT_API weft_status weft_window_alloc_network(weft_comm *comm, size_t bytes, weft_window **window);

/* Collective. Shares any part of one allocation, which must outlive every rank's use of the window. */
WEFT_API weft_status weft_window_register(weft_comm *comm, void *pointer, size_t bytes, weft_window **window);

/* Local, from any thread, and waits for nothing; it ends the window's channels and barriers too. Unmapping can
 * wait for the device, so it is left to weft_comm_trim, which making a window or a coll calls first. */
WEFT_API void weft_window_destroy(weft_window *window);

/* Local. Unmaps the windows that have been destroyed, after waiting for the tracked events, and so for eager
 * collectives, and for what their port channels have yet to deliver. This rank's other kernels and graphs on those
 * windows must have ended. It also ends the registrations that nothing holds, and unmaps those that peers have ended,
 * which can wait for the device. */
WEFT_API weft_status weft_comm_trim(weft_comm *comm);

/* For a library that records `event` after each of its kernels on the comm's windows. */
WEFT_API weft_status weft_comm_track(weft_comm *comm, weft_event *event);

/* Forgets the event, which may then be destroyed. */
WEFT_API void weft_comm_untrack(weft_comm *comm, const weft_event *event);

/* This rank's part. */
WEFT_API void *weft_window_local(const weft_window *window);

/* Whether the window lies in pinned host memory: because that was asked for, or for want of peer access or
 * GPUDirect. */
WEFT_API bool weft_window_in_host_memory(const weft_window *window);

/* The address that stands for every part in this rank's domain, as far as the smallest goes; only the calls of
 * <weft/device/switch.h> may use it. NULL, throughout the domain, if the window has none. */
WEFT_API void *weft_window_multicast(const weft_window *window);

/* Any rank's part, for this rank's device. All zero if there is no such rank. */
WEFT_API weft_span weft_window_span(const weft_window *window, int rank);

/* What a kernel needs for raw pointers into the window: see <weft/device/window.h>. */
WEFT_API weft_view weft_window_view(const weft_window *window);

/* Whether this rank's part of some window holds the whole range, and if so where. */
WEFT_API bool weft_window_find(weft_comm *comm, const void *pointer, size_t bytes, uint64_t *id, size_t *offset);

/* Whether a shrink can cut the ranks that it excludes off from this rank's part of the window with that `id`. Only its
 * low WEFT_WINDOW_ID_BITS count. weft's own kernels let peers write to a buffer only in such a window. */
WEFT_API bool weft_window_revocable(weft_comm *comm, uint64_t id);

/* For the libraries that come with weft: the window holds nothing that the program sees, so a shrink leaves it be. */
WEFT_API void weft_library_keep_window(weft_window *window);

/* The range's multicast address in that same window; NULL if there is none, or if it does not reach that far. */
WEFT_API void *weft_multicast_find(weft_comm *comm, const void *pointer, size_t bytes);

/* For kernels that are told a window's id: its spans, by rank, start at entry weft_span_row(id) * ranks of this
 * table in device memory. A span that bears another id means that the window is gone. Registrations are there too. */
WEFT_API const weft_span *weft_comm_windows(const weft_comm *comm);

/* Makes channels[i] lead to peers[i]. Only the ranks named take part, and each must name this rank as often:
 * the k-th mention on one side pairs with the k-th on the other. A rank may name itself, and then hears its own
 * signals. Port channels take several exchanges, so two ranks must group those between them into calls alike.
 * If one rank's call is refused, the ranks that it names get an error too. */
WEFT_API weft_status weft_channels_create(weft_window *window, int count, const int *peers, weft_channel *channels);

typedef struct weft_channel_options {
  size_t size;              /* sizeof(weft_channel_options) */
  weft_transport transport; /* the same at both ends; between domains the default is WEFT_NETWORK */
} weft_channel_options;

/* The same, with options, which may be NULL. If port channels cannot be set up, the comm fails. */
WEFT_API weft_status weft_channels_create_with(weft_window *window, int count, const int *peers,
                                               const weft_channel_options *options, weft_channel *channels);

/* "auto", "memory", "copy", "tcp" or "rdma". */
WEFT_API const char *weft_transport_name(weft_transport transport);

/* The transport that weft_transport_name calls so, in either case. */
WEFT_API weft_status weft_transport_find(const char *name, weft_transport *transport);

/* Local. Lays `slots` barriers over weft_barrier_bytes of the window, from `offset`, a multiple of 8.
 * All ranks give the same arguments, and the memory must be zero on all before any of them arrives. On AMD
 * GPUs, barriers and flags need the uncached memory of weft_window_alloc or weft_alloc. */
WEFT_API weft_status weft_barrier_place(const weft_window *window, size_t offset, int slots, weft_barrier *barrier);

/* How much of a window `slots` barriers take. */
WEFT_API size_t weft_barrier_bytes(const weft_comm *comm, int slots);

/* Local. Lays `count` flags of 8 bytes over the window, from `offset`, a multiple of 8. It clears nothing. */
WEFT_API weft_status weft_flags_place(const weft_window *window, size_t offset, int count, weft_flags *flags);

/* Local. WEFT_UNSUPPORTED, with the reason, if the window has no multicast address. */
WEFT_API weft_status weft_switch_create(const weft_window *window, weft_switch *channel);
