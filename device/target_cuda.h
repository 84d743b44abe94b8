/* target.h for NVIDIA GPUs from sm_80 on. */
#pragma once

/* Lets a kernel take its argument's address without a copy to local memory. */
#define WEFT_PARAMETER const __grid_constant__
#define WEFT_ON_HOST(...) __VA_ARGS__

#include <weft/device/target_simt.h>

WEFT_INLINE uint32_t weft_warp_size(void) { return 32; }

WEFT_INLINE uint32_t weft_lanes_mask(uint32_t lanes) {
  return ~0U >> (32 - lanes) << (weft_thread_index() & (32 - lanes));
}
WEFT_INLINE void weft_lanes_sync(uint32_t lanes) { __syncwarp(weft_lanes_mask(lanes)); }

WEFT_INLINE bool weft_lanes_all(uint32_t lanes, bool value) {
  weft_lanes_sync(lanes); /* a vote alone orders no memory */
  return __all_sync(weft_lanes_mask(lanes), value);
}

WEFT_INLINE uint32_t weft_lanes_swap(uint32_t lanes, uint32_t value, uint32_t bits) {
  return __shfl_xor_sync(weft_lanes_mask(lanes), value, bits);
}

#define WEFT_WARP_MAX_HARDWARE
WEFT_INLINE uint32_t weft_warp_max(uint32_t value) { return __reduce_max_sync(~0U, value); }

WEFT_INLINE void weft_warps_open(uint32_t) {}

/* These are the aligned forms, as a block's barrier is. With the others, kernels hang on sm_90 where a wait has left a
 * warp's lanes apart. */
WEFT_INLINE void weft_warps_sync(uint32_t barrier, uint32_t threads) {
  asm volatile("bar.sync %0, %1;" : : "r"(barrier), "r"(threads) : "memory");
}

WEFT_INLINE bool weft_warps_all(uint32_t barrier, uint32_t threads, bool value) {
  uint32_t all = value;
  asm volatile("{ .reg .pred p; setp.ne.u32 p, %0, 0; bar.red.and.pred p, %1, %2, p; selp.u32 %0, 1, 0, p; }"
               : "+r"(all)
               : "r"(barrier), "r"(threads)
               : "memory");
  return all;
}

#define WEFT_PTX_LOAD(name, instruction)                                             \
  WEFT_INLINE uint64_t name(const uint64_t *word) {                                  \
    uint64_t value;                                                                  \
    asm volatile(instruction ".u64 %0, [%1];" : "=l"(value) : "l"(word) : "memory"); \
    return value;                                                                    \
  }
#define WEFT_PTX_WRITE(name, instruction)                                            \
  WEFT_INLINE void name(uint64_t *word, uint64_t value) {                            \
    asm volatile(instruction ".u64 [%0], %1;" : : "l"(word), "l"(value) : "memory"); \
  }

WEFT_PTX_LOAD(weft_load_relaxed, "ld.relaxed.sys.global")
WEFT_PTX_LOAD(weft_load_acquire, "ld.acquire.sys.global")
WEFT_PTX_LOAD(weft_load_cached, "ld.relaxed.cta.global")
WEFT_PTX_WRITE(weft_store_relaxed, "st.relaxed.sys.global")
WEFT_PTX_WRITE(weft_store_release, "st.release.sys.global")
WEFT_PTX_WRITE(weft_add_relaxed, "red.relaxed.sys.global.add")
WEFT_PTX_WRITE(weft_add_release, "red.release.sys.global.add")

#undef WEFT_PTX_LOAD
#undef WEFT_PTX_WRITE

/* An instruction under the predicate that operand `condition` holds. */
#define WEFT_PTX_IF(condition, instruction) "{ .reg .pred p; setp.ne.u32 p, " condition ", 0; @p " instruction "; }"

/* Given an address that a whole warp shares, the assembler would first count the lanes.
 * This one only seems to differ among them. */
WEFT_INLINE void weft_add_unless(uint32_t unless, uint64_t *word, uint64_t value) {
  asm volatile(WEFT_PTX_IF("%2", "red.relaxed.sys.global.add.u64 [%0], %1")
               :
               : "l"((size_t)word ^ (unless & threadIdx.x)), "l"(value), "r"((uint32_t)!unless)
               : "memory");
}

