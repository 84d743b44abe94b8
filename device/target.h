/* The few primitives that differ between CUDA, HIP and the CPU. The compiler in use picks the target.
 *
 *   WEFT_KERNEL(name, type, args) { ... }   a kernel for weft_launch, with one argument; up to 1024 threads a block
 *   WEFT_BOUNDED_KERNEL(name, threads, ...) the same for smaller blocks, whose threads then get more registers
 *   WEFT_INLINE, WEFT_OUTLINE               device functions that are always, or never, inlined
 *   WEFT_SHARED                             a variable that a block shares
 *   WEFT_UNROLL, WEFT_UNROLL_8, WEFT_ROLLED the loop that follows is unrolled wholly, eightfold, or not at all
 *   WEFT_SPINS                              how often a wait polls before it counts as slow
 *
 *   weft_thread_index, weft_block_threads, weft_block_index, weft_grid_blocks, weft_warp_size
 *                                           of a launch of up to three dimensions, flattened
 *   weft_warp_all, weft_block_all           a barrier that returns whether every thread passed true
 *   weft_warp_sync, weft_block_sync
 *
 *   weft_load_relaxed, weft_load_acquire    of an aligned 64-bit word, at system scope
 *   weft_store_relaxed, weft_store_release
 *   weft_add_relaxed, weft_add_release      return nothing, so nothing waits for them
 *   weft_exchange, weft_fetch_add           relaxed, among the threads of one device
 *   weft_load_cached                        sure to see only what earlier kernels and this block wrote
 *   weft_load_pair_if, weft_store_pair_if   two relaxed words in one access; only each word is indivisible
 *   weft_load_plain_if, weft_store_plain_if 8 or 16 aligned bytes of device memory; what is not loaded is zero
 *   weft_prefetch                           starts to bring 32 bytes of this device's memory into its cache
 *   weft_fence                              makes this thread's later relaxed writes release
 *   weft_fence_earlier_kernels              the same, but only for what earlier kernels of the stream wrote
 *
 *   weft_ticks                              a clock of weft_watch.ticks_per_ms
 *   weft_pause, weft_nap                    between the polls of a fast wait, and of a slow one
 *   weft_await_predecessor                  in a kernel launched early, comes before any use of earlier results
 *   weft_release_successor                  lets the next kernel start early
 *
 *   weft_add_f32                            on bit patterns; to nearest even, never fused, one NaN: 0x7fffffff
 *   weft_f16x2_to_f32, weft_f32_to_f16x2, weft_f32_to_bf16x2
 *                                           on bit patterns; to nearest even, one NaN: 0x7fff
 */
#pragma once

#include <weft/base.h>
#include <weft/gpu.h>

#define WEFT_KERNEL(name, type, args) WEFT_BOUNDED_KERNEL(name, 1024, type, args)
#define WEFT_RARELY(condition) __builtin_expect(!!(condition), 0)

/* The widest access that a thread can make. */
typedef struct __attribute__((aligned(16), may_alias)) weft_pair {
  uint64_t low, high;
} weft_pair;

#if defined(__HIP__)
#include <weft/device/target_hip.h>
#elif defined(__CUDACC__)
#include <weft/device/target_cuda.h>
#else
#include <weft/device/target_cpu.h>
#endif
