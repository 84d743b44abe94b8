/* Transfers between any two buffers, among processes that come and go. Link libweft_algorithms.a.
 *
 * A segment is memory that a process has registered, once for all its peers. A peer is a connection to one other
 * process. A route joins a segment of this process to one of a peer's, and carries the host's lists of pages and
 * kernels' puts and gets. Nothing here is collective, and any thread may make any call, but for destroying what another
 * is using. */
#pragma once

#include <weft/pages.h>
#include <weft/port.h>

typedef struct weft_segment weft_segment;
typedef struct weft_listener weft_listener;
typedef struct weft_peer weft_peer;
typedef struct weft_route weft_route;

/* Registers memory of the current device, which must stay allocated until weft_segment_destroy has returned. */
WEFT_API weft_status weft_segment_register(void *pointer, size_t bytes, weft_segment **segment);

/* The same for host memory, which need not be pinned. */
WEFT_API weft_status weft_segment_register_host(void *pointer, size_t bytes, weft_segment **segment);

/* Allocates zeroed memory of the current device, which the segment owns. Only between two such segments do kernels get
 * a memory channel, since peers may store only to memory that can be taken from them. */
WEFT_API weft_status weft_segment_alloc(size_t bytes, weft_segment **segment);

/* The segment's first byte. */
WEFT_API void *weft_segment_base(const weft_segment *segment);

/* Plain bytes that let any peer which has them read and write a segment. */
typedef struct weft_segment_descriptor {
  uint8_t bytes[32];
} weft_segment_descriptor;

/* The segment's descriptor, which is the same for every peer. */
WEFT_API weft_segment_descriptor weft_segment_describe(const weft_segment *segment);

/* Closes the segment's routes at both ends, once the transfers that have been started on them are complete. A peer
 * that does not go along before its deadline fails. When this returns, no peer can change the memory or complete a read
 * of it. This process's kernels on the segment must have ended. NULL is allowed. */
WEFT_API void weft_segment_destroy(weft_segment *segment);

/* The first six are as in weft_options. */
typedef struct weft_peer_options {
  size_t size;         /* sizeof(weft_peer_options) */
  const char *address; /* where the listener is */
  const char *secret;
  const weft_id *id; /* from weft_listener_id, in place of those two */
  const char *interface;
  int64_t timeout_ms;
  const char *host_id;
  weft_transport transport; /* for all routes; one end may leave it to the other */
} weft_peer_options;

/* Starts to admit the processes that show the secret, as peers on the current device. Without an address it takes a
 * free port and a random secret, and is reached by its id. `options` may be NULL. */
WEFT_API weft_status weft_listener_create(const weft_peer_options *options, weft_listener **listener);

/* The listener's address and secret. This id serves any number of peers. */
WEFT_API weft_id weft_listener_id(const weft_listener *listener);

/* Takes the next peer that has connected. `peer` is NULL if none has after `wait_ms`, which may be 0. */
WEFT_API weft_status weft_listener_accept(weft_listener *listener, int64_t wait_ms, weft_peer **peer);

/* Peers that have been accepted live on. NULL is allowed. */
WEFT_API void weft_listener_destroy(weft_listener *listener);

/* Connects to a listener, on the current device. Given an address, it waits for the listener to start. */
WEFT_API weft_status weft_peer_connect(const weft_peer_options *options, weft_peer **peer);

/* Connects to another rank of a comm, which must name this one. The peer does not need the comm to live on. The options
 * may be NULL, give no address, secret or id, and default to the comm's. */
WEFT_API weft_status weft_peer_create(weft_comm *comm, int rank, const weft_peer_options *options, weft_peer **peer);

enum { WEFT_MOST_MESSAGE_BYTES = 1 << 20 };

/* Sends host data, such as a descriptor, without waiting for its receive. It has from 1 to WEFT_MOST_MESSAGE_BYTES. */
WEFT_API weft_status weft_peer_send(weft_peer *peer, const void *data, size_t bytes);

/* Takes the next message or notification. `bytes` is 0 if none has come after `wait_ms`, which may be 0. One that is
 * larger than `capacity` is refused, and stays. Those that came before a failure are still delivered. */
