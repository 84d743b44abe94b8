/* The few primitives that differ between CUDA, HIP and the CPU. The compiler in use picks the target.
 *
 *   WEFT_KERNEL(name, type, args) { ... }   a kernel for weft_launch, with one argument; up to 1024 threads a block
 *   WEFT_BOUNDED_KERNEL(name, threads, ...) the same for smaller blocks, whose threads then get more registers
 *   WEFT_INLINE, WEFT_OUTLINE               device functions that a GPU's compiler always, or never, inlines
 *   WEFT_SHARED                             a variable that a block shares
 *   WEFT_IF_OBSERVED(call)                  the call, but only on the CPU target and under weft_stream_observe
 *   WEFT_SPINS                              how often a wait polls before it counts as slow
 *
 *   weft_thread_index, weft_block_threads, weft_block_index, weft_grid_blocks, weft_warp_size
 *                                           of a launch of up to three dimensions, flattened
 *   weft_block_all, weft_block_sync         a barrier; the first returns whether every thread passed true
 *   weft_lanes_all, weft_lanes_sync         the same for an aligned power of two of a warp's lanes
 *   weft_lanes_swap                         among those, the value of the lane whose index differs by the bits given
 *   weft_warp_max                           with WEFT_WARP_MAX_HARDWARE only: the largest of a whole warp's values
 *   weft_warps_all, weft_warps_sync         the same for whole warps on a numbered barrier, after weft_warps_open
 *
 *   weft_load_relaxed, weft_load_acquire    of an aligned 64-bit word, at system scope
 *   weft_store_relaxed, weft_store_release
 *   weft_add_relaxed, weft_add_release      return nothing, so nothing waits for them
 *   weft_add_unless                         a relaxed add, if its first argument is 0
 *   weft_exchange, weft_fetch_add           relaxed, among the threads of one device
 *   weft_compare_exchange                   relaxed, at system scope; returns what was there
 *   weft_load_cached                        sure to see only what earlier kernels and this block wrote
 *   weft_load_pair_if, weft_store_pair_if   two relaxed words in one access; only each word is indivisible
 *   weft_load_plain_if, weft_store_plain_if 8 or 16 aligned bytes of device memory; what is not loaded is zero
 *   weft_stream_if                          a plain store of 16 bytes, whose line the cache should evict first
 *   weft_prefetch                           starts to bring 32 bytes of this device's memory into its cache
 *   weft_fence_release                      makes this thread's later relaxed writes release
 *   weft_fence                              the same, and its earlier relaxed loads acquire
 *   weft_fence_loads                        a release, but only of loads whose values the block has used
 *   weft_acquire_again                      makes this thread's earlier relaxed load of a word acquire
 *   weft_fence_earlier_kernels              a release, but only of what earlier kernels of the stream wrote
 *   weft_follow_earlier_kernels             orders later writes after what those kernels saw in a word
 *   weft_fence_for_sanitizer                a release for ThreadSanitizer alone, where a race is known to be harmless
 *   weft_depend_for_sanitizer               tells it that this thread's packets order the accesses they depend on
 *
 *   weft_ticks                              a clock of weft_watch.ticks_per_ms
 *   weft_pause, weft_nap                    between the polls of a fast wait, and of a slow one
 *   weft_await_predecessor                  in a kernel launched early (PDL), comes before any use of earlier results
 *   weft_release_successor                  lets the next kernel start early; both are griddepcontrol
 *
 * Arithmetic, misaligned accesses, multicast and bulk copies are in target_math.h, target_unaligned.h, target_switch.h
 * and target_bulk.h. */
#pragma once

#include <weft/device/target_math.h>
#ifndef WEFT_AT_RUN_TIME
#include <weft/gpu.h>
#endif

#define WEFT_KERNEL(name, type, args) WEFT_BOUNDED_KERNEL(name, 1024, type, args)
#define WEFT_RARELY(condition) __builtin_expect(!!(condition), 0)

/* A field whose constant value is to choose among code. AMD's compiler loses track of narrow ones that lie together. */
#ifdef __HIP__
#define WEFT_FIELD(type) int64_t
#else
#define WEFT_FIELD(type) type
#endif

#if defined(__HIP__) || defined(__CUDACC__)
#define WEFT_IF_OBSERVED(call) ((void)0)
#endif

typedef uint64_t __attribute__((may_alias)) weft_alias64;

/* The number itself, but nvcc no longer knows where it came from. */
WEFT_ANYWHERE size_t weft_opaque(size_t number) {
#ifdef __CUDA_ARCH__
  asm volatile("" : "+l"(number));
#endif
  return number;
}

WEFT_ANYWHERE int weft_opaque_int(int number) {
#ifdef __CUDA_ARCH__
  asm volatile("" : "+r"(number));
#endif
  return number;
}

#if defined(__HIP__)
#include <weft/device/target_hip.h>
#elif defined(__CUDACC__)
#include <weft/device/target_cuda.h>
#else
#include <weft/device/target_cpu.h>
#endif
