/* The control plane: how ranks find each other and exchange host data. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <weft/status.h>

typedef struct weft_bootstrap weft_bootstrap;

/* A rendezvous address and the secret that admits to it. Plain bytes: make one, and hand it to every rank. */
typedef struct weft_id {
  uint8_t bytes[128];
} weft_id;

/* Gathers `bytes` from every rank into `all`, in rank order. Returns 0 on success. */
typedef int weft_allgather_fn(void *context, const void *mine, void *all, size_t bytes);

#define WEFT_NO_DEADLINE (-1)
#define WEFT_NO_HOLD (-1) /* for the child of a comm that holds */

/* How to join a job. Give `rank`, `ranks` and one of `id`, `address` and `allgather`;
 * what is left out comes from the environment of torchrun, mpirun, srun or `weft run`. */
typedef struct weft_options {
  size_t size; /* sizeof(weft_options) */
  int rank;
  int ranks;
  const weft_id *id;
  const char *address; /* "[interface:]host:port", where rank 0 listens; an IPv6 host goes in brackets */
  const char *secret;  /* needed with an `address` that is not on loopback; default WEFT_SECRET */
  weft_allgather_fn *allgather;
  void *context;         /* for `allgather` */
  const char *interface; /* which of this rank's interfaces to use; default WEFT_SOCKET_IFNAME */
  int64_t timeout_ms;    /* for each wait, on host and device; default WEFT_TIMEOUT_MS */
  int hold;              /* if 1, after a failure kernels stay until weft_comm_abort instead of ending */
  const char *host_id;   /* ranks whose values differ are in different domains; default WEFT_HOST_ID */
  bool no_multicast;     /* leaves the switch's few objects to other comms; a child does not inherit it */
} weft_options;

/* Where the launcher has put this process. With no launcher it is rank 0 of 1. */
typedef struct weft_placement {
  int rank;
  int ranks;
  int local_rank; /* among the ranks of this machine */
} weft_placement;

/* Local. Reads the launcher's variables, so that a rank can pick its device before it joins. If only part of
 * them is set, such as RANK without WORLD_SIZE, that is an error. */
WEFT_API weft_status weft_placement_get(weft_placement *placement);

/* This process hosts the rendezvous, so it must live until the ranks have joined. An id serves one rendezvous.
 * `interface` is as in weft_options, or NULL. */
WEFT_API weft_status weft_id_create(const char *interface, weft_id *id);

/* Collective. `options` may be NULL. A comm has a bootstrap of its own: see weft_comm_bootstrap. */
WEFT_API weft_status weft_bootstrap_create(const weft_options *options, weft_bootstrap **bootstrap);

/* Local. Says goodbye, so that peers do not take this rank for dead. */
WEFT_API void weft_bootstrap_destroy(weft_bootstrap *bootstrap);

/* This rank's number, from 0. */
WEFT_API int weft_bootstrap_rank(const weft_bootstrap *bootstrap);

/* How many ranks the job has. */
WEFT_API int weft_bootstrap_ranks(const weft_bootstrap *bootstrap);

/* How long a wait lasts before this rank logs whom it waits for: WEFT_STALL_MS, which is 0 for never. */
WEFT_API int64_t weft_bootstrap_stall_ms(const weft_bootstrap *bootstrap);

/* Collective steps, taken in the same order by all ranks and by one thread at a time.
 * One that stalls logs whom it waits for. One that passes its deadline fails the job, and lists the missing ranks. */

/* Returns once every rank has called it. */
WEFT_API weft_status weft_bootstrap_barrier(weft_bootstrap *bootstrap);

/* Gives every rank each rank's `bytes`, in rank order. `all` has room for that. */
WEFT_API weft_status weft_bootstrap_allgather(weft_bootstrap *bootstrap, const void *mine, void *all, size_t bytes);

/* Gives every rank the root's `data`. */
WEFT_API weft_status weft_bootstrap_broadcast(weft_bootstrap *bootstrap, void *data, size_t bytes, int root);

/* A vote: every rank gets the status and the last error of the lowest rank whose `mine` is not WEFT_OK. */
WEFT_API weft_status weft_bootstrap_agree(weft_bootstrap *bootstrap, weft_status mine);

/* Sends host data to `peer`, without waiting for its receive. Messages of one tag between two ranks keep their order.
 * Any thread may call this and the next. */
WEFT_API weft_status weft_bootstrap_send(weft_bootstrap *bootstrap, int peer, uint32_t tag, const void *data,
                                         size_t bytes);

/* Waits for `peer`'s next message with that tag. A receive of the wrong size is refused, and the message stays. */
WEFT_API weft_status weft_bootstrap_receive(weft_bootstrap *bootstrap, int peer, uint32_t tag, void *data,
                                            size_t bytes);
