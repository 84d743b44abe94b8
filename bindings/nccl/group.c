/* Groups, and what becomes of an operation from its call until the program has its result. */
#include <stdlib.h>
#include <string.h>

#include "bindings/nccl/background.h"
#include "bindings/nccl/fallback.h"

typedef struct group {
  int depth;
  batch queued;
  size_t capacity;
  bool shared; /* with the fall-back */
  outcome refusal;
} group;

static __thread group own;

static const outcome too_early = {ncclInvalidArgument, "the comm was still in an earlier call"};

/* Under the comm's lock. It must wait for the comm's operations, one of which may be a shrink itself. */
static void tell_of_early_shrinks(ncclComm_t comm) {
  if (!comm->early_shrinks || !comm->comm) return;
  weft_nccl_recall(&too_early);
  for (; comm->early_shrinks; comm->early_shrinks--) weft_library_refuse_shrink(comm->comm, WEFT_INVALID);
}

static void end_progress(ncclComm_t comm) {
  pthread_mutex_lock(&comm->lock);
  if (comm->in_progress == 1) tell_of_early_shrinks(comm);
  comm->in_progress--;
  pthread_mutex_unlock(&comm->lock);
}

ncclResult_t weft_nccl_refuse_early_shrink(ncclComm_t comm, ncclResult_t result) {
  pthread_mutex_lock(&comm->lock);
  comm->early_shrinks++;
  if (!comm->in_progress && comm->made) tell_of_early_shrinks(comm);
  pthread_mutex_unlock(&comm->lock);
  return result;
}

/* A comm that could not be made is kept only if the program, which was told ncclInProgress, has yet to hear why. */
static void publish_child(const operation *op, ncclResult_t result, bool deferred) {
  if (result != ncclSuccess && !deferred) {
    *op->child_handle = NULL;
    weft_nccl_comm_abort(op->child);
  }
  end_progress(op->child);
}

static void defer(ncclComm_t comm, const outcome *ended) {
  pthread_mutex_lock(&comm->lock);
  weft_nccl_keep(&comm->deferred, weft_nccl_recall(ended));
  pthread_mutex_unlock(&comm->lock);
}

/* Children are settled first, since a program may wait for the parent alone. */
static ncclResult_t conclude(batch b, ncclResult_t result, bool deferred) {
  outcome ended = {ncclSuccess};
  weft_nccl_keep(&ended, result);
  for (const operation *op = b.begin; op < b.end; op++) {
    if (deferred) defer(op->comm, &ended);
    if (op->child) defer(op->child, &ended), publish_child(op, result, deferred);
  }
  for (const operation *op = b.begin; op < b.end; op++) {
    if (deferred) end_progress(op->comm);
    weft_nccl_comm_release(op->child);
    weft_nccl_comm_release(op->comm);
    free((void *)op->arguments);
  }
  free(b.begin);
  return weft_nccl_recall(&ended);
}

static void run_deferred(void *argument) {
  batch b = *(batch *)argument;
  free(argument);
  conclude(b, weft_nccl_report(weft_nccl_run(b)), true);
}

static bool is_deferred(batch b) {
  bool waits = false;
  for (const operation *op = b.begin; op < b.end; op++) {
    if (op->blocks || op->comm->config.blocking) return false;
    waits |= weft_nccl_may_wait(op);
  }
  return waits;
}

static void count_in_progress(batch b, int change) {
  for (const operation *op = b.begin; op < b.end; op++) op->comm->in_progress += change;
}

/* Takes the batch. */
static ncclResult_t start(batch b) {
  if (!is_deferred(b)) return conclude(b, weft_nccl_run(b), false);
  batch *copy = malloc(sizeof *copy);
  if (!copy) return conclude(b, OUT_OF_MEMORY, false);
  *copy = b;
  count_in_progress(b, 1);
  ncclResult_t result = weft_nccl_in_background(run_deferred, copy);
  if (result == ncclSuccess) return ncclInProgress;
  free(copy);
  count_in_progress(b, -1);
  return conclude(b, result, false);
}

/* Takes the batch, and returns `result`. Nothing of it runs but the turns of its refusal. */
static ncclResult_t drop(batch b, ncclResult_t result) {
  outcome refusal = {ncclSuccess};
  weft_nccl_keep(&refusal, result);
  weft_nccl_mark_refused(b, EVERY_COMM, &refusal);
  weft_nccl_run(b);
  return conclude(b, weft_nccl_recall(&refusal), false);
}

static batch take_queued(void) {
  batch taken = own.queued;
  own.queued = (batch){0};
  own.capacity = 0;
  return taken;
}

