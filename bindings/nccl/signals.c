#include "bindings/nccl/signals.h"

#include <sys/param.h>
#include <weft/algorithm.h>
#include <weft/binding.h>
#include <weft/window.h>

#include "bindings/nccl/signals_kernels.h"

enum { BYTES_A_BLOCK = 64 << 10 };

weft_status weft_nccl_signals_load(void) {
  int device;
  weft_device_info info;
  WEFT_TRY(weft_device_get(&device));
  WEFT_TRY(weft_device_describe(device, &info));
  WEFT_TRY(weft_kernel_load(&weft_nccl_put, info.block_threads, NULL));
  return weft_kernel_load(&weft_nccl_wait, info.warp_size, NULL);
}

bool weft_nccl_signals_are_lacking(ncclComm_t comm) {
  return !comm->counts && comm->contexts && comm->signals && !(comm->forwarded >> PUTS & 1);
}

weft_status weft_nccl_signals_create(ncclComm_t comm) {
  if (!weft_nccl_signals_are_lacking(comm)) return WEFT_OK;
  size_t counts = (size_t)comm->contexts * comm->signals * weft_comm_ranks(comm->comm);
  WEFT_TRY(weft_window_alloc(comm->comm, counts * sizeof(signal_counts), &comm->counts));
  weft_library_keep_window(comm->counts);
  return WEFT_OK;
}

/* What `rank` counts of that signal between itself and `peer`. */
static signal_counts *counts_of(ncclComm_t comm, int rank, int peer, const ncclWaitSignalDesc_t *signal) {
  size_t row = (size_t)signal->ctx * comm->signals + signal->sigIdx;
  return (signal_counts *)weft_window_span(comm->counts, rank).base + row * weft_comm_ranks(comm->comm) + peer;
}

/* The signal of a put that takes several blocks has a launch of its own, which comes after all of them. */
static weft_status launch_put(void *context, weft_stream stream) {
  const operation *op = context;
  ncclComm_t comm = op->comm;
  const weft_site *site = weft_coll_site(comm->coll);
  const ncclWaitSignalDesc_t *signal = &((const put_args *)op->arguments)->signal;
  size_t bytes = op->call.count * weft_type_bytes(op->call.type);
  int blocks = (int)MIN(MAX(bytes / BYTES_A_BLOCK, 1), (size_t)MIN(site->max_blocks, site->resident_blocks));
  put_task task = {weft_comm_watch(comm->comm), op->call.out, op->call.in, bytes,
                   roundup(howmany(bytes, blocks), WEFT_LINE)};
  if (blocks > 1) {
    WEFT_TRY(weft_launch(&weft_nccl_put, (weft_shape){blocks, site->block_threads}, &task, stream));
    task.bytes = 0;
  }
  int rank = weft_comm_rank(comm->comm);
  task.own = counts_of(comm, rank, signal->peer, signal);
  task.theirs = counts_of(comm, signal->peer, rank, signal);
  return weft_launch(&weft_nccl_put, (weft_shape){1, site->block_threads}, &task, stream);
}

static weft_status launch_waits(void *context, weft_stream stream) {
  const operation *op = context;
  ncclComm_t comm = op->comm;
  const ncclWaitSignalDesc_t *next = op->arguments, *end = (const void *)((const char *)next + op->argument_bytes);
  while (next < end) {
    wait_task task = {weft_comm_watch(comm->comm)};
    for (; next < end && task.count < WAITS_AT_ONCE; next++)
      task.waits[task.count++] =
          (signal_wait){counts_of(comm, weft_comm_rank(comm->comm), next->peer, next), next->peer, next->opCnt};
    WEFT_TRY(weft_launch(&weft_nccl_wait, (weft_shape){1, weft_coll_site(comm->coll)->warp_size}, &task, stream));
  }
  return WEFT_OK;
}

weft_status weft_nccl_signals_launch(const operation *op) {
  return weft_library_enqueue(op->comm->coll, op->stream, op->receives ? launch_waits : launch_put, (void *)op);
}
