/* The list of comms, the holds on them, and what a program may ask about one. */
#include "bindings/nccl/comm.h"

#include <stdio.h>
#include <stdlib.h>
#include <weft/elastic.h>
#include <weft/registration.h>

#include "bindings/nccl/background.h"
#include "bindings/nccl/fallback.h"
#include "bindings/nccl/ids.h"

static pthread_mutex_t list_lock = PTHREAD_MUTEX_INITIALIZER;
static ncclComm_t list;

/* A child has neither the comms' threads nor their kernels, and a fall-back comm's sockets are still its parent's. */
static void forget_in_child(void) {
  list_lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
  list = NULL;
}

__attribute__((constructor)) static void watch_forks(void) { pthread_atfork(NULL, NULL, forget_in_child); }

static const char *keep_text(const char *text, char *copy, size_t capacity) {
  return text ? (snprintf(copy, capacity, "%s", text), copy) : NULL;
}

ncclResult_t weft_nccl_comm_draft(const ncclConfig_t *config, int device, ncclComm_t *made) {
  ncclComm_t comm = malloc(sizeof *comm);
  if (!comm) return OUT_OF_MEMORY;
  *comm = (struct ncclComm){
      *config,   device, .in_progress = 1, .at_work = PTHREAD_MUTEX_INITIALIZER, .lock = PTHREAD_MUTEX_INITIALIZER,
      .holds = 2};
  comm->config.netName = keep_text(config->netName, comm->net_name, sizeof comm->net_name);
  comm->config.commName = keep_text(config->commName, comm->name, sizeof comm->name);
  pthread_mutex_lock(&list_lock);
  comm->next = list;
  *made = list = comm;
  pthread_mutex_unlock(&list_lock);
  return ncclSuccess;
}

/* Needs the list's lock. */
static ncclComm_t *link_to(ncclComm_t handle) {
  ncclComm_t *link = &list;
  while (*link && *link != handle) link = &(*link)->next;
  return link;
}

void weft_nccl_comm_unlist(ncclComm_t comm, const pthread_t *destroyer) {
  pthread_mutex_lock(&list_lock);
  ncclComm_t *link = link_to(comm);
  if (*link) {
    *link = comm->next;
    comm->holds--;
    if (destroyer) comm->destroyed = true, comm->destroyer = *destroyer;
  }
  pthread_mutex_unlock(&list_lock);
}

ncclResult_t weft_nccl_comm_find(ncclComm_t handle, ncclComm_t *comm) {
  pthread_mutex_lock(&list_lock);
  ncclComm_t found = *link_to(handle);
  if (found) found->holds++;
  pthread_mutex_unlock(&list_lock);
  REQUIRE(found, "%p is not a comm of this process, or it has been destroyed or aborted", (void *)handle);
  *comm = found;
  return ncclSuccess;
}

/* In the order of their addresses, since the list may change during a visit. */
void weft_nccl_comm_each(void (*visit)(ncclComm_t comm, void *context), void *context) {
  for (uintptr_t last = 0;;) {
    ncclComm_t next = NULL;
    pthread_mutex_lock(&list_lock);
    for (ncclComm_t comm = list; comm; comm = comm->next)
      if ((uintptr_t)comm > last && (!next || (uintptr_t)comm < (uintptr_t)next)) next = comm;
    if (next) next->holds++;
    pthread_mutex_unlock(&list_lock);
    if (!next) return;
    last = (uintptr_t)next;
    visit(next, context);
    weft_nccl_comm_release(next);
  }
}

ncclComm_t weft_nccl_comm_hold(ncclComm_t comm) {
  comm->holds++;
  return comm;
}

static void abort_fallback(ncclComm_t comm) {
  pthread_mutex_lock(&comm->lock);
  ncclComm_t fallback_comm = atomic_exchange(&comm->fallback_comm, NULL) ?: atomic_exchange(&comm->given_up, NULL);
  pthread_mutex_unlock(&comm->lock);
  if (fallback_comm) weft_nccl_report(FALLBACK(ncclCommAbort, fallback_comm));
}

/* The fall-back comm was made last, and goes first. This can wait for the device. */
static void dismantle(void *argument) {
  ncclComm_t comm = argument;
  if (comm->made)
    weft_log(WEFT_LOG_INFO, "rank %d of %d: weft has served %zu of NCCL's calls, and the fall-back %zu",
             weft_comm_rank(comm->comm), weft_comm_ranks(comm->comm), comm->served_calls, comm->forwarded_calls);
  weft_device_scope scope;
  bool entered = weft_device_enter(comm->device, &scope) == WEFT_OK; /* or else the process is ending */
  if (comm->aborted) abort_fallback(comm);                           /* it may have been made since */
  if (comm->fallback_comm) weft_nccl_report(FALLBACK(ncclCommDestroy, comm->fallback_comm));
  weft_coll_destroy(comm->coll);
  weft_comm_destroy(comm->comm);
  weft_event_destroy(comm->junction);
  if (entered) weft_device_leave(&scope);
  for (resource *t = comm->resources, *next; t; t = next) {
    next = t->next;
    weft_registration_destroy(t->registration);
    free(t);
  }
  if (comm->has_grow_id) weft_nccl_id_discard(&comm->grow_id);
  free(comm->early);
  free(comm);
}