static ncclResult_t enqueue(const operation *op) {
  size_t count = own.queued.end - own.queued.begin;
  if (count == own.capacity) {
    size_t capacity = own.depth ? 2 * count + COLLECTIVES_AT_ONCE : 1;
    operation *grown = realloc(own.queued.begin, capacity * sizeof *grown);
    if (!grown) return OUT_OF_MEMORY;
    own.queued = (batch){grown, grown + count};
    own.capacity = capacity;
  }
  void *arguments = op->argument_bytes ? malloc(op->argument_bytes) : NULL;
  if (op->argument_bytes && !arguments) return OUT_OF_MEMORY;
  if (arguments) memcpy(arguments, op->arguments, op->argument_bytes);
  *own.queued.end = *op;
  own.queued.end++->arguments = arguments;
  weft_nccl_comm_hold(op->comm);
  return ncclSuccess;
}

ncclResult_t weft_nccl_submit(operation *op) {
  ncclResult_t result = enqueue(op);
  if (result == ncclSuccess) return own.depth ? ncclSuccess : start(take_queued());
  if (op->phase != TEAR_DOWN) weft_nccl_comm_fail(op->comm, WEFT_EXHAUSTED);
  if (op->child) publish_child(op, result, false), weft_nccl_comm_release(op->child);
  return result;
}

ncclResult_t weft_nccl_refuse(operation *op, ncclResult_t result) {
  if (enqueue(op) != ncclSuccess) return weft_nccl_result(weft_nccl_comm_fail(op->comm, WEFT_EXHAUSTED));
  return own.depth ? result : drop(take_queued(), result);
}

static ncclResult_t keep_early(const operation *op, ncclResult_t result) {
  ncclComm_t comm = op->comm;
  operation *grown = realloc(comm->early, (comm->early_count + 1) * sizeof *grown);
  if (!grown) return weft_nccl_result(weft_nccl_comm_fail(comm, weft_system_error("keep a refused call")));
  grown[comm->early_count] = *op;
  grown[comm->early_count++].arguments = NULL; /* they are the caller's */
  comm->early = grown;
  return result;
}

ncclResult_t weft_nccl_admit(const operation *op) {
  ncclComm_t comm = op->comm;
  ncclResult_t result = weft_nccl_comm_ready(comm);
  if (result != ncclSuccess) return keep_early(op, result);
  if (!comm->early_count) return ncclSuccess;
  batch b = {comm->early, comm->early + comm->early_count};
  comm->early_count = 0;
  for (operation *early = b.begin; early < b.end; early++) early->stream = op->stream; /* its own may be gone */
  weft_nccl_mark_refused(b, EVERY_COMM, &too_early);
  weft_nccl_run(b);
  return ncclSuccess;
}

ncclResult_t weft_nccl_answer(ncclResult_t result) {
  if (own.depth) weft_nccl_keep(&own.refusal, result);
  return weft_nccl_report(result);
}

ncclResult_t weft_nccl_share_group(void) {
  if (!own.depth || own.shared) return ncclSuccess;
  TRY(FALLBACK(ncclGroupStart));
  own.shared = true;
  return ncclSuccess;
}

ncclResult_t ncclGroupStart(void) { return own.depth++, ncclSuccess; }

/* If it is `simulated`, nothing runs. */
static ncclResult_t end_group(bool simulated, ncclSimInfo_t *estimate) {
  if (!own.depth) return FAILURE(ncclInvalidUsage, "a group is ended that ncclGroupStart has not begun on this thread");
  if (--own.depth) return ncclSuccess;
  ncclResult_t shared = own.shared ? FALLBACK(ncclGroupEnd) : ncclSuccess;
  if (shared != ncclInProgress) weft_nccl_keep(&own.refusal, shared);
  ncclResult_t refusal = weft_nccl_recall(&own.refusal);
  own.shared = false;
  own.refusal.result = ncclSuccess;
  batch b = take_queued();
  if (simulated) return conclude(b, refusal ?: weft_nccl_estimate(b, estimate), false);
  return refusal != ncclSuccess ? drop(b, refusal) : start(b) ?: shared;
}

ncclResult_t ncclGroupEnd(void) { return weft_nccl_report(end_group(false, NULL)); }

static ncclResult_t check_estimate(const ncclSimInfo_t *estimate) {
  REQUIRE(estimate && estimate->size >= sizeof *estimate && estimate->magic == weft_nccl_unset_estimate.magic,
          "ncclGroupSimulateEnd needs a ncclSimInfo_t that started as NCCL_SIM_INFO_INITIALIZER");
  return ncclSuccess;
}

ncclResult_t ncclGroupSimulateEnd(ncclSimInfo_t *estimate) {
  ncclResult_t checked = weft_nccl_answer(check_estimate(estimate)),
               ended = weft_nccl_report(end_group(true, estimate));
  return checked == ncclSuccess ? ended : checked;
}
