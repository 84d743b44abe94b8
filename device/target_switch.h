/* The multicast (NVLS, multimem) instructions: NVIDIA's from sm_90 on, or the CPU target's emulation. Each takes an
 * aligned multicast address, and is relaxed at system scope. Elsewhere WEFT_HAS_MULTICAST is 0, and they trap, as they
 * do for what weft_multicast_can_reduce or weft_multicast_can_add denies.
 *
 *   weft_multicast_reduce                   16 bytes of every rank, reduced in an order that the switch chooses
 *   weft_multicast_add                      adds 16 bytes to those of every rank, or 4 (8 of a 64-bit type)
 *   weft_multicast_store, ..._store_word    16 bytes, or 8, to every rank
 *   weft_multicast_store_bits               only those bits of a word that are in `mask`, in two steps
 *   weft_fence_alias                        orders accesses to one place by its multicast and its ordinary address
 */
#pragma once

#include <weft/device/atomic.h>

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900
#define WEFT_HAS_MULTICAST 1
#if __CUDA_ARCH_FAMILY_SPECIFIC__ >= 1000 && __CUDA_ARCH_FAMILY_SPECIFIC__ < 1200
#define WEFT_SWITCH_HAS_FP8 1
#endif
#elif defined(WEFT_ON_CPU)
#define WEFT_HAS_MULTICAST 1
#define WEFT_SWITCH_HAS_FP8 1
#else
#define WEFT_HAS_MULTICAST 0
#endif

/* Whether weft_multicast_add takes `type`. */
WEFT_INLINE bool weft_multicast_can_add(weft_type type) {
  return WEFT_HAS_MULTICAST && weft_hardware_reduces(weft_sum_of(type));
}

/* Code for sm_100a or sm_100f also has sums of OCP FP8, if they accumulate in f16. */
WEFT_INLINE bool weft_multicast_can_reduce(weft_reduction how) {
#ifdef WEFT_SWITCH_HAS_FP8
  if (how.type == WEFT_E4M3 || how.type == WEFT_E5M2)
    return how.op == WEFT_SUM && how.accumulation == WEFT_ACCUMULATE_F16;
#endif
  return WEFT_HAS_MULTICAST && weft_hardware_reduces(how);
}

#if WEFT_HAS_MULTICAST && defined(__CUDA_ARCH__)
#define WEFT_LOAD(op) "multimem.ld_reduce.relaxed.sys.global." op
#define WEFT_RED(op) "multimem.red.relaxed.sys.global." op
#define WEFT_IN(instruction, operand) asm volatile(instruction " [%0], %1;" : : "l"(at), operand : "memory")
#define WEFT_OUT(instruction, operand) asm volatile(instruction " %0, [%1];" : operand : "l"(at) : "memory")
#define WEFT_IN4(instruction)                                        \
  asm volatile(instruction " [%0], {%1, %2, %3, %4};"                \
               :                                                     \
               : "l"(at), "r"(x[0]), "r"(x[1]), "r"(x[2]), "r"(x[3]) \
               : "memory")
#define WEFT_OUT4(instruction)                                  \
  asm volatile(instruction " {%0, %1, %2, %3}, [%4];"           \
               : "=r"(x[0]), "=r"(x[1]), "=r"(x[2]), "=r"(x[3]) \
               : "l"(at)                                        \
               : "memory")
#define WEFT_OUT_INTEGER(bits, operand)                                                 \
  if (how.op == WEFT_SUM) WEFT_OUT(WEFT_LOAD("add.u" bits), operand);                   \
  else if (how.op == WEFT_MIN && is_signed) WEFT_OUT(WEFT_LOAD("min.s" bits), operand); \
  else if (how.op == WEFT_MIN) WEFT_OUT(WEFT_LOAD("min.u" bits), operand);              \
  else if (is_signed) WEFT_OUT(WEFT_LOAD("max.s" bits), operand);                       \
  else WEFT_OUT(WEFT_LOAD("max.u" bits), operand)

