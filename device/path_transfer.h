/* One call of the data path, as all of its loops see it. */
#pragma once

#include <weft/device/group.h>
#include <weft/device/operands.h>
#include <weft/device/packet.h>
#include <weft/device/target_switch.h>

/* A file whose kernels have 128 registers a thread may define this as 1 before it includes anything, for loops over
 * plain memory that keep more loads in flight, and one that makes the rarer reductions. */
#ifndef WEFT_128_REGISTERS
#define WEFT_128_REGISTERS 0
#endif

/* A thread issues this many loads before it uses the first: enough to hide the latency of memory and links. */
enum { WEFT_IN_FLIGHT = 8 };

/* A reduction, in few enough words for a call to pass in registers. */
typedef struct weft_reducer {
  uint32_t code; /* from its lowest byte on: the method, the type, the operator and the accumulation */
  const uint64_t *factors;
  uint64_t divisor; /* for the methods of averages, its weft_reciprocal */
} weft_reducer;

typedef struct weft_transfer {
  weft_operands to, from;
  size_t bytes; /* of an operand */
  size_t total; /* of all sources, if `pairwise` */
  weft_watch *watch;
  weft_reduction how;
  bool pairwise; /* source i goes to destination i, and nothing is reduced */
  bool common;   /* nothing is reduced but by a common sum, with no factors, and divided only by a power of two */
  weft_weights weights;
  weft_reducer reducer; /* unless `common` */
} weft_transfer;

/* The arithmetic that a transfer may need. The transfer says so too, but nvcc sees a struct's constants only once it
 * has inlined the whole kernel, whereas a constant argument drops dead code at each call. With the sums left in, every
 * copy would take it five times as long to compile. */
typedef enum weft_arithmetic { WEFT_ONLY_COPIES, WEFT_REDUCTIONS } weft_arithmetic;

WEFT_INLINE bool weft_is_weighted(weft_transfer move) { return move.weights.factors || move.weights.divisor; }

/* Whether the threads do any arithmetic. */
WEFT_INLINE bool weft_computes(weft_transfer move) {
  return !move.pairwise && (move.from.count > 1 || weft_is_weighted(move));
}

WEFT_INLINE size_t weft_unit(weft_transfer move) { return move.to.packets || move.from.packets ? 8 : 16; }

WEFT_INLINE weft_operands weft_opaque_operands(weft_operands list) {
  if (!list.unrolled) list.count = weft_opaque_int(list.count);
  if (!list.single) list.stride = weft_opaque(list.stride);
  if (list.has_own || list.skips_own) list.own = weft_opaque_int(list.own);
  return list;
}

/* The same transfer, for a loop that is one of several. A compiler would work out the addresses and conditions of them
 * all ahead of the caller's own loop, and spill the registers that those take. */
WEFT_INLINE weft_transfer weft_afresh(weft_transfer move) {
  move.to = weft_opaque_operands(move.to), move.from = weft_opaque_operands(move.from);
  move.bytes = weft_opaque(move.bytes);
  return move;
}

/* The length of slice `i` when `total` bytes are cut into slices of `slice`. */
WEFT_INLINE size_t weft_slice_bytes(size_t slice, size_t total, int i) {
  size_t before = i * slice, rest = total > before ? total - before : 0;
  return rest < slice ? rest : slice;
}

/* How much of the unit at `at` lies before `end`. */
WEFT_INLINE int weft_bytes_before(size_t end, size_t at, int unit) {
  return at >= end ? 0 : end - at < (size_t)unit ? (int)(end - at) : unit;
}

/* Of an f32 that is a power of two, and so exact. */
WEFT_INLINE uint32_t weft_exact_reciprocal(uint64_t divisor) { return 0x7f000000 - (uint32_t)divisor; }

/* weft_fold would do, but compilers take ten times as long to strip it down to this. Unused lanes fall away. */
WEFT_INLINE weft_wide weft_add_wide(weft_wide sum, weft_wide next, bool first) {
  WEFT_UNROLL
  for (int i = 0; i < 4 && !first; i++) {
    next.low.lanes[i] = weft_add_f32(sum.low.lanes[i], next.low.lanes[i]);
    next.high.lanes[i] = weft_add_f32(sum.high.lanes[i], next.high.lanes[i]);
  }
  return next;
}

/* A switch's vector store has 32-bit elements, which need not arrive together, so each word of a packet goes alone. */
WEFT_INLINE void weft_multicast_packet(char *to, uint64_t data, uint32_t flag) {
  weft_packet16 packet = weft_pack16(data, flag);
  weft_multicast_store_word((uint64_t *)to, packet.low);
  weft_multicast_store_word((uint64_t *)to + 1, packet.high);
}
