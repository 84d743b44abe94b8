/* The part of target.h that CUDA and HIP spell alike. */
#pragma once

/* Without optimisation, the inlined data path would need more stack than an AMD GPU has. */
#if defined(__HIP__) && !defined(__OPTIMIZE__)
#define WEFT_INLINE static __device__ inline
#else
#define WEFT_INLINE static __device__ __forceinline__
#endif
#define WEFT_OUTLINE static __device__ __attribute__((noinline, unused))
#define WEFT_SHARED __shared__
#define WEFT_SPINS WEFT_GPU_SPINS
#define WEFT_MOST_WARPS 32

#ifdef WEFT_AT_RUN_TIME
#define WEFT_BOUNDED_KERNEL(name, threads, type, args) \
  extern "C" __global__ void __launch_bounds__(threads, 1) name(WEFT_PARAMETER type args)
#else
#define WEFT_BOUNDED_KERNEL(name, threads, type, args)                                         \
  static __global__ void __launch_bounds__(threads, 1) name##_entry(WEFT_PARAMETER type args); \
  extern "C" const weft_kernel name;                                                           \
  WEFT_ON_HOST(const weft_kernel name = {#name, (void (*)(void))name##_entry, sizeof(type)};)  \
  static __global__ void __launch_bounds__(threads, 1) name##_entry(WEFT_PARAMETER type args)
#endif

WEFT_INLINE uint32_t weft_thread_index(void) {
  return threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z);
}
WEFT_INLINE uint32_t weft_block_index(void) { return blockIdx.x + gridDim.x * (blockIdx.y + gridDim.y * blockIdx.z); }
WEFT_INLINE uint32_t weft_block_threads(void) { return blockDim.x * blockDim.y * blockDim.z; }
WEFT_INLINE uint32_t weft_grid_blocks(void) { return gridDim.x * gridDim.y * gridDim.z; }

WEFT_INLINE void weft_block_sync(void) { __syncthreads(); }
WEFT_INLINE bool weft_block_all(bool value) { return __syncthreads_and(value); }

WEFT_INLINE uint64_t weft_exchange(uint64_t *word, uint64_t value) {
  return atomicExch((unsigned long long *)word, value);
}

WEFT_INLINE uint64_t weft_fetch_add(uint64_t *word, uint64_t value) {
  return atomicAdd((unsigned long long *)word, value);
}

WEFT_INLINE uint64_t weft_compare_exchange(uint64_t *word, uint64_t expected, uint64_t value) {
  return atomicCAS_system((unsigned long long *)word, expected, value);
}

WEFT_INLINE void weft_fence_for_sanitizer(void) {}
WEFT_INLINE void weft_depend_for_sanitizer(void) {}
