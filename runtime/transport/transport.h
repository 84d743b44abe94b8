/* What carries a port channel's data. A transport connects, registers, posts, progresses and closes; nothing else.
 *
 * A connection is one ordered queue to one peer: a queue pair, a socket or a stream. The layers above cut transfers
 * into pieces, share connections fairly, count flushes, exchange addresses and keys over the bootstrap, and bounce
 * whatever a transport cannot do itself: packets, adds, and all traffic of memory that it refuses to register.
 *
 * Between domains RDMA is used if it opens on both ranks, and TCP otherwise. WEFT_NETWORK, or a channel's options,
 * insist on one; then the error of `open` is the user's.
 *
 * `post` and `progress` run on the proxy's thread, never block, and make no GPU runtime call. The others run on a
 * user's thread with the comm's device current, one at a time, but while the proxy serves other connections. */
#pragma once

#include "runtime/base/address.h"
#include "runtime/gpu/gpu.h"

typedef struct weft_transport_calls weft_transport_calls;
typedef struct weft_connection weft_connection;

/* A range of this rank's memory. */
typedef struct weft_memory {
  char *base; /* for kernels */
  char *host; /* for the CPU; NULL for device memory */
  size_t bytes;
  const weft_region *region; /* the allocation, which is held for as long as the range is registered */
  bool counters;             /* signals are counted in it */
} weft_memory;

/* What a peer needs in order to name a registration, such as an address and a remote key. */
typedef struct weft_key {
  uint64_t words[4];
} weft_key;

typedef struct weft_registration {
  weft_memory memory;
  weft_key key;
  void *state; /* the transport's */
} weft_registration;

/* A peer's registration. The pointers are its mapping in this process, and are set only for the copy engine. */
typedef struct weft_remote {
  weft_key key;
  char *base, *host;
} weft_remote;

typedef enum weft_verb {
  WEFT_VERB_WRITE,  /* complete once the local bytes may be changed */
  WEFT_VERB_READ,   /* complete once kernels can see the bytes */
  WEFT_VERB_ADD,    /* adds `value` to an aligned remote word; only where the peer's endpoint `adds` */
  WEFT_VERB_SIGNAL, /* counts one more in a remote word that only this connection writes */
} weft_verb;

/* When an add or a signal shows at the peer, its kernels can see all earlier writes of the connection. Nothing that
 * depends on a read is posted before that is complete. Ranges have been checked, and are never empty.
 *
 * There are three ways to signal, and a transport takes any: add 1 to the remote word; store `value`, the new count,
 * there; or carry `target` to the peer, whose `progress` passes it to `signalled`. */
typedef struct weft_operation {
  weft_verb verb;
  uint32_t target;                /* the peer's own name for what `remote` leads to */
  const weft_registration *local; /* NULL for adds and signals */
  const weft_remote *remote;
  uint64_t local_offset, remote_offset, bytes, value;
} weft_operation;

/* One comm's use of a transport. */
typedef struct weft_endpoint {
  const weft_transport_calls *calls;
  int rank, device;
  weft_address address;       /* at which the bootstrap reaches this rank, with port 0 */
  struct weft_copier *copier; /* for the copy engine */

  /* For `progress`, about what a peer has sent. Both fail if `target` is nothing that the connection may touch. */
  bool (*signalled)(weft_connection *connection, uint32_t target);
  const weft_memory *(*locate)(weft_connection *connection, uint32_t target);

  /* Filled in by `open`. */
  void *state;
  int connections;    /* how many to make to each peer, at most; channels take them in turn */
  size_t piece_bytes; /* the most for one write or read */
  bool adds;          /* whether it takes WEFT_VERB_ADD, which any peer that connects can then post */
} weft_endpoint;

enum { WEFT_QUEUE_DEPTH = 256 };

struct weft_connection {
  weft_endpoint *endpoint;
  int peer;    /* may be this rank, and then the connection gets its own info and leads to itself */
  void *state; /* the transport's */

  /* Operation n lies at n % WEFT_QUEUE_DEPTH until it is complete. The transport advances `completed`, in order;
   * it may do so in leaps, but must reach `queued` with no further post. */
  weft_operation queue[WEFT_QUEUE_DEPTH];
  uint64_t queued, completed;
};

/* What one end of a connection tells the other. It travels only between ranks, so it may hold a secret. */
typedef struct weft_connection_info {
  uint64_t words[16];
} weft_connection_info;

struct weft_transport_calls {
  const char *name;

  /* Connect. `open` comes once a comm, and leaves nothing behind if it fails. `prepare` makes this end of a
   * connection, and `connect` joins it to the other without waiting for that. Nothing is posted before both ends
   * have connected. */
  weft_status (*open)(weft_endpoint *endpoint);
  weft_status (*prepare)(weft_connection *connection, weft_connection_info *mine);
  weft_status (*connect)(weft_connection *connection, const weft_connection_info *theirs);

  /* Register, for all of the endpoint's connections: given `memory`, fill in the rest. For device memory that is out
   * of reach, return WEFT_UNSUPPORTED: a window is then staged through host memory, and counters are kept there.
   * A transport that passes signals to `signalled` can take device counters only by setting `memory.host` to a
   * mapping of them. */
  weft_status (*register_memory)(weft_endpoint *endpoint, weft_registration *registration);
  void (*deregister_memory)(weft_endpoint *endpoint, weft_registration *registration);

  /* Starts, as one batch, the operations that have been queued since the last post. */
  weft_status (*post)(weft_connection *connection);

  /* Collects completions and serves the peer, and sets `*busy` if anything happened. It is called for each
   * connection in every round of the proxy, so it should cost little when there is nothing to do.
   *
   * After an error from this or `post`, neither is called again for the connection. Unless the peer has said goodbye,
   * the error fails the comm, as "rank 0 lost its <name> connection to rank 1: <the last error>". */
  weft_status (*progress)(weft_connection *connection, bool *busy);

  /* Close: every connection whose `state` is set, then the registrations, then the endpoint. Operations may still be
   * under way if the comm has failed. None of these waits for a peer. */
  void (*disconnect)(weft_connection *connection);
  void (*close)(weft_endpoint *endpoint);
};

/* In a build without RDMA, that one's `open` returns WEFT_UNSUPPORTED. */
extern const weft_transport_calls weft_copy_transport, weft_tcp_transport, weft_rdma_transport;
