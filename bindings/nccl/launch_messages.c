/* From a comm's sends and receives to weft's groups of messages. */
#include "bindings/nccl/launch_messages.h"

#include <stdlib.h>
#include <sys/param.h>
#include <weft/binding.h>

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

/* NCCL compares only bytes, so sends have no type. A receive's matters only where its NaN is not 0xff. */
static uint8_t tag_of(const operation *op) {
  return op->receives && weft_is_fnuz(op->call.type) ? WEFT_TYPE_TAGS + op->call.type : WEFT_UNTAGGED;
}

/* Where a message goes in an order that both of its ends come to, with no exchange. */
typedef struct place {
  uint64_t step;
  const operation *op;
} place;

static int by_step(const void *left, const void *right) {
  const place *a = left, *b = right;
  return (a->step > b->step) - (a->step < b->step) ?: a->op->receives - b->op->receives;
}

/* The first message of every pair comes before the second of any, as in NCCL, and then the distance from the sender to
 * the receiver decides. A step has at most a send and a receive. Ranks may cut their groups between any two steps:
 * both ends of the earliest message that is left are then in their ranks' running launches. */
static bool sort_into_steps(place *places, int count, const weft_comm *comm) {
  int rank = weft_comm_rank(comm), ranks = weft_comm_ranks(comm);
  WEFT_SCOPED uint32_t (*earlier)[2] = calloc(ranks, sizeof *earlier);
  if (!earlier) return false;
  for (place *p = places; p < places + count; p++) {
    int peer = p->op->call.root, distance = ((p->op->receives ? rank - peer : peer - rank) + ranks) % ranks;
    p->step = (uint64_t)earlier[peer][p->op->receives]++ * ranks + distance;
  }
  qsort(places, count, sizeof *places, by_step);
  return true;
}

/* A group of more than `most` takes several launches. If one is refused, the rest take their turns as refused too. */
static weft_status launch_in_parts(weft_coll *coll, const place *places, const weft_message *messages,
                                   const uint8_t *tags, int count, int most, weft_stream stream) {
  for (int first = 0, end; first < count; first = end) {
    end = MIN(first + most, count);
    end -= end < count && places[end].step == places[end - 1].step;
    weft_call_options options = {sizeof options, .type_tags = tags + first};
    weft_status status = weft_sendrecv(coll, messages + first, end - first, stream, &options);
    if (status != WEFT_OK) return weft_sendrecv_refuse(coll, messages + end, count - end, status, stream);
  }
  return WEFT_OK;
}

weft_status weft_nccl_launch_messages(batch b) {
  const operation *first = b.begin;
  ncclComm_t comm = first->comm;
  int count = (int)(b.end - b.begin), most = weft_library_most_messages(comm->coll);
  WEFT_SCOPED place *places = malloc(count * (sizeof(place) + sizeof(weft_message) + 1)); /* then messages and tags */
  for (int i = 0; places && i < count; i++) places[i] = (place){0, &first[i]};
  if (!places || (count > most && !first->refusal && !sort_into_steps(places, count, comm->comm)))
    return weft_nccl_comm_fail(comm, weft_system_error("list a group's messages"));
  weft_message *messages = (weft_message *)(places + count);
  uint8_t *tags = (uint8_t *)(messages + count);
  for (int i = 0; i < count; i++) { /* NCCL lets a group's buffers overlap */
    const operation *op = places[i].op;
    messages[i] = (weft_message){op->call.root, op->call.out, op->call.count * weft_type_bytes(op->call.type),
                                 op->receives ? WEFT_RECEIVE_UNCHECKED : WEFT_SEND};
    tags[i] = tag_of(op);
  }
  if (first->refusal)
    return weft_sendrecv_refuse(comm->coll, messages, count, weft_nccl_refusal_of(first), first->stream);
  WEFT_TRY(weft_nccl_comm_fail(comm, join_streams(b, true)));
  WEFT_TRY(launch_in_parts(comm->coll, places, messages, tags, count, most, first->stream));
  return weft_nccl_comm_fail(comm, join_streams(b, false));
}
