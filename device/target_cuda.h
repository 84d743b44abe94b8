/* target.h for NVIDIA GPUs from sm_80 on. */
#pragma once

/* Lets a kernel take its argument's address without a copy to local memory. */
#define WEFT_PARAMETER const __grid_constant__
#define WEFT_ON_HOST(...) __VA_ARGS__

#include <weft/device/target_simt.h>

WEFT_INLINE uint32_t weft_warp_size(void) { return 32; }
WEFT_INLINE void weft_warp_sync(void) { __syncwarp(); }
WEFT_INLINE bool weft_warp_all(bool value) {
  __syncwarp(); /* a vote alone orders no memory */
  return __all_sync(~0u, value);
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

#undef WEFT_PTX_IF

WEFT_INLINE void weft_prefetch(const void *data) { asm volatile("prefetch.global.L2 [%0];" : : "l"(data)); }

WEFT_INLINE void weft_fence(void) { asm volatile("fence.acq_rel.sys;" ::: "memory"); }

/* A kernel ends only when its writes have reached the L2 cache of the memory's owner, where peers read too. */
WEFT_INLINE void weft_fence_earlier_kernels(void) {}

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

WEFT_INLINE uint32_t weft_add_f32(uint32_t a, uint32_t b) {
  uint32_t sum;
  asm("add.rn.f32 %0, %1, %2;" : "=r"(sum) : "r"(a), "r"(b));
  return sum;
}

WEFT_INLINE void weft_f16x2_to_f32(uint32_t halves, uint32_t *low, uint32_t *high) {
  asm("{ .reg .f16 l, h; mov.b32 {l, h}, %2; cvt.f32.f16 %0, l; cvt.f32.f16 %1, h; }"
      : "=r"(*low), "=r"(*high)
      : "r"(halves));
}

WEFT_INLINE uint32_t weft_f32_to_f16x2(uint32_t low, uint32_t high) {
  uint32_t halves;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(halves) : "r"(high), "r"(low));
  return halves;
}

WEFT_INLINE uint32_t weft_f32_to_bf16x2(uint32_t low, uint32_t high) {
  uint32_t halves;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(halves) : "r"(high), "r"(low));
  return halves;
}