WEFT_INLINE weft_pair weft_load_pair_if(bool when, const weft_pair *from) {
  weft_pair pair = {0, 0};
  asm volatile(WEFT_PTX_IF("%3", "ld.relaxed.sys.global.v2.u64 {%0, %1}, [%2]")
               : "+l"(pair.low), "+l"(pair.high)
               : "l"(from), "r"((uint32_t)when)
               : "memory");
  return pair;
}

WEFT_INLINE void weft_store_pair_if(bool when, weft_pair *to, weft_pair pair) {
  asm volatile(WEFT_PTX_IF("%3", "st.relaxed.sys.global.v2.u64 [%0], {%1, %2}")
               :
               : "l"(to), "l"(pair.low), "l"(pair.high), "r"((uint32_t)when)
               : "memory");
}

/* Bulk data is read once, so it stays out of L1. Data that goes with packets is often read again. */
WEFT_INLINE weft_pair weft_load_plain_if(bool when, const void *from, size_t bytes) {
  weft_pair data = {0, 0};
  if (bytes == 16)
    asm volatile(WEFT_PTX_IF("%3", "ld.global.L1::no_allocate.v2.u64 {%0, %1}, [%2]")
                 : "+l"(data.low), "+l"(data.high)
                 : "l"(from), "r"((uint32_t)when)
                 : "memory");
  else
    asm volatile(WEFT_PTX_IF("%2", "ld.global.u64 %0, [%1]")
                 : "+l"(data.low)
                 : "l"(from), "r"((uint32_t)when)
                 : "memory");
  return data;
}

WEFT_INLINE void weft_store_plain_if(bool when, void *to, weft_pair data, size_t bytes) {
  if (bytes == 16)
    asm volatile(WEFT_PTX_IF("%3", "st.global.v2.u64 [%0], {%1, %2}")
                 :
                 : "l"(to), "l"(data.low), "l"(data.high), "r"((uint32_t)when)
                 : "memory");
  else
    asm volatile(WEFT_PTX_IF("%2", "st.global.u64 [%0], %1")
                 :
                 : "l"(to), "l"(data.low), "r"((uint32_t)when)
                 : "memory");
}

WEFT_INLINE void weft_stream_if(bool when, void *to, weft_pair data) {
  uint64_t policy;
  asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(policy));
  asm volatile(WEFT_PTX_IF("%3", "st.global.L2::cache_hint.v2.u64 [%0], {%1, %2}, %4")
               :
               : "l"(to), "l"(data.low), "l"(data.high), "r"((uint32_t)when), "l"(policy)
               : "memory");
}

#undef WEFT_PTX_IF

WEFT_INLINE void weft_prefetch(const void *data) { asm volatile("prefetch.global.L2 [%0];" : : "l"(data)); }

WEFT_INLINE void weft_fence(void) { asm volatile("fence.acq_rel.sys;" ::: "memory"); }

/* A fence that also acquires would empty the L1 cache, and one that also releases would wait for earlier writes. */
#if __CUDA_ARCH__ >= 900 && __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1208
WEFT_INLINE void weft_fence_release(void) { asm volatile("fence.release.sys;" ::: "memory"); }
WEFT_INLINE void weft_acquire_again(const uint64_t *) { asm volatile("fence.acquire.sys;" ::: "memory"); }
#else
WEFT_INLINE void weft_fence_release(void) { weft_fence(); }
WEFT_INLINE void weft_acquire_again(const uint64_t *word) { weft_load_acquire(word); }
#endif

/* A load whose value has been used has returned, and no write overtakes that. */
WEFT_INLINE void weft_fence_loads(void) {}

/* A kernel ends only when its writes have reached the L2 cache of the memory's owner, where peers read too. */
WEFT_INLINE void weft_fence_earlier_kernels(void) {}

/* Their loads had returned before they ended, and no write overtakes that. */
WEFT_INLINE void weft_follow_earlier_kernels(const uint64_t *) {}

WEFT_INLINE uint64_t weft_ticks(void) {
  uint64_t nanoseconds;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(nanoseconds));
  return nanoseconds;
}

WEFT_INLINE void weft_pause(void) {}
WEFT_INLINE void weft_nap(void) { __nanosleep(500); }

WEFT_INLINE void weft_await_predecessor(void) {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

WEFT_INLINE void weft_release_successor(void) {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
#endif
}
