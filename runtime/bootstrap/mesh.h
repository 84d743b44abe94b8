/* The sockets that ranks keep to each other: tagged messages, heartbeats, the first failure and the goodbye.
 * A socket is made when it is first needed, and one thread serves all of them. */
#pragma once

#include "runtime/bootstrap/rendezvous.h"
#include "runtime/bootstrap/socket.h"

typedef struct weft_mesh weft_mesh;

/* Tags below 2^32 are the user's. */
#define WEFT_TAG_STEP (UINT64_C(1) << 32)
#define WEFT_TAG_CHANNEL (WEFT_TAG_STEP + 1)
#define WEFT_TAG_DOMAIN (WEFT_TAG_STEP + 2)
#define WEFT_TAG_PORT (WEFT_TAG_STEP + 3)
#define WEFT_TAG_REGISTRATION (WEFT_TAG_STEP + 4)

/* Takes what the rank table holds, and leaves it empty. */
weft_status weft_mesh_create(const weft_job *job, weft_rank_table *table, weft_mesh **mesh);

/* Says goodbye first. So does the process's exit, for every mesh that is still alive. */
void weft_mesh_destroy(weft_mesh *mesh);

/* Whether the mesh came to this process by a fork, without its thread and sockets. */
bool weft_mesh_inherited(const weft_mesh *mesh);

/* Returns when the system has taken the message. `note` travels in its header. */
weft_status weft_mesh_send(weft_mesh *mesh, int peer, uint64_t tag, uint64_t note, const void *data, size_t bytes,
                           int64_t deadline);

/* Queues a message, and neither waits nor fails the job. It is dropped if there is no socket to the peer. */
void weft_mesh_post(weft_mesh *mesh, int peer, uint64_t tag, const void *data, size_t bytes);

/* Takes the messages with one tag as they arrive, on the mesh's thread and under its lock. */
typedef struct weft_mesh_subscriber {
  uint64_t tag;
  void (*take)(void *context, int peer, weft_frame *frame);
  void *context;
} weft_mesh_subscriber;

/* A mesh has one, for as long as it lives. */
void weft_mesh_subscribe(weft_mesh *mesh, weft_mesh_subscriber subscriber);

typedef struct weft_mesh_wait {
  int64_t deadline;
  int64_t stall;       /* when to log whom this rank waits for; it then becomes WEFT_NEVER */
  const char *purpose; /* for that line: what the peer is to do */
} weft_mesh_wait;

/* Takes the next message with that tag, for the caller to free. At the deadline it returns WEFT_TIMEOUT, and leaves
 * it to the caller to explain and to fail the mesh. */
weft_status weft_mesh_receive(weft_mesh *mesh, int peer, uint64_t tag, weft_mesh_wait *wait, weft_frame **frame);

/* Makes a message that was taken the next one again. */
void weft_mesh_put_back(weft_mesh *mesh, int peer, weft_frame *frame);

/* Counts one more collective step begun by this rank. */
void weft_mesh_begin_step(weft_mesh *mesh);

/* Asks every rank whether it has begun this rank's latest step, and lists those that do not say so in time.
 * If all do, `missing` stays as it is. */
void weft_mesh_roll_call(weft_mesh *mesh, char *missing, size_t capacity);

/* Fails the job on every rank with this thread's last error, unless it has failed already.
 * Like weft_mesh_status, it returns the first failure and makes that the last error. */
weft_status weft_mesh_fail(weft_mesh *mesh, weft_status status);
weft_status weft_mesh_status(weft_mesh *mesh);

/* The same, for a failure that is the doing of rank `blamed`, or with -1 of no known rank. weft_mesh_fail blames this
 * rank, unless the status says that some other is late, lost or at odds with it. */
weft_status weft_mesh_blame(weft_mesh *mesh, weft_status status, int blamed);

typedef struct weft_failure {
  weft_status status;
  int blamed;
  weft_log_level level; /* at which it is news */
} weft_failure;

