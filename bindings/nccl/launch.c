/* From operations to weft's collectives and groups of messages, or to the fall-back's. */
#include <string.h>
#include <sys/param.h>

#include "bindings/nccl/call_config.h"
#include "bindings/nccl/fallback.h"
#include "bindings/nccl/launch_messages.h"
#include "bindings/nccl/signals.h"
#include "bindings/nccl/types.h"

bool weft_nccl_is_synchronous(const operation *op) {
  return weft_nccl_launches(op) && !op->stream && !strcmp(weft_target(), "cpu");
}

static weft_call_options options_of(const operation *op) {
  return (weft_call_options){sizeof(weft_call_options), .factor_on_device = op->factor_on_device,
                             .factor = op->factor_on_device ? (const void *)op->factor : &op->factor};
}

static weft_status launch_collectives(batch b) {
  const operation *op = b.begin;
  weft_coll *coll = op->comm->coll;
  if (op->refusal)
    return weft_coll_refuse(coll, weft_collective_name(op->call.collective), weft_nccl_refusal_of(op), op->stream);
  weft_call_options options = options_of(op);
  int count = (int)(b.end - b.begin);
  weft_call calls[COLLECTIVES_AT_ONCE];
  for (int i = 0; i < count; i++) calls[i] = weft_nccl_call_of(&op[i]);
  if (op->arguments) weft_nccl_call_config_apply(op, calls, &options);
  if (count == 1) return weft_coll_call(coll, calls, op->stream, &options);
  return weft_coll_group(coll, calls, count, op->stream, &options);
}

static weft_status launch_any(batch b) {
  if (b.begin->phase == ONE_SIDED) return weft_nccl_signals_launch(b.begin);
  return b.begin->phase == MESSAGE ? weft_nccl_launch_messages(b) : launch_collectives(b);
}

/* `b` is collectives that follow each other on one stream, all the messages of a comm, or one put or wait. */
static weft_status serve(batch b) {
  const operation *op = b.begin;
  ncclComm_t comm = op->comm;
  weft_device_scope scope;
  WEFT_TRY(weft_nccl_comm_fail(comm, weft_device_enter(comm->device, &scope)));
  bool synchronous = weft_nccl_is_synchronous(op);
  if (synchronous) weft_nccl_begin_waiting(comm);
  weft_status status = weft_nccl_comm_fail(comm, weft_nccl_comm_hold_for_graph(comm, op->stream));
  if (status == WEFT_OK && !op->refusal) status = weft_nccl_comm_fail(comm, weft_nccl_announce_launch(op));
  if (status == WEFT_OK) status = launch_any(b);
  if (synchronous) weft_nccl_end_waiting(comm);
  if (status == WEFT_OK) comm->served_calls += b.end - b.begin;
  weft_device_leave(&scope);
  return status;
}

static bool is_of(const operation *op, int comm_index) {
  return comm_index == EVERY_COMM || op->comm_index == comm_index;
}

/* A factor and a config become options, which a group has only once. */
static bool may_share_launch(const operation *first, const operation *op) {
  return op->phase == COLLECTIVE && !op->forwarded && !op->refusal && !first->refusal && op->stream == first->stream &&
         !op->arguments && !first->arguments && op->factor == first->factor &&
         op->factor_on_device == first->factor_on_device;
}

static bool goes_with(const operation *first, const operation *op, int comm_index) {
  if (first->forwarded) return is_of(op, comm_index) && op->forwarded;
  if (op->comm != first->comm || first->phase == ONE_SIDED) return false;
  if (first->phase == MESSAGE) return op->phase == MESSAGE;
  return may_share_launch(first, op) && op - first < COLLECTIVES_AT_ONCE;
}

/* A refusal may have come before the operation's arguments were read. */
static bool is_for_fallback(const operation *op) {
  if (op->routed) return op->forwarded;
  if (op->phase == MESSAGE) return op->comm->forwarded >> MESSAGES & 1;
  return op->phase == COLLECTIVE && (op->comm->forwarded >> op->call.collective & 1 || op->comm->selects ||
                                     (op->comm->fallback_comm && (unsigned)op->type >= ncclNumTypes));
}

void weft_nccl_mark_refused(batch b, int comm_index, const outcome *refusal) {
  for (operation *op = b.begin; op < b.end; op++)
    if (is_of(op, comm_index)) op->refusal = refusal, op->forwarded = is_for_fallback(op);
}

ncclResult_t weft_nccl_launch(batch b, int comm_index) {
  outcome ended = {ncclSuccess};
  for (batch run = {b.begin, b.begin}; run.begin < b.end; run.begin = run.end) {
    const operation *first = run.end++;
    if (!weft_nccl_launches(first) || !is_of(first, comm_index) || (first->phase == ONE_SIDED && first->refusal))
      continue;
    while (run.end < b.end && goes_with(first, run.end, comm_index)) run.end++;
    ncclResult_t result = !first->forwarded ? weft_nccl_result(serve(run))
                          : first->refusal  ? weft_nccl_refuse_forwarded(run)
                                            : weft_nccl_forward(run, NULL);
    if (result == ncclSuccess || first->refusal) continue;
    weft_nccl_keep(&ended, result);
    if (first->forwarded) run.end = run.begin; /* what the fall-back has refused has had no turn yet */
    weft_nccl_mark_refused((batch){run.end, b.end}, comm_index, &ended);
  }
  return weft_nccl_recall(&ended);
}

/* A comm's calls follow each other, and comms run side by side. */
static ncclResult_t estimate_by_model(batch b, ncclSimInfo_t *estimate) {
  double longest = 0;
  for (const operation *first = b.begin; first < b.end; first++) {
    const operation *earlier = b.begin;
    while (earlier->comm != first->comm) earlier++;
    double sum = 0, microseconds;
    for (const operation *op = first; earlier == first && op < b.end; op++) {
      if (op->comm != first->comm) continue;
      weft_call_options options = options_of(op);
      weft_call call = weft_nccl_call_of(op);
      if (op->arguments) weft_nccl_call_config_apply(op, &call, &options);
      TRY_WEFT(weft_coll_estimate(op->comm->coll, &call, &options, &microseconds));
      sum += microseconds;
    }
    longest = MAX(longest, sum);
  }
  estimate->estimatedTime = (float)longest;
  return ncclSuccess;
}

ncclResult_t weft_nccl_estimate(batch b, ncclSimInfo_t *estimate) {
  bool modelled = true, fallback_comms = true;
  for (const operation *op = b.begin; op < b.end; op++) {
    if (!weft_nccl_launches(op))
      return FAILURE(ncclInvalidUsage, "a simulated group may have only collectives, sends and receives");
    modelled &= op->phase == COLLECTIVE && !op->forwarded;
    fallback_comms &= op->comm->fallback_comm != NULL;
  }
  if (modelled) return estimate_by_model(b, estimate);
  return fallback_comms ? weft_nccl_forward(b, estimate) : weft_nccl_lacks("a cost model for sends and receives");
}
