/* The calls of one object share its scratch, so they must not overlap, whatever their streams. Eager calls follow each
 * other, as do those of one capture. */
#pragma once

#include <pthread.h>
#include <weft/support.h>
#include <weft/window.h>

/* The end of the latest call, so that a call on another stream can follow it. */
typedef struct weft_chain {
  weft_event *event;
  weft_stream stream;
  pthread_t thread; /* the handle of the per-thread default stream means another stream in each */
  uint64_t capture;
  uint64_t call; /* its number, or 0 if there has been none */
} weft_chain;

enum { WEFT_OPEN_CAPTURES = 4 };

typedef struct weft_stream_order {
  weft_comm *comm;
  uint64_t calls;
  weft_chain eager, captured[WEFT_OPEN_CAPTURES];
  int depth;        /* of nested entries; the next two are the outermost one's */
  uint64_t capture; /* what weft_stream_capture gives, or 0 outside a call */
  weft_device_scope scope;
} weft_stream_order;

/* `order` starts as zero, and the comm's device is current. */
weft_status weft_stream_order_start(weft_stream_order *order, weft_comm *comm);

/* Waits for the eager calls. It also ends an order that is still zero, or whose start has failed. */
void weft_stream_order_end(weft_stream_order *order);

/* For a call that must know `capture` before it enqueues anything. Makes the comm's device current and examines the
 * stream, which the rest of the call then need not do again. An error fails the comm. */
weft_status weft_stream_order_enter(weft_stream_order *order, weft_stream stream);
void weft_stream_order_leave(weft_stream_order *const *order);

/* Runs the rest of the enclosing block, which may use no other stream, between those two. */
#define WEFT_ON_STREAM(order, stream)               \
  WEFT_TRY(weft_stream_order_enter(order, stream)); \
  __attribute__((cleanup(weft_stream_order_leave), unused)) weft_stream_order *const weft_entered_order_ = (order)

/* Calls `launch` with the comm's device current, so that its kernels on `stream` follow those of the last call. An
 * error fails the comm, since peers may have met a part of the call: check the arguments beforehand. */
typedef weft_status weft_launch_fn(void *context, weft_stream stream);
weft_status weft_stream_order_enqueue(weft_stream_order *order, weft_stream stream, weft_launch_fn *launch,
                                      void *context);

/* A refused call still takes its turn, or this rank's next call would meet the one that its peers are making. `launch`
 * launches a kernel that moves no data, and that matches only the same refusal on the other ranks. If that cannot be
 * enqueued, the comm fails with a message that names `call`, such as "allreduce".
 *
 * Returns `refusal` and keeps its last error. It does nothing if that is WEFT_OK, or if the comm has failed or
 * is suspended. */
weft_status weft_stream_order_refuse(weft_stream_order *order, weft_stream stream, weft_status refusal,
                                     const char *call, weft_launch_fn *launch, void *context);

/* Waits for the eager calls, and returns the comm's status. */
weft_status weft_stream_order_synchronize(weft_stream_order *order);
