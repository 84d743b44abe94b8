/* A comm, or communicator: ranks, their NVLink or P2P domains, their windows, and the record of what went wrong. */
#pragma once

#include <weft/bootstrap.h>
#include <weft/watch.h>

typedef struct weft_comm weft_comm;

/* Collective. This rank uses the current device. With NULL options the launcher says who and where. */
WEFT_API weft_status weft_comm_create(const weft_options *options, weft_comm **comm);

/* A child is a comm of some of its parent's ranks, on the same devices, and does not need the parent to live on.
 * Its options, which may be NULL, give only `interface`, `timeout_ms`, `hold`, `host_id` and `no_multicast`; the first
 * four default to the parent's. An error in making it names ranks by their numbers in the parent. */

#define WEFT_NO_COLOR (-1)

/* Collective over the parent. Ranks of one color, which counts from 0, form a child in the order of their keys and
 * then of their ranks. WEFT_NO_COLOR gives NULL. One rank's bad argument is returned on all. */
WEFT_API weft_status weft_comm_split(weft_comm *parent, int color, int key, const weft_options *options,
                                     weft_comm **child);

/* Collective over the ranks that stay, which keep their order and all list the same `count` ranks to leave out.
 * Nothing is needed of those, and the parent may have failed. After an error it may be called again. If the program has
 * windows on the parent, that is aborted, and the excluded ranks are cut off from them. */
WEFT_API weft_status weft_comm_shrink(weft_comm *parent, const int *excluded, int count, const weft_options *options,
                                      weft_comm **child);

/* Local; destroys the comm's windows too, once its port channels have delivered what they were given. This rank's
 * kernels on the comm must have ended. Peers' need not. */
WEFT_API void weft_comm_destroy(weft_comm *comm);

/* WEFT_OK, or the first failure on any rank, which is final. Makes no GPU call; any thread may ask. */
WEFT_API weft_status weft_comm_status(weft_comm *comm);

/* The same, but WEFT_OK for a failure that a call has returned already, for this rank's own abort, and for a peer's
 * death or abort that has stopped no kernel of this rank. A failure that is still unread when the comm is destroyed or
 * the process exits goes to standard error. */
WEFT_API weft_status weft_comm_unread_failure(weft_comm *comm);

/* Fails the comm on every rank and lets this rank's kernels end. Waits for nothing; any thread may call it. */
WEFT_API void weft_comm_abort(weft_comm *comm);

/* The same for this rank alone. Peers hear a goodbye, and so fail only if they still need it, or what its port
 * channels had yet to deliver. */
WEFT_API void weft_comm_leave(weft_comm *comm);

typedef void weft_failure_fn(void *context, weft_status status);

/* Has the comm's own thread call `notice` once, when the comm has failed; weft_last_error then says why. It must not
 * wait, and may call weft_comm_abort. A comm has one such function, which is set once. It is then for that
 * function to make the failure known. */
WEFT_API void weft_comm_on_failure(weft_comm *comm, weft_failure_fn *notice, void *context);

/* This rank's number in the comm, from 0. */
WEFT_API int weft_comm_rank(const weft_comm *comm);

/* How many ranks the comm has. */
WEFT_API int weft_comm_ranks(const weft_comm *comm);

/* The device that was current when this rank made the comm. */
WEFT_API int weft_comm_device(const weft_comm *comm);

/* For exchanging host data among the comm's ranks. It is the comm's, which destroys it. */
WEFT_API weft_bootstrap *weft_comm_bootstrap(const weft_comm *comm);

/* For waits in kernels that have no channel or barrier at hand. */
WEFT_API weft_watch *weft_comm_watch(const weft_comm *comm);

/* What joins the ranks of a domain, from best to worst. */
typedef enum weft_link {
  WEFT_LINK_LOCAL,  /* one device */
  WEFT_LINK_FABRIC, /* NVLink or xGMI; also the CPU target, and devices that this process does not see */
  WEFT_LINK_PEER,   /* peer access without atomics, as on PCIe */
  WEFT_LINK_HOST,   /* no peer access: windows live in shared host memory */
} weft_link;

/* A domain is a set of ranks that can all map each other's memory. These facts are alike throughout it. */
typedef struct weft_topology {
  int domains;
  int domain_ranks;
  int ranks_per_device; /* the most that share one device */
  weft_link link;
  bool multicast; /* the domain has NVLS multicast, which has passed its self-test */
} weft_topology;

/* Describes this rank's domain. It lasts as long as the comm. */
WEFT_API const weft_topology *weft_comm_topology(const weft_comm *comm);

/* The domain of `rank`, counted from 0 in the order of their lowest ranks; -1 if there is no such rank. */
WEFT_API int weft_comm_domain(const weft_comm *comm, int rank);

/* A kernel's wait that has become slow. */
typedef struct weft_slow_wait {
  int peer;
  weft_wait_kind kind;
  uint64_t wanted, seen;
} weft_slow_wait;

/* Whom this rank's kernels wait for now. Stores up to `capacity` waits and returns how many there are.
 * Makes no GPU call; any thread may ask. */
WEFT_API int weft_comm_slow_waits(const weft_comm *comm, weft_slow_wait *waits, int capacity);

/* Puts into text the two words by which a kernel reports a call. */
typedef void weft_describe_fn(const uint64_t call[2], char *text, size_t capacity);

/* Sets the last error for a fault of `rank`'s kernel, and returns its status. */
typedef weft_status weft_explain_fn(int rank, int peer, const uint64_t detail[4]);

/* For WEFT_FAULT_OWN. A comm has one such function. */
WEFT_API void weft_comm_explain_faults(weft_comm *comm, weft_explain_fn *explain);

/* For the libraries that come with weft: how to put the calls of a WEFT_FAULT_MISMATCH into words. */
WEFT_API void weft_library_describe_calls(weft_comm *comm, weft_describe_fn *describe);

/* For those libraries too: weft_comm_explain_faults for WEFT_FAULT_LIBRARY. */
WEFT_API void weft_library_explain_faults(weft_comm *comm, weft_explain_fn *explain);

/* For those libraries too: fails the comm on every rank with `status` and this thread's last error, which should name
 * this rank. Waits for nothing, and returns weft_comm_status. */
WEFT_API weft_status weft_library_fail(weft_comm *comm, weft_status status);

/* For those libraries too: whether the comm has failed. Unlike weft_comm_status, it leaves the failure unread. */
WEFT_API bool weft_library_has_failed(const weft_comm *comm);

/* For those libraries too, when their own checks refuse a shrink: ranks that wait for this one get `status` and this
 * thread's last error, as if weft_comm_shrink had refused. Waits for nothing, and returns `status`. */
WEFT_API weft_status weft_library_refuse_shrink(weft_comm *parent, weft_status status);

/* For those libraries too, when their own split or shrink fails after it has made `child`: gives the ranks in this
 * thread's last error their numbers in the parent. */
WEFT_API void weft_library_renumber_error(const weft_comm *child);
