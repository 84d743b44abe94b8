/* A moe's state on the host, and what its files ask of each other. */
#pragma once

#include <weft/journal.h>
#include <weft/support.h>
#include <weft/trace.h>
#include <weft/window.h>

#include "algorithms/common/order.h"
#include "algorithms/moe/kernels/task.h"

/* A dispatch's slot takes one part in so many of a block lane's scratch, and a combine's the rest: it has a cell a
 * route. */
enum { MOE_SCRATCH_PARTS = 9 };

typedef struct moe_launch {
  const weft_kernel *kernel;
  weft_shape shape;
  moe_task task;
  weft_moe_ticket *ticket; /* unless NULL, the call only sends */
} moe_launch;

/* The dispatches, or the combines, that have sent and have yet to receive. */
typedef struct moe_queue {
  uint64_t sent, received;
  moe_launch receives[MOE_SLOTS];
} moe_queue;

/* The order of the calls of one moe, or of several that take turns. */
typedef struct moe_order {
  weft_stream_order calls;
  int users;
} moe_order;

struct weft_moe {
  weft_comm *comm;
  weft_window *window, *network;
  moe_constants constants;
  int max_tokens, threads;
  moe_order *order;
  moe_queue queues[2]; /* for dispatches, and for combines */
};

/* buffers.c: lays out the windows for the moe's block lanes, makes them, and connects the relays. Collective. */
weft_status weft_moe_buffers_create(weft_moe *moe, size_t scratch_bytes, weft_stream stream);
size_t weft_moe_window_bytes(const moe_constants *constants);

/* batch.c: starts a task with the moe's constants and a batch, whose handle only a `collective` call needs. */
weft_status weft_moe_task_start(const weft_moe *moe, const weft_moe_batch *batch, bool collective, moe_task *task);

/* launcher.c: launches a collective call; or if `checked` is an error, takes the refused call's turn. */
weft_status weft_moe_launch(weft_moe *moe, moe_call call, weft_status checked, moe_launch *launch, weft_stream stream);
weft_status weft_moe_enqueue(weft_moe *moe, const moe_launch *launch, weft_stream stream);

/* describe.c */
const char *weft_moe_call_name(moe_call call);
void weft_moe_describe(const uint64_t call[2], char *text, size_t capacity);
weft_status weft_moe_explain(int rank, int peer, const uint64_t detail[4]);
weft_status weft_moe_compare(int rank, int peer, const uint64_t calls[4]);
