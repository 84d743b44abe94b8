/* target.h for the CPU: a block is a thread, and its lanes are fibers that switch in barriers and waits. */
#pragma once

#include <time.h>
#include <weft/lanes.h>

#define WEFT_INLINE static inline __attribute__((always_inline))
#define WEFT_OUTLINE static __attribute__((noinline, unused))
#define WEFT_SHARED static __thread
#define WEFT_UNROLL
#define WEFT_UNROLL_8
#define WEFT_ROLLED
#define WEFT_SPINS 64

#define WEFT_BOUNDED_KERNEL(name, threads, type, args)                             \
  static void name##_body(const type args);                                        \
  static void name##_entry(const void *copy) { name##_body(*(const type *)copy); } \
  extern const weft_kernel name;                                                   \
  const weft_kernel name = {#name, (void (*)(void))name##_entry, sizeof(type)};    \
  static void name##_body(const type args)

WEFT_INLINE uint32_t weft_thread_index(void) { return weft_lane.thread; }
WEFT_INLINE uint32_t weft_block_index(void) { return weft_lane.block; }
WEFT_INLINE uint32_t weft_block_threads(void) { return weft_lane.threads; }
WEFT_INLINE uint32_t weft_grid_blocks(void) { return weft_lane.blocks; }
WEFT_INLINE uint32_t weft_warp_size(void) { return weft_lane.warp_size; }

WEFT_INLINE bool weft_warp_all(bool value) { return weft_lane_vote(false, value); }
WEFT_INLINE bool weft_block_all(bool value) { return weft_lane_vote(true, value); }
WEFT_INLINE void weft_warp_sync(void) { weft_warp_all(true); }
WEFT_INLINE void weft_block_sync(void) { weft_block_all(true); }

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

WEFT_INLINE void weft_fence(void) { weft_lane_note_fence(); }
WEFT_INLINE void weft_fence_earlier_kernels(void) { weft_fence(); }

WEFT_INLINE uint64_t weft_ticks(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

WEFT_INLINE void weft_pause(void) { weft_lane_yield(false); }
WEFT_INLINE void weft_nap(void) { weft_lane_yield(true); }
WEFT_INLINE void weft_await_predecessor(void) {}
WEFT_INLINE void weft_release_successor(void) {}

WEFT_INLINE uint32_t weft_native_add(uint32_t a, uint32_t b) {
  union {
    uint32_t bits;
    float value;
  } x = {a}, y = {b};
  x.value += y.value;
  __asm__("" : "+r"(x.bits)); /* keeps -ffast-math from reordering a chain of sums */
  return x.bits;
}

WEFT_INLINE uint32_t weft_f16_to_f32(uint16_t half) {
  uint32_t sign = (uint32_t)(half & 0x8000) << 16, magnitude = half & 0x7fffU;
  if (magnitude >= 0x7c00) return sign | 0x7f800000 | magnitude << 13;
  if (magnitude >= 0x0400) return sign | ((magnitude << 13) + (112U << 23));
  /* A subnormal is the difference between the same fraction with a leading one, and that one: 2^-14. */
  return sign | weft_native_add((magnitude << 13) + (113U << 23), 0x80000000 | 113U << 23);
}

WEFT_INLINE uint32_t weft_native_f32_to_f16(uint32_t single) {
  uint32_t sign = single >> 16 & 0x8000, magnitude = single & 0x7fffffff;
  if (magnitude >= 143U << 23) return sign | 0x7c00;
  /* Next to 0.5 an f32 has the spacing of f16's subnormals, so the addition does the rounding. */
  if (magnitude < 113U << 23) return sign | (weft_native_add(magnitude, 0x3f000000) - 0x3f000000);
  return sign | (magnitude - (112U << 23) + 0xfff + (magnitude >> 13 & 1)) >> 13;
}

#include <weft/device/target_floats.h>
#include <weft/device/target_guarded.h>
