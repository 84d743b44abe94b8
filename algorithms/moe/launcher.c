/* Launches calls in their order, refused ones too, and keeps the second halves of those that have only sent. */
#include <stdio.h>
#include <string.h>
#include <weft/elastic.h>

#include "algorithms/moe/moe.h"

typedef struct pending {
  weft_moe *moe;
  const moe_launch *launch;
} pending;

static weft_status launch_and_note(void *context, weft_stream stream) {
  const pending *p = context;
  if (!p->launch) return WEFT_OK;
  const moe_task *task = &p->launch->task;
  WEFT_TRY(weft_launch(p->launch->kernel, p->launch->shape, task, stream));
  weft_journal_launched(p->moe->comm, &task->constants.journal, moe_call_word(task), moe_batch_word(task), stream);
  return WEFT_OK;
}

weft_status weft_moe_enqueue(weft_moe *moe, const moe_launch *launch, weft_stream stream) {
  return weft_stream_order_enqueue(&moe->order->calls, stream, launch_and_note, &(pending){moe, launch});
}

static moe_queue *queue_for(weft_moe *moe, moe_call call) { return &moe->queues[call == MOE_COMBINE_CALL]; }

static bool exposes_rows(const moe_queue *queue) {
  for (uint64_t i = queue->received; i < queue->sent; i++)
    if (queue->receives[i % MOE_SLOTS].task.zero_copy == MOE_ZERO_COPY_ALL) return true;
  return false;
}

/* Once the comm has failed no receive is launched, and the caller takes back the rows that its sends have exposed. So
 * peers that are still reading those must be stopped first. */
static weft_status stop_readers(const weft_moe *moe) {
  WEFT_ON_DEVICE(weft_comm_device(moe->comm));
  weft_stream stream;
  WEFT_TRY(weft_stream_create(&stream));
  weft_status status = weft_launch(&weft_moe_stop_kernel, (weft_shape){1, moe->threads}, &moe->constants, stream);
  status = status ?: weft_stream_synchronize(stream);
  weft_stream_destroy(stream);
  return status ?: weft_comm_status(moe->comm);
}

/* A queue's slots are received in the order of their sends. */
static weft_status receive_until(weft_moe *moe, moe_queue *queue, uint64_t count, weft_stream stream) {
  for (; queue->received < count; queue->received++) {
    weft_status status = weft_moe_enqueue(moe, &queue->receives[queue->received % MOE_SLOTS], stream);
    if (status != WEFT_OK) return exposes_rows(queue) && !weft_comm_suspended(moe->comm) ? stop_readers(moe) : status;
  }
  return WEFT_OK;
}

/* The same for all that have only sent, ahead of a refusal, whose message stays the last error. */
static void receive_all(weft_moe *moe, moe_queue *queue, weft_stream stream) {
  char reason[1024];
  snprintf(reason, sizeof reason, "%s", weft_last_error());
  if (receive_until(moe, queue, queue->sent, stream) != WEFT_OK) weft_set_last_error("%s", reason);
}

/* Like any whole call it ends the earlier ones of its queue, without which it might find no slot. */
static weft_status refuse(weft_moe *moe, moe_call call, weft_status refusal, weft_stream stream) {
  moe_launch launch = {
      &weft_moe_refusal_kernel, {1, moe->threads}, {moe->constants, .call_tag = moe_refusal_tag(call)}};
  receive_all(moe, queue_for(moe, call), stream);
  return weft_stream_order_refuse(&moe->order->calls, stream, refusal, weft_moe_call_name(call), launch_and_note,
                                  &(pending){moe, &launch});
}

weft_status weft_moe_refuse(weft_moe *moe, const char *call, weft_status refusal, weft_stream stream) {
  WEFT_REQUIRE(moe && call && refusal != WEFT_OK, "weft_moe_refuse needs a moe, the name of a call, and an error");
  for (moe_call each = 0; each < MOE_CALLS; each++)
    if (strcmp(call, weft_moe_call_name(each)) == 0) return refuse(moe, each, refusal, stream);
  return WEFT_ERROR(WEFT_INVALID, "a moe has no collective call \"%s\"; give dispatch or combine", call);
}

/* A handle is complete only once the dispatch that routes it has received. */
static bool is_being_routed(const moe_queue *dispatches, const moe_batch *batch) {
  for (uint64_t i = dispatches->received; i < dispatches->sent; i++) {
    const moe_task *task = &dispatches->receives[i % MOE_SLOTS].task;
    if (task->routed_here && task->batch.head == batch->head) return true;
  }
  return false;
}

static weft_status check_queues(weft_moe *moe, moe_call call, const moe_launch *launch) {
  const moe_queue *queue = queue_for(moe, call);
  WEFT_REQUIRE(!is_being_routed(queue_for(moe, MOE_DISPATCH_CALL), &launch->task.batch),
               "the dispatch that routes this batch has only sent; receive it first");
  if (launch->ticket && queue->sent - queue->received == MOE_SLOTS)
    return WEFT_ERROR(WEFT_EXHAUSTED, "%d %s have sent and not received, which is the limit; receive the first of them",
                      MOE_SLOTS, call == MOE_COMBINE_CALL ? "combines" : "dispatches");
  return WEFT_OK;
}

/* Each moe's tickets start elsewhere, so that another's is never taken for one of them. */
static uint64_t ticket_base(const weft_moe *moe) { return moe->constants.id / 2; }

weft_status weft_moe_launch(weft_moe *moe, moe_call call, weft_status checked, moe_launch *launch, weft_stream stream) {
  weft_status refusal = checked ?: check_queues(moe, call, launch);
  if (refusal != WEFT_OK) return refuse(moe, call, refusal, stream);
  moe_queue *queue = queue_for(moe, call);
  if (!launch->ticket) {
    WEFT_TRY(receive_until(moe, queue, queue->sent, stream));
    return weft_moe_enqueue(moe, launch, stream);
  }
  moe_launch *receive = &queue->receives[queue->sent % MOE_SLOTS];
  *receive = *launch;
  receive->task.steps &= MOE_ASSIGN_ROWS | MOE_RECEIVE;
  launch->task.steps &= MOE_ANNOUNCE | MOE_SEND;
  WEFT_TRY(weft_moe_enqueue(moe, launch, stream));
  *launch->ticket = ticket_base(moe) + 2 * ++queue->sent + (call == MOE_COMBINE_CALL);
  return WEFT_OK;
}

/* Peers may be waiting for any call that the ticket was meant to name, so all of them end. */
static weft_status refuse_ticket(weft_moe *moe, weft_moe_ticket ticket, weft_stream stream) {
  weft_status refusal = WEFT_ERROR(WEFT_INVALID, "this moe has given no ticket %lu", ticket);
  for (int i = 0; i < 2; i++) receive_all(moe, &moe->queues[i], stream);
  return refusal;
}

weft_status weft_moe_receive(weft_moe *moe, weft_moe_ticket ticket, weft_stream stream) {
  WEFT_REQUIRE(moe, "weft_moe_receive needs a moe");
  WEFT_RANGE(moe->comm, "weft_moe_receive");
  uint64_t number = (ticket - ticket_base(moe)) / 2;
  moe_queue *queue = &moe->queues[(ticket - ticket_base(moe)) % 2];
  if (!number || number > queue->sent) return refuse_ticket(moe, ticket, stream);
  /* A later call has ended this one, but perhaps on another stream. */
  if (number <= queue->received) return weft_moe_enqueue(moe, NULL, stream);
  return receive_until(moe, queue, number, stream);
}