/* Only narrow floats have vector instructions. */
WEFT_INLINE uint64_t weft_multicast_reduce_scalar(const char *at, weft_reduction how) {
  uint64_t wide;
  uint32_t narrow;
  bool is_signed = how.type == WEFT_I32 || how.type == WEFT_I64;
  if (weft_type_bytes(how.type) == 4) {
    WEFT_OUT_INTEGER("32", "=r"(narrow));
    return narrow;
  }
  if (how.type == WEFT_F64) WEFT_OUT(WEFT_LOAD("add.f64"), "=l"(wide));
  else WEFT_OUT_INTEGER("64", "=l"(wide));
  return wide;
}

WEFT_INLINE weft_pair weft_multicast_reduce(const void *at, weft_reduction how) {
  weft_demand(weft_multicast_can_reduce(how));
  weft_quad quad;
  uint32_t *x = quad.lanes;
  bool in_f32 = weft_accumulator(how) == WEFT_F32;
  if (how.type == WEFT_F32) WEFT_OUT4(WEFT_LOAD("add.v4.f32"));
  else if (how.type == WEFT_F16 && in_f32) WEFT_OUT4(WEFT_LOAD("add.acc::f32.v4.f16x2"));
  else if (how.type == WEFT_F16) WEFT_OUT4(WEFT_LOAD("add.v4.f16x2"));
  else if (how.type == WEFT_BF16 && in_f32) WEFT_OUT4(WEFT_LOAD("add.acc::f32.v4.bf16x2"));
  else if (how.type == WEFT_BF16) WEFT_OUT4(WEFT_LOAD("add.v4.bf16x2"));
#ifdef WEFT_SWITCH_HAS_FP8
  else if (how.type == WEFT_E4M3) WEFT_OUT4(WEFT_LOAD("add.acc::f16.v4.e4m3x4"));
  else if (how.type == WEFT_E5M2) WEFT_OUT4(WEFT_LOAD("add.acc::f16.v4.e5m2x4"));
#endif
  else if (weft_type_bytes(how.type) == 4) {
    WEFT_UNROLL
    for (int i = 0; i < 4; i++) x[i] = (uint32_t)weft_multicast_reduce_scalar((const char *)at + 4 * i, how);
  } else {
    weft_pair pair = {weft_multicast_reduce_scalar((const char *)at, how),
                      weft_multicast_reduce_scalar((const char *)at + 8, how)};
    return pair;
  }
  return weft_quad_to_pair(quad);
}

WEFT_INLINE void weft_multicast_add(void *to, weft_pair data, uint32_t bytes, weft_type type) {
  weft_demand(weft_multicast_can_add(type));
  weft_quad quad = weft_pair_to_quad(data);
  const uint32_t *x = quad.lanes;
  char *at = (char *)to;
  if (bytes == 16 && type == WEFT_F32) WEFT_IN4(WEFT_RED("add.v4.f32"));
  else if (bytes == 16 && type == WEFT_F16) WEFT_IN4(WEFT_RED("add.v4.f16x2"));
  else if (bytes == 16 && type == WEFT_BF16) WEFT_IN4(WEFT_RED("add.v4.bf16x2"));
  else {
    WEFT_UNROLL
    for (uint32_t i = 0; i < 4; i++, at += 4) {
      if (4 * i >= bytes || (i % 2 && weft_type_bytes(type) == 8)) continue;
      if (type == WEFT_F32) WEFT_IN(WEFT_RED("add.f32"), "r"(x[i]));
      else if (type == WEFT_F16) WEFT_IN(WEFT_RED("add.f16x2"), "r"(x[i]));
      else if (type == WEFT_BF16) WEFT_IN(WEFT_RED("add.bf16x2"), "r"(x[i]));
      else if (type == WEFT_F64) WEFT_IN(WEFT_RED("add.f64"), "l"(i ? data.high : data.low));
      else if (weft_type_bytes(type) == 8) WEFT_IN(WEFT_RED("add.u64"), "l"(i ? data.high : data.low));
      else WEFT_IN(WEFT_RED("add.u32"), "r"(x[i]));
    }
  }
}

/* Only floats have a vector store, which keeps every bit. */
WEFT_INLINE void weft_multicast_store(void *at, weft_pair data) {
  weft_quad quad = weft_pair_to_quad(data);
  const uint32_t *x = quad.lanes;
  WEFT_IN4("multimem.st.relaxed.sys.global.v4.f32");
}

