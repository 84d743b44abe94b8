/* target.h for AMD Instinct GPUs. Polled words must lie in uncached memory, which weft_alloc provides. */
#pragma once

#ifndef WEFT_AT_RUN_TIME
#include <hip/hip_runtime.h>
#endif

#define WEFT_PARAMETER const

/* The device pass would take a constant for one of its own. */
#ifdef __HIP_DEVICE_COMPILE__
#define WEFT_ON_HOST(...)
#else
#define WEFT_ON_HOST(...) __VA_ARGS__
#endif

#include <weft/device/target_simt.h>

WEFT_INLINE uint32_t weft_warp_size(void) { return __builtin_amdgcn_wavefrontsize(); }

/* A wave runs in step, so only the compiler needs holding back. */
WEFT_INLINE void weft_lanes_sync(uint32_t) {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "wavefront");
  __builtin_amdgcn_wave_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "wavefront");
}

WEFT_INLINE bool weft_lanes_all(uint32_t lanes, bool value) {
  weft_lanes_sync(lanes);
  return !((uint64_t)__ballot(!value) >> (weft_thread_index() & (weft_warp_size() - lanes)) << (64 - lanes));
}

WEFT_INLINE uint32_t weft_lanes_swap(uint32_t, uint32_t value, uint32_t bits) { return __shfl_xor(value, bits); }

/* There is only one barrier in hardware, so these count in shared memory: the round above the waves that have come. */
typedef struct weft_warps_state {
  uint64_t count, dissent[2]; /* the latest round of each parity in which a thread passed false */
} weft_warps_state;

WEFT_INLINE weft_warps_state *weft_warps_state_of(uint32_t barrier) {
  __shared__ weft_warps_state states[16];
  return &states[barrier];
}

WEFT_INLINE void weft_warps_open(uint32_t barrier) {
  __syncthreads();
  if (weft_thread_index() == 0) *weft_warps_state_of(barrier) = {0, {1, 0}}; /* no round has dissented */
  __syncthreads();
}

WEFT_INLINE bool weft_warps_all(uint32_t barrier, uint32_t threads, bool value) {
  weft_warps_state *state = weft_warps_state_of(barrier);
  uint64_t waves = threads / weft_warp_size(), *count = &state->count;
  uint64_t round = __hip_atomic_load(count, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_WORKGROUP) >> 8;
  if (!value) state->dissent[round % 2] = round;
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
  __builtin_amdgcn_wave_barrier();
  if (weft_thread_index() % weft_warp_size() == 0 && weft_fetch_add(count, 1) % 256 == waves - 1)
    weft_fetch_add(count, 256 - waves);
  __builtin_amdgcn_wave_barrier();
  while (__hip_atomic_load(count, __ATOMIC_ACQUIRE, __HIP_MEMORY_SCOPE_WORKGROUP) >> 8 == round)
    __builtin_amdgcn_s_sleep(1);
  return state->dissent[round % 2] != round;
}

WEFT_INLINE void weft_warps_sync(uint32_t barrier, uint32_t threads) { weft_warps_all(barrier, threads, true); }

WEFT_INLINE uint64_t weft_load_relaxed(const uint64_t *word) {
  return __hip_atomic_load(word, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_SYSTEM);
}
WEFT_INLINE uint64_t weft_load_acquire(const uint64_t *word) {
  return __hip_atomic_load(word, __ATOMIC_ACQUIRE, __HIP_MEMORY_SCOPE_SYSTEM);
}
WEFT_INLINE uint64_t weft_load_cached(const uint64_t *word) {
  return __hip_atomic_load(word, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_WORKGROUP);
}
WEFT_INLINE void weft_store_relaxed(uint64_t *word, uint64_t value) {
  __hip_atomic_store(word, value, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_SYSTEM);
}
WEFT_INLINE void weft_store_release(uint64_t *word, uint64_t value) {
  __hip_atomic_store(word, value, __ATOMIC_RELEASE, __HIP_MEMORY_SCOPE_SYSTEM);
}
WEFT_INLINE void weft_add_relaxed(uint64_t *word, uint64_t value) {
  __hip_atomic_fetch_add(word, value, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_SYSTEM);
}
WEFT_INLINE void weft_add_release(uint64_t *word, uint64_t value) {
  __hip_atomic_fetch_add(word, value, __ATOMIC_RELEASE, __HIP_MEMORY_SCOPE_SYSTEM);
}

WEFT_INLINE void weft_fence(void) { __builtin_amdgcn_fence(__ATOMIC_ACQ_REL, ""); }
WEFT_INLINE void weft_fence_release(void) { __builtin_amdgcn_fence(__ATOMIC_RELEASE, ""); }
WEFT_INLINE void weft_acquire_again(const uint64_t *) { __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, ""); }

/* A load whose value has been used has returned, and no write overtakes that. */
WEFT_INLINE void weft_fence_loads(void) {}

/* Between two kernels of a stream the runtime may release only to this device. */
WEFT_INLINE void weft_fence_earlier_kernels(void) { weft_fence(); }

/* Their loads had returned before they ended, and no write overtakes that. */
WEFT_INLINE void weft_follow_earlier_kernels(const uint64_t *) {}

WEFT_INLINE uint64_t weft_ticks(void) { return __builtin_amdgcn_s_memrealtime(); }
WEFT_INLINE void weft_pause(void) {}
WEFT_INLINE void weft_nap(void) { __builtin_amdgcn_s_sleep(16); }
WEFT_INLINE void weft_await_predecessor(void) {}
WEFT_INLINE void weft_release_successor(void) {}

#include <weft/device/target_guarded.h>
