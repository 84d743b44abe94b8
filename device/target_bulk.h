/* The bulk-copy (TMA) instructions: NVIDIA's from sm_90 on, or the CPU target's emulation, which copies as late as it
 * may. Elsewhere WEFT_HAS_BULK is 0. Each is for one thread, and takes multiples of 16 bytes at aligned addresses.
 *
 *   weft_async_load, weft_async_await       into shared memory; `arrival` is a word of shared memory
 *   weft_async_store                        out of shared memory; with `reduces`, as weft_hardware_reduces allows
 *   weft_async_await_reads                  until all stores, or all but the latest, have read their source
 *   weft_async_await_writes                 until all stores are done, as if this thread had made them
 *   weft_fence_async                        orders ordinary accesses before bulk copies
 */
#pragma once

#include <weft/device/atomic.h>

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900
#define WEFT_HAS_BULK 1

WEFT_INLINE uint32_t weft_shared_address(const void *pointer) { return (uint32_t)__cvta_generic_to_shared(pointer); }
WEFT_INLINE void weft_fence_async(void) { asm volatile("fence.proxy.async;" ::: "memory"); }

WEFT_INLINE void weft_async_load(void *tile, const void *from, uint32_t bytes, uint64_t *arrival) {
  asm volatile(
      "mbarrier.init.shared::cta.b64 [%3], 1;\n"
      "fence.proxy.async.shared::cta;\n"
      "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%3], %2;\n"
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
      :
      : "r"(weft_shared_address(tile)), "l"(from), "r"(bytes), "r"(weft_shared_address(arrival))
      : "memory");
}

/* The hardware alone ends this wait, so it has no deadline. */
WEFT_INLINE void weft_async_await(uint64_t *arrival) {
  for (uint32_t done = 0; !done;)
    asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], 0; selp.u32 %0, 1, 0, p; }"
                 : "=r"(done)
                 : "r"(weft_shared_address(arrival))
                 : "memory");
  asm volatile("mbarrier.inval.shared::cta.b64 [%0];" : : "r"(weft_shared_address(arrival)) : "memory");
}

#define WEFT_BULK(kind, op)                                                                                            \
  asm volatile("cp" kind ".async.bulk.global.shared::cta.bulk_group" op " [%0], [%1], %2; cp.async.bulk.commit_group;" \
               :                                                                                                       \
               : "l"(to), "r"(weft_shared_address(tile)), "r"(bytes)                                                   \
               : "memory")
#define WEFT_BULK_INTEGER(sign, bits)                                   \
  if (how.op == WEFT_SUM) WEFT_BULK(".reduce", ".add.u" bits);          \
  else if (how.op == WEFT_MIN) WEFT_BULK(".reduce", ".min." sign bits); \
  else WEFT_BULK(".reduce", ".max." sign bits)

WEFT_INLINE void weft_async_store(void *to, const void *tile, uint32_t bytes, bool reduces, weft_reduction how) {
  if (!reduces) WEFT_BULK("", "");
  else if (how.type == WEFT_F32) WEFT_BULK(".reduce", ".add.f32");
  else if (how.type == WEFT_F16) WEFT_BULK(".reduce", ".add.noftz.f16");
  else if (how.type == WEFT_BF16) WEFT_BULK(".reduce", ".add.noftz.bf16");
  else if (how.type == WEFT_F64) WEFT_BULK(".reduce", ".add.f64");
  else if (how.type == WEFT_I32) WEFT_BULK_INTEGER("s", "32");
  else if (how.type == WEFT_U32) WEFT_BULK_INTEGER("u", "32");
  else if (how.type == WEFT_I64) WEFT_BULK_INTEGER("s", "64");
  else WEFT_BULK_INTEGER("u", "64");
}

#undef WEFT_BULK
#undef WEFT_BULK_INTEGER

WEFT_INLINE void weft_async_await_reads(bool but_latest) {
  if (but_latest) asm volatile("cp.async.bulk.wait_group.read 1;" ::: "memory");
  else asm volatile("cp.async.bulk.wait_group.read 0;" ::: "memory");
}

WEFT_INLINE void weft_async_await_writes(void) {
  asm volatile("cp.async.bulk.wait_group 0;" ::: "memory");
  weft_fence_async();
}

#elif defined(WEFT_ON_CPU)
#define WEFT_HAS_BULK 1

WEFT_OUTLINE void weft_async_combine(char *to, const char *from, size_t bytes, weft_reduction how) {
  for (size_t at = 0; at < bytes; at += 16) weft_atomic_reduce(to + at, *(const weft_pair *)(from + at), 16, how);
}

WEFT_INLINE void weft_async_store(void *to, const void *tile, uint32_t bytes, bool reduces, weft_reduction how) {
  weft_lane_store(to, tile, bytes, reduces ? weft_async_combine : NULL, how);
}

#define weft_async_load weft_lane_load
#define weft_async_await weft_lane_await_load
#define weft_async_await_reads weft_lane_await_reads
#define weft_async_await_writes weft_lane_await_writes
WEFT_INLINE void weft_fence_async(void) {}

#else
#define WEFT_HAS_BULK 0

WEFT_INLINE void weft_async_load(void *, const void *, uint32_t, uint64_t *) { weft_demand(false); }
WEFT_INLINE void weft_async_await(uint64_t *) { weft_demand(false); }
WEFT_INLINE void weft_async_store(void *, const void *, uint32_t, bool, weft_reduction) { weft_demand(false); }
WEFT_INLINE void weft_async_await_reads(bool) {}
WEFT_INLINE void weft_async_await_writes(void) {}
WEFT_INLINE void weft_fence_async(void) {}
#endif
