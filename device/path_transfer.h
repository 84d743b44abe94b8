/* One call of the data path, as its fast and its general half both see it. */
#pragma once

#include <weft/device/group.h>
#include <weft/device/operands.h>
#include <weft/device/packet.h>
#include <weft/device/target_switch.h>

typedef struct weft_transfer {
  weft_operands to, from;
  size_t bytes; /* of an operand */
  size_t total; /* of all sources, if `pairwise` */
  weft_watch *watch;
  weft_reduction how;
  bool pairwise; /* source i goes to destination i, and nothing is reduced */
  bool common;   /* nothing is reduced but by a common sum, unweighted */
  weft_weights weights;
} weft_transfer;

WEFT_INLINE bool weft_is_weighted(weft_transfer move) { return move.weights.factors || move.weights.divisor; }

WEFT_INLINE size_t weft_unit(weft_transfer move) { return move.to.packets || move.from.packets ? 8 : 16; }

/* The length of slice `i` when `total` bytes are cut into slices of `slice`. */
WEFT_INLINE size_t weft_slice_bytes(size_t slice, size_t total, int i) {
  size_t before = i * slice, rest = total > before ? total - before : 0;
  return rest < slice ? rest : slice;
}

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