static bool drop_hold(ncclComm_t comm) { return --comm->holds == 0; }

/* Without a thread the comm's memory is lost, which is better than a wait here. */
static void dismantle_elsewhere(ncclComm_t comm) {
  if (!weft_nccl_is_exiting()) weft_nccl_report(weft_nccl_in_background(dismantle, comm));
}

static atomic_int destroyers;

bool weft_nccl_is_destroying(void) { return destroyers; }

/* A comm that fails after the look at it sees the count. */
void weft_nccl_begin_destroying(void) {
  destroyers++;
  pthread_mutex_lock(&list_lock);
  for (ncclComm_t comm = list; comm; comm = comm->next)
    if (comm->comm && weft_library_has_failed(comm->comm)) weft_comm_abort(comm->comm);
  pthread_mutex_unlock(&list_lock);
}

void weft_nccl_end_destroying(void) { destroyers--; }

static void dismantle_here(ncclComm_t comm) {
  weft_nccl_begin_destroying();
  dismantle(comm);
  weft_nccl_end_destroying();
}

void weft_nccl_comm_release(ncclComm_t comm) {
  if (!comm || !drop_hold(comm)) return;
  if (comm->destroyed && pthread_equal(comm->destroyer, pthread_self())) dismantle_here(comm);
  else dismantle_elsewhere(comm);
}

static void graph_has_ended(void *comm) {
  if (drop_hold(comm)) dismantle_elsewhere(comm);
}

weft_status weft_nccl_comm_hold_for_graph(ncclComm_t comm, weft_stream stream) {
  uint64_t capture;
  WEFT_TRY(weft_stream_capture(stream, &capture));
  if (!capture || capture == comm->held_capture) return WEFT_OK;
  weft_nccl_expect_background();
  weft_status status = weft_capture_hold(stream, graph_has_ended, weft_nccl_comm_hold(comm));
  if (status == WEFT_OK) comm->held_capture = capture;
  else weft_nccl_comm_release(comm);
  return status;
}

static void abort_fallback_and_release(void *comm) {
  abort_fallback(comm);
  weft_nccl_comm_release(comm);
}

/* NCCL's abort waits for its kernels, which may be behind another comm's, and until its graphs are gone. */
void weft_nccl_fallback_abort(ncclComm_t comm) {
  if (!comm->fallback_comm && !comm->given_up) return;
  weft_nccl_comm_hold(comm);
  if (weft_nccl_is_exiting() || weft_nccl_in_background(abort_fallback_and_release, comm) != ncclSuccess)
    abort_fallback_and_release(comm);
}

void weft_nccl_fallback_give_up(ncclComm_t comm) {
  pthread_mutex_lock(&comm->lock);
  if (comm->fallback_comm) comm->given_up = atomic_exchange(&comm->fallback_comm, NULL);
  pthread_mutex_unlock(&comm->lock);
  weft_nccl_fallback_abort(comm);
}

/* Programs abort comms that are merely done with, so peers hear a goodbye and not a failure. */
void weft_nccl_comm_abort(ncclComm_t comm) {
  comm->aborted = true;
  weft_comm_leave(comm->comm);
  weft_nccl_comm_unlist(comm, NULL);
  weft_nccl_fallback_abort(comm);
}

ncclResult_t weft_nccl_comm_ready(ncclComm_t comm) {
  REQUIRE(!comm->in_progress,
          "the comm is still in an earlier call; end its group, and wait until ncclCommGetAsyncError no longer gives "
          "ncclInProgress");
  return comm->made ? ncclSuccess : FAILURE(ncclInvalidUsage, "the comm could not be made: %s", comm->deferred.reason);
}

ncclResult_t weft_nccl_comm_open(ncclComm_t comm) {
  TRY(weft_nccl_comm_ready(comm));
  if (!comm->finalized && !comm->revoked) return ncclSuccess;
  return FAILURE(ncclInvalidUsage, "the comm has been %s; make a new one", comm->revoked ? "revoked" : "finalized");
}

ncclResult_t weft_nccl_comm_awake(ncclComm_t comm) {
  if (!comm->comm || !weft_comm_suspended(comm->comm)) return ncclSuccess;
  return FAILURE(ncclInvalidUsage, "the comm is suspended; call ncclCommResume first");
}

static ncclResult_t tell(ncclComm_t handle, int (*fact)(const weft_comm *comm), int *answer) {
  REQUIRE(answer, "a question about a comm needs a place for its answer");
  HOLD(comm, handle);
  TRY(weft_nccl_comm_ready(comm));
  *answer = fact(comm->comm);
  return ncclSuccess;
}

ncclResult_t ncclCommCount(ncclComm_t comm, int *ranks) { return weft_nccl_report(tell(comm, weft_comm_ranks, ranks)); }
ncclResult_t ncclCommUserRank(ncclComm_t comm, int *rank) { return weft_nccl_report(tell(comm, weft_comm_rank, rank)); }

ncclResult_t ncclCommCuDevice(ncclComm_t comm, int *device) {
  return weft_nccl_report(tell(comm, weft_comm_device, device));
}
