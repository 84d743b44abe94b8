/* What the callers' side of the mesh and its thread share. `lock` guards all that is not atomic or constant. */
#pragma once

#include <stdatomic.h>

#include "runtime/bootstrap/mesh.h"

typedef struct weft_peer {
  weft_socket *sock; /* the one that this rank sends on; two ranks that dial at once have a second */
  weft_frame *inbox, *last_in;
  uint64_t steps;   /* that it had begun at the latest roll call */
  bool owes_answer; /* to that */
  atomic_bool departed, lost;
  _Atomic int64_t awaited_since;
} weft_peer;

/* This rank's current or latest attempt to shrink the comm. */
typedef struct weft_shrinking {
  weft_question question;
  const bool *excluded; /* NULL between attempts */
  int leader;
  weft_address host; /* of the rendezvous, on the leader */
  weft_status refusal;
  char reason[WEFT_MESSAGE_BYTES];
} weft_shrinking;

struct weft_mesh {
  int rank, ranks;
  bool is_child;
  int64_t heartbeat_ms, stall_ms;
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
  bool is_set_up;   /* until then, a child's log has its parent's numbers */
  weft_shrinking shrinking;
  weft_mesh_observer observer;
  weft_mesh_subscriber subscriber;

  _Atomic weft_status status; /* stored once, after the next two */
  weft_failure failure;
  char message[WEFT_MESSAGE_BYTES];
  atomic_bool failure_read;
};

/* The mesh's thread. */
void *weft_mesh_serve(void *mesh);

/* What a WEFT_FRAME_HELLO holds. It is not the key, since a stranger may have taken the port of a rank that has gone.
 */
weft_proof weft_mesh_greeting(const weft_mesh *mesh, int from, int to);

/* These need the lock. */
void weft_mesh_log(const weft_mesh *mesh, weft_log_level level, const char *message);
void weft_mesh_answer_question(const weft_mesh *mesh, weft_socket *sock, const weft_question *question);
void weft_mesh_fail_locked(weft_mesh *mesh, weft_status status, int blamed);
void weft_mesh_lose_locked(weft_mesh *mesh, int peer);
void weft_mesh_deliver(weft_mesh *mesh, int peer, weft_frame *frame);
