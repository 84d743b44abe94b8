/* What the callers' side of the mesh and its thread share. `lock` guards all that is not atomic or constant. */
#pragma once

#include <stdatomic.h>

#include "runtime/bootstrap/mesh.h"

typedef struct weft_peer {
  weft_socket *sock; /* the one that this rank sends on; two ranks that dial at once have a second */
  weft_frame *inbox, *last_in;
  uint64_t steps; /* that it had begun at the latest roll call */
  atomic_bool departed;
  _Atomic int64_t awaited_since;
} weft_peer;

struct weft_mesh {
  int rank, ranks;
  int64_t heartbeat_ms;
  uint64_t process;
  weft_rank_info *infos;
  pthread_t thread;
  struct weft_mesh *next_alive;

  pthread_mutex_t lock;
  pthread_cond_t changed;
  weft_socket_server server;
  weft_peer *peers;
  uint64_t steps;
  bool leaving;
  bool fails_alone; /* the status is no news for the others */
  const weft_address *referral;
  weft_mesh_observer observer;

  _Atomic weft_status status; /* stored once, after the next two */
  weft_failure failure;
  char message[WEFT_MESSAGE_BYTES];
  atomic_bool failure_read;
};

/* The mesh's thread. */
void *weft_mesh_serve(void *mesh);

/* These two need the lock. */
void weft_mesh_fail_locked(weft_mesh *mesh, weft_status status, int blamed);
void weft_mesh_deliver(weft_mesh *mesh, int peer, weft_frame *frame);