WEFT_INLINE void weft_multicast_store_word(uint64_t *at, uint64_t value) {
  WEFT_IN("multimem.st.relaxed.sys.global.u64", "l"(value));
}

WEFT_INLINE void weft_multicast_store_bits(uint64_t *at, uint64_t value, uint64_t mask) {
  WEFT_IN(WEFT_RED("and.b64"), "l"(~mask));
  WEFT_IN(WEFT_RED("or.b64"), "l"(value & mask));
}

WEFT_INLINE void weft_fence_alias(void) { asm volatile("fence.proxy.alias;" ::: "memory"); }

#undef WEFT_LOAD
#undef WEFT_RED
#undef WEFT_IN
#undef WEFT_OUT
#undef WEFT_IN4
#undef WEFT_OUT4
#undef WEFT_OUT_INTEGER

#elif defined(WEFT_ON_CPU)
#define WEFT_FOR_EACH_PLACE(place, at, access, bytes)                            \
  WEFT_IF_OBSERVED(weft_lane_report(WEFT_ACCESS_MULTICAST_##access, at, bytes)); \
  for (int device = 0; ((place) = weft_lane_multicast(at, device)); device++)

/* Goes from the last rank to the first, so that a kernel which counts on rank order is found out. */
WEFT_OUTLINE weft_pair weft_multicast_reduce(const void *at, weft_reduction how) {
  weft_demand(weft_multicast_can_reduce(how));
  weft_pair operands[WEFT_MAX_DOMAIN], *first = operands + WEFT_MAX_DOMAIN;
  char *place;
  WEFT_FOR_EACH_PLACE(place, at, LOAD, 16) {
    (--first)->low = weft_load_relaxed((const uint64_t *)place);
    first->high = weft_load_relaxed((const uint64_t *)place + 1);
  }
  weft_demand(first < operands + WEFT_MAX_DOMAIN);
  return weft_reduce_pairs(first, (int)(operands + WEFT_MAX_DOMAIN - first), how);
}

WEFT_INLINE void weft_multicast_add(void *at, weft_pair data, uint32_t bytes, weft_type type) {
  weft_demand(weft_multicast_can_add(type));
  weft_reduction how = {type, WEFT_SUM, WEFT_ACCUMULATE_NATIVE};
  char *place;
  WEFT_FOR_EACH_PLACE(place, at, STORE, bytes) weft_atomic_reduce(place, data, bytes, how);
}

WEFT_INLINE void weft_multicast_store_word(uint64_t *at, uint64_t value) {
  char *place;
  WEFT_FOR_EACH_PLACE(place, at, STORE, 8) weft_store_relaxed((uint64_t *)place, value);
}

WEFT_INLINE void weft_multicast_store(void *at, weft_pair data) {
  weft_multicast_store_word((uint64_t *)at, data.low);
  weft_multicast_store_word((uint64_t *)at + 1, data.high);
}

WEFT_INLINE void weft_multicast_store_bits(uint64_t *at, uint64_t value, uint64_t mask) {
  char *place;
  WEFT_FOR_EACH_PLACE(place, at, STORE, __builtin_popcountll(mask) / 8) {
    __atomic_fetch_and((uint64_t *)place, ~mask, __ATOMIC_RELAXED);
    __atomic_fetch_or((uint64_t *)place, value & mask, __ATOMIC_RELAXED);
  }
}

WEFT_INLINE void weft_fence_alias(void) {}

#undef WEFT_FOR_EACH_PLACE

#else
WEFT_INLINE weft_pair weft_multicast_reduce(const void *, weft_reduction) { return weft_demand(false), weft_pair(); }
WEFT_INLINE void weft_multicast_add(void *, weft_pair, uint32_t, weft_type) { weft_demand(false); }
WEFT_INLINE void weft_multicast_store(void *, weft_pair) { weft_demand(false); }
WEFT_INLINE void weft_multicast_store_word(uint64_t *, uint64_t) { weft_demand(false); }
WEFT_INLINE void weft_multicast_store_bits(uint64_t *, uint64_t, uint64_t) { weft_demand(false); }
WEFT_INLINE void weft_fence_alias(void) {}
#endif
