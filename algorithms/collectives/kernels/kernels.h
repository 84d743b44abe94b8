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

/* The number of ranks, as weft_weights have it. */
WEFT_ANYWHERE uint64_t divisor_of(int ranks, weft_type type) {
  float single = (float)ranks;
  double twice = ranks;
  uint32_t single_bits;
  uint64_t twice_bits;
  WEFT_MEMCPY(&single_bits, &single, sizeof single);
  WEFT_MEMCPY(&twice_bits, &twice, sizeof twice);
  return weft_is_integer(type) ? (uint64_t)ranks : type == WEFT_F64 ? twice_bits : single_bits;
}

/* Each defines kernels that run body(turn). Those for any number of ranks serve the collectives that are seldom hot. */
#define ENTERED(enter, name, threads, body, ranks, unrolled, common) \
  WEFT_BOUNDED_KERNEL(name, threads, weft_task, a) { body(enter(&a, ranks, unrolled, common)); }

#define ENTERED_BY_RANKS(enter, name, threads, body, common) \
  ENTERED(enter, name##_2, threads, body, 2, true, common)   \
  ENTERED(enter, name##_4, threads, body, 4, true, common)   \
  ENTERED(enter, name##_8, threads, body, 8, true, common)   \
  ENTERED(enter, name##_any, threads, body, a.ranks, false, common)

#define ANY_RANKS(name, threads, body, common) \
  ENTERED(weft_turn_enter_as, name##_any, threads, body, a.ranks, false, common)
#define BY_RANKS(...) ENTERED_BY_RANKS(weft_turn_enter_as, __VA_ARGS__)

/* The same for bodies that use <weft/collectives/direct.h>. */
#define DIRECT_ANY_RANKS(name, threads, body, common) \
  ENTERED(weft_turn_enter_direct, name##_any, threads, body, a.ranks, false, common)
#define DIRECT_BY_RANKS(...) ENTERED_BY_RANKS(weft_turn_enter_direct, __VA_ARGS__)

#define COPYING(kernels, name, threads, body) kernels(name, threads, body, true)

/* The common sums have kernels of their own, which are smaller and so start sooner. */
#define REDUCING(kernels, name, threads, body) \
  kernels(name##_common, threads, body, true) kernels(name, threads, body, false)

/* The same, where the other reductions are seldom hot, or their code is too long to have four times. */
#define SELDOM_REDUCING(name, threads, body) \
  BY_RANKS(name##_common, threads, body, true) ANY_RANKS(name, threads, body, false)

#define DIRECT_SELDOM_REDUCING(name, threads, body) \
  DIRECT_BY_RANKS(name##_common, threads, body, true) DIRECT_ANY_RANKS(name, threads, body, false)

#define DECLARE_BY_RANKS(name) WEFT_API const weft_kernel name##_2, name##_4, name##_8, name##_any

DECLARE_BY_RANKS(weft_allreduce_one_shot);
DECLARE_BY_RANKS(weft_allreduce_one_shot_common);
DECLARE_BY_RANKS(weft_allreduce_two_shot);
DECLARE_BY_RANKS(weft_allreduce_two_shot_common);
DECLARE_BY_RANKS(weft_allreduce_short_bulk_common);
DECLARE_BY_RANKS(weft_allreduce_pull_packets_common);
DECLARE_BY_RANKS(weft_reduce_scatter_pull_packets_common);
DECLARE_BY_RANKS(weft_allgather_pull_packets);
DECLARE_BY_RANKS(weft_alltoall_pull_packets);
DECLARE_BY_RANKS(weft_allreduce_bulk_common);
DECLARE_BY_RANKS(weft_reduce_scatter_one_shot);
DECLARE_BY_RANKS(weft_reduce_scatter_one_shot_common);
DECLARE_BY_RANKS(weft_reduce_scatter_bulk_common);
DECLARE_BY_RANKS(weft_reduce_one_shot_common);
DECLARE_BY_RANKS(weft_reduce_bulk_common);
DECLARE_BY_RANKS(weft_allgather_one_shot);
DECLARE_BY_RANKS(weft_allgather_bulk);
DECLARE_BY_RANKS(weft_alltoall_one_shot);
DECLARE_BY_RANKS(weft_alltoall_bulk);
DECLARE_BY_RANKS(weft_broadcast_one_shot);
DECLARE_BY_RANKS(weft_broadcast_bulk);

WEFT_API const weft_kernel weft_allreduce_bulk_any, weft_reduce_scatter_bulk_any, weft_allreduce_short_bulk_any,
    weft_allreduce_pull_packets_any, weft_reduce_scatter_pull_packets_any, weft_reduce_one_shot_any,
    weft_gather_one_shot_any, weft_gather_bulk_any, weft_scatter_one_shot_any, weft_scatter_bulk_any,
    weft_barrier_one_shot_any;

WEFT_API const weft_kernel weft_allgatherv_one_shot, weft_allgatherv_staged, weft_reduce_scatterv_one_shot,
    weft_reduce_scatterv_staged, weft_poison_if_failed, weft_gate;

WEFT_API const weft_kernel weft_allreduce_switch_packets_any, weft_allreduce_switch_packets_common_any,
    weft_allgather_switch_packets_any, weft_broadcast_switch_packets_any, weft_allreduce_switch_any,
    weft_reduce_scatter_switch_any, weft_allgather_switch_any, weft_broadcast_switch_any;
