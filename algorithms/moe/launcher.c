/* Launches calls in their order, and keeps the second halves of those that have only sent. */
#include "algorithms/moe/moe.h"

typedef struct pending {
  weft_comm *comm;
  const moe_launch *launch;
} pending;

static weft_status launch_and_note(void *context, weft_stream stream) {
  const pending *p = context;
  if (!p->launch) return WEFT_OK;
  const moe_task *task = &p->launch->task;
  WEFT_TRY(weft_launch(p->launch->kernel, p->launch->shape, task, stream));
  weft_journal_launched(p->comm, &task->constants.journal, moe_call_word(task), moe_batch_word(task), stream);
  return WEFT_OK;
}

weft_status weft_moe_enqueue(weft_moe *moe, const moe_launch *launch, weft_stream stream) {
  return weft_stream_order_enqueue(&moe->order->calls, stream, launch_and_note, &(pending){moe->comm, launch});
}

/* A queue's slots are received in the order of their sends. */
static weft_status receive_until(weft_moe *moe, moe_queue *queue, uint64_t count, weft_stream stream) {
  for (; queue->received < count; queue->received++)
    WEFT_TRY(weft_moe_enqueue(moe, &queue->receives[queue->received % MOE_SLOTS], stream));
  return WEFT_OK;
}

/* A handle is complete only once the dispatch that routes it has received. */
static bool is_being_routed(const moe_queue *dispatches, const moe_batch *batch) {
  for (uint64_t i = dispatches->received; i < dispatches->sent; i++) {
    const moe_task *task = &dispatches->receives[i % MOE_SLOTS].task;
    if (task->routed_here && task->batch.head == batch->head) return true;
  }
  return false;
}

weft_status weft_moe_launch(weft_moe *moe, moe_launch *launch, weft_moe_ticket *ticket, weft_stream stream) {
  bool combines = launch->kernel == &weft_moe_combine_kernel;
  moe_queue *queue = &moe->queues[combines];
  WEFT_REQUIRE(!is_being_routed(moe->queues, &launch->task.batch),
               "the dispatch that routes this batch has only sent; receive it first");
  if (!ticket) {
    WEFT_TRY(receive_until(moe, queue, queue->sent, stream));
    return weft_moe_enqueue(moe, launch, stream);
  }
  if (queue->sent - queue->received == MOE_SLOTS)
    return WEFT_ERROR(WEFT_EXHAUSTED, "%d %s have sent and not received, which is the limit; receive the first of them",
                      MOE_SLOTS, combines ? "combines" : "dispatches");
  moe_launch *receive = &queue->receives[queue->sent % MOE_SLOTS];
  *receive = *launch;
  receive->task.steps &= MOE_ASSIGN_ROWS | MOE_RECEIVE;
  launch->task.steps &= MOE_ANNOUNCE | MOE_SEND;
  WEFT_TRY(weft_moe_enqueue(moe, launch, stream));
  *ticket = 2 * ++queue->sent + combines;
  return WEFT_OK;
}

weft_status weft_moe_receive(weft_moe *moe, weft_moe_ticket ticket, weft_stream stream) {
  WEFT_REQUIRE(moe, "weft_moe_receive needs a moe");
  WEFT_RANGE(moe->comm, "weft_moe_receive");
  moe_queue *queue = &moe->queues[ticket % 2];
  WEFT_REQUIRE(ticket / 2 && ticket / 2 <= queue->sent, "this moe has given no ticket %lu", ticket);
  /* A later call has ended this one, but perhaps on another stream. */
  if (ticket / 2 <= queue->received) return weft_moe_enqueue(moe, NULL, stream);
  return receive_until(moe, queue, ticket / 2, stream);
}
