#include "algorithms/common/order.h"

#include <stdio.h>
#include <weft/elastic.h>
#include <weft/port.h>
#include <weft/registration.h>
#include <weft/support.h>

weft_status weft_stream_order_start(weft_stream_order *order, weft_comm *comm) {
  order->comm = comm;
  for (int i = 0; i < WEFT_OPEN_CAPTURES; i++) WEFT_TRY(weft_event_create(&order->captured[i].event));
  WEFT_TRY(weft_event_create(&order->eager.event));
  return weft_comm_track(comm, order->eager.event);
}

void weft_stream_order_end(weft_stream_order *order) {
  if (!order->comm) return;
  weft_comm_untrack(order->comm, order->eager.event);
  weft_device_scope scope;
  if (weft_device_enter(weft_comm_device(order->comm), &scope) != WEFT_OK) return;
  if (order->eager.call) weft_event_synchronize(order->eager.event);
  weft_event_destroy(order->eager.event);
  for (int i = 0; i < WEFT_OPEN_CAPTURES; i++) weft_event_destroy(order->captured[i].event);
  weft_device_leave(&scope);
}

/* The capture's chain, or else the one that has lain unused the longest. */
static weft_chain *chain_of_capture(weft_stream_order *order, uint64_t capture) {
  weft_chain *oldest = order->captured;
  for (weft_chain *c = order->captured; c < order->captured + WEFT_OPEN_CAPTURES; c++) {
    if (c->capture == capture) return c;
    if (c->call < oldest->call) oldest = c;
  }
  return oldest;
}

static weft_status enter(weft_stream_order *order, weft_stream stream) {
  if (!order->depth) {
    WEFT_TRY(weft_device_enter(weft_comm_device(order->comm), &order->scope));
    weft_status status = weft_stream_capture(stream, &order->capture);
    if (status != WEFT_OK) return weft_device_leave(&order->scope), status;
  }
  order->depth++;
  return WEFT_OK;
}

void weft_stream_order_leave(weft_stream_order *const *entered) {
  weft_stream_order *order = *entered;
  if (--order->depth) return;
  order->capture = 0;
  weft_device_leave(&order->scope);
}

static weft_status could_not_launch(const weft_stream_order *order, weft_status status) {
  weft_set_last_error("rank %d could not launch a call: %s", weft_comm_rank(order->comm), weft_last_error());
  return weft_library_fail(order->comm, status);
}

weft_status weft_stream_order_enter(weft_stream_order *order, weft_stream stream) {
  WEFT_TRY(weft_library_usable(order->comm));
  weft_status status = enter(order, stream);
  return status == WEFT_OK ? WEFT_OK : could_not_launch(order, status);
}

static weft_status launch_in_order(weft_stream_order *order, weft_stream stream, weft_launch_fn *launch,
                                   void *context) {
  WEFT_TRY(enter(order, stream));
  __attribute__((cleanup(weft_stream_order_leave), unused)) weft_stream_order *const entered = order;
  uint64_t capture = order->capture;
  weft_chain *last = capture ? chain_of_capture(order, capture) : &order->eager;
  bool same_stream = last->stream == stream && pthread_equal(last->thread, pthread_self());
  if (last->call && last->capture == capture && !same_stream) WEFT_TRY(weft_stream_wait(stream, last->event));
  if (!capture) weft_comm_wake(order->comm);
  weft_library_begin_call(order->comm, stream, capture);
  weft_status status = launch(context, stream);
  if (status == WEFT_OK) {
    *last = (weft_chain){last->event, stream, pthread_self(), capture, ++order->calls};
    status = weft_event_record(last->event, stream);
  }
  weft_library_end_call();
  return status;
}

weft_status weft_stream_order_enqueue(weft_stream_order *order, weft_stream stream, weft_launch_fn *launch,
                                      void *context) {
  WEFT_TRY(weft_library_usable(order->comm));
  weft_status status = launch_in_order(order, stream, launch, context);
  /* Where the call has already run, as on the CPU target's NULL stream, its failure is known. */
  return status == WEFT_OK ? weft_comm_status(order->comm) : could_not_launch(order, status);
}

weft_status weft_stream_order_refuse(weft_stream_order *order, weft_stream stream, weft_status refusal,
                                     const char *call, weft_launch_fn *launch, void *context) {
  if (refusal == WEFT_OK || weft_comm_suspended(order->comm)) return refusal;
  char reason[1024];
  snprintf(reason, sizeof reason, "%s", weft_last_error());
  if (!weft_library_has_failed(order->comm) && launch_in_order(order, stream, launch, context) != WEFT_OK) {
    weft_set_last_error("rank %d had its %s refused (%s), and could not launch the kernel that says so: %s",
                        weft_comm_rank(order->comm), call, reason, weft_last_error());
    weft_library_fail(order->comm, refusal);
  }
  return WEFT_ERROR(refusal, "%s", reason);
}

weft_status weft_stream_order_synchronize(weft_stream_order *order) {
  WEFT_ON_DEVICE(weft_comm_device(order->comm));
  if (order->eager.call) WEFT_TRY(weft_event_synchronize(order->eager.event));
  return weft_comm_status(order->comm);
}
