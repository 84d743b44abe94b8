/* The built-in kernels, as both they and the table of algorithms see them. */
#pragma once

#include <weft/gpu.h>
#include <weft/task.h>

enum {
  /* The largest blocks. One takes all of an SM's registers, and bulk kernels need twice as many a thread. */
  PACKET_THREADS = 1024,
  BULK_THREADS = 512,

  STAGES = 4, /* of a pipeline through the staging area */
};

/* Each defines kernels that run body(turn). Those for any number of ranks serve the collectives that are seldom hot. */
#define ANY_RANKS(name, threads, body, common) \
  WEFT_BOUNDED_KERNEL(name##_any, threads, weft_task, a) { body(weft_turn_enter_as(&a, a.ranks, false, common)); }

#define BY_RANKS(name, threads, body, common)                                                             \
  WEFT_BOUNDED_KERNEL(name##_2, threads, weft_task, a) { body(weft_turn_enter_as(&a, 2, true, common)); } \
  WEFT_BOUNDED_KERNEL(name##_4, threads, weft_task, a) { body(weft_turn_enter_as(&a, 4, true, common)); } \
  WEFT_BOUNDED_KERNEL(name##_8, threads, weft_task, a) { body(weft_turn_enter_as(&a, 8, true, common)); } \
  ANY_RANKS(name, threads, body, common)

#define COPYING(kernels, name, threads, body) kernels(name, threads, body, true)

/* The common sums have kernels of their own, which are smaller and so start sooner. */
#define REDUCING(kernels, name, threads, body) \
  kernels(name##_common, threads, body, true) kernels(name, threads, body, false)

/* The same, where only the common sums are hot. */
#define SELDOM_REDUCING(name, threads, body) \
  BY_RANKS(name##_common, threads, body, true) ANY_RANKS(name, threads, body, false)

#define DECLARE_BY_RANKS(name) WEFT_API const weft_kernel name##_2, name##_4, name##_8, name##_any

DECLARE_BY_RANKS(weft_allreduce_one_shot);
DECLARE_BY_RANKS(weft_allreduce_one_shot_common);
DECLARE_BY_RANKS(weft_allreduce_two_shot);
DECLARE_BY_RANKS(weft_allreduce_two_shot_common);
DECLARE_BY_RANKS(weft_allreduce_bulk);
DECLARE_BY_RANKS(weft_allreduce_bulk_common);
DECLARE_BY_RANKS(weft_reduce_scatter_one_shot);
DECLARE_BY_RANKS(weft_reduce_scatter_one_shot_common);
DECLARE_BY_RANKS(weft_reduce_scatter_bulk);
DECLARE_BY_RANKS(weft_reduce_scatter_bulk_common);
DECLARE_BY_RANKS(weft_reduce_one_shot_common);
DECLARE_BY_RANKS(weft_reduce_bulk_common);
DECLARE_BY_RANKS(weft_allgather_one_shot);
DECLARE_BY_RANKS(weft_allgather_bulk);
DECLARE_BY_RANKS(weft_alltoall_one_shot);
DECLARE_BY_RANKS(weft_alltoall_bulk);
DECLARE_BY_RANKS(weft_broadcast_one_shot);
DECLARE_BY_RANKS(weft_broadcast_bulk);

WEFT_API const weft_kernel weft_reduce_one_shot_any, weft_reduce_bulk_any, weft_gather_one_shot_any,
    weft_gather_bulk_any, weft_scatter_one_shot_any, weft_scatter_bulk_any, weft_barrier_one_shot_any;

WEFT_API const weft_kernel weft_allgatherv_one_shot, weft_allgatherv_staged, weft_reduce_scatterv_one_shot,
    weft_reduce_scatterv_staged, weft_poison_if_failed;

WEFT_API const weft_kernel weft_allreduce_switch_packets_any, weft_allreduce_switch_packets_common_any,
    weft_allgather_switch_packets_any, weft_broadcast_switch_packets_any, weft_allreduce_switch_any,
    weft_reduce_scatter_switch_any, weft_allgather_switch_any, weft_broadcast_switch_any;
