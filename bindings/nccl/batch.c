/* Running a batch. It may have several ranks of one job, so whatever can wait gets a thread for each comm. */
#include "bindings/nccl/batch.h"

#include <stdlib.h>

#include "bindings/nccl/settings.h"
#include "bindings/nccl/signals.h"

static bool needs_connection(const operation *op) {
  int peer = op->call.root; /* which a refused message may have wrong */
  return op->phase == MESSAGE && !op->forwarded && peer >= 0 && peer < weft_comm_ranks(op->comm->comm) &&
         !weft_connected(op->comm->coll, peer);
}

static bool needs_signals(const operation *op) {
  return op->phase == ONE_SIDED && !op->refusal && weft_nccl_signals_are_lacking(op->comm);
}

static bool sets_up(const operation *op) { return op->phase == SET_UP || needs_connection(op) || needs_signals(op); }
static bool tears_down(const operation *op) { return op->phase == TEAR_DOWN; }

bool weft_nccl_may_wait(const operation *op) { return sets_up(op) || tears_down(op); }

static void number(batch b, operation *op, int *comms) {
  op->index = (int)(op - b.begin);
  for (const operation *before = op; before-- > b.begin;) {
    if (before->comm != op->comm) continue;
    op->comm_index = before->comm_index;
    op->comm_id = before->comm_id;
    op->collectives_before = before->collectives_before + (before->phase == COLLECTIVE);
    return;
  }
  op->comm_index = op->comm_id = (*comms)++;
  for (const operation *before = b.begin; before < op; before++)
    if (before->comm->comm_id == op->comm->comm_id) op->comm_id = before->comm_id;
}

/* As in NCCL, jobs go one after the other, each with its puts, collectives and messages in that order. The ranks of a
 * job take turns, or one rank's launches could fill the device's queue while its first kernel waits for another's. */
static int by_launch_order(const void *left, const void *right) {
  const operation *a = left, *b = right;
  int turn = a->phase == COLLECTIVE
                 ? a->collectives_before / COLLECTIVES_AT_ONCE - b->collectives_before / COLLECTIVES_AT_ONCE
                 : 0;
  return a->comm_id - b->comm_id ?: (int)a->phase - (int)b->phase ?: turn ?: a->comm_index - b->comm_index ?: a->index - b->index;
}

static void vote_against(const operation *op, const outcome *refusal) {
  weft_nccl_recall(refusal);
  if (op->shrinks) weft_library_refuse_shrink(op->comm->comm, WEFT_INVALID);
  else if (op->votes) weft_bootstrap_agree(weft_comm_bootstrap(op->comm->comm), WEFT_INVALID);
}

/* A refusal's error is the caller's already. Operations behind one that has failed still have their turns. */
static ncclResult_t run_phase(batch b, int comm_index, phase which) {
  outcome ended = {ncclSuccess};
  for (const operation *op = b.begin; op < b.end; op++) {
    if (op->comm_index != comm_index || op->phase != which) continue;
    weft_nccl_work_for(op->comm, op->child);
    if (op->refusal || ended.result != ncclSuccess) vote_against(op, op->refusal ?: &ended);
    else weft_nccl_keep(&ended, op->run(op));
  }
  return weft_nccl_recall(&ended);
}

static ncclResult_t connect_peers(batch b, int comm_index, ncclComm_t comm) {
  int *peers = malloc((b.end - b.begin) * sizeof *peers), count = 0;
  if (!peers) return OUT_OF_MEMORY;
  for (const operation *op = b.begin; op < b.end; op++)
    if (op->comm_index == comm_index && needs_connection(op)) peers[count++] = op->call.root;
  weft_status status = count ? weft_connect(comm->coll, count, peers) : WEFT_OK;
  free(peers);
  return weft_nccl_result(status);
}

typedef struct worker {
  batch operations;
  int comm_index;
  ncclComm_t comm; /* NULL if the comm has nothing to do */
  ncclResult_t (*work)(const struct worker *w);
  pthread_mutex_t *gate;
  bool called_off;
  pthread_t thread;
  outcome ended;
} worker;

static ncclResult_t set_up(const worker *w) {
  TRY(run_phase(w->operations, w->comm_index, SET_UP));
  weft_nccl_work_for(w->comm, NULL);
  for (const operation *op = w->operations.begin; op < w->operations.end; op++)
    if (op->comm_index == w->comm_index && needs_signals(op)) TRY_WEFT(weft_nccl_signals_create(w->comm));
  return connect_peers(w->operations, w->comm_index, w->comm);
}

