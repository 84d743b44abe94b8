/* target.h for the CPU: a block is a thread, and its lanes are fibers that switch in barriers and waits. */
#pragma once

#include <weft/lanes.h>

/* Forced inlining would make the data path take gcc ten times as long to compile. */
#define WEFT_INLINE static inline
#define WEFT_OUTLINE static __attribute__((noinline, unused))
#define WEFT_SHARED static __thread
#define WEFT_SPINS 64
#define WEFT_MOST_WARPS 1024
#define WEFT_ON_CPU
#define WEFT_IF_OBSERVED(call) (WEFT_RARELY(weft_lane.observer) ? (call) : (void)0)

#define WEFT_BOUNDED_KERNEL(name, threads, type, args)                             \
  static void name##_body(const type args);                                        \
  WEFT_BUILT_FOR(cpu);                                                             \
  static void name##_entry(const void *copy) { name##_body(*(const type *)copy); } \
  extern const weft_kernel name;                                                   \
  const weft_kernel name = {#name, (void (*)(void))name##_entry, sizeof(type)};    \
  static void name##_body(const type args)

WEFT_INLINE uint32_t weft_thread_index(void) { return weft_lane.thread; }
WEFT_INLINE uint32_t weft_block_index(void) { return weft_lane.block; }
WEFT_INLINE uint32_t weft_block_threads(void) { return weft_lane.threads; }
WEFT_INLINE uint32_t weft_grid_blocks(void) { return weft_lane.blocks; }
WEFT_INLINE uint32_t weft_warp_size(void) { return weft_lane.warp_size; }

WEFT_INLINE bool weft_warps_all(uint32_t barrier, uint32_t threads, bool value) {
  return weft_lane_vote(barrier, threads, value);
}
WEFT_INLINE void weft_warps_sync(uint32_t barrier, uint32_t threads) { weft_warps_all(barrier, threads, true); }
WEFT_INLINE bool weft_block_all(bool value) { return weft_lane_vote(0, weft_lane.threads, value); }
WEFT_INLINE void weft_block_sync(void) { weft_block_all(true); }

/* Only AMD needs the whole block here, but a kernel that lacks it should be found out. */
WEFT_INLINE void weft_warps_open(uint32_t barrier) { (void)barrier, weft_block_sync(); }

WEFT_INLINE bool weft_lanes_all(uint32_t lanes, bool value) { return weft_lane_vote_in_warp(lanes, value); }
WEFT_INLINE void weft_lanes_sync(uint32_t lanes) { weft_lanes_all(lanes, true); }

WEFT_INLINE uint32_t weft_lanes_swap(uint32_t lanes, uint32_t value, uint32_t bits) {
  WEFT_SHARED uint32_t values[1024];
  values[weft_lane.thread] = value;
  weft_lanes_sync(lanes);
  value = values[weft_lane.thread ^ bits];
  weft_lanes_sync(lanes);
  return value;
}

WEFT_INLINE uint64_t weft_load_relaxed(const uint64_t *word) { return __atomic_load_n(word, __ATOMIC_RELAXED); }
WEFT_INLINE uint64_t weft_load_acquire(const uint64_t *word) { return __atomic_load_n(word, __ATOMIC_ACQUIRE); }
WEFT_INLINE uint64_t weft_load_cached(const uint64_t *word) { return weft_load_relaxed(word); }

WEFT_INLINE void weft_store_relaxed(uint64_t *word, uint64_t value) {
  weft_lane_note_write(word);
  __atomic_store_n(word, value, __ATOMIC_RELAXED);
}

WEFT_INLINE void weft_add_relaxed(uint64_t *word, uint64_t value) {
  weft_lane_note_write(word);
  __atomic_fetch_add(word, value, __ATOMIC_RELAXED);
}

WEFT_INLINE void weft_store_release(uint64_t *word, uint64_t value) { __atomic_store_n(word, value, __ATOMIC_RELEASE); }
WEFT_INLINE void weft_add_release(uint64_t *word, uint64_t value) { __atomic_fetch_add(word, value, __ATOMIC_RELEASE); }

WEFT_INLINE uint64_t weft_exchange(uint64_t *word, uint64_t value) {
  return __atomic_exchange_n(word, value, __ATOMIC_RELAXED);
}

WEFT_INLINE uint64_t weft_fetch_add(uint64_t *word, uint64_t value) {
  return __atomic_fetch_add(word, value, __ATOMIC_RELAXED);
}

WEFT_INLINE uint64_t weft_compare_exchange(uint64_t *word, uint64_t expected, uint64_t value) {
  __atomic_compare_exchange_n(word, &expected, value, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED);
  return expected;
}

WEFT_INLINE void weft_fence(void) { weft_lane_note_fence(); }
WEFT_INLINE void weft_fence_release(void) { weft_fence(); }
WEFT_INLINE void weft_fence_loads(void) { weft_fence(); }
WEFT_INLINE void weft_acquire_again(const uint64_t *word) { weft_load_acquire(word); }
WEFT_INLINE void weft_fence_earlier_kernels(void) { weft_fence(); }
WEFT_INLINE void weft_fence_for_sanitizer(void) { weft_fence(); }
WEFT_INLINE void weft_depend_for_sanitizer(void) { weft_lane_note_dependence(); }
WEFT_INLINE void weft_follow_earlier_kernels(const uint64_t *word) { weft_load_acquire(word); }

WEFT_INLINE uint64_t weft_ticks(void) { return weft_lane_nanoseconds(); }
WEFT_INLINE void weft_pause(void) { weft_lane_yield(false); }
WEFT_INLINE void weft_nap(void) { weft_lane_yield(true); }
WEFT_INLINE void weft_await_predecessor(void) {}
WEFT_INLINE void weft_release_successor(void) {}

#include <weft/device/target_guarded.h>
