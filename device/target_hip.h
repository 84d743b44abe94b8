/* target.h for AMD Instinct GPUs. Polled words must lie in uncached memory, which weft_alloc provides. */
#pragma once

#include <hip/hip_runtime.h>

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
WEFT_INLINE void weft_warp_sync(void) {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "wavefront");
  __builtin_amdgcn_wave_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "wavefront");
}

WEFT_INLINE bool weft_warp_all(bool value) {
  weft_warp_sync();
  return __all(value);
}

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

/* Between two kernels of a stream the runtime may release only to this device. */
WEFT_INLINE void weft_fence_earlier_kernels(void) { weft_fence(); }

WEFT_INLINE uint64_t weft_ticks(void) { return __builtin_amdgcn_s_memrealtime(); }
WEFT_INLINE void weft_pause(void) {}
WEFT_INLINE void weft_nap(void) { __builtin_amdgcn_s_sleep(16); }
WEFT_INLINE void weft_await_predecessor(void) {}
WEFT_INLINE void weft_release_successor(void) {}

WEFT_INLINE uint32_t weft_native_add(uint32_t a, uint32_t b) {
  uint32_t sum;
  asm("v_add_f32 %0, %1, %2" : "=v"(sum) : "v"(a), "v"(b));
  return sum;
}

WEFT_INLINE uint32_t weft_f16_to_f32(uint16_t half) {
  return __builtin_bit_cast(uint32_t, (float)__builtin_bit_cast(_Float16, half));
}

WEFT_INLINE uint32_t weft_native_f32_to_f16(uint32_t single) {
  return __builtin_bit_cast(uint16_t, (_Float16)__builtin_bit_cast(float, single));
}

#include <weft/device/target_floats.h>
#include <weft/device/target_guarded.h>
