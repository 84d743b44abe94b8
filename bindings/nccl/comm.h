/* What an ncclComm_t stands for. Any thread may abort it while others are inside its calls, so whoever uses it has a
 * hold on it, and it is dismantled when the last hold goes. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>
#include <weft/coll.h>

#include "bindings/nccl/errors.h"

/* What a comm has handed out, and will be shown again. */
typedef struct resource {
  enum { OPERATOR, REGISTRATION, WINDOW, DEREGISTERED_WINDOW } kind;
  uintptr_t key;
  struct resource *next;
  ncclDataType_t type; /* these three are an operator's */
  bool on_device;
  uint64_t factor; /* or its address */
  struct weft_registration *registration;
  struct weft_window *window;
  void *buffer;        /* a window's start, which becomes its key once it is deregistered */
  void *fallback_comm; /* the fall-back's own registration or window */
} resource;

struct ncclComm { /* NOLINT(clang-analyzer-optin.performance.Padding): fields go by who guards them */
  ncclConfig_t config;
  int device;
  char net_name[64], name[256]; /* what the config's strings point to */

  /* Set while the comm is made. */
  _Atomic(weft_comm *) comm;
  weft_coll *coll;
  weft_event *junction; /* between the streams of a group's messages */
  bool fnuz;
  bool registers;                    /* ncclCommRegister has an effect */
  uint64_t comm_id;                  /* the same on all ranks, and on no other comm */
  _Atomic(ncclComm_t) fallback_comm; /* the fall-back's comm of the same ranks, or NULL */
  _Atomic(ncclComm_t) given_up;      /* that one, once it only awaits its abort */
  unsigned forwarded;                /* a bit for each weft_collective, and for MESSAGES and PUTS */
  bool selects;                      /* a selector may pass calls to the fall-back */
  int contexts, signals;             /* the config's numRmaCtx and numRmaSig */
  bool made;

  atomic_bool finalized, revoked, aborted;
  atomic_int in_progress; /* operations that run in the background, and one until the comm is made */
  atomic_int waiters;     /* callers that cannot abort this rank's kernels: they wait for them, or have no handle */

  /* For the one thread that launches. */
  struct weft_window *counts; /* of the signals, or NULL */
  ncclUniqueId grow_id;       /* from ncclCommGetUniqueId, until a grow takes it */
  bool has_grow_id;
  uint64_t held_capture;
  struct operation *early; /* calls that were refused since they came too early, and have yet to take their turns */
  size_t early_count;
  size_t served_calls, forwarded_calls;

  pthread_mutex_t at_work; /* so that ncclMemFree does not unmap windows meanwhile */

  pthread_mutex_t lock; /* for these three, and to ask the fall-back comm for its state; never held for long */
  resource *resources;
  outcome deferred;  /* of a call that returned ncclInProgress */
  int early_shrinks; /* that were refused while the comm was in progress, and that peers have yet to hear of */

  atomic_int holds; /* the list has one, so none that is found there can have lost its last */

  /* Guarded by the list's lock. */
  struct ncclComm *next;
  bool destroyed;
  pthread_t destroyer;
};

enum { MESSAGES = WEFT_COLLECTIVES, PUTS };

/* Lists a comm that is yet to be made. The list has a hold on it, and so has the caller. */
ncclResult_t weft_nccl_comm_draft(const ncclConfig_t *config, int device, ncclComm_t *comm);

/* Takes the comm off the list, if it is still on it. The caller has a hold. If `destroyer`, which may be NULL, drops
 * the last hold, it dismantles the comm itself. Others leave that to a new thread, as it can wait for the device. */
void weft_nccl_comm_unlist(ncclComm_t comm, const pthread_t *destroyer);

/* Takes a hold, unless the program's handle is not on the list. */
ncclResult_t weft_nccl_comm_find(ncclComm_t handle, ncclComm_t *comm);

/* Visits each listed comm, with a hold on it. */
void weft_nccl_comm_each(void (*visit)(ncclComm_t comm, void *context), void *context);

/* Between the first two, no failed comm's kernels hold. Destroying a comm waits for the whole device, and the thread
 * that waits may be the one that would end the others next. */
void weft_nccl_begin_destroying(void);
void weft_nccl_end_destroying(void);
bool weft_nccl_is_destroying(void);

ncclComm_t weft_nccl_comm_hold(ncclComm_t comm);
void weft_nccl_comm_release(ncclComm_t comm); /* NULL is allowed */

/* Keeps the comm for as long as the graph lives, if `stream` is being captured. */
weft_status weft_nccl_comm_hold_for_graph(ncclComm_t comm, weft_stream stream);

/* Declares `comm`, which is held until it goes out of scope, or returns from the calling function. */
#define HOLD(comm, handle)                                                        \
  __attribute__((cleanup(weft_nccl_comm_release_scoped))) ncclComm_t comm = NULL; \
  TRY(weft_nccl_comm_find(handle, &(comm)))

static inline void weft_nccl_comm_release_scoped(ncclComm_t *comm) { weft_nccl_comm_release(*comm); }

/* Ends this rank's calls, and takes the comm off the list. */
void weft_nccl_comm_abort(ncclComm_t comm);

/* Aborts the fall-back comm, if there is one, without waiting for that. */
void weft_nccl_fallback_abort(ncclComm_t comm);

/* The same when the program has not asked for it, and so may go on to use the comm. */
void weft_nccl_fallback_give_up(ncclComm_t comm);

/* Refuses a comm that is not yet made, or is still in a call. */
ncclResult_t weft_nccl_comm_ready(ncclComm_t comm);

/* The same, and one that has been finalized or revoked. */
ncclResult_t weft_nccl_comm_open(ncclComm_t comm);

/* Refuses a comm that is suspended. Its kernels cannot run, so such a refusal takes no turn. */
ncclResult_t weft_nccl_comm_awake(ncclComm_t comm);

/* resources.c */

/* Keeps a copy. A key of 0 asks for one that no other registration or window has. */
ncclResult_t weft_nccl_resource_add(ncclComm_t comm, resource *t);

/* Both find the resource of that kind with that key, or any of that kind for a key of 0, and copy it to `t`. */
bool weft_nccl_resource_read(ncclComm_t comm, resource *t);
bool weft_nccl_resource_take(ncclComm_t comm, resource *t);

/* health.c */

/* Gives the comm its weft comm, whose failure is from then on printed. */
void weft_nccl_comm_watch(ncclComm_t comm, weft_comm *made);

/* Fails the comm on every rank with the last error, for a call that cannot even take its turn. Returns `status`. */
weft_status weft_nccl_comm_fail(ncclComm_t comm, weft_status status);

/* Between these two, a failure ends this rank's kernels instead of holding them. */
void weft_nccl_begin_waiting(ncclComm_t comm);
void weft_nccl_end_waiting(ncclComm_t comm);

/* teardown.c */

/* Ends the calls under way, on every rank, but leaves the comm able to have children. */
void weft_nccl_comm_revoke(ncclComm_t comm);

/* teams.c */

/* The ranks that NCCL would let this one reach by loads and stores. The comm has been made. */
ncclTeam_t weft_nccl_lsa_team(ncclComm_t comm);

/* memory.c */

/* Unmaps the windows that have been deregistered. It can wait for the device. */
ncclResult_t weft_nccl_unmap_windows(ncclComm_t comm);
