/* From operations to weft's collectives and groups of messages, or to the fall-back's. */
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "bindings/nccl/fallback.h"

bool weft_nccl_is_synchronous(const operation *op) {
  return (op->phase == COLLECTIVE || op->phase == MESSAGE) && !op->stream && !strcmp(weft_target(), "cpu");
}

static weft_call_options options_of(const operation *op) {
  return (weft_call_options){sizeof(weft_call_options), .factor_on_device = op->factor_on_device,
                             .factor = op->factor_on_device ? (const void *)op->factor : &op->factor};
}

/* Makes the first stream wait for the others, or the others for the first. */
static weft_status join_streams(batch messages, bool into_first) {
  weft_stream first = messages.begin->stream;
  weft_event *junction = messages.begin->comm->junction;
  for (const operation *op = messages.begin + 1; op < messages.end; op++) {
    if (op->stream == first || op->stream == op[-1].stream) continue;
    WEFT_TRY(weft_event_record(junction, into_first ? op->stream : first));
    WEFT_TRY(weft_stream_wait(into_first ? first : op->stream, junction));
  }
  return WEFT_OK;
}

static weft_status launch_messages(batch b) {
  WEFT_SCOPED weft_message *messages = malloc((b.end - b.begin) * sizeof *messages);
  WEFT_ENSURE(messages, "list a group's messages");
  weft_message *next = messages;
  for (const operation *op = b.begin; op < b.end; op++) /* NCCL lets a group's buffers overlap */
    *next++ = (weft_message){op->call.root, op->call.out, op->call.count * weft_type_bytes(op->call.type),
                             op->receives ? WEFT_RECEIVE_UNCHECKED : WEFT_SEND};
  WEFT_TRY(join_streams(b, true));
  WEFT_TRY(weft_sendrecv(b.begin->comm->coll, messages, (int)(next - messages), b.begin->stream, NULL));
  return join_streams(b, false);
}

/* `b` is one collective, or all the messages of a comm. */
static weft_status serve(batch b) {
  const operation *op = b.begin;
  ncclComm_t comm = op->comm;
  weft_call_options options = options_of(op);
  WEFT_ON_DEVICE(comm->device);
  bool synchronous = weft_nccl_is_synchronous(op);
  if (synchronous) weft_nccl_begin_waiting(comm);
  weft_status status = weft_nccl_comm_hold_for_graph(comm, op->stream);
  if (status == WEFT_OK)
    status = op->phase == MESSAGE ? launch_messages(b) : weft_coll_call(comm->coll, &op->call, op->stream, &options);
  if (synchronous) weft_nccl_end_waiting(comm);
  if (status == WEFT_OK) comm->served_calls += b.end - b.begin;
  return status;
}

static bool goes_with(const operation *first, const operation *op, int comm_index) {
  if (first->forwarded) return op->forwarded && (comm_index == EVERY_COMM || op->comm_index == comm_index);
  return first->phase == MESSAGE && op->phase == MESSAGE && op->comm == first->comm;
}

/* The job's other ranks in the batch have launched, or will, and would take this rank's next call for this one. */
static ncclResult_t fail_if_shared(batch b, const operation *refused, ncclResult_t result) {
  outcome cause = {ncclSuccess};
  weft_nccl_keep(&cause, result);
  for (const operation *op = b.begin; op < b.end; op++)
    if (op->comm_id == refused->comm_id && op->comm_index != refused->comm_index &&
        weft_comm_status(refused->comm->comm) == WEFT_OK)
      weft_comm_abort(refused->comm->comm);
  return weft_nccl_recall(&cause);
}

ncclResult_t weft_nccl_launch(batch b, int comm_index) {
  for (batch run = {b.begin, b.begin}; run.begin < b.end; run.begin = run.end) {
    const operation *first = run.end++;
    if (first->phase == SET_UP || first->phase == TEAR_DOWN ||
        (comm_index != EVERY_COMM && first->comm_index != comm_index))
      continue;
    while (run.end < b.end && goes_with(first, run.end, comm_index)) run.end++;
    ncclResult_t result = first->forwarded ? weft_nccl_forward(run, NULL) : weft_nccl_result(serve(run));
    if (result != ncclSuccess) return fail_if_shared(b, first, result);
  }
  return ncclSuccess;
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
      TRY_WEFT(weft_coll_estimate(op->comm->coll, &op->call, &options, &microseconds));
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
    if (op->phase == SET_UP || op->phase == TEAR_DOWN)
      return FAILURE(ncclInvalidUsage, "a simulated group may have only collectives, sends and receives");
    modelled &= op->phase == COLLECTIVE && !op->forwarded;
    fallback_comms &= op->comm->fallback_comm != NULL;
  }
  if (modelled) return estimate_by_model(b, estimate);
  return fallback_comms ? weft_nccl_forward(b, estimate) : weft_nccl_lacks("a cost model for sends and receives");
}