/* Its status is WEFT_OK while there is none. It leaves the last error alone. */
weft_failure weft_mesh_failure(const weft_mesh *mesh);

/* Whether weft_mesh_status has given the failure to a call that answers the program. */
bool weft_mesh_failure_is_read(const weft_mesh *mesh);

/* Whether the job has failed, and this thread's last error says so. */
bool weft_mesh_is_last_error(const weft_mesh *mesh);

/* weft_mesh_fail for this rank alone: the others hear a goodbye instead. It does not wait for that to go out. */
weft_status weft_mesh_leave(weft_mesh *mesh, weft_status status);

/* If the job has failed, connects to `peer` to say so. It is for a peer that is yet to connect: once this rank has
 * gone, that one would blame it. It leaves the last error alone. */
void weft_mesh_warn(weft_mesh *mesh, int peer);

/* For a child. */
int weft_mesh_parent_rank(const weft_mesh *mesh, int rank);

/* Gives the ranks in a child's last error their numbers in its parent. Its log has those until the end of set-up. */
void weft_mesh_renumber_error(const weft_mesh *mesh);
void weft_mesh_end_set_up(weft_mesh *mesh);

/* weft_mesh_status, after waiting until `deadline` for news of a failure. */
weft_status weft_mesh_await_failure(weft_mesh *mesh, int64_t deadline);

/* The address at which peers reach this rank, with port 0. */
weft_address weft_mesh_address(const weft_mesh *mesh);

/* Where `peer` listens, with the job's key as the secret. */
weft_rendezvous_address weft_mesh_rendezvous(const weft_mesh *mesh, int peer);

/* An attempt to shrink, which other ranks can ask about also when the job has failed. `excluded` must last until its
 * end. The leader refers those that ask to its rendezvous. */
weft_shrink weft_mesh_begin_shrink(weft_mesh *mesh, const bool *excluded);
void weft_mesh_refer(weft_mesh *mesh, const weft_address *host);

/* Ends an attempt, which need not have begun, and returns `status`. A failure is a refusal, of which those that ask
 * get this thread's last error, unless each would find it out alone: a timeout, or the loss of the leader. */
weft_status weft_mesh_end_shrink(weft_mesh *mesh, weft_status status, bool has_verdict);

/* Whether `peer` had a socket to this rank and has said goodbye. */
bool weft_mesh_departed(const weft_mesh *mesh, int peer);

/* Whether `peer` is lost, as weft_comm_lost has it. The second makes it so, for the reason in the last error. */
bool weft_mesh_lost(const weft_mesh *mesh, int peer);
void weft_mesh_lose(weft_mesh *mesh, int peer);

/* Whether this rank has a socket to `peer`, which has thus neither died nor said goodbye. */
bool weft_mesh_connected(weft_mesh *mesh, int peer);

/* Since when, by weft_now_ms, a thread has been waiting for a message from `peer`; or 0. */
int64_t weft_mesh_awaited_since(const weft_mesh *mesh, int peer);

/* What the mesh's thread calls, for as long as the mesh lives. */
typedef struct weft_mesh_observer {
  void (*tick)(void *context, bool last); /* after every event, and many times a second */

  /* For a stranger's WEFT_FRAME_INQUIRY, under the mesh's lock. It answers on the socket, or drops it. */
  void (*answer)(void *context, weft_socket *sock, const weft_frame *inquiry);

  /* For a peer's weft_mesh_notify, under the lock too. An error fails the job, and blames nobody. */
  weft_status (*hear)(void *context, int peer, const weft_frame *notice);
  void *context;

  /* Unlike those, on the thread that destroys the mesh or ends the process, ahead of the goodbye. */
  void (*end)(void *context);
} weft_mesh_observer;

/* Sends to the peer's observer, unless that peer is leaving or their socket is backed up. It waits for nothing. */
void weft_mesh_notify(weft_mesh *mesh, int peer, const void *data, uint32_t bytes);

void weft_mesh_observe(weft_mesh *mesh, weft_mesh_observer observer);