WEFT_API weft_status weft_peer_receive(weft_peer *peer, int64_t wait_ms, void *data, size_t capacity, size_t *bytes);

/* WEFT_OK, or the connection's first failure, which is final. WEFT_PEER_LOST means that the peer has died or left. */
WEFT_API weft_status weft_peer_status(weft_peer *peer);

/* The deadline of each wait for this peer, or 0 for none. */
WEFT_API int64_t weft_peer_timeout_ms(const weft_peer *peer);

/* Fails the connection at both ends, and so ends every wait for this peer. It waits for nothing. */
WEFT_API void weft_peer_abort(weft_peer *peer);

/* Completes the transfers that have been started, and then destroys the peer with its routes. It waits for their
 * streams until the deadline, and for the peer until nothing has moved for 5 s. Kernels on their channels must have
 * ended. NULL is allowed. */
WEFT_API void weft_peer_destroy(weft_peer *peer);

/* Joins `local` to the peer's segment, and lets the peer reach `local` too. It waits for a thread of weft's in the
 * peer, whose program need do nothing. The peer gets the other end by joining the same two segments. */
WEFT_API weft_status weft_route_create(weft_peer *peer, weft_segment *local, const weft_segment_descriptor *remote,
                                       weft_route **route);

/* The route for kernels. Its fields also give the transport and the two segments' sizes. It lasts as long as the route,
 * and must not be used once either segment has been destroyed. */
WEFT_API weft_channel weft_route_channel(const weft_route *route);

/* For the calls of <weft/port.h>, unless the channel is a memory channel. It lasts as long as the route. */
WEFT_API weft_status weft_route_port(weft_route *route, weft_port **port);

/* One transfer. The call copies the list and the notification. */
typedef struct weft_pages {
  size_t size; /* sizeof(weft_pages) */
  const weft_page *pages;
  size_t count, page_bytes;
  const void *notification; /* for the peer's weft_peer_receive, once the ticket is complete */
  size_t notification_bytes;
  bool ordered; /* it starts only after the work that `stream` has now */
  weft_stream stream;
} weft_pages;

/* Starts to copy pages from the local segment to the remote one, and waits for nothing. If any page lies outside its
 * segment, the call is refused and nothing is written. */
WEFT_API weft_status weft_route_put(weft_route *route, const weft_pages *pages, uint64_t *ticket);

/* The same, from the remote segment to the local one. */
WEFT_API weft_status weft_route_get(weft_route *route, const weft_pages *pages, uint64_t *ticket);

/* Whether the transfer is complete: its pages have arrived, as have those of the route's earlier tickets. An error
 * means that it never will be, and that nothing more is written to the local segment for it. */
WEFT_API weft_status weft_route_poll(weft_route *route, uint64_t ticket, bool *complete);

/* Waits for either outcome. At the deadline the peer fails. */
WEFT_API weft_status weft_route_wait(weft_route *route, uint64_t ticket);

/* Makes later work on `stream` wait for either outcome, by a kernel of one thread. The host does not wait, and must
 * poll the ticket before it trusts that work's results. */
WEFT_API weft_status weft_route_stream_wait(weft_route *route, uint64_t ticket, weft_stream stream);

/* Waits for nothing; transfers go on. Kernels on the channel must have ended. NULL is allowed. */
WEFT_API void weft_route_destroy(weft_route *route);

/* For the libraries that come with weft: weft_listener_create, given the kernels. */
WEFT_API weft_status weft_library_listen(const weft_library_page_kernels *kernels, const weft_peer_options *options,
                                         weft_listener **listener);

/* Likewise weft_peer_connect. */
WEFT_API weft_status weft_library_connect(const weft_library_page_kernels *kernels, const weft_peer_options *options,
                                          weft_peer **peer);

/* Likewise weft_peer_create. */
WEFT_API weft_status weft_library_pair(const weft_library_page_kernels *kernels, weft_comm *comm, int rank,
                                       const weft_peer_options *options, weft_peer **peer);