static ncclResult_t launch(const worker *w) { return weft_nccl_launch(w->operations, w->comm_index); }
static ncclResult_t tear_down(const worker *w) { return run_phase(w->operations, w->comm_index, TEAR_DOWN); }

static ncclResult_t work_on_device(const worker *w) {
  weft_device_scope scope;
  TRY_WEFT(weft_device_enter(w->comm->device, &scope));
  pthread_mutex_lock(&w->comm->at_work);
  ncclResult_t result = w->work(w);
  weft_nccl_work_for(NULL, NULL);
  pthread_mutex_unlock(&w->comm->at_work);
  weft_device_leave(&scope);
  return result;
}

static void *serve(void *argument) {
  worker *w = argument;
  pthread_mutex_lock(w->gate);
  pthread_mutex_unlock(w->gate);
  if (!w->called_off) weft_nccl_keep(&w->ended, work_on_device(w));
  return NULL;
}

/* None begins unless all have a thread, since it would wait for ever for those that have not. */
static ncclResult_t work_at_once(worker *workers, int count) {
  pthread_mutex_t gate = PTHREAD_MUTEX_INITIALIZER;
  outcome ended = {ncclSuccess};
  int started = 0;
  pthread_mutex_lock(&gate);
  for (; started < count; started++) {
    workers[started].gate = &gate;
    weft_nccl_keep(&ended, weft_nccl_result(weft_thread_start(&workers[started].thread, serve, &workers[started])));
    if (ended.result != ncclSuccess) break;
  }
  for (int i = 0; i < started; i++) workers[i].called_off = started < count;
  pthread_mutex_unlock(&gate);
  for (int i = 0; i < started; i++) {
    pthread_join(workers[i].thread, NULL);
    /* That another rank has failed says less than why it has. */
    if (ended.result == ncclRemoteError && workers[i].ended.result != ncclSuccess) ended.result = ncclSuccess;
    weft_nccl_keep(&ended, weft_nccl_recall(&workers[i].ended));
  }
  return weft_nccl_recall(&ended);
}

static bool any(batch b, bool (*is_wanted)(const operation *op)) {
  for (const operation *op = b.begin; op < b.end; op++)
    if (is_wanted(op)) return true;
  return false;
}

static ncclResult_t for_each_comm(batch b, int comms, bool (*is_wanted)(const operation *op),
                                  ncclResult_t (*work)(const worker *w)) {
  if (!any(b, is_wanted)) return ncclSuccess;
  worker *workers = calloc(comms, sizeof *workers);
  if (!workers) return OUT_OF_MEMORY;
  for (const operation *op = b.begin; op < b.end; op++)
    if (is_wanted(op) && !workers[op->comm_index].comm)
      workers[op->comm_index] = (worker){b, op->comm_index, op->comm, work};
  int count = 0;
  for (int comm_index = 0; comm_index < comms; comm_index++)
    if (workers[comm_index].comm) workers[count++] = workers[comm_index];
  ncclResult_t result = count == 1 ? work_on_device(workers) : work_at_once(workers, count);
  free(workers);
  return result;
}

ncclResult_t weft_nccl_run(batch b) {
  int comms = 0;
  bool ordered = true;
  for (operation *op = b.begin; op < b.end; op++) {
    number(b, op, &comms);
    ordered = ordered && (op == b.begin || by_launch_order(op - 1, op) < 0);
  }
  if (!comms) return ncclSuccess;
  if (!ordered) qsort(b.begin, b.end - b.begin, sizeof *b.begin, by_launch_order);
  outcome ended = {ncclSuccess};
  weft_nccl_keep(&ended, for_each_comm(b, comms, sets_up, set_up));
  if (ended.result != ncclSuccess) weft_nccl_mark_refused(b, EVERY_COMM, &ended);
  /* Other launches stay on the caller's thread, which the per-thread default stream needs. */
  weft_nccl_keep(&ended, comms > 1 && any(b, weft_nccl_is_synchronous)
                             ? for_each_comm(b, comms, weft_nccl_launches, launch)
                             : weft_nccl_launch(b, EVERY_COMM));
  TRY(weft_nccl_recall(&ended));
  return for_each_comm(b, comms, tears_down, tear_down);
}
